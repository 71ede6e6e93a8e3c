"""Sends and receives, and what a DAG takes and gives.

A send is `{token: {"fn": ("send", machine), "args": (value,)}}`, and a receive is
`{value: {"fn": ("recv", machine), "args": ()}}`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ape.errors import InputError
from ape.graph.dicts.dag import Dag, Value, check_jobs, values_of


@dataclass(frozen=True, slots=True)
class SendToken:
    """The key of a send. It can't collide with a user's value, as a made-up name could."""

    value: Value
    destination: str

    def __repr__(self) -> str:
        return f"<{self.value} to {self.destination}>"


def issend(fn: Any) -> bool:
    """
    >>> issend(("send", "b")), issend("send")
    (True, False)
    """
    return _is_message(fn, "send")


def isrecv(fn: Any) -> bool:
    return _is_message(fn, "recv")


def peer_of(job: Mapping[str, Any]) -> str | None:
    """The machine at a message's other end, or None for a job that computes."""
    fn = job["fn"]
    return fn[1] if issend(fn) or isrecv(fn) else None


def is_gpu_machine(name: str) -> bool:
    """By convention a GPU machine's name ends in `-gpu`."""
    return name.endswith("-gpu")


def inputs_of(dag: Dag) -> set[Value]:
    """The values that are used but not made.

    >>> inputs_of({"c": {"fn": "add", "args": ("a", "b")}, "b": {"fn": ("recv", "m"), "args": ()}})
    {'a'}
    """
    return set(ordered_inputs(dag))


def outputs_of(dag: Dag) -> set[Value]:
    """The values that are made but not used. A send uses its value, and makes none."""
    return set(ordered_outputs(dag))


def ordered_inputs(dag: Dag) -> list[Value]:
    check_jobs(dag)
    made = set(_made(dag))
    return [value for value in dict.fromkeys(_used(dag)) if value not in made]


def ordered_outputs(dag: Dag) -> list[Value]:
    check_jobs(dag)
    used = set(_used(dag))
    return [value for value in _made(dag) if value not in used]


def non_comm_dag(dag: Dag) -> tuple[Dag, set[Value], set[Value]]:
    """The DAG without its messages, the values that it sends, and those that it receives."""
    check_jobs(dag)
    jobs = {key: dict(job) for key, job in dag.items() if peer_of(job) is None}
    return jobs, {value for value, _ in sends(dag)}, {value for value, _ in receives(dag)}


def sends(dag: Dag) -> list[tuple[Value, str]]:
    """Each value that is sent, and where to."""
    return [(v, job["fn"][1]) for job in dag.values() if issend(job["fn"]) for v in job["args"]]


def receives(dag: Dag) -> list[tuple[Value, str]]:
    """Each value that is received, and where from."""
    return [(v, job["fn"][1]) for k, job in dag.items() if isrecv(job["fn"]) for v in values_of(k)]


def check_matched(dags: Mapping[str, Dag], *, closed: bool) -> None:
    """Each send must have one receive. Unless `closed`, messages may also lead elsewhere."""
    sent = Counter((v, here, to) for here, dag in dags.items() for v, to in sends(dag))
    received = Counter(
        (v, origin, here) for here, dag in dags.items() for v, origin in receives(dag)
    )
    for value, source, destination in sent - received:
        if closed or destination in dags:
            again = " again" if (value, source, destination) in received else ""
            raise InputError(
                f"{source!r} sends {value} to {destination!r}{again}, with no receive there"
            )
    for value, source, destination in received - sent:
        if closed or source in dags:
            raise InputError(
                f"{destination!r} receives {value} from {source!r}, with no send there"
            )
    _check_origins({(value, destination): source for value, source, destination in received})


def _check_origins(sources: dict[tuple[Value, str], str]) -> None:
    """Followed back, a value's messages must lead to a machine that has it without one."""
    for value, machine in sources:
        path = [machine]
        while (value, path[-1]) in sources:
            path.append(sources[value, path[-1]])
            if path[-1] in path[:-1]:
                ring = " from ".join(map(repr, path))
                raise InputError(f"the messages have a cycle: {value} comes to {ring}")


def _is_message(fn: Any, kind: str) -> bool:
    return isinstance(fn, tuple) and len(fn) == 2 and isinstance(fn[0], str) and fn[0] == kind


def _made(dag: Dag) -> Iterator[Value]:
    return (value for key, job in dag.items() if not issend(job["fn"]) for value in values_of(key))


def _used(dag: Dag) -> Iterator[Value]:
    return (value for job in dag.values() for value in job["args"])
