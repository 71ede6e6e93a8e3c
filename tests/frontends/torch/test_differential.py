"""Seeded random modules, with views, in-place ops and state, against PyTorch's eager results.

`APE_TEST_SEEDS=1000` tries more of them.
"""

import copy
import os
import random

import pytest

import ape
from ape.errors import NoGpuFormError
from ape.graph.graph import program_of
from ape.timings.nodes.evaluating import Evaluator
from ape.timings.nodes.timers import bound_gpu_call
from tests.frontends.torch.models import F, assert_close, evaluate, nn, result_of, torch
from tests.placed import run_placed

SEEDS = int(os.environ.get("APE_TEST_SEEDS", "60")) // 3
WIDTH, OP_COUNT = 4, 7
SHAPE = (2, WIDTH, WIDTH)

LAYERS = [
    lambda: nn.Linear(WIDTH, WIDTH),
    lambda: nn.Conv1d(WIDTH, WIDTH, 3, padding=1),
    lambda: nn.BatchNorm1d(WIDTH),
    lambda: nn.InstanceNorm1d(WIDTH, track_running_stats=True),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.Dropout(),
    lambda: nn.ReLU(inplace=True),
    lambda: nn.GRU(WIDTH, WIDTH, batch_first=True),
    lambda: nn.LSTM(WIDTH, WIDTH // 2, bidirectional=True),
]


def assigned(a, b):
    a[:, 1] = b[:, 0].clone()
    return a


# Each maps two tensors of SHAPE, of any dtypes, to another, or raises.
EXACT = [
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.bitwise_xor, torch.lt),
    *(lambda a, b, t=t: a.to(t) for t in (torch.bool, torch.int8, torch.int64, torch.float32)),
    lambda a, b: a // 2 + b % 3,
    lambda a, b: torch.where(a > 0, b, 0.5),
    lambda a, b: a.masked_fill(b > 0, 1),
    lambda a, b: a.sort(dim=1, stable=True)[1],
    lambda a, b: a.gather(2, b.long() % WIDTH),
    lambda a, b: a[:, b[0, 0].long() % WIDTH],
    lambda a, b: a + torch.arange(WIDTH),
    lambda a, b: a + (b > 0).nonzero().shape[0],
    lambda a, b: torch.cat([a[:, 1:], b[:, :1]], 1),
    lambda a, b: a.transpose(1, 2),
    lambda a, b: a.flip(0),
    lambda a, b: a[:1].expand(SHAPE),
    lambda a, b: a.reshape(-1).view(SHAPE),
    lambda a, b: a.detach(),
    lambda a, b: a.add_(b.clone()),
    lambda a, b: a.clamp_(0, 2),
    lambda a, b: (a[0].mul_(2), a)[1],
    lambda a, b: a.copy_(b.clone()),
    lambda a, b: a.copy_(b[0, 0].clone()),
    assigned,
]
# On a GPU these, and the layers, may round in another way.
ROUNDING = [
    torch.matmul,
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: a.cumsum(1),
    lambda a, b: a.softmax(-1, dtype=torch.float32),
    lambda a, b: a.tanh(),
    lambda a, b: a + b.sum(0, keepdim=True),
    lambda a, b: torch.einsum("bij,bkj->bik", a, b),
    lambda a, b: F.scaled_dot_product_attention(a, b, b),
]


class RandomModule(nn.Module):
    """Each step is a function or a layer's position, and the positions of two earlier values."""

    def __init__(self):
        super().__init__()
        self.layers, self.steps = nn.ModuleList(), []
        self.register_buffer("memory", torch.ones(SHAPE))

    def forward(self, *inputs, noise=None):
        made = [*(x.clone() for x in inputs), self.memory]
        for op, first, second in self.steps:
            a, b = made[first], made[second]
            result = self.layers[op](a) if isinstance(op, int) else op(a, b)
            result = result[0] if isinstance(result, tuple) else result
            if noise is not None and op not in EXACT and result.is_floating_point():
                result.add_(noise * (1 + result.abs()))
            made.append(result)
        return [x.clone() for x in made[-4:]]


def random_case(seed, accept=lambda model, args: True):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    args = torch.randn(SHAPE), torch.randint(-4, 5, SHAPE), torch.rand(SHAPE) < 0.5
    model = RandomModule().train(rng.random() < 0.3).requires_grad_(False)
    while len(model.steps) < OP_COUNT:
        longer, op = copy.deepcopy(model), rng.choice(EXACT + ROUNDING)
        if rng.random() < 0.25:
            op = len(longer.layers)
            longer.layers.append(rng.choice(LAYERS)().train(model.training).requires_grad_(False))
        longer.steps.append((op, *rng.choices(range(len(args) + 1 + len(model.steps)), k=2)))
        try:
            copy.deepcopy(longer)(*args)
            model = longer if accept(longer, args) else model
        except (RuntimeError, TypeError, ValueError):  # PyTorch refuses these dtypes or overlaps
            continue
    return model, args


def is_well_conditioned(model, args):
    """Whether no rounding error flips a comparison, and no cast to int8 can overflow."""

    def results(noise):
        with torch.random.fork_rng([]):
            return [x.double() for x in copy.deepcopy(model)(*args, noise=noise)]

    exact, noise = results(None), 1e-5 * torch.randn(SHAPE)
    return all(
        x.abs().max() < 100 and torch.allclose(x, y, 1e-3, 1e-3)
        for sign in (1, -1)
        for x, y in zip(exact, results(sign * noise), strict=True)
    )


def check_placed(seed, machines, place):
    model, args = random_case(seed, is_well_conditioned)
    graph = ape.from_torch(model, args)
    outputs = run_placed(graph, place(graph), ape.Cluster(machines))
    torch.testing.assert_close(graph.calling.result(outputs), model(*args), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_two_calls_give_what_the_module_does(seed):
    model, args = random_case(seed)
    graph, state = ape.from_torch(model, args), {}
    for _ in range(2):
        data = evaluate(graph, state=state)
        state = {graph.names[old]: data[graph.names[new]] for old, new in graph.updates.items()}
        assert_close(result_of(graph, data), model(*args))


@pytest.mark.parametrize("seed", range(SEEDS, SEEDS + SEEDS // 2))
def test_scattered_over_two_hosts(seed):
    choose = random.Random(seed).choice
    check_placed(seed, {"a": {}, "b": {}}, lambda graph: {n: choose("ab") for n in graph.nodes})


def runs_on_the_gpu(evaluated):
    """PyTorch lacks some kernels, such as a product of integers, and only a call shows that."""
    try:
        bound_gpu_call(evaluated)
    except NoGpuFormError:
        return False
    return True


@pytest.mark.gpu
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch is built for CPUs only")
@pytest.mark.parametrize("share", [1, 0.5], ids=["all nodes", "half of the nodes"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_the_gpu(seed, share):
    def place(graph):
        program, rng = program_of(graph), random.Random(seed)
        evaluated = map(Evaluator(program, "numpy").evaluate, program.nodes)
        able = [each.node.name for each in evaluated if runs_on_the_gpu(each)]
        assert able
        chosen = {name: "cpu-gpu" for name in able if rng.random() < share}
        return dict.fromkeys(graph.nodes, "cpu") | chosen

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_placed(seed, {"cpu": {}, "cpu-gpu": {"type": "gpu", "host": "cpu"}}, place)
