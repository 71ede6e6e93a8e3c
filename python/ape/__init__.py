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
