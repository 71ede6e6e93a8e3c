import shutil
import subprocess
import sys

import ape
from tests.frontends.elsewhere import outputs_elsewhere, write_files
from tests.frontends.torch.models import Function, assert_close, evaluate, result_of, torch

MODEL = """import torch
{imports}
class Model(torch.nn.Module):
    def forward(self, x):
        return {results}
model, args = Model(), (torch.tensor([1.0, 2]),)
"""
CUSTOM_OPS = """import torch
@torch.library.custom_op("{name}::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2
@torch.library.custom_op("{name}::outer", mutates_args=(), device_types="cuda")
def outer(x: torch.Tensor) -> torch.Tensor:
    return x * 0
@outer.register_kernel("cpu")
def on_a_cpu(x):
    return double(x) + torch.ops.{name}.double(x)
outer.register_fake(torch.empty_like)
"""
LIBRARY = """import torch
library = torch.library.Library("by_library", "DEF")
library.define("shift(Tensor x) -> Tensor")
library.impl("shift", lambda x: x + 1, "CompositeExplicitAutograd")
"""
DEFINITION = """import torch
torch.library.define("by_define::shift", "(Tensor x) -> Tensor")
torch.library.impl("by_define::shift", "cpu", lambda x: x + 2)
torch.library.register_fake("by_define::shift")(lambda x: torch.empty_like(x))
"""
UNPICKLABLE = """import threading, torch
lock = threading.Lock()
@torch.library.custom_op("locked::shift", mutates_args=())
def shift(x: torch.Tensor) -> torch.Tensor:
    with lock:
        return x + 3
shift.register_fake(torch.empty_like)
"""


def test_custom_ops_in_or_beside_a_graph_file_reach_a_host_that_lacks_the_files(tmp_path):
    imports = CUSTOM_OPS.format(name="within") + "import kernels_beside"
    files = {
        "model.py": MODEL.format(imports=imports, results="outer(x), kernels_beside.outer(-x)"),
        "kernels_beside.py": CUSTOM_OPS.format(name="beside"),
    }
    write_files(tmp_path / "project", files)
    graph = ape.load_graph(tmp_path / "project/model.py")
    shutil.rmtree(tmp_path / "project")
    assert outputs_elsewhere(graph) == [[4, 8], [-4, -8]]


def test_a_scripts_custom_op_is_profiled():
    script = MODEL.format(imports=CUSTOM_OPS.format(name="script"), results="outer(x)") + (
        "import ape\n"
        "print(ape.profile(ape.from_torch(model, args)).cost('outer_1', 'local').reason)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None\n"


def test_ops_that_do_not_pickle_are_imported_from_beside_the_graph_file(tmp_path):
    files = {"one.py": LIBRARY, "bare/two.py": DEFINITION, "three.py": UNPICKLABLE}
    results = "[getattr(torch.ops, n).shift(x) for n in ('by_library', 'by_define', 'locked')]"
    files["model.py"] = MODEL.format(imports="import one, bare.two, three", results=results)
    write_files(tmp_path, files)
    assert outputs_elsewhere(ape.load_graph(tmp_path / "model.py")) == [[2, 3], [3, 4], [4, 5]]


def test_a_namesake_of_one_of_pytorchs_ops_runs_its_own_code():
    @torch.library.custom_op("namesakes::dropout", mutates_args=())
    def dropout(x: torch.Tensor, device: str, pin_memory: bool) -> torch.Tensor:
        return x + len(device) + pin_memory

    dropout.register_fake(lambda x, *_: torch.empty_like(x))
    graph = ape.from_torch(Function(lambda x: dropout(x, "four", True)), (torch.zeros(2),))
    assert_close(result_of(graph, evaluate(graph)), torch.full((2,), 5.0))
