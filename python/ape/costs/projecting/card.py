"""The card: a file of one GPU's measured limits and products, which `ape bench -o` writes."""

from collections import Counter
from functools import partial
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, field

from ape.costs.formats import documents
from ape.errors import InputError
from ape.files import PathLike, write_atomically
from ape.graph.protocols import TF32
from ape.graph.record import Count, Record
from ape.limits import MAX_CALL_SECONDS

FORMAT = "ape-card"
VERSION = 1
MAX_PRODUCTS = 500  # fitting them takes a time that grows with the cube of their number
DTYPES = ("bfloat16", "float16", TF32, "float32", "float64")

Length = Annotated[int, Meta(ge=1, le=2**31)]
Duration = Annotated[float, Meta(ge=1e-9, le=MAX_CALL_SECONDS)]
Rate = Annotated[float, Meta(gt=0, le=1e20)]

# No GPU has less, so a smaller figure was typed in a larger unit. Each has an example.
_LEAST = {
    "clock_mhz": (100, "1.7 GHz is 1700"),
    "l2_nbytes": (1 << 18, "6 MB is 6e6"),
    "memory_nbytes": (1 << 24, "24 GB is 24e9"),
    "copy_bytes_per_second": (1e8, "900 GB/s is 900e9"),
    "link_bytes_per_second": (1e7, "25 GB/s is 25e9"),
    "flops_per_second": (1e8, "130 TFLOP/s is 130e12"),
}


class ProductShape(NamedTuple):
    """A product of `m` rows of `k` inputs, with `n` outputs for each row."""

    m: int
    n: int
    k: int


class Product(Record, frozen=True):
    """The GPU's time for a linear layer in 16 bits, with a hot L2 cache and with a cold one."""

    m: Length
    n: Length
    k: Length
    seconds: Duration
    cold_seconds: Duration | None = None

    @property
    def shape(self) -> ProductShape:
        return ProductShape(self.m, self.n, self.k)


class Card(Record, frozen=True, kw_only=True):
    """A figure that is not known is 0, or empty."""

    format: str
    version: int
    created: str = ""  # ISO 8601, UTC
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    compute_capability: Annotated[str, Meta(pattern=r"^([0-9]{1,3}\.[0-9]{1,3})?$")] = ""
    multiprocessors: Annotated[int, Meta(ge=0, le=10**6)] = 0
    clock_mhz: Annotated[int, Meta(ge=0, le=10**5)] = 0
    l2_nbytes: Count = 0
    memory_nbytes: Count = 0
    versions: dict[str, str] = field(default_factory=dict)
    copy_bytes_per_second: Rate  # read and written
    link_bytes_per_second: Rate | None = None  # from the host's pinned memory
    flops_per_second: dict[str, Rate]  # of a large product, in some of `DTYPES`
    products: Annotated[tuple[Product, ...], Meta(max_length=MAX_PRODUCTS)] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def load(cls, path: PathLike) -> Self:
        build = partial(documents.to_record, kind=cls, format=FORMAT, newest_version=VERSION)
        return documents.read(path, "card", partial(build, check=_check))

    def save(self, path: PathLike) -> None:
        write_atomically(path, documents.encode(self))


def _check(card: Card) -> None:
    for dtype in card.flops_per_second:
        if dtype not in DTYPES:
            raise InputError(f"flops_per_second has {dtype!r}; its keys are {', '.join(DTYPES)}")
    for name, (least, example) in _LEAST.items():
        given = getattr(card, name)
        figure = min(given.values(), default=0) if isinstance(given, dict) else given
        if figure and figure < least:
            raise InputError(f"{name} is {figure:g}, which is too little for a GPU: {example}")
    for (m, n, k), count in Counter(product.shape for product in card.products).items():
        if count > 1:
            raise InputError(f"it has the product with m={m}, n={n} and k={k} twice")
    if card.products and not card.flops_per_second.keys() & {"bfloat16", "float16"}:
        raise InputError("it has `products`, so `flops_per_second` needs bfloat16 or float16")
