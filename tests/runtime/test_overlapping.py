"""`Function.map` on one GPU, whose copies run beside its kernels, against NumPy and PyTorch."""

import contextlib
import itertools
from collections import defaultdict

import numpy as np
import pytensor.tensor as pt
import pytest
from msgspec.structs import replace

import ape
import apecore
from apecore import staging
from apecore.linalg.handles import Handle
from apecore.native import cuda
from tests.conftest import GPUS
from tests.graphs import assert_all_match
from tests.made_up import plan_for
from tests.stand_in.delays import delayed_streams

pytestmark = pytest.mark.device
stand_in_only = pytest.mark.skipif(GPUS > 0, reason="it needs the stand-in's streams")

GPU = "local-gpu"
BULKY = 1 << 15  # float64s


def overlapping(graph, machine=GPU, on_device=False, **options):
    """The function, whether or not its made-up costs would have it overlap."""
    plan = plan_for(graph, machine, objective="throughput", **options)
    pipeline = replace(plan.execution.pipeline, overlaps_copies=True)
    plan = replace(plan, execution=replace(plan.execution, pipeline=pipeline))
    return ape.function(graph, plan, on_device=on_device)


def formulas(lib, x, scale):
    """Bulky and small results, one of them twice, a view of an input, and an input itself."""
    y = lib.tanh(x * scale)
    return [y, y.sum(), y, x[::-1], x]


def graph_of(length, formulas=formulas, **options):
    x, scale = pt.dvector("x"), pt.dscalar("scale")
    shapes = {x: (length,), scale: ()}
    return ape.from_theano([x, scale], formulas(pt, x, scale), shapes, **options)


def refilled(items):
    """As a loader that has one buffer, which it spoils as soon as it may."""
    x, scale = map(np.empty_like, items[0])
    for x[...], scale[...] in items:
        yield x, scale
        x[...] = scale[...] = np.nan


def items_of(rng, length, count=9):
    return [(rng.normal(size=length), np.array(n + 1.0)) for n in range(count)]


@pytest.fixture(params=[None] if GPUS else ["", "kernels", "copies"])
def any_timing(request):
    with contextlib.nullcontext() if GPUS else delayed_streams(request.param):
        yield


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize("threaded", [True, False])
def test_results_are_right_and_stay_so(any_timing, rng, monkeypatch, replay, threaded):
    monkeypatch.setattr(staging, "staging_pays", lambda *_, **__: threaded)
    items = items_of(rng, BULKY, 12)  # more than the pinned buffers that can be lent
    with overlapping(graph_of(BULKY), replay=replay) as f:
        results = list(f.map(refilled(items)))
    for outputs, item in zip(results, items, strict=True):
        assert_all_match(outputs, formulas(np, *item))


def test_calls_and_other_maps_may_come_between_and_a_map_may_be_dropped(any_timing, rng):
    items = items_of(rng, BULKY, 6)
    with overlapping(graph_of(BULKY)) as f:
        next(f.map(items))
        both = zip(f.map(items), f.map(items[::-1]), items, items[::-1], strict=True)
        for forward, backward, item, other in both:
            assert_all_match(f(*other), formulas(np, *other))
            assert_all_match(forward, formulas(np, *item))
            assert_all_match(backward, formulas(np, *other))


def test_two_functions_that_run_at_once_share_no_workspace(rng, monkeypatch):
    def product(lib, x, scale):
        return [lib.dot(x.reshape((8, -1)), x.reshape((-1, 8))) * scale]

    graph, items = graph_of(BULKY, product), items_of(rng, BULKY)
    streams_by_handle, use_on = defaultdict(set), Handle.use_on
    monkeypatch.setattr(
        Handle, "use_on", lambda h, stream: streams_by_handle[h].add(stream) or use_on(h, stream)
    )
    with overlapping(graph, replay=True) as f, overlapping(graph, replay=True) as g:
        both = zip(f.map(items), g.map(items[::-1]), items, items[::-1], strict=True)
        for forward, backward, item, other in both:
            assert_all_match(forward, product(np, *item))
            assert_all_match(backward, product(np, *other))
    assert [len(streams) for streams in streams_by_handle.values()] == [1, 1]


