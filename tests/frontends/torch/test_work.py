"""Operation counts, against PyTorch's own counter."""

import pytest

import ape
from ape.graph.graph import program_of
from ape.graph.protocols import TF32
from ape.timings.nodes.evaluating import evaluate_all
from tests.frontends.torch.models import F, Function, torch

attention = F.scaled_dot_product_attention


def works_of(function, *shapes, dtype=torch.float32):
    graph = ape.from_torch(Function(function), [torch.randn(s, dtype=dtype) for s in shapes])
    return [each.key.work for each in evaluate_all(program_of(graph), "numpy").values()]


def counted(function, *shapes):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        function(*map(torch.randn, shapes))
    return counter.get_total_flops()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.linear, [(2, 3, 5), (7, 5), (7,)]),
        (torch.matmul, [(2, 1, 3, 5), (4, 5, 7)]),
        (torch.baddbmm, [(2, 3, 7), (2, 3, 5), (2, 5, 7)]),
        (lambda a, b: torch.einsum("bij,bkj->bik", a, b), [(2, 3, 5), (2, 7, 5)]),
        (lambda x, w: F.conv1d(x, w, stride=2), [(2, 3, 11), (5, 3, 3)]),
        (lambda x, w: F.conv2d(x, w, padding=1, groups=2), [(2, 4, 7, 5), (6, 2, 3, 2)]),
        (lambda x, w: F.conv_transpose2d(x, w, stride=2), [(2, 4, 7, 5), (4, 3, 3, 2)]),
        (attention, [(2, 4, 3, 8), (2, 4, 7, 8), (2, 4, 7, 6)]),
        (lambda *qkv: attention(*qkv, enable_gqa=True), [(1, 6, 3, 8), *[(1, 2, 7, 8)] * 2]),
    ],
)
def test_operations_are_those_that_pytorch_counts(function, shapes):
    [work] = works_of(function, *shapes)
    assert work.flops == counted(function, *shapes) > 0


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (3, 7), (7, 3)])
def test_causal_attention_counts_the_pairs_that_its_mask_keeps(queries, keys):
    shapes = (1, 2, queries, 8), *[(1, 2, keys, 8)] * 2
    [work] = works_of(lambda *qkv: attention(*qkv, is_causal=True), *shapes)
    kept = torch.ones(queries, keys).tril().mean().item()
    assert work.flops == pytest.approx(kept * counted(attention, *shapes))


def test_work_names_the_arithmetic_that_a_gpu_would_use():
    def both(x, weight):
        return F.conv1d(x, weight), F.linear(x, x[0])

    def dtypes(dtype):
        return [work.dtype for work in works_of(both, (1, 2, 4), (2, 2, 1), dtype=dtype)]

    assert dtypes(torch.float32) == [TF32, "", "float32"]  # PyTorch's defaults, around a view
    assert dtypes(torch.bfloat16) == ["bfloat16", "", "bfloat16"]


@pytest.mark.parametrize("dtype", [TF32, "float16", "bfloat16"])
def test_the_product_that_gives_a_limit_leaves_settings_and_draws_as_they_were(dtype):
    from ape.frontends.torch.gpu import product

    def state():
        return torch.backends.cuda.matmul.fp32_precision, torch.get_rng_state().tolist()

    before = state()
    assert counted(product(dtype, 8, "cpu")) == 2 * 8**3
    assert state() == before


@pytest.mark.gpu
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch is built for CPUs only")
def test_tensor_cores_have_a_higher_limit_than_float32(arrays):
    from ape.graph.protocols import Work
    from ape.timings.bench.limits import least_seconds

    limits = [least_seconds(Work(8, 1e12, each), arrays) for each in ("float16", TF32, "float32")]
    assert {bound for bound, _ in limits} == {"compute"}
    assert limits[0][1] < min(limits[1][1], limits[2][1] / 2)
