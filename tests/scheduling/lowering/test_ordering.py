import pytest

from ape.cluster.topology import Topology
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord
from ape.scheduling.lowering.ordering import StepOrder
from ape.scheduling.lowering.steps import Launch, Slot

SMALL, BULKY = 8, 1 << 20

#  gpu ─ a ─ b ─ c
LINE = Topology(
    {"a": "a", "b": "b", "c": "c", "gpu": "a"},
    dict.fromkeys(map(tuple, ["ab", "ba", "bc", "cb"]), "mpi")
    | {("a", "gpu"): "togpu", ("gpu", "a"): "fromgpu"},
)


def order_of(nodes, outputs, nbytes, resident=()):
    """`nodes` is `{outputs: (machine, inputs)}`, with one letter for each value."""
    graph = GraphRecord(
        name="graph",
        rewritten=False,
        inputs=("x",),
        outputs=tuple(outputs),
        resident=resident,
        values=dict.fromkeys("x" + "".join(nodes), ValueRecord("uint8", (nbytes,), nbytes)),
        nodes=tuple(NodeRecord(n, "op", n, tuple(ins), tuple(n)) for n, (_, ins) in nodes.items()),
    )
    return StepOrder(graph, LINE, {name: machine for name, (machine, _) in nodes.items()}, nodes)


def written(steps):
    return ", ".join(
        step.node if isinstance(step, Launch) else f"{type(step).__name__} {step.source.value}"
        for step in steps
    )


@pytest.mark.parametrize(
    ("nbytes", "receiver"), [(SMALL, "q, s, Recv p, t"), (BULKY, "q, Recv p, s, t")]
)
def test_a_small_message_is_received_when_read_and_a_bulky_one_when_sent(nbytes, receiver):
    nodes = {"p": ("a", "x"), "q": ("b", ""), "r": ("a", "x"), "s": ("b", ""), "t": ("b", "p")}
    steps = order_of(nodes, "", nbytes).steps
    assert (written(steps["a"]), written(steps["b"])) == ("p, Send p, r", receiver)


@pytest.mark.parametrize("nbytes", [SMALL, BULKY])
def test_a_value_is_relayed_once_over_each_link(nbytes):
    steps = order_of({"p": ("gpu", "x"), "q": ("c", "p"), "r": ("b", "pq")}, "r", nbytes).steps
    assert {host: written(own) for host, own in steps.items()} == {
        "a": "Copy x, p, Copy p, Send p, Recv r",
        "b": "Recv p, Send p, Recv q, r, Send r",
        "c": "Recv p, q, Send q",
    }


def test_a_nodes_downloads_follow_it_in_the_order_in_which_they_are_read():
    steps = order_of({"pqr": ("gpu", ""), "s": ("a", "r")}, "p", SMALL).steps
    assert written(steps["a"]) == "pqr, Copy r, Copy p, s"


def test_a_resident_value_moves_in_no_call():
    order = order_of({"p": ("c", "x")}, "", BULKY, resident=("x",))
    assert [written(steps) for steps in order.steps.values()] == ["", "", "p"]
    assert order.resident == {"a": set(), "b": set(), "c": {Slot("x", "c")}}
