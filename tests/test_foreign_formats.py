import gzip
import json
import pickle

import pytest

import ape
from ape.costs.formats.loading import load_costs
from ape.scheduling.run_record import RunRecord
from tests.cli.test_commands import invoke

JSON_LOADERS = [ape.Profile.load, ape.Plan.load, RunRecord.load, ape.CostTable.load, load_costs]
WORKFLOW = {"name": "w", "schemaVersion": "1.5", "workflow": {"specification": {"tasks": []}}}
FILES = {
    # A ModelProto: ir_version 8, a producer, an empty graph and opset 17.
    "ONNX": b"\x08\x08\x12\x07pytorch\x3a\x00\x42\x02\x10\x11",
    "WfFormat": json.dumps(WORKFLOW, indent=4).encode(),
    "STG": b"  2\r\n  0  0  0\r\n  1  9  1  0\r\n  2  4  1  1\r\n  3  0  1  2\r\n# CP Length : 13",
    "DOT": b"digraph G {\n a -> b\n}\n",
    "pickle": pickle.dumps({"a": 1}),
    "compressed": gzip.compress(b"{}"),
}


@pytest.mark.parametrize("load", [ape.load_graph, *JSON_LOADERS])
@pytest.mark.parametrize("name", FILES)
def test_a_format_is_named_whatever_the_file_is_called(load, name, tmp_path):
    (tmp_path / "file").write_bytes(FILES[name])
    with pytest.raises(ape.ApeError, match=f"is an? .*{name}.*doesn't read.*pt2.*SAGA"):
        load(tmp_path / "file")


@pytest.mark.parametrize("command", ["profile", "run", "schedule", "show"])
def test_commands_name_a_model_that_is_too_large_to_read(command, tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(2**31)
    result = invoke(command, tmp_path / "model.onnx")
    assert (result.exit_code, "is an ONNX model" in result.stderr) == (2, True)


def test_a_graph_and_a_profile_given_for_each_other(tmp_path):
    (tmp_path / "model.py").write_text("import torch\n")
    (tmp_path / "p.json").write_text('{"format": "ape-profile", "rewritten": true}')
    with pytest.raises(ape.ApeError, match="is a graph, and JSON is needed"):
        load_costs(tmp_path / "model.py")
    with pytest.raises(ape.ApeError, match="is JSON, and a graph is needed"):
        ape.load_graph(tmp_path / "p.json")


def test_a_faulty_table_with_a_node_called_workflow_keeps_its_own_error(tmp_path):
    table = {"machines": ["a"], "compute": {"workflow": {"a": -1}}, "edges": []}
    (tmp_path / "t.json").write_text(json.dumps(table))
    with pytest.raises(ape.ApeError, match="times are 0 or more"):
        load_costs(tmp_path / "t.json")
