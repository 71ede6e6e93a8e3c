"""Choosing between a graph's real data and made-up data."""

from typing import Literal, get_args

from ape.errors import InputError
from ape.frontends.memory import check_inputs_fit
from ape.graph.graph import Graph, describe_dataless, program_of
from ape.timings.made_up.outline import Outline, outline_of

DataChoice = Literal["auto", "real", "made-up"]

_LARGE_NBYTES = 1 << 30  # to hash so much, send it to a worker and evaluate it takes a while


def check_choice(graph: Graph, data: DataChoice) -> None:
    if data not in get_args(DataChoice):
        raise InputError(f"data must be 'auto', 'real' or 'made-up', not {data!r}")
    if data == "real" and graph.dataless:
        raise InputError(
            f"the graph can't be profiled on real data, as {describe_dataless(graph)}; "
            "load the model, or leave the choice of data to ape"
        )


def outline_if_chosen(graph: Graph, data: DataChoice) -> Outline | None:
    """The graph's outline, or None if it is to be evaluated on its real data."""
    check_choice(graph, data)
    if graph.dataless or data == "made-up":
        return outline_of(graph)
    layout, samples = graph.frontend.arrays.layout, program_of(graph).samples
    nbytes = {name: layout(sample).distinct_nbytes for name, sample in samples.items()}
    if data == "auto" and sum(nbytes.values()) >= _LARGE_NBYTES:
        outline = outline_of(graph)
        if outline.withheld_nbytes >= sum(nbytes.values()) / 2:
            return outline
    check_inputs_fit(nbytes)
    return None
