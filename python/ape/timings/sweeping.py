"""`ape.sweep`: profile a graph at every combination of some settings, in one session of workers."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from ape.cluster.cluster import Cluster
from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.profile import Profile
from ape.costs.sweeps import grid as grids
from ape.costs.sweeps.grid import Settings
from ape.costs.sweeps.levelling import levelled
from ape.costs.sweeps.points import SweepPoint
from ape.costs.sweeps.refining import refinements, structural_gaps, with_value
from ape.costs.sweeps.sweep import Sweep
from ape.errors import ApeError, InputError, RankLostError, WorkerError, summarise
from ape.files import PathLike
from ape.graph.graph import Graph
from ape.graph.protocols import Runner
from ape.graph.settings import format_settings
from ape.limits import MAX_SWEEP_POINTS
from ape.timings.made_up.choosing import DataChoice
from ape.timings.profiling import MIN_SAMPLES, check_options, measure_profile
from ape.timings.selection import Selection
from ape.timings.session import ProfilingSession
from ape.timings.stages import Progress
from ape.timings.sweep_graphs import Build, Graphs
from ape.workers.mpi.allocation import run_on_rank_zero
from ape.workers.session import Workers, start_workers

AfterEach = Callable[[SweepPoint, Sweep], None]  # gets a finished point, and the sweep so far

_STAGE = "sweep"
_STOPPED = "the sweep stopped before it"


def sweep(
    build: Build | PathLike,
    grid: Mapping[str, Any],
    cluster: Cluster | None = None,
    *,
    refine: int | None = None,
    only: Iterable[str] | None = None,
    data: DataChoice = "auto",
    cpu: Runner = "numpy",
    min_samples: int = MIN_SAMPLES,
    timeout_seconds: float = 600,
    fresh: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """Profile `build(**settings)` for every combination of the values in `grid`.

    `build` may also be a graph file or an example's name. A setting with one value needs no list.
    Up to `refine` more points, by default a third as many, are added where a curve of time bends
    or steps. Unless that is 0, so are both sides of a change in the graph's ops. A point that fails
    keeps its reason. An interrupt gives what has been measured, with a warning.
    The other arguments are those of `ape.profile`.
    """
    check_options(cpu, min_samples)
    graphs = Graphs(build, grid)
    measuring = SweepMeasurement(graphs, refine, cpu, min_samples, fresh, only, data)

    def work() -> Sweep:
        return measuring.run(start_workers(cluster, timeout_seconds), progress)

    result = run_on_rank_zero(work, lambda: repr(graphs.grid))
    if unmeasured := [point for point in result.points if point.reason and not point.refined]:
        first = unmeasured[0]
        warnings.warn(
            f"{len(unmeasured)} of the sweep's points have no profile, such as "
            f"{format_settings(first.settings)}: {first.reason}",
            stacklevel=2,
        )
    return result


class SweepMeasurement:
    """One sweep being measured. `interrupted` says afterwards whether an interrupt cut it short."""

    def __init__(
        self,
        graphs: Graphs,
        refine: int | None,
        runner: Runner,
        min_samples: int,
        fresh: bool,
        only: Iterable[str] | None,
        data: DataChoice,
    ) -> None:
        self._graphs, self._runner, self._min_samples = graphs, runner, min_samples
        self._only = list(only) if isinstance(only, Iterator) else only
        self._data = data
        self._fresh, self._begun = fresh, time.time()
        self._points = [SweepPoint(s, reason=_STOPPED) for s in grids.combinations(graphs.grid)]
        if refine is None:
            refine = math.ceil(len(self._points) / 3)
        if type(refine) is not int or not 0 <= refine <= MAX_SWEEP_POINTS:
            raise InputError(
                f"`refine` must be a whole number from 0 to {MAX_SWEEP_POINTS:,}, not {refine!r}"
            )
        self._refine = refine
        self._session: ProfilingSession | None = None
        self._first: ProfileRecord | None = None
        self._first_error: Exception | None = None
        self._built_ahead: Graph | Exception | None = None
        self.interrupted = False

    def run(
        self,
        starting: AbstractContextManager[Workers],
        progress: Progress | None = None,
        after_each: AfterEach = lambda *_: None,
    ) -> Sweep:
        """The workers are ended before an interrupt is caught, since one may still be busy."""
        grid, points, notes = self._graphs.grid, self._points, []
        try:
            with starting as workers:
                Selection(workers.cluster, self._only)  # refuses a wrong name before any export
                self._measure_all(workers, progress, after_each)
            notes += self._notes_on_refining()
        except (KeyboardInterrupt, RankLostError) as error:
            if self._first is None:
                raise
            self.interrupted = isinstance(error, KeyboardInterrupt)
            notes.append(f"The sweep stopped early: {str(error) or 'it was interrupted'}.")
        if self._first is None:
            kind = WorkerError if isinstance(self._first_error, WorkerError) else InputError
            where = format_settings(points[0].settings)
            message = f"no point of the sweep could be measured. At {where}: {points[0].reason}"
            raise kind(message) from self._first_error
        if progress:
            progress(_STAGE, "", len(points), len(points))
        return Sweep(grid, levelled(points), notes)

    def _measure_all(
        self, workers: Workers, progress: Progress | None, after_each: AfterEach
    ) -> None:
        """The grid from its smallest values up, and then the points that refine it."""
        grid, points, left, done = self._graphs.grid, self._points, self._refine, 0
        changes = self._around_changes()
        while done < len(points):
            if progress:
                progress(_STAGE, format_settings(points[done].settings), done, len(points))
            points[done] = self._measured(done, workers, progress)
            after_each(points[done], Sweep(grid, points))
            done += 1
            if done < len(points) or not self._refine:
                continue
            if not (group := next(changes, [])) and left:
                group = next((each for each in refinements(grid, points) if len(each) <= left), [])
                left -= len(group)
            points += (SweepPoint(each, reason=_STOPPED, refined=True) for each in group)

    def _around_changes(self) -> Iterator[list[Settings]]:
        """The settings to add on both sides of each change in the graph's structure."""
        grid, points = self._graphs.grid, self._points
        for settings, name, low, high in structural_gaps(grid, tuple(points)):
            if (last := self._graphs.last_before_change(settings, name, low, high)) is None:
                continue
            values = [value for value in (last, last + 1) if low < value < high]
            group = [each for x in values for each in with_value(grid, points, settings, name, x)]
            if len(points) + len(group) <= MAX_SWEEP_POINTS:
                yield group

    def _measured(self, index: int, workers: Workers, progress: Progress | None) -> SweepPoint:
        point, following = self._points[index], self._points[index + 1 : index + 2]
        graph, self._built_ahead = self._built_ahead or self._built(point), None
        if isinstance(graph, Exception):
            return self._failed(point, graph)

        def build_ahead() -> None:
            if following and graph.dataless:  # two graphs with weights might not fit together
                self._built_ahead = self._built(following[0])

        try:
            record = measure_profile(
                self._session_for(graph, workers, progress),
                graph,
                self._min_samples,
                self._first,
                only=self._only,
                data=self._data,
                meanwhile=build_ahead,
            )
        except RankLostError:
            raise
        except (ApeError, MemoryError) as error:
            return self._failed(point, error)
        self._first = self._first or record
        return dataclasses.replace(point, profile=Profile(record), reason=None)

    def _built(self, point: SweepPoint) -> Graph | Exception:
        try:
            return self._graphs.build(point.settings)
        except Exception as error:
            return error

    def _failed(self, point: SweepPoint, error: Exception) -> SweepPoint:
        if self._first is None and self._first_error is None:
            self._first_error = error
        reason = str(error) if isinstance(error, ApeError) else summarise(error)
        return dataclasses.replace(point, reason=reason)

    def _session_for(
        self, graph: Graph, workers: Workers, progress: Progress | None
    ) -> ProfilingSession:
        if self._session is None:
            self._session = ProfilingSession(
                workers, graph.frontend, self._runner, fresh=self._fresh, progress=progress
            )
            self._session.cache.shared_since = self._begun
        if (library := graph.frontend.arrays.library) != self._session.arrays.library:
            raise InputError(
                f"its arrays are {library}'s, and the sweep's are {self._session.arrays.library}'s"
            )
        return self._session

    def _notes_on_refining(self) -> list[str]:
        notes = []
        if added := sum(point.refined for point in self._points):
            count = "1 point was" if added == 1 else f"{added} points were"
            notes.append(f"{count} added, where a curve of time bends or the graph changes.")
        if groups := refinements(self._graphs.grid, self._points):
            place = {k: v for k, v in groups[0][0].items() if len(self._graphs.grid[k]) > 1}
            notes.append(
                f"A curve may still bend or step near {format_settings(place)}, so "
                f"intervals are wider there. The limit on added points is {self._refine}."
            )
        return notes
