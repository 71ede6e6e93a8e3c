"""What each node of an array graph costs on each CPU and GPU, and what each transfer costs.

The names here are the public interface; the modules behind them are private. Each is imported on
first use, so a scheduler that only loads a profile never loads PyTensor, MPI or CUDA.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ape.cluster.cluster import Cluster as Cluster
    from ape.costs.profile import Profile as Profile
    from ape.costs.records import Cost as Cost
    from ape.errors import ApeError as ApeError
    from ape.frontends.loading import load_graph as load_graph
    from ape.frontends.theano.importing import from_pymc as from_pymc
    from ape.frontends.theano.importing import from_theano as from_theano
    from ape.graph.graph import Graph as Graph
    from ape.timings.link_times import comm_times_fromgpu as comm_times_fromgpu
    from ape.timings.link_times import comm_times_togpu as comm_times_togpu
    from ape.timings.link_times import commtime_dict as commtime_dict
    from ape.timings.link_times import make_commtime_function as make_commtime_function
    from ape.timings.node_times import comptime_dict as comptime_dict
    from ape.timings.node_times import comptime_dict_cpu as comptime_dict_cpu
    from ape.timings.node_times import comptime_dict_gpu as comptime_dict_gpu
    from ape.timings.node_times import comptime_run as comptime_run
    from ape.timings.node_times import compute_time_on_machine as compute_time_on_machine
    from ape.timings.node_times import make_runtime_function as make_runtime_function
    from ape.timings.profiling import profile as profile
    from ape.workers.hardware import local_cluster as local_cluster

__version__ = "0.1.0"

_EXPORTS = {
    "cluster.cluster": ["Cluster"],
    "costs.profile": ["Profile"],
    "costs.records": ["Cost"],
    "errors": ["ApeError"],
    "frontends.loading": ["load_graph"],
    "frontends.theano.importing": ["from_pymc", "from_theano"],
    "graph.graph": ["Graph"],
    "timings.link_times": [
        "comm_times_fromgpu",
        "comm_times_togpu",
        "commtime_dict",
        "make_commtime_function",
    ],
    "timings.node_times": [
        "comptime_dict",
        "comptime_dict_cpu",
        "comptime_dict_gpu",
        "comptime_run",
        "compute_time_on_machine",
        "make_runtime_function",
    ],
    "timings.profiling": ["profile"],
    "workers.hardware": ["local_cluster"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'ape' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"ape.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
