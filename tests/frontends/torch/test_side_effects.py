from types import SimpleNamespace

import pytest

import ape
from tests.frontends.torch.models import Stateful, assert_close, evaluate, result_of, torch

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attribute")


def overwriting(self, x):
    return x + self.plain.add_(1)


def replacing(self, x):
    self.plain = self.plain + x
    return self.plain


def assigning_data(self, x):
    self.first.data = self.first + x
    return x + self.first


def untying(self, x):
    self.first = self.first + x
    return x + self.second


def seeding(self, x):
    torch.manual_seed(12345)
    return x + torch.rand(2)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (overwriting, r"(?s)plain is mutated.*register_buffer"),
        (replacing, r"reads `self.plain` and replaces it.*register_buffer"),
        (assigning_data, r"(?s)assignment to `.data`.*self.first.data ="),
        (untying, "replaces `self.first` while another buffer"),
        (seeding, "seeds the random generator"),
    ],
)
def test_state_that_export_would_lose_is_refused_and_the_model_is_left_alone(forward, cause):
    plain, tied, random_state = torch.zeros(2), torch.zeros(2), torch.get_rng_state()
    model = Stateful(forward, {"first": tied, "second": tied}, plain=plain)
    with pytest.raises(ape.ApeError, match=cause):
        ape.from_torch(model, (torch.ones(2),))
    assert model.plain is plain and model.first is tied
    assert plain.tolist() == tied.tolist() == [0, 0]
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not model._forward_hooks and not model._forward_pre_hooks


@pytest.mark.parametrize("new", [torch.Tensor.long, torch.sum, lambda x: x.repeat(2)])
def test_a_buffer_that_changes_its_dtype_or_shape_is_refused(new):
    def retyping(self, x):
        self.memory = new(self.memory + x)
        return self.memory * 2

    with pytest.raises(ape.ApeError, match=r"`self.memory`, which is torch.float32 \(2,\), with"):
        ape.from_torch(Stateful(retyping, {"memory": torch.zeros(2)}), (torch.ones(2),))


def test_a_number_that_changes_gets_a_warning():
    def counting(self, x):
        self.calls += 1
        self.progress.seen += len(x)
        return x * self.calls

    model = Stateful(counting, calls=0, progress=SimpleNamespace(seen=0))
    with pytest.warns(UserWarning, match="every call is as the first") as caught:
        ape.from_torch(model, (torch.ones(2),))
    paths = {str(warning.message).split("`")[3] for warning in caught}
    assert paths == {"self.calls", "self.progress.seen"}
    assert (model.calls, model.progress.seen) == (0, 0)


@pytest.mark.filterwarnings("error:`forward` changes")
def test_caches_are_accepted_and_keep_nothing_of_the_trace():
    def caching(self, x):
        if len(x) > self.length:
            self.length, self.table = len(x), torch.arange(len(x))
        self.scale = self.scale.to(x.dtype)
        self.log.append(x)
        return torch.vmap(torch.sin)(x) * self.table * self.scale

    log, x = [], torch.ones(3)
    model = Stateful(caching, length=0, scale=torch.ones(3).half(), log=log)
    graph = ape.from_torch(model, (x,))
    assert model.log is log and not log and not hasattr(model, "table")
    assert_close(result_of(graph, evaluate(graph)), model(x))
