"""PyTorch's global settings that decide which kernels run, and how exactly."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch.backends import cuda, cudnn, mkldnn, nnpack


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _attribute(owner: object, name: str) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name))


_SETTINGS = {
    "default dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "deterministic": _Setting(
        torch.are_deterministic_algorithms_enabled,
        partial(torch.use_deterministic_algorithms, warn_only=True),
    ),
    "products": _attribute(cuda.matmul, "fp32_precision"),
    "convolutions": _attribute(cudnn.conv, "fp32_precision"),
    "recurrences": _attribute(cudnn.rnn, "fp32_precision"),
    "cpu products": _attribute(mkldnn.matmul, "fp32_precision"),
    "cpu convolutions": _attribute(mkldnn.conv, "fp32_precision"),
    "float16 sums": _attribute(cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    "bfloat16 sums": _attribute(cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    "float16 accumulation": _attribute(cuda.matmul, "allow_fp16_accumulation"),
    "mkldnn": _attribute(mkldnn, "enabled"),
    "cudnn": _attribute(cudnn, "enabled"),
    "cudnn benchmark": _attribute(cudnn, "benchmark"),
    "cudnn deterministic": _attribute(cudnn, "deterministic"),
    "flash attention": _Setting(cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
    "efficient attention": _Setting(cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
    "cudnn attention": _Setting(cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
    "plain attention": _Setting(cuda.math_sdp_enabled, cuda.enable_math_sdp),
}
_EPSILONS = {"tf32": 2.0**-10, "bf16": 2.0**-7}


@contextlib.contextmanager
def restored_on_failure() -> Iterator[None]:
    """Export turns oneDNN and NNPACK off, and one of its failures leaves them so."""
    mode = MathMode.current()
    try:
        with nnpack.flags(enabled=torch._C._get_nnpack_enabled()):
            yield
    except Exception:
        mode.adopt()
        raise


def under_autocast() -> bool:
    return bool(torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"))


@dataclass(frozen=True)
class MathMode:
    """A snapshot of those settings, which travels with a graph to its workers."""

    settings: dict[str, Any]

    @classmethod
    def current(cls) -> Self:
        return cls({name: setting.read() for name, setting in _SETTINGS.items()})

    def adopt(self) -> None:
        """Apply these settings to this process."""
        for name, setting in _SETTINGS.items():
            if setting.read() != self.settings[name]:
                setting.write(self.settings[name])

    @property
    def tf32_products(self) -> bool:
        return bool(self.settings["products"] == "tf32")

    def float32_epsilon(self, label: str) -> float:
        """The named op's epsilon if it may round float32 to TF32 or bfloat16, and otherwise 0."""
        names = ["products", "cpu products"]
        if "conv" in label:
            names += ["convolutions", "cpu convolutions"]
        if label.startswith(("gru", "lstm", "rnn")):
            names += ["recurrences"]
        return max(_EPSILONS.get(self.settings[name], 0.0) for name in names)
