"""Seeded PyTensor graphs over 4 × 4 matrices, with the awkward cases mixed in."""

import numpy as np
import pytensor.tensor as pt

MOVES = [
    lambda a, b: pt.tanh(a) + b,
    lambda a, b: a @ b / 4,
    lambda a, b: a.T[::-1],
    lambda a, b: a - b.mean(0),
    lambda a, b: a * np.arange(16.0).reshape(4, 4) / 9,
    lambda a, b: a.reshape((b.shape[0] // 2, -1)).reshape(a.shape),
    lambda a, b: pt.linalg.lu_factor(pt.sin(a) + 9 * pt.eye(4))[0] / 9,
    lambda a, b: pt.join(0, *pt.split(a, [1, 3], n_splits=2, axis=0)[::-1]),
    lambda a, b: a[pt.argmax(b + pt.arange(4) * 0.01, 1)],
    lambda a, b: pt.linalg.svd(a, compute_uv=False) * b / 9,  # has no GPU form
]


def random_graph(rng, moves=8):
    """Inputs, outputs and values. One input is unused; outputs may repeat, or be inputs."""
    inputs = [pt.dmatrix(name) for name in ("gpu_load", "a.b", "a.b", None)]
    made = inputs[1:]
    for _ in range(moves):
        a, b = (made[i] for i in rng.integers(len(made), size=2))
        made.append(MOVES[rng.integers(len(MOVES))](a, b))
    outputs = [made[-1], *(made[i] for i in rng.integers(len(made), size=3))]
    return inputs, outputs, list(rng.normal(size=(4, 4, 4)))
