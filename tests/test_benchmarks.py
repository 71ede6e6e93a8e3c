"""Most benchmarks need a GPU and peers' libraries, so here only their imports of ape are run."""

import ast

import pytest

from tests.manual import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda p: p.name)
def test_a_benchmark_imports_names_that_exist(path):
    imports = [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in ("ape", "apecore")
    ]
    if any(node.module.startswith("ape.frontends.torch.huggingface") for node in imports):
        pytest.importorskip("transformers")
    exec(compile(ast.Module(imports, []), path, "exec"), {})
