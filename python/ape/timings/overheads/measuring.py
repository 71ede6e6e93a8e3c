"""What the runtime itself costs on each machine."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
from msgspec.structs import replace

import apecore
from ape.costs.overheads import Overheads
from ape.frontends.numpy_arrays import NumpyArrays
from ape.graph.graph import Graph, program_of
from ape.graph.protocols import Frontend, Importer
from ape.graph.recording import record_graph
from ape.runtime.backends import LocalBackend
from ape.runtime.caller import Caller
from ape.runtime.parts import Part
from ape.scheduling.lowering.steps import Routine
from ape.timings.links.mpi_messages import message_chill
from ape.timings.overheads.gpu import gpu_overheads
from ape.timings.session import ProfilingSession
from ape.timings.stages import Stage, StageProgress
from ape.workers.mpi.remote import Rank

_INPUTS = 16
_COPIED_NBYTES = 8 << 20


def measure_overheads(session: ProfilingSession, frontend: Frontend) -> dict[str, Overheads]:
    """By machine. One whose worker fails here has none, which a plan then says."""
    cluster, found = session.cluster, {}

    def work(name: str, step: StageProgress) -> None:
        table = session.table(Overheads, name)
        rank = session.workers.ranks.get(name) if len(cluster.cpus) > 1 else None
        key = rank.hello.versions["MPI"] if rank else ""
        with session.workers.of(name).attempt() as attempt:
            if key not in table.recalled:
                found[name] = _measured(session, name, frontend, rank)
                table.keep(key, found[name])
            else:
                found[name] = table.recalled[key]
        if attempt.error:
            session.doubts.append(f"The overheads of {name} could not be measured: {attempt.error}")

    firsts = {name: cluster.group_of(name)[0] for name in cluster.machines}
    measured = dict.fromkeys(firsts.values())
    session.run(Stage(name, session.needs(name), partial(work, name)) for name in measured)
    return {name: found[first] for name, first in firsts.items() if first in found}


def _measured(
    session: ProfilingSession, name: str, frontend: Frontend, rank: Rank | None
) -> Overheads:
    machine, worker = session.cluster.machines[name], session.workers.of(name)
    if machine.type == "gpu":
        return worker.call(gpu_overheads, machine.device, frontend.arrays.gpu_library_nbytes)
    return replace(worker.call(_on_cpu), chill=rank.call(message_chill) if rank else ())


def _on_cpu() -> Overheads:
    none, many = _empty_call_seconds(0), _empty_call_seconds(_INPUTS)
    return Overheads(
        call_seconds=none,
        input_seconds=max(many - none, 0.0) / _INPUTS,
        seconds_per_byte=_host_seconds(np.ones(_COPIED_NBYTES, np.uint8).copy) / _COPIED_NBYTES,
    )


def _empty_call_seconds(count: int) -> float:
    names, frontend = tuple(map(str, range(count))), Frontend(cast(Importer, None), NumpyArrays())
    samples, labels = dict.fromkeys(names, np.zeros(1)), {name: name for name in names}
    graph = Graph(
        dag={}, inputs=names, outputs=(), samples=samples, labels=labels, frontend=frontend
    )
    fed = [graph.names[name] for name in names]
    routine = Routine([], frozenset())
    part = Part(
        host="",
        routine=routine,
        jobs={},
        devices={},
        arrays=frontend.arrays,
        runner="numpy",
        fed=fed,
    )
    with contextlib.closing(LocalBackend(part, None)) as backend:
        caller = Caller(program_of(graph), record_graph(graph), backend)
        return _host_seconds(partial(caller.outputs, list(samples.values())))


def _host_seconds(call: Callable[[], object]) -> float:
    return apecore.measure(call, device="cpu", max_seconds=0.03).seconds
