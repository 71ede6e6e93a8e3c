"""DLPack's codes for devices and dtypes."""

from typing import Any

CUDA, CUDA_MANAGED = 2, 13  # DLDeviceType
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}  # DLDataTypeCode, by NumPy's `dtype.kind`


def is_on_gpu(array: Any) -> bool:
    """Whether an object offers GPU memory through DLPack."""
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (
        CUDA,
        CUDA_MANAGED,
    )
