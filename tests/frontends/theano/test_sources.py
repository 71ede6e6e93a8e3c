import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

import ape
from tests.graphs import HOST
from tests.made_up import profile_of

FILE = """\
import pytensor.tensor as pt
x = pt.dmatrix("x")
def gram(matrix):
    return matrix @ matrix.T
product = gram(x)
ordered = pt.sort(product)
inputs, outputs, input_shapes = [x], [pt.exp(-ordered).sum(0)], {x: (3, 4)}
"""


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_node_has_the_line_that_made_it(tmp_path, rewrite):
    (path := tmp_path / "graph.py").write_text(FILE)
    profile = profile_of(ape.load_graph(path, rewrite=rewrite), ape.Cluster(HOST))
    sources = {name: str(profile.node(name).source) for name in profile.nodes}
    assert (sources["Dot_1"], sources["SortOp_1"]) == (f"{path}:4", f"{path}:6")
    assert sources[profile.nodes[-1]] == f"{path}:7"


def test_a_library_outside_site_packages_is_not_taken_for_the_users_code(tmp_path, monkeypatch):
    (package := tmp_path / "pymc_extras").mkdir()
    (package / "__init__.py").write_text("def gram(matrix):\n    return matrix @ matrix.T\n")
    spec = spec_from_file_location("pymc_extras", package / "__init__.py")
    monkeypatch.setitem(sys.modules, "pymc_extras", module := module_from_spec(spec))
    spec.loader.exec_module(module)
    text = FILE.replace("gram(x)", "pymc_extras.gram(x)")
    (path := tmp_path / "graph.py").write_text(f"import pymc_extras\n{text}")
    profile = profile_of(ape.load_graph(path), ape.Cluster(HOST))
    assert str(profile.node("Dot_1").source) == f"{path}:6"
