"""Binning particles on a grid: each one's cell, each cell's count, and where its run begins."""

import numpy as np
import pytensor.tensor as pt

PARTICLES, SIDE = 500_000, 32
rng = np.random.default_rng(0)

positions = pt.fmatrix("positions")  # in the unit cube
inputs = [positions]

x, y, z = (pt.clip(pt.floor(positions[:, axis] * SIDE), 0, SIDE - 1) for axis in range(3))
cells = ((x * SIDE + y) * SIDE + z).astype("int32")
counts = pt.zeros(SIDE**3, "int64")[cells].inc(1)
outputs = [cells, counts, pt.cumsum(counts) - counts]

input_values = {positions: rng.beta(2, 2, (PARTICLES, 3))}
