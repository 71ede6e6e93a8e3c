"""Whatever was released stays: names, signatures, flags and JSON keys. More may be added."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from tests.compatibility.surface import PROFILE, surface

PRINTED_KEYS = {
    ("devices",): "build machines mpi missing",
    ("links",): "machines links gpu_methods notes",
    ("show", PROFILE): "format version created cpu_runner cache_mode home graph machines costs "
    "links overheads",
    ("schedule", PROFILE): "format version method costs_fingerprint order transfers alternatives "
    "execution",
    ("compare", PROFILE, PROFILE): "failure rows appeared vanished warnings",
    ("export", PROFILE, "-o", "costs.csv"): "path",
    ("report", PROFILE, "-o", "page.html"): "path predicted_seconds measured_seconds placement",
    ("run", "dot"): "seconds predicted_seconds error outputs_match format version plan samples "
    "first_seconds timeline mismatches warnings baseline baseline_seconds",
}


def test_every_released_name_signature_flag_and_key_remains():
    released = Path(__file__).with_name("released.txt").read_text().splitlines()
    assert sorted(set(released) - set(surface())) == []


@pytest.mark.parametrize("words", PRINTED_KEYS, ids=lambda words: words[0])
def test_a_commands_json_keeps_its_keys(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, [*map(str, words), "--json"])
    assert set(PRINTED_KEYS[words].split()) - json.loads(result.stdout).keys() == set()


def test_a_graphs_front_end_keeps_its_methods():
    frontend = ape.load_graph("dot").frontend
    released = """as_array conform difference digest from_array gpu_library_nbytes gpu_peak_nbytes
    has_nan job layout mirror_on_gpu pack private_gpu_memory storage to_gpu to_host versions"""
    assert [name for name in released.split() if not hasattr(frontend, name)] == []
