"""State that nodes change in place, which each host keeps where those nodes run."""

import contextlib
from collections.abc import Callable, Mapping

import apecore
from ape.graph.program import Program
from ape.graph.protocols import ArrayBackend, Data
from ape.graph.record import GraphRecord
from ape.graph.state import may_hold_positions
from ape.runtime.actions import ValueTable
from ape.runtime.gpus import Gpu
from ape.scheduling.lowering.steps import Slot
from apecore.api.execution import current_everywhere


def rewound_state(program: Program, graph: GraphRecord) -> frozenset[str]:
    """The in-place state to restore so that a call on the same inputs repeats the last one.

    That leaves out a KV cache, to which such a call assigns the same elements again.
    """
    jobs = {node.name: node.job for node in program.nodes}
    return frozenset(
        value
        for value, writers in graph.writers.items()
        if may_hold_positions(graph.values[value].dtype, graph.nbytes(value))
        or not all(jobs[node].assigns_part for node in writers)
    )


class HostState:
    """The state on one host and its GPUs. `slots` has each one's slot, and its next value's.

    The arrays are its own, and are refilled, not replaced, so that CUDA graphs stay valid.
    """

    def __init__(
        self,
        slots: Mapping[Slot, Slot],
        rewound: frozenset[str],
        arrays: ArrayBackend,
        gpus: Mapping[str, Gpu],
        table: ValueTable,
    ) -> None:
        self._rewound, self._arrays, self._gpus = rewound, arrays, gpus
        self._values = table.values
        self._places = {old: (table.place(old), table.place(new)) for old, new in slots.items()}
        self._initial: dict[Slot, Data] = {}
        self.was_written = False  # whether the last call came as far as a write

    def set(self, values: Mapping[str, Data], kept: list[Data]) -> None:
        """Copy in those of the values that are this host's. `kept` is the table between calls."""
        for slot in self._places:
            if slot.value in values:
                self._fill(slot, values[slot.value], kept)
                if slot.value in self._rewound:
                    self._initial[slot] = values[slot.value]

    def rewind(self, kept: list[Data]) -> None:
        for slot, data in self._initial.items():
            self._fill(slot, data, kept)

    def advance(self, kept: list[Data]) -> None:
        """End a call. The next value is another array only if two machines wrote to the state."""
        for old, new in self._places.values():
            kept[old] = self._values[new]

    def copies(self, kept: list[Data]) -> dict[str, Data]:
        found = {}
        for slot, (place, _) in self._places.items():
            with self._using(slot):
                copy = self._arrays.to_host if slot.machine in self._gpus else self._arrays.copy
                found[slot.value] = copy(kept[place])
        return found

    def noting_write(self, run: Callable[[], None]) -> Callable[[], None]:
        def write() -> None:
            self.was_written = True
            run()

        return write

    def _fill(self, slot: Slot, data: Data, kept: list[Data]) -> None:
        arrays, on_gpu, (place, _) = self._arrays, slot.machine in self._gpus, self._places[slot]
        with self._using(slot):
            if kept[place] is None:
                kept[place] = arrays.to_gpu(data) if on_gpu else arrays.copy(data)
            elif on_gpu:
                arrays.as_array(kept[place]).copy_to_device(arrays.as_array(data))
            else:
                arrays.as_array(kept[place])[...] = arrays.as_array(data)

    def _using(self, slot: Slot) -> contextlib.ExitStack:
        with contextlib.ExitStack() as stack:
            if gpu := self._gpus.get(slot.machine):
                stack.enter_context(apecore.use_device(gpu.device))
                stack.enter_context(current_everywhere(gpu.stream))
            return stack.pop_all()
