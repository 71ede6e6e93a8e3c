"""A float32 classifier with two hidden layers: its cross-entropy, and the gradient."""

from itertools import pairwise

import numpy as np
import pytensor
import pytensor.tensor as pt

BATCH, WIDTHS = 256, (784, 512, 256, 10)
rng = np.random.default_rng(0)

images, labels = pt.fmatrix("images"), pt.lvector("labels")
input_values = {
    images: rng.normal(size=(BATCH, WIDTHS[0])),
    labels: rng.integers(WIDTHS[-1], size=BATCH),
}

activations, parameters = images, []
for layer, (fan_in, fan_out) in enumerate(pairwise(WIDTHS)):
    weights, bias = pt.fmatrix(f"weights{layer}"), pt.fvector(f"bias{layer}")
    input_values[weights] = rng.normal(size=(fan_in, fan_out)) / fan_in**0.5
    input_values[bias] = rng.normal(size=fan_out) / 10
    parameters += [weights, bias]
    logits = activations @ weights + bias
    activations = pt.tanh(logits)

loss = -pt.special.log_softmax(logits, axis=-1)[pt.arange(labels.shape[0]), labels].mean()
inputs = list(input_values)
outputs = [loss, *pytensor.grad(loss, parameters)]
