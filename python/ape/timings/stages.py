"""Measuring in many places at once, but never two things on one host or one GPU."""

import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ape.errors import ApeError

# Called with a stage (a machine or a link), the item in hand, items done and items in all.
Progress = Callable[[str, str, int, int], None]
StageProgress = Callable[[str, int, int], None]  # the same, within one stage


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    needs: frozenset[str]  # the hosts and GPUs that it must have to itself
    work: Callable[[StageProgress], None]


def run_stages(
    stages: Iterable[Stage],
    progress: Progress | None = None,
    note_activity: Callable[[str], None] = lambda _: None,
) -> None:
    """Start each turn as soon as all that it needs is free. Earlier turns have first choice.

    An error or an interrupt leaves at once, saying what was being measured and where. The other
    turns then end as their workers are closed.
    """
    waiting, board = list(stages), _Board(progress, note_activity)
    try:
        if waiting and frozenset.intersection(*(stage.needs for stage in waiting)):
            for (
                stage
            ) in waiting:  # in this thread: a child process dies with the one that starts it
                board.run(stage)
        else:
            _overlap(waiting, board)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(board.activity().strip())
        raise
    finally:
        board.close()


class _Board:
    """Knows what each running turn has in hand."""

    def __init__(self, progress: Progress | None, note_activity: Callable[[str], None]) -> None:
        self._progress, self._note_activity = progress, note_activity
        self._doing: dict[Stage, str] = {}
        self._lock = threading.RLock()
        self._closed = False

    def run(self, stage: Stage) -> None:
        def step(item: str, done: int, total: int) -> None:
            with self._lock:
                if not self._closed:
                    self._doing[stage] = f"{item} on {stage.name}" if item else stage.name
                    self._note_activity(self.activity())
                    if self._progress:
                        self._progress(stage.name, item, done, total)

        with self._lock:
            self._doing[stage] = stage.name
        try:
            stage.work(step)
        except ApeError as error:
            error.args = (f"while measuring {self._doing[stage]}: {error}",)
            raise
        with self._lock:
            del self._doing[stage]

    def activity(self) -> str:
        with self._lock:
            return f" while measuring {', '.join(self._doing.values())}" if self._doing else ""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._note_activity("")


def _overlap(waiting: list[Stage], board: _Board) -> None:
    finished: queue.SimpleQueue[Stage | BaseException] = queue.SimpleQueue()
    busy: set[str] = set()

    def run(stage: Stage) -> None:
        try:
            board.run(stage)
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