def test_a_resident_input_changes_between_items(any_timing, rng):
    x, scale = pt.dvector("x"), pt.dscalar("scale")
    shapes, items = {x: (BULKY,), scale: ()}, items_of(rng, BULKY)
    graph = ape.from_theano([x, scale], formulas(pt, x, scale), shapes, resident=[scale])
    items = [(x, items[n - n % 4][1]) for n, (x, _) in enumerate(items)]
    with overlapping(graph) as f:
        for outputs, item in zip(f.map(items), items, strict=True):
            assert_all_match(outputs, formulas(np, *item))


@pytest.mark.parametrize("on_cpu", range(3))
def test_nodes_on_the_cpu_may_come_before_between_or_after(any_timing, rng, on_cpu):
    def chain(lib, x, scale):
        return [lib.cos(lib.sin(lib.tanh(x)))]

    graph, items = graph_of(BULKY, chain, rewrite=False), items_of(rng, BULKY, 5)
    placement = dict.fromkeys(graph.nodes, GPU) | {list(graph.nodes)[on_cpu]: "local"}
    with overlapping(graph, placement) as f:
        for outputs, item in zip(f.map(refilled(items)), items, strict=True):
            assert_all_match(outputs, chain(np, *item))


def test_device_arrays_go_in_and_come_out(any_timing, rng):
    items = items_of(rng, BULKY, 6)
    with apecore.use_device(0), overlapping(graph_of(BULKY), on_device=True) as f:
        given = [(apecore.to_device(x) if n % 3 else x, s) for n, (x, s) in enumerate(items)]
        for outputs, item in zip(list(f.map(given)), items, strict=True):
            assert_all_match([each.copy_to_host() for each in outputs], formulas(np, *item))


def gather():
    x, at = pt.dvector("x"), pt.lvector("at")
    values = {x: np.zeros(BULKY), at: np.zeros(BULKY, int)}
    return ape.from_theano([x, at], [x[at]], None, values)


@pytest.mark.parametrize("bad", [0, 3, 5, 6])
def test_a_kernels_error_names_its_own_item_and_spoils_nothing(any_timing, rng, bad):
    x = rng.normal(size=BULKY)
    items = [(x, np.full(BULKY, BULKY if n == bad else n)) for n in range(7)]
    with overlapping(gather()) as f:
        results = f.map(items)
        assert [y[-1] for [y] in itertools.islice(results, bad)] == list(x[:bad])
        with pytest.raises(ape.ApeError, match=f"^item {bad}: .*out of bounds"):
            next(results)
        assert [y[-1] for [y] in f.map(items[1:3])] == list(x[1:3])


def test_if_another_wait_takes_a_kernels_error_its_item_gives_no_result(any_timing):
    def items():
        yield np.zeros(BULKY), np.full(BULKY, BULKY)
        apecore.synchronize()

    with (
        apecore.use_device(0),
        overlapping(gather()) as f,
        pytest.raises(IndexError, match="out of bounds"),
    ):
        next(f.map(items()))


@stand_in_only
def test_an_error_that_ends_cuda_is_not_blamed_on_the_item_before(rng, monkeypatch):
    def refuse(*_):
        raise apecore.CudaError("device-side assert triggered")

    def items():
        yield from items_of(rng, BULKY, 3)
        monkeypatch.setattr(cuda, "stream_synchronize", refuse)
        monkeypatch.setattr(cuda, "event_synchronize", refuse)

    with overlapping(graph_of(BULKY)) as f:
        next(results := f.map(items()))
        with pytest.raises(ape.ApeError, match=r"^item 1: .* in the next item: .*assert"):
            next(results)


