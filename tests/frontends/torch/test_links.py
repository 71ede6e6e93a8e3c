"""Links and overheads are timed with PyTorch's own tensors, and cached apart from NumPy's."""

from dataclasses import dataclass, replace

import pytest

import ape
from ape.timings.links.measuring import measure_links, time_link
from ape.timings.links.sizes import exactly
from ape.timings.overheads.measuring import measure_overheads
from ape.timings.session import ProfilingSession
from ape.workers.session import start_workers
from tests.frontends.torch.models import torch
from tests.timings import toys

TorchArrays = pytest.importorskip("ape.frontends.torch.arrays").TorchArrays


@dataclass(frozen=True)
class OnlyTensors(TorchArrays):
    def conform(self, data, sample):
        assert isinstance(data, torch.Tensor)
        checked.append(data)
        return super().conform(data, sample)


checked = []


@pytest.fixture
def frontend(monkeypatch, tmp_path):
    monkeypatch.setenv("APE_CACHE_DIR", str(tmp_path))
    usual = ape.from_torch(torch.nn.ReLU(), (torch.ones(2),)).frontend
    return replace(usual, arrays=OnlyTensors(usual.arrays.epsilon))


def test_a_calls_overheads_are_timed_on_tensors(frontend):
    measure_overheads(toys.session(frontend=toys.frontend_of()), toys.frontend_of(), ["local"])
    checked.clear()
    [overheads] = measure_overheads(toys.session(frontend=frontend), frontend, ["local"]).values()
    assert checked
    assert overheads.age_seconds is None


@pytest.mark.mpi
def test_messages_carry_tensors():
    frontend = ape.from_torch(torch.nn.ReLU(), (torch.ones(2),)).frontend
    with start_workers(ape.local_cluster(2)) as workers:
        session = ProfilingSession(workers, frontend)
        points = list(time_link(session, ("local", "worker2"), exactly([8, 1 << 20])))
    assert [point.nbytes for point in points if point.seconds > 0] == [8, 1 << 20]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch is built for CPUs only")
def test_a_gpus_links_are_not_taken_from_numpys(frontend):
    cluster = ape.Cluster({"local": {}, "gpu": {"type": "gpu", "host": "local"}})
    measure_links(toys.session(cluster))
    for link in measure_links(toys.session(cluster, frontend)):
        assert {point.age_seconds for point in link.points} == {None}
    overheads = measure_overheads(toys.session(cluster, frontend), frontend, cluster.machines)
    assert overheads["gpu"].guard_seconds > 0
