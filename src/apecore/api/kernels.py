"""The kernels that ops' GPU forms are built from."""

from apecore.jit.expression import (
    DTYPES,
    OPERATIONS,
    Expression,
    Instruction,
    arithmetic_dtype,
    constant,
)
from apecore.kernels import sweep
from apecore.kernels.combining import COMBINERS
from apecore.kernels.creation import arange, concatenate, diagonal, eye, full, split, zeros
from apecore.kernels.elementwise import MAX_OPERANDS, Elementwise, converted, write
from apecore.kernels.indexing import gather, scatter
from apecore.kernels.prefix import running_total
from apecore.kernels.reduction import Reduction
from apecore.kernels.searching import nonzero
from apecore.kernels.softmax import softmax
from apecore.kernels.sorting import sort, unique

__all__ = [
    "COMBINERS",
    "DTYPES",
    "MAX_OPERANDS",
    "OPERATIONS",
    "Elementwise",
    "Expression",
    "Instruction",
    "Reduction",
    "arange",
    "arithmetic_dtype",
    "concatenate",
    "constant",
    "converted",
    "diagonal",
    "eye",
    "full",
    "gather",
    "nonzero",
    "running_total",
    "scatter",
    "softmax",
    "sort",
    "split",
    "sweep",
    "unique",
    "write",
    "zeros",
]
