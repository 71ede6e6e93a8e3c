"""A scalar graph as an expression for apecore's elementwise kernel."""

from ape.errors import NoGpuFormError
from ape.frontends.theano.scalar_graphs import ScalarGraph, scalar_name
from apecore.api.kernels import DTYPES, OPERATIONS, Expression, Instruction, constant

# apecore's name for any other op is PyTensor's in lower case.
_OPERATION = {
    "TrueDiv": "divide",
    "IntDiv": "floor_divide",
    "Identity": "cast",
    "RoundHalfToEven": "rint",
    "RoundHalfAwayFromZero": "round",
    "Psi": "digamma",
}


def expression_of(graph: ScalarGraph, input_count: int) -> Expression:
    for dtype in graph.dtypes:
        check_dtype(dtype)
    instructions = [constant(value) for value in graph.constants.values()]
    number = {
        register: index for index, register in enumerate([*range(input_count), *graph.constants])
    }
    for scalar in graph.nodes:
        name = scalar_name(scalar.op) or ""
        operation = _OPERATION.get(name, name.lower())
        if operation not in OPERATIONS:
            raise NoGpuFormError(
                f"ape has no GPU kernel for the scalar op {type(scalar.op).__name__}"
            )
        [result] = scalar.results
        number[result] = input_count + len(instructions)
        instructions.append(
            Instruction(operation, tuple(number[s] for s in scalar.args), graph.dtypes[result])
        )
    outputs = tuple(number[register] for register in graph.outputs)
    return Expression(tuple(graph.dtypes[:input_count]), tuple(instructions), outputs)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise NoGpuFormError(f"ape has no GPU kernels for {dtype}")
