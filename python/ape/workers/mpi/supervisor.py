"""Runs an MPI launcher, and sees that nothing outlives the job: `supervisor.py PARENT COMMAND ...`.

It ends the job on SIGTERM, or when its parent is gone, however that died. Standard input is a file
in which the parent notes what it is doing, to be printed if it is killed.
"""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 5
_AWAITED = {signal.SIGTERM, signal.SIGCHLD}


def _guard(parent: str, *command: str) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come here, where they are found
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    launcher = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED),
    )
    while launcher.poll() is None and os.getppid() == int(parent):
        arrived = signal.sigtimedwait(_AWAITED, _POLL_SECONDS)
        if arrived and arrived.si_signo == signal.SIGTERM:
            break
    _end(launcher)
    if os.getppid() != int(parent):
        doing = os.pread(0, 4096, 0).decode(errors="replace")
        print(f"ape was killed{doing}; its workers have been ended", file=sys.stderr)
    return launcher.returncode


def _end(launcher: subprocess.Popen[bytes]) -> None:
    launcher.terminate()  # not SIGKILL: only the launcher can end the ranks on other hosts
    with contextlib.suppress(subprocess.TimeoutExpired):
        launcher.wait(_GRACE_SECONDS)
    launcher.kill()
    launcher.wait()
    while survivors := psutil.Process().children():
        for survivor in survivors:
            with contextlib.suppress(psutil.Error):
                survivor.kill()
        if psutil.wait_procs(survivors, _GRACE_SECONDS)[1]:
            return  # stuck in the kernel; it will die when it comes out


if __name__ == "__main__":
    sys.exit(_guard(*sys.argv[1:]))
