import copy
import warnings

import pytest

import ape
from ape.graph.graph import program_of
from tests.frontends.torch.models import Stateful, assert_matches, nn, torch

GPU = "local-gpu"
MODELS = {
    "lstm": lambda: nn.LSTM(6, 8, 2),
    "gru": lambda: nn.GRU(6, 8, batch_first=True),
    "tanh": lambda: nn.RNN(6, 8, 3, bias=False),
    "relu": lambda: nn.RNN(6, 8, nonlinearity="relu", bidirectional=True),
    "projected": lambda: nn.LSTM(6, 8, 2, proj_size=4, bidirectional=True),
    "projected without bias": lambda: nn.LSTM(6, 8, 2, proj_size=4, bias=False),
    "called twice": lambda: Stateful(lambda m, x: m.rnn(x, m.rnn(x)[1]), rnn=nn.GRU(6, 8)),
    "functionalised": lambda: Stateful(
        lambda m, x: m.rnn(x + m.calls.add_(0)), {"calls": torch.zeros(())}, rnn=nn.LSTM(6, 8)
    ),
}
X = torch.linspace(-1, 1, 90).reshape(5, 3, 6)
needs_cudnn = pytest.mark.skipif(not torch.backends.cudnn.is_available(), reason="needs cuDNN")


def recurrent_nodes(program):
    nodes = [node for node in program.nodes if node.name.startswith(("lstm", "gru", "rnn_"))]
    assert nodes
    return nodes


@pytest.mark.parametrize("name", MODELS)
def test_weights_are_flattened_by_a_module_like_the_users(name):
    model = MODELS[name]()
    users = getattr(model, "rnn", model)
    program = program_of(ape.from_torch(model, (X,)))
    for node in recurrent_nodes(program):
        weights = [program.samples[node.args[i]] for i in node.job.rnn_weights.positions]
        module = node.job.rnn_weights.module_holding(weights)
        for setting in ("mode", "input_size", "hidden_size", "proj_size", "_flat_weights_names"):
            assert getattr(module, setting) == getattr(users, setting)
        assert [w.data_ptr() for w in weights] == [w.data_ptr() for w in users.parameters()]


def test_each_set_of_weights_is_flattened_once(monkeypatch):
    seen = []
    program = program_of(ape.from_torch(nn.GRU(6, 8), (X,)))
    [node] = recurrent_nodes(program)
    monkeypatch.setattr(nn.RNNBase, "flatten_parameters", lambda m: seen.append(m._flat_weights[0]))
    call = node.job.rnn_weights.flattening(lambda *args: args)
    first = [program.samples.get(name) for name in node.args]
    second = copy.deepcopy(first)
    for args in (first, first, second, second):
        call(*args)
    position = node.job.rnn_weights.positions[0]
    assert [id(w) for w in seen if not w.is_meta] == [id(first[position]), id(second[position])]


def test_a_weight_that_is_computed_in_each_call_is_left_where_it_is():
    model = nn.utils.parametrizations.weight_norm(nn.GRU(6, 8), "weight_hh_l0")
    [node] = recurrent_nodes(program_of(ape.from_torch(model, (X,))))
    assert node.job.rnn_weights is None
    [flat] = recurrent_nodes(program_of(ape.from_torch(nn.GRU(6, 8), (X,))))
    assert node.job.signature != flat.job.signature  # so neither is given the other's time


@pytest.fixture
def repacking_fails():
    torch.set_warn_always(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "RNN module weights are not part of single contiguous")
        yield
    torch.set_warn_always(False)


@pytest.mark.gpu
@needs_cudnn
@pytest.mark.parametrize("name", MODELS)
def test_cudnn_does_not_repack_the_weights_that_are_timed(name, repacking_fails):
    graph = ape.from_torch(MODELS[name](), (X,))
    program, arrays = program_of(graph), graph.frontend.arrays
    data = {name: arrays.mirror_on_gpu(sample) for name, sample in program.samples.items()}
    for node in program.nodes:
        results = node.job.gpu_form().call(*(data[name] for name in node.args))
        data.update(zip(node.outputs, results, strict=True))
    for name, sample in program.samples.items():
        assert torch.equal(data[name].cpu(), sample)


@pytest.mark.gpu
@needs_cudnn
def test_a_plan_runs_on_flat_weights_eagerly_and_replayed(repacking_fails):
    parts = nn.ModuleList(build() for build in MODELS.values())
    model = Stateful(lambda m, x: [part(x) for part in m.parts], parts=parts).requires_grad_(False)
    graph = ape.from_torch(model, (X,))
    profile = ape.profile(graph)
    for replay in (False, True):
        plan = ape.place(profile, dict.fromkeys(profile.nodes, GPU), replay=replay)
        with ape.function(graph, plan) as function, warnings.catch_warnings():
            warnings.filterwarnings("error", ".*could not be captured")
            for scale in range(1, 6):
                assert_matches(graph, function(X * scale), model(X * scale))
