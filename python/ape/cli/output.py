"""What every command shares: results to standard output, all else to standard error."""

import contextlib
import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ParamSpec

import typer

from ape.errors import ApeError, WorkerError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ape.timings.stages import Progress

P = ParamSpec("P")

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]

_WIDTH_OFF_A_TERMINAL = 160
_FAILURES_SHOWN = 5


def with_exit_status(command: Callable[P, None]) -> Callable[P, None]:
    """Turn the errors that a user can cause into a message and an exit status."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
                command(*args, **kwargs)
        except ApeError as error:
            complain(f"error: {error}")
            raise typer.Exit(FAILED if isinstance(error, WorkerError) else BAD_INPUT) from None
        except KeyboardInterrupt as interrupt:
            complain(" ".join(["interrupted", *getattr(interrupt, "__notes__", ())]).strip())
            raise typer.Exit(INTERRUPTED) from None

    return run


def once_for_the_job(command: Callable[P, None]) -> Callable[P, None]:
    """Under `mpiexec` or `srun`, run the command on rank 0, with the other ranks as its workers."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        from ape.workers.mpi import allocation
        from ape.workers.mpi.position import position

        try:
            allocation.run_on_rank_zero(functools.partial(command, *args, **kwargs))
        except ApeError:
            if position().rank == 0:
                raise

    return run


def fail_with(failures: Sequence[str]) -> None:
    for failure in failures[:_FAILURES_SHOWN]:
        complain(f"error: {failure}")
    if failures:
        raise typer.Exit(FAILED)


def complain(message: str) -> None:
    """Print to standard error. Later lines are indented, so that none can pass for a message."""
    from ape.report.text import printable

    print(printable(message).replace("\n", "\n  "), file=sys.stderr)


def print_json(data: object) -> None:
    from ape.costs.formats.documents import encode

    # JSON escapes only the first 32 control codes, and terminals obey 32 more.
    escaped = re.sub(rb"\xc2([\x80-\x9f])", lambda code: b"\\u%04x" % ord(code[1]), encode(data))
    sys.stdout.buffer.write(escaped)


def print_all(parts: Iterable["RenderableType"]) -> None:
    from rich.console import Console
    from rich.text import Text

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    fits_itself = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if fits_itself else _WIDTH_OFF_A_TERMINAL, highlight=False)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))


@contextlib.contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send whatever users' code prints to standard error, where it can't corrupt the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def progress_bars() -> Iterator["Progress"]:
    from rich import progress
    from rich.console import Console

    from ape.report.text import printable

    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[item]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,  # drawing takes a core from the node being timed
    )
    tasks: dict[str, progress.TaskID] = {}

    def update(stage: str, item: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(printable(stage), item="")
        bars.update(tasks[stage], completed=done, total=total, item=printable(item))

    with bars:
        yield update
