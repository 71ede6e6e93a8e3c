"""`ape.function`: a plan made ready for many calls."""

import contextlib
import copy
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import apecore
from ape.cluster.cluster import Cluster
from ape.costs.outline import outline_graph
from ape.errors import ApeError, InputError, WrongTypeError
from ape.graph.frontend import Data, Layout
from ape.graph.graph import Graph, program_of
from ape.runtime import fit
from ape.runtime.crews import Crew, LocalCrew, RankCrew
from ape.runtime.parts import parts_of
from ape.scheduling.fingerprints import check_plan_is_for
from ape.scheduling.plan import Plan
from ape.workers import allocation
from ape.workers.hardware import devices_of
from ape.workers.pool import Workers, check_is_cluster, is_this_process, start_workers


def function(
    graph: Graph,
    plan: Plan,
    cluster: Cluster | None = None,
    *,
    on_device: bool = False,
    timeout_seconds: float = 600,
) -> "Function":
    """The graph as a function that runs by the plan. Close it, or use it in a `with` block.

    It takes the graph's inputs, as host or device arrays. It gives host arrays or, with
    `on_device`, device arrays. `cluster` is by default this host.
    """
    with contextlib.ExitStack() as held:
        crew, gpu = _start(graph, plan, cluster, on_device, timeout_seconds, held)
        return Function(graph, crew, held, gpu if on_device else None)


class Function:
    """Resident inputs may all be left out of a call. If given, each is moved again only if it is
    another object than last time. Results stay valid after later calls."""

    def __init__(
        self, graph: Graph, crew: Crew, held: contextlib.ExitStack, output_gpu: int | None = None
    ) -> None:
        self._graph, self._frontend, self._output_gpu = graph, graph.frontend, output_gpu
        self._crew: Crew | None = crew
        self._lock = threading.Lock()
        record, self._samples = outline_graph(graph), program_of(graph).samples
        self._inputs, self._fed, self._updated = record.inputs, record.fed, list(record.updates)
        self._varying = [name for name in record.inputs if name in set(self._fed)]
        self._on_host = {
            n for n, needed in zip(self._fed, crew.needs_on_host, strict=True) if needed
        }
        self._resident = {name: self._samples[name] for name in record.staying}
        self._is_output = [value in record.outputs for value in record.updates.values()]
        crew.keep(self._resident)
        self.reset()
        self._held = held.pop_all()
        self._finalizer = weakref.finalize(self, self._held.close)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        calling = self._graph.calling
        return calling.result(self.outputs(calling.inputs(args, kwargs)))

    def outputs(self, inputs: Sequence[Any]) -> list[Data]:
        """A call with flat lists in and out, whatever the graph's own library takes and gives."""
        with self._lock:
            results = self.crew.call(self.fed(inputs))
            if self._updated:
                results, state = results[: -len(self._updated)], results[-len(self._updated) :]
                for name, data, shared in zip(self._updated, state, self._is_output, strict=True):
                    self._state[name] = self._at_home(copy.deepcopy(data) if shared else data)
            return results if self._output_gpu is None else list(map(self._on_gpu, results))

    def reset(self) -> None:
        """Put random states, and any other state, back as the graph has them."""
        self._state = {name: self._samples[name] for name in self._updated}

    def close(self) -> None:
        with self._lock:
            self._crew = None
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def crew(self) -> Crew:
        if self._crew is None:
            raise InputError("this function has been closed")
        return self._crew

    def fed(self, inputs: Sequence[Any]) -> list[Data]:
        """What the crew takes for these inputs. Resident ones that have changed are moved."""
        names = self._varying if len(inputs) == len(self._varying) else self._inputs
        if len(inputs) != len(names):
            raise WrongTypeError(
                f"{self._graph.name} takes {len(names)} inputs ({', '.join(names)}), "
                f"not {len(inputs)}"
            )
        fed = dict(self._state)
        for name, given in zip(names, inputs, strict=True):
            if name not in self._resident:
                data = self._conformed(name, given)
                fed[name] = self._at_home(data) if name in self._on_host else data
            elif given is not self._resident[name]:
                self.crew.keep({name: self._at_home(self._conformed(name, given))})
                self._resident[name] = given
        return [fed[name] for name in self._fed]

    def _conformed(self, name: str, given: object) -> Data:
        try:
            return self._frontend.conform(given, self._samples[name])
        except ApeError as error:
            raise type(error)(f"input {name}: {error}") from None

    def _at_home(self, data: Data) -> Data:
        on_gpu = isinstance(self._frontend.as_array(data), apecore.DeviceArray)
        return self._frontend.to_host(data) if on_gpu else data

    def _on_gpu(self, data: Data) -> Data:
        assert self._output_gpu is not None
        if isinstance(self._frontend.as_array(data), apecore.DeviceArray | None):
            return data
        with apecore.use_device(self._output_gpu):
            return self._frontend.to_gpu(data)


def _start(
    graph: Graph,
    plan: Plan,
    cluster: Cluster | None,
    on_device: bool,
    timeout_seconds: float,
    held: contextlib.ExitStack,
) -> tuple[Crew, int]:
    """The crew, and the number of the GPU for outputs that no GPU makes."""
    for given, kind in ((graph, Graph), (plan, Plan)):
        if not isinstance(given, kind):
            raise WrongTypeError(f"a {kind.__name__} is needed, not a {type(given).__name__}")
    check_is_cluster(cluster)
    record = outline_graph(graph, _moved(plan))
    execution, placement = check_plan_is_for(plan, record), plan.placement
    workers: Workers | None = None
    if allocation.directed.get():
        workers = held.enter_context(start_workers(cluster, timeout_seconds))
    cluster = workers.cluster if workers else cluster or fit.cluster_for(execution)
    fit.check_layout(execution, cluster)
    gpus = devices_of(cluster, cluster.home).values()
    if on_device and not gpus:
        raise InputError(f"outputs can't be on a device, since {cluster.home} has no GPU")
    parts = parts_of(
        program_of(graph),
        record,
        Cluster(cluster.machines, {ends: cluster.network[ends] for ends in execution.links}),
        placement,
        sequence=execution.sequence,
        replayable=placement.keys() - set(execution.never_replayed) if execution.replay else (),
        runner=execution.cpu_runner,
    )
    if not workers and not (len(parts) == 1 and is_this_process(cluster)):
        if allocation.position()[1] > 1:
            raise InputError(
                "inside a running MPI job, a plan for several hosts needs every rank; use ape.run"
            )
        workers = held.enter_context(start_workers(cluster, timeout_seconds))
    fit.check_hardware(execution, cluster, workers)
    threads = {name: machine.threads for name, machine in execution.machines.items()}
    crew: Crew
    if workers:
        for part in parts:
            workers.ranks[part.host].settle_in(cluster.machines[part.host])
        crew = RankCrew(parts, workers.ranks, threads)
    else:
        crew = LocalCrew(parts[0], threads[cluster.home], on_device=on_device)
    held.callback(crew.close)
    return crew, next(iter(gpus), 0)


def _moved(plan: Plan) -> Mapping[str, Layout]:
    """The steps depend on the sizes of the values that move, and on nothing else about them."""
    return {t.value: Layout("", (), (), t.nbytes) for t in plan.transfers if t.node}
