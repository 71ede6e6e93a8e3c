"""Starting a process that can't outlive this one, and whose descendants can't outlive it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

_SUPERVISOR = [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))]


class SupervisedProcess:
    """A command under `supervisor.py`. Its output is kept in a file, and not shown."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        *,
        stop_signal: signal.Signals,
        folder: str | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._owner = os.getpid()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._message = tempfile.TemporaryFile()  # noqa: SIM115
        self._supervisor = subprocess.Popen(
            [*_SUPERVISOR, str(self._owner), str(stop_signal.value), *command],
            cwd=folder,
            env=variables,
            stdin=self._message,
            stdout=self._output,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C goes to this process, which stops the command
        )

    def exit_status(self, wait_seconds: float = 0) -> int | None:
        """As `Popen.returncode`: None while the command runs, and negative for a signal."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(wait_seconds)
        return self._supervisor.returncode

    def last_lines(self, nbytes: int) -> list[str]:
        """The end of the command's output, less its blank lines."""
        if self._output.closed:
            return []
        start = max(0, os.fstat(self._output.fileno()).st_size - nbytes)
        text = os.pread(self._output.fileno(), nbytes, start).decode(errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()]

    def print_if_killed(self, message: str) -> None:
        """Have the supervisor print `message` to standard error if this process is killed."""
        line = f"{message}\n".encode(errors="replace")
        os.pwrite(self._message.fileno(), line, 0)
        self._message.truncate(len(line))

    def stop(self, wait_seconds: float = 0) -> None:
        """End the command, unless it ends within `wait_seconds`. In a forked child, do nothing."""
        if os.getpid() != self._owner:
            return
        with self._output, self._message:
            try:
                self.exit_status(wait_seconds)
            finally:
                self._supervisor.terminate()
                self._supervisor.wait()
