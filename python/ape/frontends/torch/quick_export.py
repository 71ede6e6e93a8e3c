"""Sparing `torch.export` the work whose results ape doesn't use. The traced ops stay the same."""

import contextlib
from collections.abc import Iterator

import torch
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from apecore.api.execution import collector_paused


@contextlib.contextmanager
def quick_export(model: torch.nn.Module) -> Iterator[None]:
    """A context for exporting `model` under `torch.no_grad`."""
    with (
        collector_paused(),  # each full collection visits all of PyTorch's objects
        _use_lazy_graph_module(True),  # or every pass ends by generating Python for the graph
        model.register_forward_pre_hook(_stop_stack_traces, prepend=True),
        model.register_forward_hook(_remove_idle_no_grad),
    ):
        yield


def _stop_stack_traces(*_: object) -> None:
    if tracing := get_proxy_mode():
        tracing.tracer.record_stack_traces = False


def _remove_idle_no_grad(*_: object) -> None:
    """Export would split the graph at each `no_grad`, find that it does nothing, and join it up."""
    if tracing := get_proxy_mode():
        graph = tracing.tracer.graph
        switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        if not any(node.args[0] or node.users for node in switches):
            for node in switches:
                graph.erase_node(node)
