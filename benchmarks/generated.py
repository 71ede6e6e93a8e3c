"""Seeded graphs and placements, for scoring predictions on cases that nothing was tuned on.

A graph is a few blocks applied to one matrix of activations. Its sizes, dtype and blocks, and which
of its inputs are uploaded in each call, all come from the seed.
"""

import dataclasses
import math
import random
import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt

import ape

BLOCKS = []


def block(function):
    BLOCKS.append(function)
    return function


class Builder:
    """Makes a graph's inputs. Every block takes and gives a matrix of `rows` × `width`."""

    def __init__(self, seed):
        self.random, self.data = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.random.choice(["float32", "float64"])
        self.width = self.size(16, 512)
        self.rows = max(self.size(2**10, 2**19) // self.width, 8)
        self.resident_share = self.random.choice([0, 0, 0.5, 1])
        self.values, self.resident, self.weights = {}, [], []

    def size(self, least, most):
        return round(math.exp(self.random.uniform(math.log(least), math.log(most))))

    def number(self, value):
        return np.dtype(self.dtype).type(value)

    def input(self, value):
        variable = pt.tensor(f"in{len(self.values)}", dtype=value.dtype, shape=[None] * value.ndim)
        self.values[variable] = value
        return variable

    def normal(self, *shape, scale=1.0):
        return self.input(np.asarray(self.data.normal(size=shape) * scale, self.dtype))

    def weight(self, *shape):
        variable = self.normal(*shape, scale=shape[0] ** -0.5 if shape else 0.3)
        self.weights.append(variable)
        if self.random.random() < self.resident_share:
            self.resident.append(variable)
        return variable


@block
def dense(build, x):
    hidden = build.size(16, 1024)
    inner = pt.tanh(x @ build.weight(build.width, hidden) + build.weight(hidden))
    return inner @ build.weight(hidden, build.width)


@block
def elementwise(build, x):
    other = build.normal(build.rows, build.width)
    return pt.sigmoid(x * other) + pt.log1p(other**2) * build.number(0.3)


@block
def normalised(build, x):
    centred = x - x.mean(1, keepdims=True)
    return centred / pt.sqrt((centred**2).mean(1, keepdims=True) + build.number(0.01))


@block
def softmax(build, x):
    return pt.special.softmax(x, axis=build.random.randrange(2)) + x * build.number(0.5)


@block
def ridge(build, x):
    gram = x.T @ x / build.number(build.rows) + pt.eye(build.width, dtype=build.dtype)
    if build.random.random() < 0.5:
        return pt.linalg.solve(gram, x.T).T
    return pt.linalg.solve_triangular(pt.linalg.cholesky(gram), x.T, lower=True).T


@block
def power_iteration(build, x):
    """Matrix-vector products on an input of up to 16 MB, which is new in each call."""
    side = build.size(400, 1400)
    matrix = build.normal(side, side, scale=side**-0.5)
    vector = build.weight(side, build.width) @ x.mean(0)
    for _ in range(build.random.randint(1, 5)):
        vector = matrix @ vector
        vector = vector / pt.sqrt((vector**2).sum())
    return x + (vector[: build.width].sum() * build.number(0.1))


@block
def noise(build, x):
    """Random draws have no GPU form."""
    with warnings.catch_warnings(action="ignore"):  # its successor is not in PyTensor 2
        stream = pt.random.utils.RandomStream(build.random.randrange(2**30))
    shape = build.random.choice([(build.rows, build.width), (build.rows, 1), (1, build.width)])
    draw = build.random.choice([stream.normal, stream.uniform])(size=shape)
    return x + draw.astype(build.dtype) * build.number(0.1)


@block
def lookup(build, x):
    groups = build.size(8, 2000)
    index = build.input(build.data.integers(groups, size=build.rows))
    return x + build.weight(groups, build.width)[index]


@block
def segment_means(build, x):
    groups = build.size(4, 200)
    index = build.input(build.data.integers(groups, size=build.rows))
    sums = pt.inc_subtensor(pt.zeros((groups,), build.dtype)[index], x.mean(1))
    return x - (sums * build.number(groups / build.rows))[index][:, None]


@block
def running_sums(build, x):
    axis = build.random.randrange(2)
    return pt.cumsum(x, axis) * build.number((build.rows, build.width)[axis] ** -0.5)


@block
def scalars(build, x):
    """Many nodes that do next to nothing, as in a log-density."""
    total = build.number(0)
    for _ in range(build.random.randint(2, 6)):
        total = total + pt.tanh(build.weight() * x[build.random.randrange(8)].sum())
    return x * pt.sigmoid(total) + build.number(0.1)


@block
def branches(build, x):
    parts = [
        pt.maximum(x @ build.weight(build.width, build.width), 0)
        for _ in range(build.random.randint(2, 4))
    ]
    return sum(parts) / build.number(len(parts))


@block
def recurrence(build, x):
    recur = build.weight(build.width, build.width)
    states = pytensor.scan(
        lambda row, state, recur: pt.tanh(row + state @ recur),
        sequences=[x[: build.random.randint(4, 24)]],
        outputs_info=[pt.zeros_like(x[0])],
        non_sequences=[recur],
        return_updates=False,
    )
    return x + states[-1]


@block
def spectrum(build, x):
    """A small SVD, which has no GPU form."""
    largest = pt.linalg.svd(x[:8, :16], compute_uv=False)[0]
    return x / (pytensor.gradient.disconnected_grad(largest) * build.number(0.2) + 1)


def generated_graph(seed):
    build = Builder(seed)
    x = build.normal(build.rows, build.width)
    blocks = build.random.choices(BLOCKS, k=build.random.randint(2, 7))
    for each in blocks:
        x = each(build, x)
    loss = (x**2).mean()
    outputs = build.random.choice([[x], [loss], [loss, x.sum(0)]])
    if build.weights and noise not in blocks and build.random.random() < 0.35:
        outputs = [loss, *pytensor.grad(loss, build.weights, disconnected_inputs="ignore")]
    graph = ape.from_theano(
        list(build.values), outputs, input_values=build.values, resident=build.resident
    )
    return dataclasses.replace(graph, name=f"seed {seed}")


def random_placement(profile, seed):
    """For an even seed each node is drawn alone; for an odd one, runs of nodes stay together."""
    draw, placement = random.Random(f"{profile.record.graph.name} {seed}"), {}
    longest_run = draw.randint(3, 12) if seed % 2 else 1
    left = 0
    for node in profile.nodes:
        if not left:
            machine, left = draw.choice(profile.machines), draw.randint(1, longest_run)
        can_run = profile.cost(node, machine).reason is None
        placement[node], left = machine if can_run else profile.home, left - 1
    return placement
