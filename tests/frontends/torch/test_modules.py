"""Plans that speak of modules, weights that start in files, and the forms that others take."""

import json

import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from tests.frontends.torch.models import nn, torch
from tests.made_up import profile_of

WIDTH = 64
BLOCK_NBYTES = 2 * 4 * WIDTH * WIDTH * 4
FOUR = ape.Cluster({name: {} for name in "abcd"})
WITH_GPU = ape.Cluster({"local": {}, "local-gpu": {"type": "gpu", "host": "local"}})


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


class Net(nn.Module):
    def __init__(self, unused=True):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(8))
        self.head = nn.Linear(WIDTH, 3)
        self.unused = nn.Linear(1, 1) if unused else None

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


X = torch.randn(2, WIDTH)


@pytest.fixture(scope="module")
def graph():
    return ape.from_torch(Net(), X)


@pytest.fixture(scope="module")
def profile(graph):
    return profile_of(graph, FOUR)


def machines_of(profile, plan, module):
    inside = (n for n in profile.nodes if f"{profile.node(n).module}.".startswith(f"{module}."))
    return {plan.placement[node] for node in inside}


@pytest.mark.parametrize("objective", ["latency", "throughput"])
def test_weights_that_no_one_machine_holds_are_shared_out_in_whole_layers(profile, objective):
    memory = dict.fromkeys("abcd", 2.5 * BLOCK_NBYTES)
    plan = ape.schedule(profile, objective=objective, whole="layers.*", memory=memory)
    homes = [machines_of(profile, plan, f"layers.{n}") for n in range(8)]
    assert sorted(map(min, homes)) == list("aabbccdd") and set(map(len, homes)) == {1}
    assert max(plan.execution.peak_nbytes.values()) < 2.5 * BLOCK_NBYTES


@pytest.mark.parametrize("method", ["auto", "heft"])
def test_the_innermost_pin_holds_and_takes_its_whole_module_along(profile, method):
    pins = {"layers.*": "b", "layers.3": "c", "head": "d", "relu_1": "a"}
    plan = ape.schedule(profile, method, pins=pins)
    found = [machines_of(profile, plan, m) for m in ("layers.0", "layers.1", "layers.3", "head")]
    assert found == [{"a", "b"}, {"b"}, {"c"}, {"d"}]
    plan = ape.schedule(profile, method, pins={"layers.2.up": "c"}, whole=["layers.*"])
    assert machines_of(profile, plan, "layers.2") == {"c"}


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"whole": "blocks.*"}, "no module matches 'blocks"),
        ({"whole": 3}, "`whole` must be"),
        ({"pins": {"layer.1": "a"}}, "matches 'layer.1'"),
        ({"pins": {"layers.*": "a", "layers.[12]": "b"}}, "layers.1 is pinned to both a and b"),
        ({"pins": {"head": "e"}}, "'e'"),
        ({"pins": {"layers.0.up": "a", "layers.0.down": "b"}, "whole": "layers.*"}, "of layers.0"),
    ],
)
def test_wrong_constraints_are_refused(profile, options, says):
    with pytest.raises(ape.ApeError, match=says):
        ape.schedule(profile, **options)


def test_accelerate_takes_the_device_map(graph, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    pins = {"layers.*": "local-gpu", "layers.[67]": "local-gpu", "layers.7.down": "local"}
    plan = ape.schedule(profile_of(graph, WITH_GPU), pins=pins | {"head": "local"})
    on_gpu = [*(f"layers.{n}" for n in range(7)), "layers.7.norm", "layers.7.up"]
    on_cpu = ["layers.7.down", "head", "unused"]
    assert plan.to_device_map() == dict.fromkeys(on_gpu, 0) | dict.fromkeys(on_cpu, "cpu")

    model = Net()
    expected, places = model(X), plan.to_device_map({"local-gpu": "cpu", "local": "disk"})
    accelerate.dispatch_model(model, places, offload_dir=tmp_path)
    assert model.head.weight.is_meta and not model.layers[7].up.weight.is_meta
    torch.testing.assert_close(model(X), expected)


def test_pytorch_cuts_the_model_at_the_split_points():
    from torch.distributed.pipelining import pipeline

    model = Net(unused=False)
    profile = profile_of(ape.from_torch(model, X), FOUR)
    points = ape.schedule(profile, objective="throughput", whole="layers.*").split_points()
    assert list(points) == ["layers.2", "layers.4", "layers.6"]
    expected, pipe = model(X), pipeline(model, (X,), split_spec=points)
    held = [list(pipe.get_stage_module(n).state_dict()) for n in range(pipe.num_stages)]
    assert [names[0].split(".")[1] for names in held] == ["0", "2", "4", "6"]
    torch.testing.assert_close(pipe(X)[0], expected)


def test_a_stage_that_is_a_whole_module_list_begins_at_its_first_member():
    from torch.distributed.pipelining import pipeline

    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), Net(unused=False))
    profile = profile_of(ape.from_torch(model, X), FOUR)
    pins = {"0": "a", "1.layers": "b", "1.head": "c"}
    points = ape.schedule(profile, objective="throughput", pins=pins).split_points()
    assert list(points) == ["1.layers.0", "1.head"]
    assert pipeline(model, (X,), split_spec=points).num_stages == 3


