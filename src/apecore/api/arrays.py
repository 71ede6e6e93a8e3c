"""Layouts, views and copies of arrays, and the memory behind them."""

from apecore.array_copies import copy_of
from apecore.layout import axis_order, is_dense, span_of
from apecore.pool import Allocation, block_size
from apecore.private_pool import PrivatePool
from apecore.strided import pointer_on, view, with_axes
from apecore.transfers import to_device_strided

__all__ = [
    "Allocation",
    "PrivatePool",
    "axis_order",
    "block_size",
    "copy_of",
    "is_dense",
    "pointer_on",
    "span_of",
    "to_device_strided",
    "view",
    "with_axes",
]
