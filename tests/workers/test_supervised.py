import os
import signal
import subprocess
import sys
import threading

import pytest

from ape.workers.supervised import SupervisedProcess
from tests.workers.processes import assert_none_left, marked, wait_for

# One sleeper is an orphan in a session of its own, as a daemon would be.
SLEEPERS = ["sh", "-c", "(setsid sleep 600 &); sleep 600"]


def start(*command):
    return SupervisedProcess(command, os.environ, stop_signal=signal.SIGKILL)


def sleepers():
    return [process.info["name"] for process in marked()].count("sleep")


def wait_for_sleepers():
    wait_for(lambda: sleepers() == 2)


def test_stopping_a_command_ends_all_its_descendants():
    process = start(*SLEEPERS)
    wait_for_sleepers()
    process.stop()
    assert not marked()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP])
def test_descendants_end_with_a_killed_parent_even_if_its_fork_lives_on(how):
    code = f"""if True:
        import os, signal, sys
        from ape.workers.supervised import SupervisedProcess
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        process = SupervisedProcess({SLEEPERS}, os.environ, stop_signal=signal.SIGKILL)
        os.fork()
        sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as parent:
        wait_for_sleepers()
        parent.send_signal(how)
        wait_for(lambda: not sleepers(), 20)
    assert_none_left()


@pytest.mark.parametrize(
    ("ending", "status"), [("exit 3", 3), ("kill -SEGV $$", -11), ("kill -KILL 0", -9)]
)
def test_a_command_that_ends_leaves_its_status_and_output_and_no_process(ending, status):
    process = start("sh", "-c", f"sleep 600 & echo out; echo err >&2; {ending}")
    assert process.exit_status(60) == status
    assert process.last_lines(100) == ["out", "err"]
    assert not marked()
    process.stop()


def test_a_command_outlives_the_thread_that_started_it():
    started = []

    def start_sleepers():
        started.append(start(*SLEEPERS))
        wait_for_sleepers()

    thread = threading.Thread(target=start_sleepers)
    thread.start()
    thread.join()
    assert started[0].exit_status(0.5) is None
    started[0].stop()
