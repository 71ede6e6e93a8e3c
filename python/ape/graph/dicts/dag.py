"""The one graph form: `{value: {"fn": op, "args": (value, ...)}}`.

A job with several outputs has a tuple of values as its key; `keys.py` tells that from a value that
is a tuple. Values and ops are opaque here.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ape.errors import InputError, WrongTypeError
from ape.graph.dicts.keys import Key as Key
from ape.graph.dicts.keys import Value as Value
from ape.graph.dicts.keys import keys_of_several

Dag = dict[Key, dict[str, Any]]


class DagNode(NamedTuple):
    """One entry of a DAG, with its outputs spelled out."""

    fn: Any
    args: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def key(self) -> Key:
        is_plain = len(self.outputs) == 1 and not isinstance(self.outputs[0], tuple)
        return self.outputs[0] if is_plain else self.outputs


def outputs_by_key(dag: Dag, results: Collection[Value] = ()) -> dict[Key, tuple[Value, ...]]:
    """The values that each job makes. `results` are used from outside the DAG.

    >>> outputs_by_key({"a": {"fn": "f", "args": ()}, ("q", "r"): {"fn": "qr", "args": ("a",)}})
    {'a': ('a',), ('q', 'r'): ('q', 'r')}
    """
    check_jobs(dag)
    several = keys_of_several(dag, results)
    return {key: several.get(key, (key,)) for key in dag}


def nodes_by_key(dag: Dag) -> dict[Key, DagNode]:
    return {
        key: DagNode(dag[key]["fn"], tuple(dag[key]["args"]), outputs)
        for key, outputs in outputs_by_key(dag).items()
    }


def nodes_of(dag: Dag) -> list[DagNode]:
    return list(nodes_by_key(dag).values())


def sorted_nodes(dag: Dag) -> dict[Key, DagNode]:
    """The nodes by key, in topological order."""
    nodes = nodes_by_key(dag)
    return {key: nodes[key] for key in toposort(dag)}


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


def producers_of(dag: Dag, results: Collection[Value] = ()) -> dict[Value, Key]:
    """The key of the job that makes each value. `results` are used from outside the DAG."""
    check_jobs(dag)
    several = keys_of_several(dag, results)
    producers: dict[Value, Key] = {}
    for key in dag:
        for value in several.get(key, (key,)):
            if value in producers:
                raise InputError(f"{value} is made twice: by {producers[value]} and by {key}")
            producers[value] = key
    return producers


def toposort(dag: Dag, results: Collection[Value] = ()) -> list[Key]:
    """The keys in topological order, and otherwise in the DAG's own order.

    >>> toposort({"c": {"fn": "g", "args": ("b",)}, "b": {"fn": "f", "args": ("a",)}})
    ['b', 'c']
    """
    producers = producers_of(dag, results)
    done: dict[Key, None] = {}
    path: dict[Key, Iterator[Value]] = {}  # the jobs being visited, with their unvisited args
    for root in dag:
        if root in done:
            continue
        path[root] = iter(dag[root]["args"])
        stack = [root]
        while stack:
            for arg in path[stack[-1]]:
                if arg in producers and (producer := producers[arg]) not in done:
                    if producer in path:
                        raise _cycle_error(stack[stack.index(producer) :])
                    path[producer] = iter(dag[producer]["args"])
                    stack.append(producer)
                    break
            else:
                finished = stack.pop()
                done[finished] = None
                del path[finished]
    return list(done)


def _cycle_error(cycle: list[Key]) -> InputError:
    shown = [*cycle, cycle[0]] if len(cycle) <= 10 else [*cycle[:9], "...", cycle[0]]
    return InputError(f"the graph has a cycle: {' needs '.join(map(str, shown))}")