def test_a_stage_with_no_weights_is_said_to_be_left_out():
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    profile = profile_of(ape.from_torch(model, X), FOUR)
    plan = ape.place(profile, dict(zip(profile.nodes, "abc", strict=True)))
    with pytest.warns(UserWarning, match="no module begins on b"):
        assert list(plan.split_points()) == ["2"]


def test_an_unused_module_takes_none_of_a_gpu_that_others_have_left(graph):
    plan = ape.schedule(profile_of(graph, WITH_GPU), pins={"layers": "local", "head": "local-gpu"})
    assert plan.to_device_map() == {"layers": "cpu", "head": 0, "unused": "cpu"}


def test_what_those_formats_cannot_hold_is_said(profile):
    back = ape.schedule(profile, pins={"layers.*": "a", "layers.3": "b", "head": "a"})
    with pytest.raises(ape.ApeError, match="returns to a"):
        back.split_points()
    with pytest.raises(ape.ApeError, match="a place for b"):
        back.to_device_map()
    with pytest.raises(ape.ApeError, match="names no modules' weights"):
        ape.schedule(ape.CostTable(["a"], {"p": {"a": 1}}, [])).to_device_map()


def test_the_command_plans_a_pipeline_and_saves_a_device_map(graph, profile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    profile.save("four.json"), profile_of(graph, WITH_GPU).save("gpu.json")
    words = ["schedule", "four.json", "--objective", "throughput", "--whole", "layers.*"]
    assert "the bottleneck is d" in CliRunner().invoke(app, words).output
    words = ["schedule", "gpu.json", "--pin", "*=local-gpu", "--device-map", "map.json"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert json.loads((tmp_path / "map.json").read_text()) == {"": 0}


@pytest.fixture
def stored(tmp_path):
    """A model, which is also in two files there, and the graph of one that has no weights."""
    save_file, model = pytest.importorskip("safetensors.torch").save_file, Net()
    items = list(model.state_dict().items())
    save_file(dict(items[:9]), tmp_path / "1.safetensors")
    save_file({name: data.double() for name, data in items[9:]}, tmp_path / "2.safetensors")
    with torch.device("meta"):
        return model, ape.from_torch(Net(), X)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_each_host_loads_its_own_weights(stored, tmp_path, workers, monkeypatch):
    (model, graph), cluster, opened = stored, ape.local_cluster(workers), []
    profile = profile_of(ape.from_torch(model, X), cluster, real_hardware=True)
    plan = ape.schedule(profile, objective="throughput")
    empty = torch.empty_strided
    monkeypatch.setattr(torch, "empty_strided", lambda *a, **k: opened.append(a) or empty(*a, **k))
    with ape.function(graph, plan, cluster, weights=tmp_path) as f:
        assert len(opened) == (50 if workers == 1 else 0)
        torch.testing.assert_close(list(f.map([(X,), (2 * X,)])), [model(X), model(2 * X)])
        torch.testing.assert_close(f.state()["head.bias"], model.head.bias)


def test_wrong_files_are_refused(stored, tmp_path):
    from safetensors.torch import save_file

    model, graph = stored
    plan = ape.schedule(
        profile_of(ape.from_torch(model, X), ape.local_cluster(), real_hardware=True)
    )
    (other := tmp_path / "other").mkdir()
    (other / "cut.bin").write_bytes((tmp_path / "1.safetensors").read_bytes()[:100])
    save_file(model.state_dict() | {"head.bias": torch.ones(4)}, other / "wide.bin")
    save_file(model.state_dict() | {"head.bias": torch.ones(3).char()}, other / "int8.bin")
    for source, says in [
        (other / "int8.bin", "head.bias is I8.*quantised"),
        (other, "no safetensors file"),
        (other / "cut.bin", "can't be read as safetensors"),
        (other / "wide.bin", r"head.bias is \(4,\)"),
        (tmp_path / "1.safetensors", "has no layers.1.up.bias"),
    ]:
        with pytest.raises(ape.ApeError, match=says):
            ape.function(graph, plan, weights=source)
    with pytest.raises(ape.ApeError, match="has its own"):
        ape.function(ape.from_torch(model, X), plan, weights=tmp_path)
