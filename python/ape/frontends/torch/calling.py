"""Calling a graph as its model is called: nested arguments and keywords in, nested results out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.utils import _pytree as pytree

from ape.errors import InputError, WrongTypeError
from ape.graph.graph import Calling
from ape.graph.protocols import Data


@dataclass(frozen=True)
class TorchCalling(Calling):
    """Leaves that the export fixed, such as a flag or None, are not values of the graph."""

    in_spec: pytree.TreeSpec
    out_spec: pytree.TreeSpec
    fixed_inputs: Mapping[int, tuple[str, object]]  # by position among the leaves: name and value
    fixed_outputs: Mapping[int, object]

    def inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if len(args) == self._plain_count and not kwargs:
            return args
        leaves = leaves_of(self.in_spec, args, kwargs)
        for position, (name, fixed) in self.fixed_inputs.items():
            given = leaves[position]
            if type(given) is not type(fixed) or repr(given) != repr(fixed):
                raise InputError(f"the model was exported with {name}={fixed!r}, not {given!r}")
        return [leaf for position, leaf in enumerate(leaves) if position not in self.fixed_inputs]

    def result(self, outputs: list[Data]) -> Any:
        leaves = list(outputs)
        for position, fixed in self.fixed_outputs.items():
            leaves.insert(position, fixed)
        return self.out_spec.unflatten(leaves)

    def outputs(self, result: Any) -> list[Data]:
        """The reverse of `result`."""
        leaves = pytree.tree_leaves(result)
        return [leaf for position, leaf in enumerate(leaves) if position not in self.fixed_outputs]

    @cached_property
    def _plain_count(self) -> int | None:
        """The number of arguments, if all are positional tensors and so need no flattening."""
        count: int = self.in_spec.num_leaves
        plain = self.in_spec == pytree.tree_structure(((0,) * count, {}))
        return count if plain and not self.fixed_inputs else None


def leaves_of(spec: pytree.TreeSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    try:
        return list(spec.flatten_up_to((tuple(args), dict(kwargs))))
    except ValueError:
        expected = _sketch(*spec.unflatten([...] * spec.num_leaves))
        given = _sketch(*pytree.tree_map(lambda _: ..., (tuple(args), dict(kwargs))))
        raise WrongTypeError(f"the model takes ({expected}), and was given ({given})") from None


def _sketch(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    parts = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
    return ", ".join(parts).replace("Ellipsis", "_")
