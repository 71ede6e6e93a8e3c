"""Op keys: all that decides a node's time when it runs alone. Equal keys share a measurement."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import field

from ape.graph.fingerprint import digest
from ape.graph.program import ProgramNode
from ape.graph.protocols import Layout, ValueTrait, Work
from ape.graph.record import Count, Record


class OpKey(Record, frozen=True, kw_only=True):
    """An op, the layouts of its data, and what else its time depends on.

    `op_key` fills in all but the last four fields from layouts alone. Those four come from real
    data, and are empty for ordinary data unless the op depends on contents or on magnitudes.
    """

    op: str
    job_digest: str  # of the op's options, inner graph and math mode
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    math_mode: dict[str, str] = field(default_factory=dict)  # settings that choose kernels
    work: Work | None = None
    user_op_index: Count | None = None  # tells apart users' ops that have one `job_digest`
    value_dependent_inputs: tuple[Count, ...] = ()  # positions whose exact contents matter
    value_traits: tuple[ValueTrait, ...] = ()  # what matters about the other positions' values

    content_digests: tuple[str, ...] = ()  # of each value-dependent input
    # By position among the inputs and then the outputs.
    value_classes: dict[Count, str] = field(default_factory=dict)
    # For each input that lies in the same buffer as an earlier one, the first such.
    shared_memory: dict[Count, Count] = field(default_factory=dict)
    nan_outputs: tuple[Count, ...] = ()

    @property
    def signature(self) -> str:
        """A hash of the key, by which profiles and the cost database file a cost."""
        # Saved profiles and caches hold these hashes, so new facts are added only where they apply.
        facts = (
            self.job_digest,
            [(each.dtype, each.shape, each.strides) for each in (*self.inputs, *self.outputs)],
            [self.shared_memory.get(i, i) if x.shape else None for i, x in enumerate(self.inputs)],
            [position in self.nan_outputs for position in range(len(self.outputs))],
            list(self.content_digests),
        )
        more = self.value_traits, self.value_classes, self.user_op_index
        return digest(facts if more == ((), {}, None) else (*facts, *more))


def op_key(
    node: ProgramNode, layouts: Mapping[str, Layout], user_op_index: int | None = None
) -> OpKey:
    """A node's key, from the layouts of its values by name. Nothing is evaluated."""
    inputs, outputs = ([layouts[v] for v in names] for names in (node.args, node.outputs))
    return key_from_layouts(node, inputs, outputs, user_op_index)


def key_from_layouts(
    node: ProgramNode,
    inputs: Sequence[Layout],
    outputs: Sequence[Layout],
    user_op_index: int | None,
) -> OpKey:
    """As `op_key`, with the layouts by position."""
    job, by_name = node.job, dict(zip(node.args, inputs, strict=True))
    read_nbytes = sum(layout.distinct_nbytes for layout in by_name.values())
    return OpKey(
        op=job.description,
        job_digest=job.signature,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        math_mode=dict(job.math_mode),
        work=job.work(inputs, outputs, read_nbytes),
        user_op_index=user_op_index,
        value_dependent_inputs=tuple(job.value_dependent_args()),
        value_traits=tuple(sorted(job.value_traits())),
    )


def user_op_indices(nodes: Iterable[ProgramNode]) -> dict[str, int]:
    """For each node that runs a user's code, which of the ops with its job's signature it has."""
    seen: dict[str, dict[object, int]] = {}
    indices = {}
    for node in nodes:
        if (op := node.job.user_op) is not None:
            alike = seen.setdefault(node.job.signature, {})
            indices[node.name] = alike.setdefault(op, len(alike))
    return indices
