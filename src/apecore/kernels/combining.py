"""The associative operations that reductions and running totals combine elements with."""

import math

import numpy as np

from apecore.jit.expression import OPERATIONS

COMBINERS = ("add", "mul", "maximum", "minimum", "and", "or", "xor")


def combiner_macros(operation: str, dtype: np.dtype) -> dict[str, str]:
    """APE_IDENTITY and APE_COMBINE, for the kernel templates."""
    lowest: float
    highest: float
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        lowest, highest = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    identity = {"mul": 1, "maximum": lowest, "minimum": highest, "and": -1}.get(operation, 0)
    bits = int.from_bytes(np.array(identity).astype(dtype).tobytes(), "little")
    return {
        "APE_IDENTITY": f"from_bits<{dtype.name}>({bits:#x}ull)",
        "APE_COMBINE(a, b)": OPERATIONS[operation][0]("a", "b"),
    }
