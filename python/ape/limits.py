"""Limits on the size of ape's input. A file past them is more likely a mistake than a workload."""

from ape.errors import InputError

MAX_FILE_NBYTES = 2**30
MAX_CLUSTER_FILE_NBYTES = 4 * 2**20
MAX_NESTING = 64
MAX_NODES = 1_000_000
MAX_MACHINES = 1024
MAX_SWEEP_POINTS = 1000
MAX_SWEEP_NODES = 50_000_000  # nodes and values, over all its points
MAX_CALL_SECONDS = 10**9
MAX_TABLE_NUMBER = 1e100  # so that no sum overflows
MAX_TABLE_TIMES = 20_000_000  # nodes × machines


def check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"there are {count:,} {things}, and ape's limit is {limit:,}")
