"""Timing each GPU node inside a CUDA graph, between two readings of the GPU's own clock."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import cast

import numpy as np

from ape.graph.program import Program
from ape.graph.protocols import Data, GpuForm, Job
from ape.runtime.executor import Executor
from ape.runtime.parts import Part
from ape.scheduling.lowering.steps import Replay
from apecore.api.execution import collector_paused
from apecore.api.timing import Rule, Stamps, collect

_WARM_UP = Rule.fixed(1000, max_seconds=0.08, min_samples=2)  # the second call captures
_MOST_SWEEPS, _SAMPLING_SECONDS = 1000, 0.2
_TRIMMED_SHARE = 0.1  # at each end; some GPUs' clocks are too coarse for a median


def times_in_replay(
    part: Part, program: Program, min_sweeps: int, working: Collection[str]
) -> dict[str, float]:
    """The time of each node in `working` that a CUDA graph holds. This runs in a worker.

    One more pair of stamps, with nothing between them, gives the time of a stamp itself.
    """
    replays = (step for step in part.routine.steps if isinstance(step, Replay))
    nodes = [each.node for step in replays for each in step.launches if each.node in working]
    if not nodes:
        return {}
    stamps = Stamps(len(nodes) + 1)
    jobs = {node: _stamped(part.jobs[node], stamps, piece) for piece, node in enumerate(nodes)}
    jobs[nodes[-1]] = _stamped(jobs[nodes[-1]], stamps, len(nodes), around=False)
    stamped = dataclasses.replace(part, jobs={**part.jobs, **jobs})
    with contextlib.closing(Executor(stamped)) as executor, collector_paused():
        executor.keep(program.samples)
        fed = [program.samples[name] for name in part.fed]

        def sweep() -> Sequence[float]:
            executor.rewind()
            executor.call(fed)
            return stamps.seconds().tolist() if executor.replayed_all else ()

        collect(sweep, _WARM_UP, key=sum)
        rule = Rule.fixed(
            max(_MOST_SWEEPS, min_sweeps), max_seconds=_SAMPLING_SECONDS, min_samples=min_sweeps
        )
        rows = list(filter(None, collect(sweep, rule, key=sum)[0]))
    if not rows:
        return {}
    trimmed = int(_TRIMMED_SHARE * len(rows))
    *pieces, stamp = np.sort(rows, axis=0)[trimmed : len(rows) - trimmed].mean(axis=0).tolist()
    return {node: max(seconds - stamp, 0.0) for node, seconds in zip(nodes, pieces, strict=True)}


def _stamped(job: Job, stamps: Stamps, piece: int, around: bool = True) -> Job:
    """The job between the piece's two stamps, or before both."""
    form: GpuForm = job.gpu_form()

    def call(*args: Data) -> Sequence[Data]:
        if around:
            stamps.start(piece)
        results = form.call(*args)
        if not around:
            stamps.start(piece)
        stamps.stop(piece)
        return results

    return cast(Job, SimpleNamespace(gpu_form=lambda: dataclasses.replace(form, call=call)))
