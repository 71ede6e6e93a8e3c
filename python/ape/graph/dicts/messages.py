"""Sends and receives, and what a DAG takes and gives.

A send is `{token: {"fn": ("send", machine), "args": (value,)}}`, and a receive is
`{value: {"fn": ("recv", machine), "args": ()}}`.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ape.errors import InputError
from ape.graph.dicts.dag import Dag, Value, check_jobs, outputs_by_key
from ape.graph.dicts.keys import isrecv, issend, keys_of_several


@dataclass(frozen=True, slots=True)
class SendToken:
    """The key of a send. It can't collide with a user's value, as a made-up name could."""

    value: Value
    destination: str

    def __repr__(self) -> str:
        return f"<{self.value} to {self.destination}>"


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


def receives(dag: Dag, expected: Collection[Value] = ()) -> list[tuple[Value, str]]:
    """Each value that is received, and where from. Other machines send the `expected` ones."""
    outputs = outputs_by_key(dag, expected)
    return [(v, job["fn"][1]) for k, job in dag.items() if isrecv(job["fn"]) for v in outputs[k]]


def check_matched(dags: Mapping[str, Dag], *, closed: bool) -> None:
    """Check that each send has one receive. Unless `closed`, other machines may have them."""
    sent = Counter((v, here, to) for here, dag in dags.items() for v, to in sends(dag))
    received = Counter(
        (value, source, here)
        for here, dag in dags.items()
        for value, source in receives(dag, [v for v, _, to in sent if to == here])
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
    """Check that a value's messages, followed back, lead to a machine that doesn't receive it."""
    for value, machine in sources:
        path = [machine]
        while (value, path[-1]) in sources:
            path.append(sources[value, path[-1]])
            if path[-1] in path[:-1]:
                ring = " from ".join(map(repr, path))
                raise InputError(f"the messages have a cycle: {value} comes to {ring}")


def _made(dag: Dag) -> Iterator[Value]:
    several = keys_of_several(dag)
    return (v for k, job in dag.items() if not issend(job["fn"]) for v in several.get(k, (k,)))


def _used(dag: Dag) -> Iterator[Value]:
    return (value for job in dag.values() for value in job["args"])
