"""Connected components of a CSR graph: each vertex takes its neighbours' least label until none
changes. Every vertex is its own neighbour, so no row is empty."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.sparse
from pytensor.scan.utils import until
from pytensor.tensor import TensorVariable

VERTICES, EDGES = 20_000, 15_000
rng = np.random.default_rng(0)

starts, neighbours = inputs = pt.lvectors("starts", "neighbours")
count = starts.shape[0] - 1
rows = pt.cumsum(pt.zeros_like(neighbours)[starts[1:-1]].inc(1))


def propagate(labels: TensorVariable) -> tuple[TensorVariable, until]:
    # Sorted by row and then by label, each row's least label comes first.
    least = pt.sort(rows * count + labels[neighbours])[starts[:-1]] % count
    jumped = least[least]  # a label's own label is a short cut
    return jumped, until(pt.eq(jumped, labels).all())


history = pytensor.scan(
    propagate, outputs_info=[pt.arange(count)], n_steps=200, return_updates=False
)
outputs = [history[-1]]

edges = scipy.sparse.coo_array(
    (np.ones(EDGES), tuple(rng.integers(VERTICES, size=(2, EDGES)))), shape=(VERTICES, VERTICES)
)
graph = (edges + edges.T + scipy.sparse.eye_array(VERTICES)).tocsr()
input_values = {starts: graph.indptr, neighbours: graph.indices}
