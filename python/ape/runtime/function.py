"""`ape.function`: a plan made ready for many calls."""

import contextlib
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

from ape.cluster.cluster import Cluster
from ape.errors import InputError, WrongTypeError
from ape.graph.fingerprint import with_digests
from ape.graph.graph import Calling, Graph, program_of
from ape.graph.protocols import Layout
from ape.graph.recording import record_graph
from ape.runtime import compatibility
from ape.runtime.backends import Backend, LocalBackend, MpiBackend
from ape.runtime.caller import Caller
from ape.runtime.parts import parts_of
from ape.scheduling.compatibility import check_plan_is_for
from ape.scheduling.plan import Plan
from ape.workers.hardware import devices_of
from ape.workers.mpi import allocation
from ape.workers.session import Workers, check_is_cluster, is_this_process, start_workers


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
        caller = start(graph, plan, cluster, on_device, timeout_seconds, held)
        return Function(graph.calling, caller, held.pop_all())


class Function:
    """What `ape.function` gives. Threads may share one: their calls take turns.

    Resident inputs may all be left out of a call. If given, each is moved again only if it is
    another object than last time, so don't change one in place. Results stay valid after later
    calls.
    """

    def __init__(self, calling: Calling, caller: Caller, held: contextlib.ExitStack) -> None:
        self._calling, self._lock = calling, threading.Lock()
        self._caller: Caller | None = caller
        self._release = weakref.finalize(self, held.close)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = self._calling.inputs(args, kwargs)
        with self._lock:
            caller = self._open()
            try:
                outputs = caller.outputs(inputs)
            except BaseException:
                if caller.backend.lost:  # the ranks that are left would spin until `close`
                    self._release()
                raise
        return self._calling.result(outputs)

    def reset(self) -> None:
        """Put random states, and any other state, back as the graph has them."""
        with self._lock:
            self._open().reset()

    def close(self) -> None:
        """Stop the workers and free the memory. Dropping the function does that too."""
        with self._lock:
            self._caller = None
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Caller:
        if self._caller is None:
            raise InputError("this function has been closed")
        return self._caller


def start(
    graph: Graph,
    plan: Plan,
    cluster: Cluster | None,
    on_device: bool,
    timeout_seconds: float,
    held: contextlib.ExitStack,
) -> Caller:
    """Check that the plan is for this graph and cluster, and set it up until `held` closes."""
    for given, kind in ((graph, Graph), (plan, Plan)):
        if not isinstance(given, kind):
            raise WrongTypeError(f"a {kind.__name__} is needed, not a {type(given).__name__}")
    check_is_cluster(cluster)
    record = with_digests(record_graph(graph, _moved(plan)), graph)
    execution, placement = check_plan_is_for(plan, record), plan.placement
    workers: Workers | None = None
    if allocation.directed.get():
        workers = held.enter_context(start_workers(cluster, timeout_seconds))
    cluster = workers.cluster if workers else cluster or compatibility.cluster_for(execution)
    compatibility.check_layout(execution, cluster)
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
    compatibility.check_hardware(execution, cluster, workers)
    threads = {name: machine.threads for name, machine in execution.machines.items()}
    backend: Backend
    if workers:
        for part in parts:
            workers.ranks[part.host].settle_in(cluster.machines[part.host])
        backend = MpiBackend(parts, workers.ranks, threads)
    else:
        backend = LocalBackend(parts[0], threads[cluster.home], on_device=on_device)
    held.callback(backend.close)
    return Caller(graph, record, backend, next(iter(gpus)) if on_device else None)


def _moved(plan: Plan) -> Mapping[str, Layout]:
    """The steps depend on the sizes of the values that move, and on nothing else about them."""
    return {t.value: Layout("", (), (), t.nbytes) for t in plan.transfers if t.node}
