"""Graphs of plain Python functions, whose workers start in a fraction of PyTensor's time."""

from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from ape.cluster.cluster import Cluster
from ape.costs.profile import Profile
from ape.errors import NoGpuFormError
from ape.frontends.numpy_arrays import NumpyArrays
from ape.graph.graph import Graph
from ape.graph.protocols import Frontend, GpuForm
from ape.timings.profiling import measure_profile
from ape.timings.session import ProfilingSession
from ape.workers.rpc.calls import Worker
from ape.workers.session import Workers


@dataclass(frozen=True)
class Job:
    function: object
    module = ""
    user_op = None
    assigns_part = False
    aliases = overwrites = math_mode = MappingProxyType({})

    @property
    def label(self):
        return self.function.__name__

    description = signature = label

    def value_traits(self):
        return ()

    def work(self, args, outputs, read_nbytes):
        return None

    def value_dependent_args(self):
        return ()

    def constrained_args(self):
        return ()

    def valid_ranges(self, args):
        return {}

    def infer_layouts(self, args, given):
        return None

    def cpu_call(self, runner):
        return lambda *args: [self.function(*args)]

    def gpu_form(self):
        if not hasattr(self.function, "on_gpu"):
            raise NoGpuFormError("it is a toy")
        return GpuForm(lambda *args: [self.function.on_gpu(*args)])


@dataclass(frozen=True)
class Importer:
    version: str = "1"

    def job(self, node):
        return Job(node.fn)

    def versions(self, runner):
        return {"toys": self.version}


def frontend_of(version="1"):
    return Frontend(Importer(version), NumpyArrays())


def graph(frontend=None, **jobs):
    """`graph(y=(np.exp, "x"), z=(np.add, "x", "y"))`. The input is `x`."""
    return Graph(
        dag={value: {"fn": fn, "args": tuple(args)} for value, (fn, *args) in jobs.items()},
        inputs=("x",),
        outputs=(list(jobs)[-1],),
        samples={"x": np.linspace(1, 2, 100)},
        labels={"x": "x"},
        frontend=frontend or frontend_of(),
    )


class InProcess(Worker):
    """A worker with no process, for tests in which processes aren't the point."""

    timeout_seconds = 600

    def _items(self, generator, args, timeouts):
        return generator(*args)

    renew = exchange = lambda *_: None


def session(cluster=None, frontend=None, **options):
    cluster = cluster or Cluster({"local": {}})
    workers = Workers(cluster, dict.fromkeys(cluster.cpus, InProcess()))
    return ProfilingSession(workers, frontend, **options)


def profile_here(graph, cluster=None, min_samples=3, **options):
    return Profile(measure_profile(session(cluster, graph.frontend, **options), graph, min_samples))
