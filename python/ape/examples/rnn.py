"""A recurrent network as a Scan, with its gradient, which is a second Scan."""

import pytensor
import pytensor.tensor as pt

STEPS, BATCH, FEATURES, HIDDEN = 50, 16, 32, 64

sequence = pt.dtensor3("sequence")
start, recurrent, reading = pt.dmatrices("start", "recurrent", "reading")
states = pytensor.scan(
    lambda x, state: pt.tanh(x @ reading / FEATURES + state @ recurrent / HIDDEN),
    sequences=[sequence],
    outputs_info=[start],
    return_updates=False,
)
loss = pt.sum(states[-1] ** 2)

inputs = [sequence, start, recurrent, reading]
outputs = [loss, *pytensor.grad(loss, [recurrent, reading])]
input_shapes = {
    sequence: (STEPS, BATCH, FEATURES),
    start: (BATCH, HIDDEN),
    recurrent: (HIDDEN, HIDDEN),
    reading: (FEATURES, HIDDEN),
}
