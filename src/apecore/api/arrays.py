"""Layouts, views and copies of arrays, and the memory behind them."""

from apecore.array_copies import copy_of
from apecore.layout import axis_order, is_dense, span_of
from apecore.pool import Allocation, block_size
from apecore.private_memory import PrivateMemory
from apecore.strided import pointer_on, shuffled
from apecore.transfers import mirror

__all__ = [
    "Allocation",
    "PrivateMemory",
    "axis_order",
    "block_size",
    "copy_of",
    "is_dense",
    "mirror",
    "pointer_on",
    "shuffled",
    "span_of",
]
