"""The graph at each of a sweep's settings, and where its ops change between two of them."""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from ape.costs.sweeps import grid as grids
from ape.costs.sweeps.grid import Settings
from ape.errors import wrong_type
from ape.files import PathLike
from ape.frontends.loading import GraphFile
from ape.frontends.settings import Parameters, recorded, recorded_all
from ape.graph.graph import Graph, program_of
from ape.graph.settings import Setting
from ape.limits import MAX_SWEEP_POINTS

Build = Callable[..., Graph]


class Graphs:
    """The graph at each of a grid's settings. Making one checks the grid, and builds nothing."""

    def __init__(
        self, build: Build | PathLike, grid: Mapping[str, Any], rewrite: bool = True
    ) -> None:
        if not isinstance(grid, Mapping):
            raise wrong_type("`grid`", 'a mapping such as {"batch": [1, 4, 16]}', grid)
        self._arguments: Callable[[Mapping[str, Any]], dict[str, Any]]
        if isinstance(build, str | os.PathLike):
            file = GraphFile(build, rewrite)
            self._arguments, self._build = file.arguments, file.build
        elif callable(build):
            self._arguments = Parameters(build).arguments
            self._build = lambda settings: _called(build, self._arguments(settings))
        else:
            raise wrong_type("`build`", "a function that gives a Graph, or a graph file", build)
        listed = {name: _as_list(values) for name, values in grid.items()}
        if not all(listed.values()) or not listed:
            grids.check_grid(listed)
        firsts = {name: values[0] for name, values in listed.items()}
        typed = {
            name: [self._arguments(firsts | {name: value})[name] for value in values]
            for name, values in listed.items()
        }
        self.grid = {name: _in_order([*map(recorded, values)]) for name, values in typed.items()}
        grids.check_grid(self.grid)
        self._originals = {name: {recorded(v): v for v in values} for name, values in typed.items()}

    def build(self, settings: Settings) -> Graph:
        return self._build({k: self._originals[k].get(v, v) for k, v in settings.items()})

    def last_before_change(self, settings: Settings, name: str, low: int, high: int) -> int | None:
        """The last value of `name` whose graph has the ops that it has at `low`, by bisection.

        None unless the next value has those of `high`, as when a sliding window fills.
        """

        def ops(value: int) -> Counter[tuple[str, int]]:
            nodes = program_of(self.build(settings | {name: value})).nodes
            return Counter((node.job.label, len(node.args)) for node in nodes)

        try:
            before, after = ops(low), ops(high)
            while before != after and high - low > 1:
                middle = (low + high) // 2
                if (found := ops(middle)) not in (before, after):
                    return None
                low, high = (middle, high) if found == before else (low, middle)
        except Exception:  # a model may refuse a value in any way, and nobody asked for this one
            return None
        return None if before == after else low


def _called(build: Build, arguments: dict[str, Any]) -> Graph:
    if not isinstance(graph := build(**arguments), Graph):
        raise wrong_type("the result of `build`", "a Graph", graph)
    return dataclasses.replace(graph, settings={**graph.settings, **recorded_all(arguments)})


def _as_list(values: Any) -> list[Any]:
    is_one = isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)
    return [values] if is_one else list(islice(values, MAX_SWEEP_POINTS + 1))


def _in_order(values: list[Setting]) -> list[Setting]:
    return [*sorted(grids.numbers(values))] if grids.is_numeric(values) else values
