"""Damaged input is refused with an `ApeError`, or else gives something that can be used."""

import contextlib
import io
import json
import math
import shutil
import tomllib
from pathlib import Path

import pytest
from rich.console import Console

import ape
from ape.costs.database import Cache
from ape.costs.formats import json_text
from ape.costs.records import Cost
from ape.report.plan_table import render_plan
from ape.report.profile_table import render_profile
from ape.report.run_table import render_run
from ape.report.sweep_table import render_sweep
from ape.report.trace import trace_of
from ape.units import parse_share, parse_size
from tests.fuzz.mutations import damaged, misedit, mistype
from tests.saved import JSON_SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::ape.errors.UnusedInputWarning")

HOSTFILE = "node1:4\nnode2 slots=2 max_slots=8  # spare\nnode3 user=me\nnode1\n"
CLUSTER = """groups = [["a", "b"]]
links = [
  ["a", "b"],
]
[machines.a]
address = "localhost"
threads = 1
[machines.b]
python = "venv/bin/python"
[machines.b-gpu]
type = "gpu"
host = "b"
[mpi]
args = ["-v"]
"""


def accepted(read, texts):
    """What `read` makes of each text that it doesn't refuse. It must do some of both."""
    results, refused = [], 0
    for text in texts:
        try:
            results.append((text, read(text)))
        except ape.ApeError:
            refused += 1
        except Exception as error:
            error.add_note(f"the input was {text!r}")
            raise
    assert results
    assert refused
    return results


def from_file(load, path, then=lambda loaded: loaded):
    def read(text):
        path.write_text(text, "utf-8")
        try:
            loaded = load(path)
        except ape.ApeError as error:
            assert path.name in str(error)
            raise
        return then(loaded)

    return read


def use(loaded):
    if isinstance(loaded, ape.Profile):
        parts = list(render_profile(loaded))
        loaded.to_csv()
        with contextlib.suppress(ape.ApeError):
            parts += render_plan(ape.schedule(loaded, "heft"))
    elif isinstance(loaded, ape.Sweep):
        parts = list(render_sweep(loaded))
        with contextlib.suppress(ape.ApeError):
            loaded.at(batch=3).estimate("gpu")
    elif isinstance(loaded, ape.CostTable):
        parts = list(render_plan(ape.schedule(loaded, "heft")))
    elif isinstance(loaded, ape.Plan):
        parts = list(render_plan(loaded))
    else:
        parts = list(render_run(loaded))
        trace_of(loaded)
    console = Console(file=io.StringIO(), color_system=None)
    console.print(*parts)
    assert "\x1b" not in console.file.getvalue()


@pytest.mark.parametrize("sample", JSON_SAMPLES, ids=lambda path: path.name)
def test_json_files(sample, tmp_path):
    text, load = sample.read_text("utf-8"), JSON_SAMPLES[sample]
    accepted(from_file(load, tmp_path / "f.json"), damaged(text, mistype))
    edited = map(json.dumps, damaged(json.loads(text), misedit))
    accepted(from_file(load, tmp_path / "f.json", use), edited)


def test_the_json_parser_agrees_with_pythons():
    def distinct(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    text = r'{"a": 1, "aa": {"a:": "\\", "a": ["\"", 2e3]}, "\u0061a:": null, "": "\u003a"}'
    for original in (text, text.replace(r"\u003a", "")):
        for typed, document in accepted(json_text.parse, damaged(original, mistype)):
            assert document == json.loads(typed, object_pairs_hook=distinct)


def test_a_damaged_cache_never_recalls_a_wrong_time(tmp_path):
    cache = Cache(shutil.copytree(Path(__file__).parents[1] / "costs/cache_v1", tmp_path / "cache"))
    [file] = (path for path in cache.folder.iterdir() if "dot" in path.read_text())
    recalled = set()
    for text in damaged(file.read_text(), mistype):
        file.write_text(text, "utf-8")
        costs = cache.table(Cost, {"cpu": "sample"}).recalled
        recalled |= {(key, cost.seconds, cost.samples) for key, cost in costs.items()}
    assert recalled == {("dot", 0.5, 3), ("dot", 0.002, 9)}  # the sample measured it twice


@pytest.mark.parametrize("text", [HOSTFILE, CLUSTER], ids=["hostfile", "toml"])
def test_cluster_files(text, tmp_path):
    read = from_file(ape.Cluster.load, tmp_path / "cluster")
    for _, cluster in accepted(read, damaged(text, mistype)):
        check_cluster(cluster)


def test_clusters_from_python():
    def build(entries):
        given = (entries.get(key) for key in ("machines", "network", "groups"))
        return ape.Cluster(*given, mpi=entries.get("mpi"))

    for _, cluster in accepted(build, damaged(tomllib.loads(CLUSTER) | {"network": {}}, misedit)):
        check_cluster(cluster)


def check_cluster(cluster):
    assert cluster.home in cluster.cpus
    for name, machine in cluster.machines.items():
        address = cluster.address_of(name)
        assert address[0] != "-"
        assert not set(address) & set(" ,:;$'\"\n")
        assert machine.threads is None or machine.threads >= 1


@pytest.mark.parametrize("text", ["64MiB", "1,000.5 kb", "2.5e6"])
def test_sizes(text):
    for typed, nbytes in accepted(parse_size, damaged(text, mistype)):
        assert isinstance(nbytes, int)
        assert 0 <= nbytes < 2**63
        with contextlib.suppress(ValueError):
            assert nbytes == pytest.approx(float(typed))


def test_percentages():
    for typed, share in accepted(parse_share, damaged("12.5%", mistype)):
        assert 0 <= share < math.inf
        with contextlib.suppress(ValueError):
            assert share == pytest.approx(float(typed.replace("%", "")) / 100)
