"""The smallest graph file: two elementwise nodes feed a product, and shapes are enough."""

import pytensor.tensor as pt

x, y = inputs = [pt.dmatrix("x"), pt.dmatrix("y")]
outputs = [pt.dot(x + 1, 2 * y)]
input_shapes = {x: (1000, 1000), y: (1000, 1000)}
