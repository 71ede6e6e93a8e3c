"""Tests marked `gpu` need a real GPU. Those marked `device` can make do with `--stand-in`.

All others see no GPU, so that they check the same things on every host.
"""

import os
import sys

import numpy as np
import pytest

import apecore
from apecore.native import cuda
from tests.stand_in import device as stand_in

pytest_plugins = ["pytester"]

GPUS = apecore.device_count()  # which also starts CUDA, before any test hides its devices


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that would skip")
    parser.addoption(
        "--stand-in", action="store_true", help="run `device` tests on the CPU, if there is no GPU"
    )


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["APE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["APE_IGNORE_CONTENTION"] = "1"  # tests share a host; those of contention unset it


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)  # which would wrap the commands' tables


@pytest.fixture(autouse=True)
def _gpu_or_skip(request, monkeypatch):
    marks = {mark.name for mark in request.node.iter_markers()} & {"gpu", "device"}
    if not marks and GPUS:
        _hide_gpus(monkeypatch)
    if not marks or GPUS:
        yield
    elif request.config.getoption("--require-gpu"):
        pytest.fail(f"--require-gpu: {apecore.why_no_device()}", pytrace=False)
    elif marks == {"device"} and request.config.getoption("--stand-in"):
        with stand_in.installed():
            yield
    else:
        pytest.skip(f"needs a GPU: {apecore.why_no_device()}")


def _hide_gpus(monkeypatch):
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        torch.cuda.init()
        torch.cuda.device_count()  # it keeps its first count for good
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
