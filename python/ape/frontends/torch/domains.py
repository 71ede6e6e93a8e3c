"""Which values a PyTorch op accepts, where that isn't just any number."""

from collections.abc import Mapping, Sequence
from typing import Any

from ape.frontends.torch.calls import Placeholder
from ape.graph.protocols import Layout, Range

# Their matrices must be definite, triangular or factors, or come with the right pivots.
CONSTRAINED = frozenset(
    [
        "cholesky",
        "cholesky_inverse",
        "cholesky_solve",
        "linalg_cholesky",
        "linalg_cholesky_ex",
        "linalg_ldl_solve",
        "linalg_lu_solve",
        "lu_solve",
        "lu_unpack",
    ]
)

# A GPU meets values outside these ranges with a fault, and not with NaN.
_PROBABILITIES = {
    "bernoulli": ("self",),
    "binary_cross_entropy": ("self", "target"),
    "multinomial": ("self",),
    "poisson": ("self",),
}
_ALONG_DIM = frozenset(
    [
        "gather",
        "index_add",
        "index_copy",
        "index_fill",
        "index_reduce",
        "index_select",
        "scatter",
        "scatter_add",
        "scatter_reduce",
        "take_along_dim",
    ]
)
_CLASS_LOSSES = frozenset({"cross_entropy_loss", "nll_loss", "nll_loss_nd", "nll_loss_forward"})


def valid_ranges(
    label: str, arguments: Mapping[str, Any], layouts: Sequence[Layout]
) -> dict[int, Range]:
    """By position among a job's arguments. `arguments` is its template, by parameter."""
    ranges = {arguments.get(name): (0.05, 0.95) for name in _PROBABILITIES.get(label, ())}
    for index, length in _indexed_lengths(label, arguments, layouts):
        if isinstance(index, Placeholder) and layouts[index.position].dtype in ("int32", "int64"):
            ranges[index] = (0, max(length, 1))
    return {key.position: each for key, each in ranges.items() if isinstance(key, Placeholder)}


def has_ranges(label: str) -> bool:
    named = label in ("embedding", "embedding_bag", "index", "index_put", "one_hot")
    return named or label in _PROBABILITIES or label in _ALONG_DIM or label in _CLASS_LOSSES


def _indexed_lengths(
    label: str, arguments: Mapping[str, Any], layouts: Sequence[Layout]
) -> list[tuple[object, int]]:
    """Each argument that holds indices, and the length of the axis that they are for."""
    first = next(iter(arguments.values()))
    shape = layouts[first.position].shape if isinstance(first, Placeholder) else ()
    if label == "one_hot":
        classes = arguments.get("num_classes")
        return [(first, classes)] if isinstance(classes, int) and classes > 0 else []
    if not shape:
        return []
    if label in ("embedding", "embedding_bag"):
        return [(arguments["indices"], shape[0])]
    if label in _ALONG_DIM and isinstance(dim := arguments.get("dim"), int):
        return [(arguments.get("index", arguments.get("indices")), shape[dim])]
    if label in _CLASS_LOSSES:
        return [(arguments["target"], shape[min(1, len(shape) - 1)])]
    found, axis = [], 0
    for index in arguments.get("indices", ()) if label in ("index", "index_put") else ():
        found.append((index, shape[axis]))
        is_mask = isinstance(index, Placeholder) and layouts[index.position].dtype == "bool"
        axis += len(layouts[index.position].shape) if is_mask else 1
    return found
