import os
import sys
import threading

import numpy as np
import pytest

from ape.errors import InputError, WorkerError
from ape.workers.rpc.process import LocalWorker
from tests.workers.processes import assert_none_left


@pytest.fixture
def worker():
    with LocalWorker(threads=1) as worker:
        yield worker
    assert_none_left()


def test_arrays_go_there_and_back_as_they_were(worker):
    array = np.asfortranarray(np.arange(1e6).reshape(1000, 1000))
    back = worker.call(lambda x: x, array)
    assert np.array_equal(back, array)
    assert (back.strides, back.flags.writeable, back.flags.aligned) == (array.strides, True, True)
    assert worker.call(lambda x: x.shape, np.empty((0, 3))) == (0, 3)


def test_an_error_comes_back_and_the_worker_goes_on(worker):
    pid = worker.call(os.getpid)
    with pytest.raises(WorkerError, match="raised ZeroDivisionError"):
        worker.call(lambda: 1 / 0)
    with pytest.raises(InputError, match="doesn't pickle"):
        worker.call(print, threading.Lock())
    assert worker.call(os.getpid) == pid != os.getpid()


def test_a_death_is_explained_and_the_next_call_gets_a_new_process(worker):
    with pytest.raises(WorkerError, match="status 3; its last output was 'goodbye'"):
        worker.call(lambda: (print("goodbye", flush=True), os._exit(3)))
    assert worker.call(os.getenv, "OPENBLAS_NUM_THREADS") == "1"


def test_a_head_start_is_kept_unless_the_settings_change(worker, monkeypatch):
    worker.start("wave")
    assert worker.call(lambda: "wave" in sys.modules)
    monkeypatch.setenv("PYTENSOR_FLAGS", "floatX=float32")
    assert worker.call(os.getenv, "PYTENSOR_FLAGS") == "floatX=float32"
