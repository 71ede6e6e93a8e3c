"""The one graph form: `{value: {"fn": op, "args": (value, ...)}}`.

A job with several outputs has a tuple of values as its key. Values and ops are opaque here.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ape.errors import InputError, WrongTypeError

Value = Any  # anything hashable but a tuple
Key = Hashable
Dag = dict[Key, dict[str, Any]]


class DagNode(NamedTuple):
    """One entry of a DAG, with its outputs spelled out."""

    fn: Any
    args: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def key(self) -> Key:
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs


def values_of(key: Key) -> tuple[Value, ...]:
    """
    >>> values_of("a"), values_of(("q", "r"))
    (('a',), ('q', 'r'))
    """
    return key if isinstance(key, tuple) else (key,)


def node_at(dag: Dag, key: Key) -> DagNode:
    job = dag[key]
    return DagNode(job["fn"], tuple(job["args"]), values_of(key))


def nodes_of(dag: Dag) -> Iterator[DagNode]:
    return (node_at(dag, key) for key in dag)


def dag_of(nodes: Iterable[DagNode]) -> Dag:
    return {node.key: {"fn": node.fn, "args": node.args} for node in nodes}


def check_mapping(given: object, what: str) -> None:
    if not isinstance(given, Mapping):
        raise WrongTypeError(f"{what} must be a dict, not a {type(given).__name__}")


def check_jobs(dag: Dag) -> None:
    check_mapping(dag, "a DAG")
    for key, job in dag.items():
        if isinstance(key, tuple) and not key:
            raise InputError(f"a job must have an output for its key, and {job!r} has none")
        if not isinstance(job, dict | Mapping) or "fn" not in job or "args" not in job:
            raise InputError(f"the job for {key} must be a dict with 'fn' and 'args', not {job!r}")
        if not isinstance(job["args"], tuple | list):
            raise InputError(f"the args of {key} must be a tuple, not {job['args']!r}")
        try:
            hash(tuple(job["args"]))
        except TypeError as error:
            raise WrongTypeError(
                f"the args of {key} must be values of the graph ({error}); "
                "make an array a constant, and bind options into `fn`"
            ) from None


def makers_of(dag: Dag) -> dict[Value, Key]:
    """The key of the job that makes each value."""
    check_jobs(dag)
    makers: dict[Value, Key] = {}
    for key in dag:
        for value in values_of(key):
            if value in makers:
                raise InputError(f"{value} is made twice: by {makers[value]} and by {key}")
            makers[value] = key
    return makers


def toposort(dag: Dag) -> list[Key]:
    """The keys, each after those that it needs, and otherwise in the DAG's own order.

    >>> toposort({"c": {"fn": "g", "args": ("b",)}, "b": {"fn": "f", "args": ("a",)}})
    ['b', 'c']
    """
    makers = makers_of(dag)
    done: dict[Key, None] = {}
    path: dict[Key, Iterator[Value]] = {}  # the jobs being visited, with their unvisited args
    for root in dag:
        if root in done:
            continue
        path[root] = iter(dag[root]["args"])
        stack = [root]
        while stack:
            for arg in path[stack[-1]]:
                if arg in makers and (maker := makers[arg]) not in done:
                    if maker in path:
                        raise _cycle_error(stack[stack.index(maker) :])
                    path[maker] = iter(dag[maker]["args"])
                    stack.append(maker)
                    break
            else:
                finished = stack.pop()
                done[finished] = None
                del path[finished]
    return list(done)


def _cycle_error(cycle: list[Key]) -> InputError:
    shown = [*cycle, cycle[0]] if len(cycle) <= 10 else [*cycle[:9], "...", cycle[0]]
    return InputError(f"the graph has a cycle: {' needs '.join(map(str, shown))}")
