"""Scan on a GPU: the host runs the loop, and launches the inner graph's forms for each step."""

import itertools
from collections.abc import Iterator, Sequence

import apecore
from ape.errors import NoGpuFormError
from ape.frontends.theano import host_side
from ape.frontends.theano.gpu.control import inner_call
from ape.frontends.theano.gpu.forms import form_of
from ape.frontends.theano.inner_graphs import body_of
from ape.frontends.theano.library import Apply, library_of
from ape.graph.protocols import Data, GpuForm
from apecore.api.arrays import copy_of
from apecore.api.kernels import concatenate, write, zeros


@form_of("Scan")
def _scan(node: Apply) -> GpuForm:
    """Its inner nodes' forms, step by step; a `while` condition waits for the GPU at each"""
    if library_of(node).name == "theano":
        raise NoGpuFormError("Theano's Scan has no GPU form")
    loop = _Loop(node)
    return GpuForm(loop, loop.host_args)


class _History:
    """A recurrent value's history. If it is shorter than the loop, it is a ring buffer."""

    def __init__(self, array: Data, length: int, depth: int) -> None:
        self.array, self._length, self._depth = array, length, depth

    def at(self, step: int, tap: int) -> Data:
        return self.array[(step + self._depth + tap) % self._length]

    def record(self, step: int, tap: int, value: Data) -> None:
        if self.array is None:
            self.array = apecore.device_array((self._length, *value.shape), value.dtype)
        write(self.at(step, tap), value)

    def in_order(self, steps_taken: int, steps_allowed: int) -> Data:
        written, array = steps_taken + self._depth, self.array
        if written < self._length:
            write(array[written:], array.dtype.type(0))
            return array[: self._length - (steps_allowed - steps_taken)]
        oldest = written % self._length
        return concatenate([array[oldest:], array[:oldest]], 0, array.dtype) if oldest else array


class _Loop:
    """A Scan's GPU call. Its arguments are in Scan's order: the number of steps, sequences, initial
    histories, untraced states, the lengths of the non-recurrent outputs, and non-sequences."""

    def __init__(self, node: Apply) -> None:
        op, info = node.op, node.op.info
        self._info, self._outputs = info, node.outputs
        self._reads = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
        self._writes = [
            *info.mit_mot_out_slices,
            *[(0,)] * (len(self._reads) - info.n_mit_mot + info.n_nit_sot),
        ]
        self._states = len(node.outputs) - len(self._writes)
        first_length = op.nit_sot_arg_offset
        first_fixed = first_length + info.n_nit_sot
        fixed = node.inputs[first_fixed:]
        inputs, outputs = body_of(op)
        varying = len(inputs) - len(fixed)
        host_side.inherit(fixed, inputs[varying:])
        on_host = [i for i, arg in enumerate(fixed) if host_side.is_host_side(arg)]
        condition = [len(outputs) - 1] if info.as_while else []
        self._body = inner_call(inputs, outputs, [varying + i for i in on_host], condition)
        self.host_args = frozenset(
            [0, *range(first_length, first_fixed), *(first_fixed + i for i in on_host)]
        )

    def __call__(self, count: Data, *args: Data) -> Sequence[Data]:
        info, rest, steps = self._info, iter(args), int(count)
        sequences = _take(rest, info.n_seqs)
        if steps < 0 or any(len(sequence) < steps for sequence in sequences):
            raise ValueError(f"a Scan can't take {steps} steps over its sequences")
        initial = zip(self._reads, rest, strict=False)
        histories = [_History(copy_of(x, "C"), len(x), -min(taps)) for taps, x in initial]
        states = _take(rest, self._states)
        histories += [_History(None, int(length), 0) for length in _take(rest, info.n_nit_sot)]
        fixed, taken = list(rest), 0
        while taken < steps:
            past = [
                history.at(taken, tap)
                for history, taps in zip(histories, self._reads, strict=False)
                for tap in taps
            ]
            results = self._body(*(x[taken] for x in sequences), *past, *states, *fixed)
            # A result may be a view of a history that is about to be written.
            memories = {id(each.array._memory) for each in histories if each.array is not None}
            fresh = (
                copy_of(x, "C") if id(getattr(x, "_memory", x)) in memories else x for x in results
            )
            values = iter(list(fresh))
            for history, taps in zip(histories, self._writes, strict=True):
                for tap in taps:
                    history.record(taken, tap, next(values))
            states, taken = _take(values, self._states), taken + 1
            if info.as_while and next(values):
                break
        return [*self._results(histories, taken, steps), *states]

    def _results(self, histories: list[_History], taken: int, allowed: int) -> Iterator[Data]:
        for position, (history, output) in enumerate(zip(histories, self._outputs, strict=False)):
            if history.array is None:
                yield zeros((0,) * output.type.ndim, output.type.numpy_dtype)
            elif position < self._info.n_mit_mot or not taken:
                yield history.array
            else:
                yield history.in_order(taken, allowed)


def _take(items: Iterator[Data], count: int) -> list[Data]:
    return list(itertools.islice(items, count))
