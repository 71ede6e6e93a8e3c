"""Solve (A B) X = C D. The two products are independent, so a second machine can help."""

import numpy as np
import pytensor.tensor as pt

SIZE = 1500
rng = np.random.default_rng(0)

A, B, C, D = inputs = [pt.dmatrix(name) for name in "ABCD"]
outputs = [pt.linalg.solve(A @ B, C @ D)]

# A heavy diagonal keeps the system well conditioned.
input_values = {v: rng.normal(size=(SIZE, SIZE)) / SIZE**0.5 + 3 * np.eye(SIZE) for v in inputs}
