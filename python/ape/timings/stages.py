"""Running a profile's stages in parallel, but never two on one host or one GPU."""

import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ape.errors import ApeError

# Called with a stage (a machine or a link), the current item, items done and items in all.
Progress = Callable[[str, str, int, int], None]
StageProgress = Callable[[str, int, int], None]  # the same, within one stage


@dataclass(frozen=True, eq=False)
class Stage:
    """The measuring of one machine or one link."""

    name: str
    needs: frozenset[str]  # the hosts and GPUs that it must have to itself
    work: Callable[[StageProgress], None]


def run_stages(
    stages: Iterable[Stage],
    progress: Progress | None = None,
    note_activity: Callable[[str], None] = lambda _: None,
) -> None:
    """Start each stage as soon as all that it needs is free. Earlier stages have first choice.

    An error or an interrupt leaves at once, saying what was being measured and where. The other
    stages then end as their workers are closed.
    """
    waiting, monitor = list(stages), _Monitor(progress, note_activity)
    try:
        if waiting and frozenset.intersection(*(stage.needs for stage in waiting)):
            # None can overlap. This thread runs them, as a worker dies with its starting thread.
            for stage in waiting:
                monitor.run(stage)
        else:
            _run_in_parallel(waiting, monitor)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(monitor.activity().strip())
        raise
    finally:
        monitor.close()


class _Monitor:
    """Runs stages, and tracks each one's current item for progress and for error messages."""

    def __init__(self, progress: Progress | None, note_activity: Callable[[str], None]) -> None:
        self._progress, self._note_activity = progress, note_activity
        self._current: dict[Stage, str] = {}
        self._lock = threading.RLock()
        self._closed = False

    def run(self, stage: Stage) -> None:
        def report(item: str, done: int, total: int) -> None:
            with self._lock:
                if not self._closed:
                    self._current[stage] = f"{item} on {stage.name}" if item else stage.name
                    self._note_activity(self.activity())
                    if self._progress:
                        self._progress(stage.name, item, done, total)

        with self._lock:
            self._current[stage] = stage.name
        try:
            stage.work(report)
        except ApeError as error:
            error.args = (f"while measuring {self._current[stage]}: {error}",)
            raise
        with self._lock:
            del self._current[stage]

    def activity(self) -> str:
        with self._lock:
            return f" while measuring {', '.join(self._current.values())}" if self._current else ""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._note_activity("")


def _run_in_parallel(waiting: list[Stage], monitor: _Monitor) -> None:
    finished: queue.SimpleQueue[Stage | BaseException] = queue.SimpleQueue()
    busy: set[str] = set()

    def run(stage: Stage) -> None:
        try:
            monitor.run(stage)
            finished.put(stage)
        except BaseException as error:
            finished.put(error)

    while waiting or busy:
        blocked = []
        for stage in waiting:
            if busy.isdisjoint(stage.needs):
                busy |= stage.needs
                threading.Thread(target=run, args=(stage,), daemon=True).start()
            else:
                blocked.append(stage)
        waiting = blocked
        outcome = finished.get()
        if isinstance(outcome, BaseException):
            raise outcome
        busy -= outcome.needs
