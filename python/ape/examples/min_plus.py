"""A min-plus matrix product: the shortest two-leg route between every two places."""

import numpy as np
import pytensor.tensor as pt

PLACES = 192
rng = np.random.default_rng(0)

first, second = inputs = pt.fmatrices("first", "second")
outputs = [(first[:, :, None] + second[None]).min(axis=1)]
input_values = {leg: rng.uniform(1, 100, (PLACES, PLACES)) for leg in inputs}