@stand_in_only
def test_the_next_upload_and_the_last_download_run_while_kernels_are_queued(rng):
    graph = graph_of(BULKY, lambda lib, x, scale: [lib.tanh(x)])
    with delayed_streams("copies") as streams, overlapping(graph) as f:
        list(f.map(items_of(rng, BULKY, 3)))
        streams.log.clear()
        list(f.map(items_of(rng, BULKY, 4)))
    sides = list(dict.fromkeys(s for _, s, *_ in streams.log if s not in streams.blocking))
    letters = {("ran", sides[0]): "U", ("ran", sides[1]): "D"}
    order = "".join(
        "()"[what == "ran"] if name == "graph_launch" else letters.get((what, stream), "")
        for what, stream, name, _ in streams.log
    )
    assert order == "U(U)D(U)D(U)D()D"  # each pair of brackets is a replay's launch and its end


@stand_in_only
def test_kernels_are_launched_before_the_last_download_is_waited_for(rng):
    graph = graph_of(BULKY, lambda lib, x, scale: [lib.tanh(x)])
    with delayed_streams("kernels") as streams, overlapping(graph) as f:
        list(f.map(items_of(rng, BULKY, 3)))
        streams.log.clear()
        list(f.map(items_of(rng, BULKY, 3)))
    downward = streams.log[-1][1]
    order = "".join(
        "K" if name == "graph_launch" else "D" * (stream == downward)
        for what, stream, name, _ in streams.log
        if what == "ran"
    )
    assert order == "KKDKDD"


def test_an_edited_plan_that_cannot_overlap_is_refused():
    with pytest.raises(ape.ApeError, match="for one GPU"):
        overlapping(graph_of(BULKY), "local")


# On a real GPU, each of the three stages is the slowest in turn, and whole numbers are exact.
RACES = pytest.mark.parametrize(
    ("length", "products", "kept"),
    [(1 << 16, 8, 1), (1 << 22, 8, 1), (1 << 22, 0, 1), (1 << 22, 0, 64), (1 << 16, 0, 1)],
)
WIDTH, COUNT = 2048, 12


def racing(x, w, products, kept):
    """The input is read both before and after slow kernels. `w` is the identity."""
    early, slow = x + 1, w
    for _ in range(products):
        slow = slow @ w
    return [early[::kept], (x * slow[0, 0] + early)[::kept]]


def check_races(f, x):
    def items():
        for number in range(COUNT):
            x[...] = number
            yield (x,)

    def extremes(results):
        return [[(float(y.min()), float(y.max())) for y in outputs] for outputs in results]

    expected = [[(n + 1, n + 1), (2 * n + 1, 2 * n + 1)] for n in range(COUNT)]
    ends = [[(float(y[0]), float(y[-1])) for y in outputs] for outputs in f.map(items())]
    assert ends == expected  # read at once, while later items are in flight
    assert extremes(list(f.map(items()))) == expected
    ready = [(x * 0 + number,) for number in range(COUNT)]  # so that the host never holds back
    assert extremes(list(f.map(ready))) == expected


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:the nodes from")
@pytest.mark.parametrize("replay", [True, False])
@RACES
def test_no_race_under_pytensor(length, products, kept, replay):
    x, w = pt.fvector("x"), pt.fmatrix("w")
    values = {x: np.zeros(length, "float32"), w: np.eye(WIDTH, dtype="float32")}
    inputs = [x, w]
    graph = ape.from_theano(inputs, racing(x, w, products, kept), None, values, resident=[w])
    with overlapping(graph, replay=replay) as f:
        check_races(f, values[x].copy())


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:the nodes from")
@pytest.mark.parametrize("replay", [True, False])
@RACES
def test_no_race_under_pytorch(length, products, kept, replay):
    torch = pytest.importorskip("torch")
    if not torch.backends.cuda.is_built():
        pytest.skip("PyTorch is built for CPUs only")

    class Racing(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.eye(WIDTH))

        def forward(self, x):
            return racing(x, self.w, products, kept)

    x = torch.zeros(length)
    with overlapping(ape.from_torch(Racing(), x), replay=replay) as f:
        check_races(f, x.clone())
