"""Working out each node's arguments in turn: their layouts, and the few values that matter."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ape.errors import InputError, summarise
from ape.graph.fingerprint import digest
from ape.graph.op_key import user_op_indices
from ape.graph.program import ProgramNode
from ape.graph.protocols import ArrayBackend, Data, GpuForm, Layout, Range, Runner
from ape.timings.made_up.outline import Outline, is_float, positions_with_values
from ape.timings.made_up.values import Recipe

_MOST_HASHED_NBYTES = 16 << 20  # a larger made-up array is made only where its node is timed
_MADE_UP = "made up"  # in place of such an array's digest
_ONES = (1, 2)


@dataclass(frozen=True, kw_only=True)
class NodeArguments:
    """What one node is called with. Positions that are not in `given` are made up."""

    node: ProgramNode
    layouts: tuple[Layout, ...]
    given: Mapping[int, Data]  # in host memory
    digests: Mapping[int, str]  # of each argument whose values matter
    ranges: Mapping[int, Range]
    weights: frozenset[int]
    shared_memory: dict[int, int]  # as in `OpKey`
    user_op_index: int | None

    @property
    def call_id(self) -> str:
        """A hash that is equal for nodes whose calls are interchangeable."""
        facts = self.layouts, self.digests, self.shared_memory, self.user_op_index
        return digest((self.node.job.signature, *facts))

    def recipe(self, position: int, float_range: Range | None) -> Recipe:
        layout = self.layouts[position]
        bounds = self.ranges.get(position, float_range if is_float(layout) else None)
        return Recipe(layout, position, bounds, position in self.weights)

    def make(
        self, arrays: ArrayBackend, form: GpuForm | None, float_range: Range | None = None
    ) -> list[Data]:
        """The data, on the host or, for a GPU form, on the current GPU."""
        args: list[Data] = []
        for position, layout in enumerate(self.layouts):
            on_gpu = form is not None and position not in form.host_args
            if position in self.given:
                data = self.given[position]
                args.append(arrays.mirror_on_gpu(data) if on_gpu else data)
            elif (first := self._first_with_same_elements(position, form)) is not None:
                args.append(arrays.with_layout(args[first], layout))
            else:
                args.append(self.recipe(position, float_range).make(arrays, on_gpu))
        return args

    def _first_with_same_elements(self, position: int, form: GpuForm | None) -> int | None:
        """An earlier made-up argument of which this is a rearrangement, as `x.T` is of `x`."""
        first = self.shared_memory.get(position)
        if first is None or first in self.given or (form and form.host_args & {first, position}):
            return None
        one, other = (
            (layout.dtype, sorted(zip(layout.strides, layout.shape, strict=True)))
            for layout in (self.layouts[first], self.layouts[position])
        )
        return first if one == other else None


class ArgumentTracker:
    """Follows a program's nodes in order. Call `of` for each, and then `advance`.

    The values that matter are computed on the host, so that every machine is given the same ones.
    """

    def __init__(self, outline: Outline, runner: Runner) -> None:
        program = outline.program
        self._outline, self._runner, self._arrays = outline, runner, program.frontend.arrays
        self._layouts, self._buffers = dict(outline.leaves), dict(outline.buffers)
        self._data = dict(program.samples)
        self._made_up = set(outline.assumed)
        self._digests: dict[str, str] = {}
        self._uses = Counter(name for node in program.nodes for name in node.args)
        self._user_op_indices = user_op_indices(program.nodes)

    def of(self, node: ProgramNode) -> NodeArguments:
        layouts = [self._layouts[name] for name in node.args]
        ranges = node.job.valid_ranges(layouts)
        given, digests = {}, {}
        for position in positions_with_values(node):
            name = node.args[position]
            if name not in self._data and layouts[position].nbytes > _MOST_HASHED_NBYTES:
                digests[position] = _MADE_UP
                continue
            data = given[position] = self._valid(name, ranges.get(position))
            layouts[position] = self._arrays.layout(data)
            is_own = data is self._data[name]
            digests[position] = self._digest(name) if is_own else self._arrays.digest(data)
        buffers = [self._buffers[name] for name in node.args]
        firsts = enumerate(map(buffers.index, buffers))
        return NodeArguments(
            node=node,
            layouts=tuple(layouts),
            given=given,
            digests=digests,
            ranges=ranges,
            weights=frozenset(i for i, x in enumerate(node.args) if x in self._outline.weights),
            shared_memory={i: j for i, j in firsts if i != j and layouts[i].shape},
            user_op_index=self._user_op_indices.get(node.name),
        )

    def advance(
        self, arguments: NodeArguments, outputs: Sequence[Layout], views: Mapping[int, int]
    ) -> None:
        """`views` has the argument's position for each output that lies in an argument's memory."""
        node, outline = arguments.node, self._outline
        for position, (name, layout) in enumerate(zip(node.outputs, outputs, strict=True)):
            base = node.args[views[position]] if position in views else None
            self._layouts[name] = layout
            self._buffers[name] = name if base is None else self._buffers[base]
        needed = [self._layouts[name] for name in node.outputs if name in outline.needed]
        if needed and not (node.name in outline.cut_nodes and all(map(is_float, needed))):
            self._data.update(zip(node.outputs, self._evaluate(arguments), strict=True))
        self._uses.subtract(node.args)
        for name in (*node.args, *node.outputs):
            if not self._uses[name]:
                self._data.pop(name, None)

    def layouts_on_host(self, arguments: NodeArguments) -> list[Layout]:
        """The layouts of the node's outputs, from one call on the host."""
        return list(map(self._arrays.layout, self._evaluate(arguments)))

    def _evaluate(self, arguments: NodeArguments) -> Sequence[Data]:
        node = arguments.node
        try:
            args = [
                arguments.given[i] if i in arguments.given else self._on_host(name)
                for i, name in enumerate(node.args)
            ]
            return node.job.cpu_call(self._runner)(*node.writable(args, self._arrays))
        except Exception as error:
            hint = "Check the graph's inputs"
            if not self._made_up.isdisjoint(node.args):
                hint = "Its arguments rest on made-up data: profile it on real inputs and weights"
            raise InputError(
                f"node {node.name} ({node.job.description}), which later nodes need, failed: "
                f"{summarise(error).rstrip('.')}. {hint}"
            ) from None

    def _on_host(self, name: str) -> Data:
        if name not in self._data:
            layout = self._layouts[name]
            # An input or buffer of integers or booleans is most often a mask that hides nothing.
            ones = name in self._outline.leaves and not is_float(layout)
            recipe = Recipe(layout, 0, _ONES if ones else None, name in self._outline.weights)
            self._data[name] = recipe.make(self._arrays)
            self._made_up.add(name)
        return self._data[name]

    def _valid(self, name: str, bounds: Range | None) -> Data:
        """The value, unless it rests on made-up data and is out of range or all the same."""
        data = self._on_host(name)
        layout = self._arrays.layout(data)
        if bounds is None or name not in self._outline.assumed or not layout.size:
            return data
        if not is_float(layout):
            values = np.asarray(self._arrays.as_array(data))
            low, high = values.min(), values.max()
            if bounds[0] <= low <= high < bounds[1] and (low < high or layout.size == 1):
                return data
        return Recipe(layout, 0, bounds).make(self._arrays)

    def _digest(self, name: str) -> str:
        if name not in self._digests:
            self._digests[name] = self._arrays.digest(self._data[name])
        return self._digests[name]
