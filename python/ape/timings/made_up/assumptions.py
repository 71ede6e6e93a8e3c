"""Saying what a profile on made-up data assumes."""

from collections import defaultdict
from collections.abc import Iterator

from ape.timings.made_up.outline import Outline, positions_with_values

UNCHECKED = (
    "Nodes were timed one at a time on made-up data, so no result was checked. "
    'With real weights and inputs, --data real (`data="real"`) checks them.'
)
_MOST_NAMED = 6


def assuming_nodes(outline: Outline) -> dict[str, list[str]]:
    """The nodes whose work depends on values that rest on made-up data, by their op's label."""
    found = defaultdict(list)
    for node in outline.program.nodes:
        if any(node.args[i] in outline.assumed for i in positions_with_values(node)):
            found[node.job.label].append(node.name)
    return found


def notes_on(outline: Outline) -> Iterator[str]:
    yield UNCHECKED
    if by_label := assuming_nodes(outline):
        ops = [f"{len(nodes)} {label}" for label, nodes in by_label.items()]
        more = f" and {len(ops) - _MOST_NAMED} more ops" if len(ops) > _MOST_NAMED else ""
        yield (
            f"The work of some nodes ({', '.join(ops[:_MOST_NAMED])}{more}) depends on values that "
            "were assumed: activations are random, so any routing is even; indices are spread over "
            "their range; and other integers or masks that have no data are all ones."
        )
