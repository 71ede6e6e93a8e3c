"""A scalar graph as an expression for apecore's elementwise kernel."""

from ape.errors import NoGpuFormError
from ape.frontends.theano.scalar_graphs import ScalarGraph, scalar_name
from apecore.api.kernels import DTYPES, OPERATIONS, Expression, Instruction, constant

# Other ops have apecore's name, but for its lower case.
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
    steps = [constant(value) for value in graph.constants.values()]
    number = {slot: index for index, slot in enumerate([*range(input_count), *graph.constants])}
    for step in graph.steps:
        name = scalar_name(step.op) or ""
        operation = _OPERATION.get(name, name.lower())
        if operation not in OPERATIONS:
            raise NoGpuFormError(
                f"ape has no GPU kernel for the scalar op {type(step.op).__name__}"
            )
        [result] = step.results
        number[result] = input_count + len(steps)
        steps.append(
            Instruction(operation, tuple(number[s] for s in step.args), graph.dtypes[result])
        )
    outputs = tuple(number[slot] for slot in graph.outputs)
    return Expression(tuple(graph.dtypes[:input_count]), tuple(steps), outputs)


def check_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise NoGpuFormError(f"ape has no GPU kernels for {dtype}")
