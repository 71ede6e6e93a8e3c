"""Running real processes, and finding any that they leave behind."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

APE = [sys.executable, "-m", "ape"]
TIMEOUT_SECONDS = 120


def run(*words, **options):
    words = list(map(str, words))
    return subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options)


def wait_for(condition, seconds=TIMEOUT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def marked():
    """The live processes that this test started, however far removed: they inherit its cache."""
    found = []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.environ().get("APE_CACHE_DIR") == os.environ["APE_CACHE_DIR"]:
                found.append(process)
    return [process for process in found if process.pid != os.getpid()]


def assert_none_left():
    assert wait_for(lambda: not marked(), 20)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)
