"""Each op's GPU form: one small function for each, registered under the op's class name."""

from collections.abc import Callable, Sequence

import numpy as np

from ape.errors import NoGpuFormError
from ape.frontends.theano.gpu_elemwise import check_dtype, expression_of
from ape.frontends.theano.library import Apply, Variable, family, library_of
from ape.frontends.theano.numpy_calls import core_node
from ape.frontends.theano.scalar_graphs import broadcaster, flatten_elemwise, scalar_name
from ape.graph.frontend import Data, GpuForm
from apecore.arrays import shuffled
from apecore.kernels.elementwise import MOST_OPERANDS, Elementwise, converted
from apecore.kernels.indexing import take_rows
from apecore.kernels.reduction import REDUCTIONS, Reduction
from apecore.linalg import products, solves

Builder = Callable[[Apply], GpuForm]

_BUILDERS: dict[str | None, Builder] = {}


def gpu_form(node: Apply) -> GpuForm:
    builder = _BUILDERS.get(family(node.op))
    if builder is None:
        raise NoGpuFormError(f"ape has no GPU kernel for {type(node.op).__name__}")
    form = builder(node)
    for variables, on_host in ((node.inputs, form.host_args), (node.outputs, form.host_outputs)):
        for position, variable in enumerate(variables):
            if position not in on_host:
                check_movable(variable)
    return form


def check_movable(variable: Variable) -> None:
    if type(variable.type).__name__ != "TensorType":
        raise NoGpuFormError(f"a {type(variable.type).__name__} can't be in GPU memory")
    check_dtype(variable.type.dtype)


def _form_of(*families: str) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(families, builder))
        return builder

    return register


@_form_of("Elemwise")
def _elemwise(node: Apply) -> GpuForm:
    if len(node.inputs) + len(node.outputs) > MOST_OPERANDS:
        raise NoGpuFormError(f"an elementwise kernel takes at most {MOST_OPERANDS} arrays")
    kernel = Elementwise(expression_of(flatten_elemwise(node), len(node.inputs)))
    check_shapes = broadcaster(node.inputs, node.outputs[0].type.ndim)

    def call(*args: Data) -> Sequence[Data]:
        check_shapes(*args)
        return kernel(*args)

    return GpuForm(call)


@_form_of("CAReduce", "CAReduceDtype")
def _reduction(node: Apply) -> GpuForm:
    op, dtype = node.op, node.outputs[0].type.dtype
    operation = (scalar_name(op.scalar_op) or "").lower()
    if operation not in REDUCTIONS:
        raise NoGpuFormError(f"ape has no GPU kernel for a reduction by {op.scalar_op}")
    accumulator = getattr(op, "acc_dtype", None) or dtype
    check_dtype(accumulator)
    kernel = Reduction(operation, None if op.axis is None else tuple(op.axis), dtype, accumulator)
    return GpuForm(lambda x: [kernel(x)])


@_form_of("DimShuffle")
def _dimshuffle(node: Apply) -> GpuForm:
    order = [None if axis == "x" else int(axis) for axis in node.op.new_order]
    return GpuForm(lambda x: [shuffled(x, order)])


@_form_of("Subtensor")
def _subtensor(node: Apply) -> GpuForm:
    index_of = library_of(node).submodule("tensor.subtensor").get_idx_list
    pattern = node.op.idx_list
    return GpuForm(
        lambda *args: [args[0][tuple(index_of(args, pattern))]],
        host_args=frozenset(range(1, len(node.inputs))),
    )


@_form_of("Reshape")
def _reshape(node: Apply) -> GpuForm:
    return GpuForm(lambda x, shape: [x.reshape(shape.tolist())], host_args=frozenset([1]))


@_form_of("Shape", "Shape_i")
def _shape(node: Apply) -> GpuForm:
    axis = getattr(node.op, "i", slice(None))
    return GpuForm(lambda x: [np.array(x.shape[axis], np.int64)], host_outputs=frozenset([0]))


@_form_of("AdvancedSubtensor", "AdvancedSubtensor1")
def _take_rows(node: Apply) -> GpuForm:
    pattern = tuple(getattr(node.op, "idx_list", [0]))
    by_one_array = len(node.inputs) == 2 and len(pattern) == 1 and not isinstance(pattern[0], slice)
    if not by_one_array or "int" not in getattr(node.inputs[1].type, "dtype", ""):
        raise NoGpuFormError("the GPU can index only the first axis, by one integer array")
    return GpuForm(lambda x, indices: [take_rows(x, indices)])


@_form_of("Blockwise")
def _blockwise(node: Apply) -> GpuForm:
    batch_ndim = node.op.batch_ndim(node)
    if not batch_ndim:
        return gpu_form(core_node(node))
    if family(node.op.core_op) != "Dot":
        raise NoGpuFormError(f"ape has no GPU kernel for batched {type(node.op.core_op).__name__}")
    product, check_shapes = _product(node).call, broadcaster(node.inputs, batch_ndim)

    def call(a: Data, b: Data) -> Sequence[Data]:
        check_shapes(a, b)
        return product(a, b)

    return GpuForm(call)


@_form_of("Dot", "BatchedDot")
def _product(node: Apply) -> GpuForm:
    if family(node.op) == "BatchedDot" and any(arg.type.ndim != 3 for arg in node.inputs):
        raise NoGpuFormError("ape's batched product takes stacks of matrices only")
    dtype = _library_dtype(node)
    return GpuForm(lambda a, b: [products.matmul(converted(a, dtype), converted(b, dtype))])


@_form_of("Solve")
def _solve(node: Apply) -> GpuForm:
    op, dtype = node.op, _library_dtype(node)
    structure = getattr(op, "A_structure", None)  # Theano's, which solves all others by LU
    if structure in ("lower_triangular", "upper_triangular"):
        return _triangular(dtype, lower=structure == "lower_triangular", unit_diagonal=False)
    if getattr(op, "assume_a", "gen") not in ("gen", "general"):
        raise NoGpuFormError(f"the GPU solves general systems only, not assume_a={op.assume_a!r}")
    return GpuForm(lambda a, b: [solves.solve(converted(a, dtype), converted(b, dtype))])


@_form_of("SolveTriangular")
def _solve_triangular(node: Apply) -> GpuForm:
    op = node.op
    return _triangular(_library_dtype(node), lower=op.lower, unit_diagonal=op.unit_diagonal)


@_form_of("LUFactor")
def _lu_factor(node: Apply) -> GpuForm:
    dtype = _library_dtype(node)
    return GpuForm(lambda a: solves.lu_factor(converted(a, dtype)))


@_form_of("PivotToPermutations")
def _pivots_to_permutation(node: Apply) -> GpuForm:
    inverse, dtype = node.op.inverse, node.outputs[0].type.dtype
    return GpuForm(
        lambda pivots: [converted(solves.permutation(converted(pivots, "int32"), inverse), dtype)]
    )


def _triangular(dtype: str, *, lower: bool, unit_diagonal: bool) -> GpuForm:
    def call(a: Data, b: Data) -> Sequence[Data]:
        a, b = converted(a, dtype), converted(b, dtype)
        return [solves.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)]

    return GpuForm(call)


def _library_dtype(node: Apply) -> str:
    dtype: str = node.outputs[0].type.dtype
    if dtype not in ("float32", "float64"):
        raise NoGpuFormError(f"cuBLAS and cuSOLVER are used for float32 and float64, not {dtype}")
    return dtype
