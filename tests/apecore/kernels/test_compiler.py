import numpy as np
import pytest

import apecore
from apecore.kernels import compiler, elementwise_plan, indexing
from apecore.kernels.expression import OPERATIONS, Expression, Step
from apecore.kernels.reduction import Reduction
from apecore.linalg import solves

F4 = np.dtype("f4")
DENSE, TRANSPOSED = ((64, 64), (256, 4), F4, 0), ((64, 64), (4, 256), F4, 0)
ADD = Expression(("float32", "float32"), (Step("add", (0, 1), "float32"),), (2,))
BINARY = "add and arctan2 divide eq floor_divide ge gt le lt maximum minimum mod mul neq or pow"
ARITY = {"clip": 3, "switch": 3} | dict.fromkeys([*BINARY.split(), "second", "sub", "xor"], 2)


def launches():
    return [
        elementwise_plan.plan(ADD, [DENSE, DENSE, DENSE]),
        elementwise_plan.plan(ADD, [DENSE, TRANSPOSED, DENSE]),
        Reduction("add", [0], "float32").plan(DENSE, 132)[0].launch,
        indexing.plan(DENSE, "int64", 5, 0),
        solves.pivots_launch(5, True, 0),
        solves.singular_launch(F4, 5, 6, 25),
    ]


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_every_template_compiles(capability):
    kernels = {name[:-4] for name, text in compiler.templates().items() if "__global__" in text}
    assert {launch.template for launch in launches()} == kernels
    for launch in launches():
        assert launch.template.encode() in compiler.cubin(launch.source, capability)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "float64"])
def test_every_scalar_operation_compiles(dtype):
    bitwise = {"and", "or", "xor", "invert"} if dtype.startswith("float") else set()
    steps = [Step(name, (0,) * ARITY.get(name, 1), dtype) for name in OPERATIONS.keys() - bitwise]
    expression = Expression((dtype,), tuple(steps), (len(steps),))
    vector = ((8,), (np.dtype(dtype).itemsize,), np.dtype(dtype), 0)
    assert compiler.cubin(elementwise_plan.plan(expression, [vector] * 2).source, (9, 0))


def test_the_cache_is_used_and_damage_to_it_is_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("APE_CACHE_DIR", str(tmp_path))
    source = launches()[0].source
    code = compiler.cubin(source, (9, 0))
    [file] = (tmp_path / "kernels").iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert compiler.cubin(source, (9, 0)) == code
    monkeypatch.setattr(compiler, "_compile", lambda *_: pytest.fail("it compiled again"))
    assert compiler.cubin(source, (9, 0)) == code


def test_a_compile_error_shows_the_log():
    with pytest.raises(apecore.CudaError, match="nonsense"):
        compiler.cubin("nonsense here;", (9, 0))
