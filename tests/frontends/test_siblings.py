import shutil
import sys

import ape
from tests.frontends.elsewhere import outputs_elsewhere, write_files

GRAPH = """import pytensor.tensor as pt
{imports}
x = pt.dvector("x")
inputs, outputs, input_values = [x], {outputs}, {{x: [1, 2]}}
"""
OP = """import pytensor.tensor as pt, pytensor.graph.op
class Scale(pytensor.graph.op.Op):
    itypes = otypes = [pt.dvector]
    def perform(self, node, args, cells):
        cells[0][0] = {factor} * args[0]
"""
WRAPPED = """import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
import bare_folder.settings
@wrap_py([pt.dvector], [pt.dvector])
def shift(x):
    return x + bare_folder.settings.SHIFT
"""


def test_ops_beside_a_graph_file_reach_a_process_that_cannot_see_the_folder(tmp_path):
    imports = "from scaling import Scale\nfrom shifting.ops import shift"
    files = {
        "graph.py": GRAPH.format(imports=imports, outputs="[Scale()(x), shift(x)]"),
        "scaling.py": OP.format(factor=2),
        "shifting/__init__.py": "",
        "shifting/ops.py": WRAPPED,
        "bare_folder/settings.py": "SHIFT = 10",
    }
    write_files(tmp_path / "project", files)
    path_before = list(sys.path)
    graph = ape.load_graph(tmp_path / "project/graph.py")
    shutil.rmtree(tmp_path / "project")
    assert outputs_elsewhere(graph) == [[2, 4], [11, 12]]
    assert sys.path == path_before


def test_an_op_may_import_a_sibling_when_it_runs(tmp_path):
    op = OP.format(factor="__import__('late_settings').FACTOR")
    files = {
        "graph.py": GRAPH.format(imports=op, outputs="[Scale()(x)]"),
        "late_settings.py": "FACTOR = 3",
    }
    write_files(tmp_path, files)
    graph = ape.load_graph(tmp_path / "graph.py")
    assert outputs_elsewhere(graph) == [[3, 6]]
    assert graph.baseline.reference()[0].tolist() == [3, 6]


def test_each_graph_file_gets_its_own_sibling_of_a_shared_name(tmp_path):
    graph = GRAPH.format(imports="from namesake import Scale", outputs="[Scale()(x)]")
    results = []
    for factor in (2, 5):
        folder = tmp_path / str(factor)
        write_files(folder, {"graph.py": graph, "namesake.py": OP.format(factor=factor)})
        results += ape.load_graph(folder / "graph.py").baseline.reference()
    assert [result.tolist() for result in results] == [[2, 4], [5, 10]]
