"""PyTorch behind the `Importer` protocol."""

from dataclasses import dataclass
from typing import Any

import torch

from ape.errors import InputError
from ape.frontends.torch.jobs import TorchJob
from ape.frontends.torch.math_mode import MathMode
from ape.graph.dicts.dag import DagNode
from ape.graph.protocols import Runner


@dataclass(frozen=True)
class TorchImporter:
    mode: MathMode

    def job(self, node: DagNode) -> TorchJob:
        job: TorchJob = node.fn
        return job

    def versions(self, runner: Runner) -> dict[str, str]:
        if runner == "compiled":
            raise InputError("a PyTorch model runs PyTorch's own kernels, and can't be `compiled`")
        release, _, build = str(torch.__version__).partition("+")
        others = {"build": build, "cuda": torch.version.cuda}
        return {"torch": release} | {name: str(value) for name, value in others.items() if value}

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that unpickles the importer adopts its math mode."""
        return _unpickled, (self.mode,)


def _unpickled(mode: MathMode) -> TorchImporter:
    mode.adopt()
    return TorchImporter(mode)
