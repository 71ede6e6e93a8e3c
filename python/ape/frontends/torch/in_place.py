"""Turning the nodes that compute a buffer's next value back into writes to its memory.

The DAG stays pure: a write's output is the next value, and nothing reads the old one afterwards.
Each write is made to depend on every other reader of what it overwrites, so that this holds in
any order and under any placement.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

from ape.frontends.torch import schemas, writes
from ape.frontends.torch.calls import OpName, Placeholder, substituted
from ape.frontends.torch.jobs import TorchJob
from ape.frontends.torch.math_mode import MathMode
from ape.frontends.torch.mutation import SCATTERS
from ape.frontends.torch.translating import Ref
from ape.graph.dicts.dag import DagNode
from ape.graph.naming import Namer

aten = torch.ops.aten

_VIEWS = {scatter: view for view, scatter in SCATTERS.items()}

_View = tuple[OpOverload, tuple[Any, ...]]  # with a `Ref` for each value among the arguments


class _Candidate(NamedTuple):
    """`op(view of target, **arguments)`, which leaves in `target` what `output` holds."""

    target: Ref
    views: tuple[_View, ...]
    op: OpOverload
    arguments: schemas.Arguments
    output: str
    replaced: tuple[str, ...]  # the outputs of the nodes whose work it does
    module: str

    @property
    def reads(self) -> list[Ref]:
        found: list[Ref] = []
        substituted((self.views, self.arguments), Ref, found.append)
        return found


def with_writes_in_place(
    nodes: Sequence[DagNode],
    updates: Mapping[Ref, Ref],
    outputs: Collection[str],
    names: Namer,
    mode: MathMode,
) -> tuple[list[DagNode], dict[Ref, Ref]]:
    """The nodes, some of which may no longer be needed, and each buffer's next value.

    A next value that no chain of in-place ops gives is copied into the buffer. A buffer whose old
    contents outlive the write is left as it was.
    """
    if not updates:
        return list(nodes), {}
    dag, result = _Dag(nodes, {*outputs, *(new.value for new in updates.values())}, mode), {}
    for old, new in updates.items():
        result[old] = new
        if (chain := dag.chain(old, new)) and dag.rewrite(chain):
            continue
        stored = Ref(names.plain(old.value), old.dtype)
        module = old.value.rpartition(".")[0]
        copy = _Candidate(old, (), aten.copy_.default, {"src": new}, stored.value, (), module)
        if dag.rewrite([copy]):
            result[old] = stored
    return dag.nodes, result


class _Dag:
    """Nodes in a topological order, which a rewrite keeps. A node is known by its position."""

    def __init__(self, nodes: Sequence[DagNode], results: Iterable[str], mode: MathMode) -> None:
        self.nodes, self._mode = list(nodes), mode
        self._producers = {value: i for i, node in enumerate(nodes) for value in node.outputs}
        self._bases: dict[str, str] = {}  # the value whose memory each view may share
        self._readers: dict[str, set[int]] = defaultdict(set)  # of each base, through any view
        self._users: dict[str, set[int]] = defaultdict(set)  # of each value itself
        for position, node in enumerate(nodes):
            for view, viewed in node.fn.aliases.items():
                self._bases[node.outputs[view]] = self._base(node.args[viewed])
            self._note_uses(position, node.args)
        self._results = set(map(self._base, results))

    def chain(self, old: Ref, new: Ref) -> list[_Candidate] | None:
        """The in-place ops that lead from `old` to `new`, in order."""
        found = []
        while new != old:
            if (write := self._candidate(new.value)) is None:
                return None
            found.append(write)
            new = write.target
        return found[::-1]

    def rewrite(self, chain: Sequence[_Candidate]) -> bool:
        """Put all of the writes in the DAG if each is safe, or else none."""
        replaced = {self._producers[value] for write in chain for value in write.replaced}
        positions = [self._producers.get(write.output, len(self.nodes)) for write in chain]
        for write, position in zip(chain, positions, strict=True):
            target = write.target.value
            later = (w for w, at in zip(chain, positions, strict=True) if at >= position)
            if (
                target in self._results
                or any(reader > position for reader in self._readers[target] - replaced)
                or any(self._base(ref.value) == target for each in later for ref in each.reads)
            ):
                return False
        for position in replaced:
            for value in self.nodes[position].args:
                self._readers[self._base(value)].discard(position)
        for write, position in zip(chain, positions, strict=True):
            reads = [ref.value for ref in (write.target, *write.reads)]
            others = self._unordered(self._readers[write.target.value], reads)
            ordering = [Ref(node.outputs[0], node.fn.output_dtypes[0]) for node in others]
            self.nodes[position : position + 1] = [_node(write, ordering, self._mode)]
            self._producers[write.output] = position
            self._note_uses(position, reads)
            for ref in ordering:
                self._users[ref.value].add(position)
        return True

    def _base(self, value: str) -> str:
        return self._bases.get(value, value)

    def _note_uses(self, position: int, values: Iterable[str]) -> None:
        node = self.nodes[position]
        for value in values:
            self._users[value].add(position)
            if len(node.fn.aliases) < len(node.outputs):  # a view is read by its own readers
                self._readers[self._base(value)].add(position)

    def _unordered(self, readers: Collection[int], args: Iterable[str]) -> list[DagNode]:
        """The fewest of the readers that a node must wait for, beside its `args`, to follow all."""
        earliest, seen, found = min(readers, default=len(self.nodes)), set[int](), []

        def visit(values: Iterable[str]) -> None:
            stack = list(values)
            while stack:
                position = self._producers.get(stack.pop(), -1)
                if position >= earliest and position not in seen:
                    seen.add(position)
                    stack += self.nodes[position].args

        visit(args)
        for reader in sorted(readers, reverse=True):
            if reader not in seen:
                found.append(self.nodes[reader])
                visit(self.nodes[reader].outputs)
        return found

    def _call(self, value: str) -> tuple[TorchJob, OpOverload, schemas.Arguments] | None:
        """The plain ATen call that makes the value and nothing else, with `Ref`s for values."""
        if value not in self._producers:
            return None
        job, args, outputs = self.nodes[self._producers[value]]
        is_aten = isinstance(job.op, OpName) and job.op.namespace == "aten"
        if not is_aten or len(outputs) > 1 or job.several or job.strides or job.write:
            return None
        refs = [Ref(*each) for each in zip(args, job.arg_dtypes, strict=True)]
        filled = substituted((job.args, job.kwargs), Placeholder, lambda p: refs[p.position])
        op = job.op.find()
        return job, op, schemas.bind(op, *filled)

    def _candidate(self, value: str) -> _Candidate | None:
        """The in-place form of the node that makes the value, if it has one."""
        if (call := self._call(value)) is None:
            return None
        job, op, arguments = call
        target = arguments.pop("self", None)
        if not isinstance(target, Ref) or job.aliases or job.output_dtypes != (target.dtype,):
            return None
        if view := _VIEWS.get(op):
            source = arguments.pop("src")
            whole = _Candidate(target, (), aten.copy_.default, {"src": source}, value, (), "")
            views = (_view(view, arguments),)
            inner = self._write_to_view(source.value, target, views[0]) or whole
            write = inner._replace(views=views + inner.views, replaced=(value, *inner.replaced))
            write = write._replace(target=target, output=value, module=job.module)
        elif twin := _in_place_twin(op):
            write = _Candidate(target, (), twin, arguments, value, (value,), job.module)
        else:
            return None
        base = self._base(target.value)  # an op must not read what it is writing
        return None if any(self._base(ref.value) == base for ref in write.reads) else write

    def _write_to_view(self, value: str, target: Ref, view: _View) -> _Candidate | None:
        """The write that makes the value, if it is to this view and has no other use."""
        if len(self._users[value]) > 1 or value in self._results:
            return None
        write = self._candidate(value)
        return write if write and self._path(write.target) == (*self._path(target), view) else None

    def _path(self, ref: Ref) -> tuple[Ref | _View, ...]:
        """A value, and the views of it that lead to `ref`. A graph may make one view many times."""
        if (call := self._call(ref.value)) is None or call[1] not in SCATTERS:
            return (ref,)
        _, op, arguments = call
        return (*self._path(arguments["self"]), _view(op, arguments))


def _view(op: OpOverload, arguments: schemas.Arguments) -> _View:
    rest = op._schema.arguments[1:]
    return op, tuple(arguments.get(each.name, each.default_value) for each in rest)


def _in_place_twin(op: OpOverload) -> OpOverload | None:
    """`add_` for `add`. It must keep its argument's shape and strides."""
    twin = getattr(getattr(aten, f"{schemas.name_of(op)}_", None), op._overloadname, None)
    if twin is None or torch.Tag.inplace_view in twin.tags:
        return None
    return twin if schemas.parameters_of(twin) == schemas.parameters_of(op) else None


def _node(write: _Candidate, ordering: Sequence[Ref], mode: MathMode) -> DagNode:
    refs = [write.target]

    def placeholder(ref: Ref) -> Placeholder:
        refs.append(ref)
        return Placeholder(len(refs) - 1)

    arguments, views = substituted((write.arguments, write.views), Ref, placeholder)
    refs += ordering
    name = schemas.name_of(write.op).removesuffix("_")
    accumulates = arguments.get("accumulate") or arguments.get("reduce")
    job = TorchJob(
        OpName.of(write.op),
        *schemas.unbind(write.op, {"self": Placeholder(0), **arguments}),
        arg_dtypes=tuple(ref.dtype for ref in refs),
        output_dtypes=(write.target.dtype,),
        several=False,
        random=False,
        strides=None,
        aliases={},
        module=write.module,
        mode=mode,
        write=writes.Write(
            tuple((OpName.of(op), args) for op, args in views),
            ordering_count=len(ordering),
            is_indexed=name in writes.INDEXED,
            is_assignment=name in writes.ASSIGNING and not accumulates,
        ),
    )
    return DagNode(job, tuple(ref.value for ref in refs), (write.output,))
