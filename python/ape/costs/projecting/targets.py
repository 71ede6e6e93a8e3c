"""A GPU to project onto, from the catalogue or from a card."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ape.costs.projecting.card import Card, Product, ProductShape
from ape.costs.projecting.catalogue import CATALOGUE, DataSheet, data_sheet
from ape.costs.projecting.products import Correction, ProductModel
from ape.costs.projecting.roofline import USUAL_CLOCK_MHZ, Roofline
from ape.errors import InputError
from ape.files import PathLike, as_path

PROJECTED = " (projected)"  # ends the hardware's name, so that no real GPU can pass for it

# The shares of its data sheet's figures that an H100 reaches. Other GPUs are taken to do as well.
_OF_BANDWIDTH, _OF_ARITHMETIC = 0.9, 0.8
_PCIE_BYTES_PER_SECOND = {3: 13e9, 4: 26e9, 5: 53e9}  # from pinned memory, over 16 lanes
_FEWEST_PRODUCTS = 20  # fewer can't show their own error


@dataclass(frozen=True, kw_only=True)
class Target:
    """A figure that is not known is 0, empty or None."""

    name: str
    basis: Literal["data sheet", "card"]
    source: str  # where the figures come from
    roofline: Roofline
    compute_capability: str
    memory_nbytes: int
    link_bytes_per_second: float | None
    products: tuple[Product, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def hardware(self) -> dict[str, str | int]:
        """As a `MachineRecord` has it."""
        facts: dict[str, str | int] = {
            "name": self.name + PROJECTED,
            "compute_capability": self.compute_capability,
            "multiprocessors": self.roofline.multiprocessors,
            "l2_nbytes": self.roofline.l2_nbytes,
            "memory_nbytes": self.memory_nbytes,
        }
        return {key: value for key, value in facts.items() if value}

    def correction(self, shape: ProductShape, cold: bool) -> Correction | None:
        """What the card says of a 16-bit product, if there is a card with products."""
        model = self._cold_model if cold else self._hot_model
        return model.correction(shape) if model else None

    @cached_property
    def _hot_model(self) -> ProductModel | None:
        return self._model({each.shape: each.seconds for each in self.products}, cold=False)

    @cached_property
    def _cold_model(self) -> ProductModel | None:
        seconds = {each.shape: each.cold_seconds for each in self.products if each.cold_seconds}
        return self._model(seconds, cold=True) or self._hot_model

    def _model(self, seconds: dict[ProductShape, float], cold: bool) -> ProductModel | None:
        enough = len(seconds) >= _FEWEST_PRODUCTS
        return ProductModel(self.roofline, seconds, cold) if enough else None


def find_target(onto: PathLike) -> Target:
    """Text is a name in the catalogue if it can be one, and otherwise a card's path."""
    if isinstance(onto, str) and (sheet := data_sheet(onto)):
        return from_data_sheet(sheet)
    path = as_path(onto)
    if isinstance(onto, str) and not (os.sep in onto or path.suffix or os.access(path, os.F_OK)):
        raise InputError(
            f"{onto!r} is neither a file nor a GPU in the catalogue, which has "
            f"{', '.join(each.name for each in CATALOGUE)}. "
            "For another GPU, run `ape bench -o card.json` on it, and give that file"
        )
    return from_card(Card.load(path), os.fspath(onto))


def from_data_sheet(sheet: DataSheet) -> Target:
    return Target(
        name=sheet.name,
        basis="data sheet",
        source=sheet.source,
        roofline=Roofline(
            bytes_per_second=_OF_BANDWIDTH * sheet.gb_per_second * 1e9,
            flops_per_second={k: _OF_ARITHMETIC * v * 1e12 for k, v in sheet.tflops.items()},
            multiprocessors=sheet.multiprocessors,
            clock_mhz=sheet.clock_mhz or USUAL_CLOCK_MHZ,
            l2_nbytes=sheet.l2_mib << 20,
        ),
        compute_capability=sheet.compute_capability,
        memory_nbytes=int(sheet.memory_gib * 2**30),
        link_bytes_per_second=_PCIE_BYTES_PER_SECOND.get(sheet.pcie_generation),
    )


def from_card(card: Card, source: str) -> Target:
    sheet = data_sheet(card.name)
    return Target(
        name=card.name,
        basis="card",
        source=source,
        roofline=Roofline(
            bytes_per_second=card.copy_bytes_per_second,
            flops_per_second=card.flops_per_second,
            multiprocessors=card.multiprocessors,
            # A profile has no clock, so its GPU's is the catalogue's. Like must meet like.
            clock_mhz=sheet.clock_mhz if sheet else card.clock_mhz or USUAL_CLOCK_MHZ,
            l2_nbytes=card.l2_nbytes,
        ),
        compute_capability=card.compute_capability,
        memory_nbytes=card.memory_nbytes,
        link_bytes_per_second=card.link_bytes_per_second,
        products=card.products,
        warnings=card.warnings,
    )
