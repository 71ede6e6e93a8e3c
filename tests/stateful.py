"""A graph of NumPy arrays with state that changes in place, from no library.

length ─▶ position ─┬─▶ count (length += 1)
x ─▶ row ───────────┴─▶ put (cache[position] = row) ─▶ seen ─▶ shift (cache += x) ─▶ first
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from ape.frontends.numpy_arrays import NumpyArrays
from ape.graph.dicts.dag import DagNode, dag_of
from ape.graph.graph import Graph
from ape.graph.protocols import Frontend, GpuForm
from apecore.api import kernels
from apecore.api.arrays import copy_of

ROWS = 12


@dataclass
class ToyJob:
    label: str
    on_cpu: object
    on_gpu: object
    aliases: dict = field(default_factory=dict)
    overwrites: dict = field(default_factory=dict)
    assigns_part: bool = False
    description = signature = property(lambda self: self.label)
    module, user_op, math_mode = "", None, ()
    value_dependent_args = value_traits = staticmethod(tuple)

    def work(self, *_):
        return None

    def cpu_call(self, runner):
        return self._giving_outputs(self.on_cpu)

    def gpu_form(self):
        return GpuForm(self._giving_outputs(self.on_gpu))

    def _giving_outputs(self, function):
        def call(*args):
            result = function(*args)
            return [args[0] if self.overwrites else result]

        return call


def copying(label):
    return ToyJob(label, np.copy, lambda x: copy_of(x, "K"))


def adding(label):
    """Its third argument only orders it."""
    return ToyJob(
        label,
        lambda state, x, _: np.add(state, x, out=state),
        lambda state, x, _: kernels.write(state, x, add=True),
        overwrites={0: 0},
    )


def stateful_graph(width=4, shifts=True):
    """With `shifts`, two nodes write to the cache."""
    put = ToyJob(
        "put",
        lambda cache, position, row: cache.__setitem__(position, row),
        lambda cache, position, row: kernels.scatter(cache, [position], row, add=False),
        overwrites={0: 0},
        assigns_part=True,
    )
    first = ToyJob("first", lambda cache: cache[0], lambda cache: cache[0], aliases={0: 0})
    last = "shift" if shifts else "put"
    nodes = [
        (copying("position"), "length"),
        (adding("count"), "length", "one", "position"),
        (copying("row"), "x"),
        (put, "cache", "position", "row"),
        (copying("seen"), "put"),
        *[(adding("shift"), "put", "x", "seen")] * shifts,
        (first, last),
    ]
    samples = {
        "x": np.arange(1.0, width + 1),
        "one": np.ones(1, np.int64),
        "length": np.zeros(1, np.int64),
        "cache": np.zeros((ROWS, width)),
    }
    return Graph(
        dag=dag_of(DagNode(job, tuple(args), (job.label,)) for job, *args in nodes),
        inputs=("x",),
        outputs=("seen", "first", last),
        samples=samples,
        labels={name: name for name in samples},
        frontend=Frontend(SimpleNamespace(job=lambda node: node.fn), NumpyArrays()),
        resident=frozenset(samples) - {"x"},
        updates={"length": "count", "cache": last},
    )


def expected_steps(rows, shifts=True):
    """The outputs of a call on each of the rows in turn."""
    cache = np.zeros((ROWS, len(rows[0])))
    for position, row in enumerate(rows):
        cache[position] = row
        seen = cache.copy()
        cache += row * shifts
        yield [seen, cache[0].copy(), cache.copy()]
