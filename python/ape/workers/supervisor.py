"""Runs a command, and ends all its descendants with it: `supervisor.py PARENT SIGNAL COMMAND ...`.

The command gets SIGNAL when the supervisor gets SIGTERM, or when PARENT dies in any way. If PARENT
died, the supervisor prints the file that is its standard input. It exits as the command did.
"""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 5
_AWAITED = {signal.SIGTERM, signal.SIGCHLD}

_prctl = ctypes.CDLL(None).prctl


def _supervise(parent: int, stop_signal: int, command: list[str]) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core files in the user's folder
    for number in _AWAITED:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans become this process's children
    # Only a wake-up, since Linux also sends it when just the thread that started this one ends.
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGCHLD))
    child = _start(command, stop_signal)
    while child.poll() is None and os.getppid() == parent:
        if signal.sigwait(_AWAITED) == signal.SIGTERM:
            break
        for orphan in {process.pid for process in psutil.Process().children()} - {child.pid}:
            os.waitpid(orphan, os.WNOHANG)
    _stop(child, stop_signal)
    if os.getppid() != parent:
        os.write(2, os.pread(0, 4096, 0))
    return child.returncode


def _start(command: list[str], stop_signal: int) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
        _prctl(_PR_SET_PDEATHSIG, stop_signal)

    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        close_fds=False,
        process_group=0,  # a signal to the command's group must spare the supervisor
        preexec_fn=prepare,
    )
    for descriptor in Path("/proc/self/fd").iterdir():  # the command's sockets close with it
        if int(descriptor.name) > 2:
            with contextlib.suppress(OSError):
                os.close(int(descriptor.name))
    return child


def _stop(child: subprocess.Popen[bytes], stop_signal: int) -> None:
    child.send_signal(stop_signal)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    child.kill()
    child.wait()
    while orphans := psutil.Process().children():
        for orphan in orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()
        if psutil.wait_procs(orphans, _GRACE_SECONDS)[1]:
            return  # stuck in the kernel; it will die when it comes out


def _exit_like(status: int) -> None:
    """Exit with a `Popen.returncode`, which is negative for a signal."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.raise_signal(-status)
    os._exit(status)


if __name__ == "__main__":
    _exit_like(_supervise(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
