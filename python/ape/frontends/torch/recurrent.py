"""Keeping an RNN's weights in one block of GPU memory, or cuDNN repacks them in each call."""

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ape.frontends.torch import schemas
from ape.frontends.torch.calls import OpName
from ape.graph.dicts.dag import DagNode
from ape.graph.protocols import Call, Data

_GATES = {"gru": 3, "lstm": 4, "rnn_relu": 1, "rnn_tanh": 1}
RNN_OPS = frozenset(_GATES)


@dataclass(frozen=True)
class RnnWeights:
    """The weights of an `lstm`, `gru` or `rnn_*` job, as positions among the job's arguments."""

    positions: tuple[int, ...]
    op: str
    layers: int
    has_biases: bool
    bidirectional: bool

    def flattening(self, call: Call) -> Call:
        """`call`, which flattens the weights the first time that it is given them.

        Each tensor keeps its identity and its values, so the GPU still holds one copy. That first
        call must be eager, as a plan's first call is: a CUDA graph would replay the move.
        """
        flattened: weakref.ref[torch.Tensor] | None = None
        first = self.positions[0]

        def flatten_and_call(*args: Data) -> Sequence[Data]:
            nonlocal flattened
            if flattened is None or flattened() is not args[first]:
                module = self.module_holding([args[position] for position in self.positions])
                with torch.inference_mode():  # in which any tensor may be written
                    module.flatten_parameters()
                flattened = weakref.ref(args[first])
            return call(*args)

        return flatten_and_call

    def module_holding(self, weights: list[torch.Tensor]) -> torch.nn.RNNBase:
        """A module around these very tensors, since only a module knows cuDNN's layout."""
        (rows, input_size), (_, state_size) = weights[0].shape, weights[1].shape
        hidden_size = rows // _GATES[self.op]
        module = torch.nn.RNNBase(
            self.op.upper(),
            input_size,
            hidden_size,
            self.layers,
            bias=self.has_biases,
            bidirectional=self.bidirectional,
            proj_size=0 if state_size == hidden_size else state_size,
            device="meta",
        )
        module._flat_weights = weights
        return module


def with_flat_weights(node: DagNode, constants: Collection[str]) -> DagNode:
    """The node, marked for flattening if it is an RNN whose weights are all `constants`.

    Any other weight is new in each call, or lies in a buffer that the next upload refills.
    """
    job: Any = node.fn
    if not isinstance(job.op, OpName) or job.op.namespace != "aten" or job.op.name not in _GATES:
        return node
    given = schemas.bind(job.op.find(), job.args, job.kwargs)
    positions = tuple(placeholder.position for placeholder in given["params"])
    if not all(node.args[position] in constants for position in positions):
        return node
    settings = given["num_layers"], given["has_biases"], given["bidirectional"]
    return node._replace(fn=replace(job, rnn_weights=RnnWeights(positions, job.op.name, *settings)))
