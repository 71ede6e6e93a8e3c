"""A recurrent network as a Scan, with its gradient, which is a second Scan. It takes settings."""

import pytensor
import pytensor.tensor as pt

import ape

FEATURES = 32


def graph(steps: int = 50, batch: int = 16, hidden: int = 64, rewrite: bool = True) -> ape.Graph:
    sequence = pt.dtensor3("sequence")
    start, recurrent, reading = pt.dmatrices("start", "recurrent", "reading")
    states = pytensor.scan(
        lambda x, state: pt.tanh(x @ reading / FEATURES + state @ recurrent / hidden),
        sequences=[sequence],
        outputs_info=[start],
        return_updates=False,
    )
    loss = pt.sum(states[-1] ** 2)
    shapes = {
        sequence: (steps, batch, FEATURES),
        start: (batch, hidden),
        recurrent: (hidden, hidden),
        reading: (FEATURES, hidden),
    }
    outputs = [loss, *pytensor.grad(loss, [recurrent, reading])]
    return ape.from_theano(list(shapes), outputs, shapes, rewrite=rewrite)
