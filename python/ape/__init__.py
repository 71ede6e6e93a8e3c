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
    from ape.costs.table import CostTable as CostTable
    from ape.errors import ApeError as ApeError
    from ape.frontends.loading import load_graph as load_graph
    from ape.frontends.theano.gpu.custom import register_gpu_form as register_gpu_form
    from ape.frontends.theano.importing import from_pymc as from_pymc
    from ape.frontends.theano.importing import from_theano as from_theano
    from ape.frontends.theano.original.dags import dag_to_theano_graph as dag_to_theano_graph
    from ape.frontends.theano.original.dags import theano_graph_to_dag as theano_graph_to_dag
    from ape.frontends.theano.original.gpu_graphs import cpu_to_gpu_graph as cpu_to_gpu_graph
    from ape.frontends.theano.original.gpu_graphs import cpu_to_gpu_var as cpu_to_gpu_var
    from ape.frontends.theano.original.gpu_graphs import gpu_dag as gpu_dag
    from ape.frontends.theano.original.gpu_graphs import gpu_dag_transfers as gpu_dag_transfers
    from ape.frontends.theano.original.gpu_graphs import gpu_job as gpu_job
    from ape.frontends.theano.original.gpu_graphs import (
        internal_gpu_theano_graph as internal_gpu_theano_graph,
    )
    from ape.frontends.theano.original.gpu_graphs import merge_cpu_gpu_dags as merge_cpu_gpu_dags
    from ape.frontends.theano.original.gpu_ops import GpuFromHost as GpuFromHost
    from ape.frontends.theano.original.gpu_ops import HostFromGpu as HostFromGpu
    from ape.frontends.theano.original.gpu_ops import gpu_mode as gpu_mode
    from ape.frontends.theano.original.gpu_ops import tocpu_data as tocpu_data
    from ape.frontends.theano.original.gpu_ops import togpu_data as togpu_data
    from ape.frontends.theano.original.helpers import clean_variable as clean_variable
    from ape.frontends.theano.original.helpers import give_variables_names as give_variables_names
    from ape.frontends.theano.original.helpers import graph_iter as graph_iter
    from ape.frontends.theano.original.helpers import list_of_nodes as list_of_nodes
    from ape.frontends.theano.original.helpers import shape_of_variables as shape_of_variables
    from ape.frontends.torch.entry import from_torch as from_torch
    from ape.graph.dicts.messages import inputs_of as inputs_of
    from ape.graph.dicts.messages import is_gpu_machine as is_gpu_machine
    from ape.graph.dicts.messages import isrecv as isrecv
    from ape.graph.dicts.messages import issend as issend
    from ape.graph.dicts.messages import non_comm_dag as non_comm_dag
    from ape.graph.dicts.messages import outputs_of as outputs_of
    from ape.graph.dicts.splitting import merge_dags as merge_dags
    from ape.graph.dicts.splitting import split_dag as split_dag
    from ape.graph.graph import Graph as Graph
    from ape.runtime.function import function as function
    from ape.runtime.running import run as run
    from ape.scheduling.plan import Plan as Plan
    from ape.scheduling.planning import place as place
    from ape.scheduling.planning import schedule as schedule
    from ape.timings.original.link_times import comm_times_fromgpu as comm_times_fromgpu
    from ape.timings.original.link_times import comm_times_togpu as comm_times_togpu
    from ape.timings.original.link_times import commtime_dict as commtime_dict
    from ape.timings.original.link_times import make_commtime_function as make_commtime_function
    from ape.timings.original.node_times import comptime_dict as comptime_dict
    from ape.timings.original.node_times import comptime_dict_cpu as comptime_dict_cpu
    from ape.timings.original.node_times import comptime_dict_gpu as comptime_dict_gpu
    from ape.timings.original.node_times import comptime_run as comptime_run
    from ape.timings.original.node_times import compute_time_on_machine as compute_time_on_machine
    from ape.timings.original.node_times import make_runtime_function as make_runtime_function
    from ape.timings.profiling import profile as profile
    from ape.workers.hardware import local_cluster as local_cluster

__version__ = "0.1.0"

_EXPORTS = {
    "cluster.cluster": ["Cluster"],
    "costs.profile": ["Profile"],
    "costs.records": ["Cost"],
    "costs.table": ["CostTable"],
    "errors": ["ApeError"],
    "frontends.loading": ["load_graph"],
    "frontends.theano.original.dags": ["dag_to_theano_graph", "theano_graph_to_dag"],
    "frontends.theano.gpu.custom": ["register_gpu_form"],
    "frontends.theano.original.gpu_graphs": [
        "cpu_to_gpu_graph",
        "cpu_to_gpu_var",
        "gpu_dag",
        "gpu_dag_transfers",
        "gpu_job",
        "internal_gpu_theano_graph",
        "merge_cpu_gpu_dags",
    ],
    "frontends.theano.original.gpu_ops": [
        "GpuFromHost",
        "HostFromGpu",
        "gpu_mode",
        "tocpu_data",
        "togpu_data",
    ],
    "frontends.theano.original.helpers": [
        "clean_variable",
        "give_variables_names",
        "graph_iter",
        "list_of_nodes",
        "shape_of_variables",
    ],
    "frontends.theano.importing": ["from_pymc", "from_theano"],
    "frontends.torch.entry": ["from_torch"],
    "graph.graph": ["Graph"],
    "graph.dicts.messages": [
        "inputs_of",
        "is_gpu_machine",
        "isrecv",
        "issend",
        "non_comm_dag",
        "outputs_of",
    ],
    "graph.dicts.splitting": ["merge_dags", "split_dag"],
    "runtime.function": ["function"],
    "runtime.running": ["run"],
    "scheduling.plan": ["Plan"],
    "scheduling.planning": ["place", "schedule"],
    "timings.original.link_times": [
        "comm_times_fromgpu",
        "comm_times_togpu",
        "commtime_dict",
        "make_commtime_function",
    ],
    "timings.original.node_times": [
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
