"""Linear layers on a GPU's tensor cores, for its card. They are PyTorch's, as a model's are."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

from ape.costs.projecting.card import ProductShape
from ape.errors import summarise
from ape.graph.protocols import TF32


def why_unavailable() -> str | None:
    if importlib.util.find_spec("torch") is None:
        return "PyTorch isn't installed"
    import torch

    return None if torch.cuda.is_available() else f"PyTorch {torch.__version__} can't use CUDA here"


def versions() -> dict[str, str]:
    import torch

    return {"torch": str(torch.__version__)}


@contextlib.contextmanager
def linear_layer(shape: ProductShape, dtype: str, device: str) -> Iterator[Callable[[], object]]:
    """A call of one layer. Its data are random, because zeros draw less power."""
    import torch

    kind, products = (
        getattr(torch, "float32" if dtype == TF32 else dtype),
        torch.backends.cuda.matmul,
    )
    precision, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        rows, weight = (torch.randn(n, shape.k, dtype=kind, device=device) for n in shape[:2])
        if rows.is_cuda:
            torch.cuda.synchronize(device)  # the timer uses a stream of its own
        yield partial(torch.nn.functional.linear, rows, weight)
    except torch.OutOfMemoryError as error:
        raise MemoryError(summarise(error)) from None
    finally:
        products.fp32_precision = precision
