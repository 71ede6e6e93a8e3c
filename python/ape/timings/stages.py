"""Measuring in many places at once, but never two things on one host or one GPU."""

import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ape.errors import ApeError

# Called with a stage (a machine or a link), the item in hand, items done and items in all.
Progress = Callable[[str, str, int, int], None]
Step = Callable[[str, int, int], None]  # the same, within one stage


@dataclass(frozen=True, eq=False)
class Turn:
    stage: str
    needs: frozenset[str]  # the hosts and GPUs that it must have to itself
    work: Callable[[Step], None]


def take_turns(
    turns: Iterable[Turn],
    progress: Progress | None = None,
    note_activity: Callable[[str], None] = lambda _: None,
) -> None:
    """Start each turn as soon as all that it needs is free. Earlier turns have first choice.

    An error or an interrupt leaves at once, saying what was being measured and where. The other
    turns then end as their workers are closed.
    """
    waiting, board = list(turns), _Board(progress, note_activity)
    try:
        if waiting and frozenset.intersection(*(turn.needs for turn in waiting)):
            for turn in waiting:  # in this thread: a child process dies with the one that starts it
                board.run(turn)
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
        self._doing: dict[Turn, str] = {}
        self._lock = threading.RLock()
        self._closed = False

    def run(self, turn: Turn) -> None:
        def step(item: str, done: int, total: int) -> None:
            with self._lock:
                if not self._closed:
                    self._doing[turn] = f"{item} on {turn.stage}" if item else turn.stage
                    self._note_activity(self.activity())
                    if self._progress:
                        self._progress(turn.stage, item, done, total)

        with self._lock:
            self._doing[turn] = turn.stage
        try:
            turn.work(step)
        except ApeError as error:
            error.args = (f"while measuring {self._doing[turn]}: {error}",)
            raise
        with self._lock:
            del self._doing[turn]

    def activity(self) -> str:
        with self._lock:
            return f" while measuring {', '.join(self._doing.values())}" if self._doing else ""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._note_activity("")


def _overlap(waiting: list[Turn], board: _Board) -> None:
    finished: queue.SimpleQueue[Turn | BaseException] = queue.SimpleQueue()
    busy: set[str] = set()

    def run(turn: Turn) -> None:
        try:
            board.run(turn)
            finished.put(turn)
        except BaseException as error:
            finished.put(error)

    while waiting or busy:
        blocked = []
        for turn in waiting:
            if busy.isdisjoint(turn.needs):
                busy |= turn.needs
                threading.Thread(target=run, args=(turn,), daemon=True).start()
            else:
                blocked.append(turn)
        waiting = blocked
        outcome = finished.get()
        if isinstance(outcome, BaseException):
            raise outcome
        busy -= outcome.needs
