"""A model on the meta device gives the graph that it gives once it is loaded."""

import copy

import pytest

import ape
from ape.errors import InputError
from ape.graph.fingerprint import fingerprint_of
from ape.graph.graph import program_of
from tests.frontends.torch import models
from tests.frontends.torch.models import nn, torch
from tests.timings.toys import profile_here


def on_meta(model):
    """A copy with no data, in which tied tensors are still tied."""
    memo = {id(p): nn.Parameter(p.to("meta")) for p in model.parameters()}
    return copy.deepcopy(model, memo | {id(b): b.to("meta") for b in model.buffers()})


def dataless(graph):
    return {graph.names[value] for value in graph.dataless}


def jobs(graph):
    return [(node.name, node.job.signature, node.args) for node in program_of(graph).nodes]


@pytest.mark.parametrize(
    "name", ["residual", "language", "lstm", "assignments", "depending_on_values", "regions"]
)
def test_the_graph_is_that_of_the_loaded_model(name):
    model, (x,), kwargs = models.build(name)
    empty = on_meta(model)
    before = list(empty.parameters())
    loaded = ape.from_torch(model, (x,), kwargs)
    graph = ape.from_torch(empty, (x.to("meta"),), kwargs)
    assert jobs(graph) == jobs(loaded)
    assert fingerprint_of(graph) == fingerprint_of(loaded)
    assert dataless(graph) >= {graph.names[graph.inputs[0]]} and not loaded.dataless
    assert all(a is b for a, b in zip(before, empty.parameters(), strict=True))


def test_only_what_is_on_the_meta_device_lacks_data():
    def forward(self, x):
        return self.second(self.first(x)) * self.scale + torch.tensor([1.0, 2], device=x.device)

    layers = {"first": nn.Linear(2, 2), "second": nn.Linear(2, 2, device="meta")}
    model = models.Stateful(forward, scale=torch.ones(2, device="meta"), **layers)
    with torch.device("meta"):
        graph = ape.from_torch(model, (torch.ones(3, 2, device="cpu"),))
    assert dataless(graph) == {"second.weight", "second.bias", "scale"}
    assert [1, 2] in [data.tolist() for data in graph.samples.values() if not data.is_meta]
    assert type(model.scale) is torch.Tensor


def test_weights_of_one_shape_are_not_taken_for_tied():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))
        model[2].weight = model[0].weight
        program = torch.export.export(model, (torch.ones(4),))
    for graph in (ape.from_torch(model, torch.ones(4)), ape.from_torch(program)):
        assert len(graph.resident) == 2 and graph.resident <= graph.dataless


def test_a_plan_without_weights_runs_only_with_the_loaded_model():
    def forward(self, x):
        return self.layer(x)[self.rows]

    model = models.Stateful(forward, {"rows": torch.tensor([2, 0])}, layer=nn.Linear(4, 4))
    x = torch.randn(3, 4)
    graph = ape.from_torch(on_meta(model), (x.to("meta"),))
    plan = ape.schedule(profile_here(graph))
    for run in (ape.function, ape.run):
        with pytest.raises(InputError, match=r"without weights can't be run: layer\.bias and"):
            run(graph, plan)
    with pytest.raises(InputError, match="can't be profiled on real data"):
        ape.profile(graph, data="real")
    with ape.function(ape.from_torch(model, (x,)), plan) as f:
        torch.testing.assert_close(f(x), model(x))
