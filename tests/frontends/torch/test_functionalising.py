import copy

import pytest

import ape
from tests.frontends.torch.models import (
    Function,
    Stateful,
    assert_close,
    evaluate,
    nn,
    result_of,
    torch,
)

VIEWS = {
    "diagonal": lambda y: torch.einsum("ii->i", y),
    "transpose": lambda y: torch.einsum("ij->ji", y),
    "meshgrid": lambda y: torch.meshgrid(y[0], y[1, :1], indexing="ij")[0],
    "chunk": lambda y: y.unsafe_chunk(2)[0],
    "split": lambda y: y.unsafe_split(2)[0],
    "sizes": lambda y: y.unsafe_split_with_sizes([1, 3])[0],
    "broadcast": lambda y: torch.broadcast_tensors(y, y)[0],
    "at least": lambda y: torch.atleast_3d(y, y)[0],
}


def test_a_write_goes_through_a_view_that_no_schema_declares():
    def forward(x):
        results = {name: x + step for step, name in enumerate(VIEWS)}
        for name, view in VIEWS.items():
            view(results[name]).zero_()
        return results

    x = torch.randn(4, 4)
    graph = ape.from_torch(Function(forward), (x,))
    assert_close(result_of(graph, evaluate(graph)), forward(x))


def test_instance_norms_and_tied_buffers_are_state_and_the_model_keeps_its_own():
    tied, x = nn.BatchNorm1d(3), torch.randn(2, 3, 4) + 5
    model = nn.Sequential(nn.InstanceNorm1d(3, track_running_stats=True), tied, tied)
    clone, graph = copy.deepcopy(model), ape.from_torch(model, (x,))
    data = evaluate(graph)
    assert_close(model.state_dict(), clone.state_dict())
    assert_close(result_of(graph, data), clone(x))
    state = {old: data[graph.names[new]] for old, new in graph.updates.items()}
    assert {"0.running_mean", "1.running_var", "1.num_batches_tracked"} <= set(state)
    assert_close(state, {name: clone.state_dict()[name] for name in state})


def assigning(self, x):
    self.memory[...] = x
    return self.memory


@pytest.mark.parametrize("write", [lambda self, x: self.memory.copy_(x), assigning])
@pytest.mark.parametrize("x", [torch.full((2, 3), 2.5), torch.arange(3), torch.tensor(True)])
def test_a_copy_into_a_buffer_is_cast_and_broadcast(write, x):
    model = Stateful(lambda self, x: write(self, x) * 2, {"memory": torch.zeros(2, 3).long()})
    graph = ape.from_torch(model, (x,))
    data = evaluate(graph)
    assert_close(result_of(graph, data), model(x))
    assert_close(data[graph.names[graph.updates["memory"]]], model.memory)


def test_a_write_that_cannot_be_removed_is_refused():
    def tracking(self, x):
        return torch.batch_norm_update_stats(x, self.mean, self.var, 0.1)

    x, block = torch.randn(4, 2), torch.zeros(2, 2)
    with pytest.raises(ape.ApeError, match=r"update_stats.* overwrites its `running_mean`"):
        ape.from_torch(Stateful(tracking, {"mean": torch.zeros(2), "var": torch.ones(2)}), (x,))
    model = Stateful(lambda self, x: self.all.add_(1) + self.row, {"all": block, "row": block[0]})
    with pytest.raises(ape.ApeError, match="overlaps another"):
        ape.from_torch(model, (x,))


def test_a_negated_view_holds_its_values():
    def forward(x):
        return torch.fft.rfft(x.mul_(2)).conj().imag * 2

    x = torch.randn(4, 4)
    graph = ape.from_torch(Function(forward), (x,))
    data = evaluate(graph)
    assert not any(tensor.is_neg() or tensor.is_conj() for tensor in data.values())
    assert_close(result_of(graph, data), forward(x))
