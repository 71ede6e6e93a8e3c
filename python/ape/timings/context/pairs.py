"""Running a whole graph on one machine and its host alone, in that host's worker."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from ape.cluster.cluster import Cluster
from ape.errors import InputError, NoGpuFormError, TooLargeError
from ape.graph.program import Program
from ape.graph.record import GraphRecord
from ape.runtime.parts import Part, parts_of
from ape.timings.session import ProfilingSession

T = TypeVar("T")


class MachineWithHost:
    """A machine and its host, as a cluster of their own. A CPU is its own host."""

    def __init__(
        self, session: ProfilingSession, program: Program, graph: GraphRecord, machine: str
    ) -> None:
        self._session, self._program, self._graph, self._machine = session, program, graph, machine
        self.host = session.cluster.host_of(machine)
        machines = session.cluster.machines
        self._cluster = Cluster({name: machines[name] for name in (self.host, machine)})

    def part(self, on_machine: Collection[str], replayable: Collection[str] = ()) -> Part:
        """The whole graph, with these nodes on the machine and the rest on its host."""
        placement = dict.fromkeys(self._graph.by_name, self.host)
        placement |= dict.fromkeys(on_machine, self._machine)
        [part] = parts_of(
            self._program,
            self._graph,
            self._cluster,
            placement,
            replayable=replayable,
            runner=self._session.runner,
        )
        return part

    def in_worker(self, measure: Callable[..., Iterator[T]], *args: object) -> T | None:
        """What `measure(guard, program, graph, *args)` yields; None if the graph can't be run."""
        worker, guard = self._session.workers.of(self._machine), self._session.contention
        with contextlib.suppress(InputError, NoGpuFormError, TooLargeError), worker.attempt():
            [result] = worker.stream(measure, guard, self._program, self._graph, *args)
            return result
        return None
