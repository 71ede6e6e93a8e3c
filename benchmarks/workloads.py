"""The graphs of the prediction and speed benchmarks. `work` multiplies each one's operations."""

import numpy as np
import pytensor
import pytensor.tensor as pt

WORKLOADS = {}


def workload(build):
    """`build` gives the outputs and each input's value. The result gives the inputs too."""

    def built(work=1):
        outputs, values = build(np.random.default_rng(0), work)
        values = {v: np.asarray(value, v.dtype) for v, value in values.items()}
        return list(values), outputs, values

    WORKLOADS[build.__name__] = built
    return built


def side(usual, work):
    """Of matrices whose work grows as its cube."""
    return round(usual * work ** (1 / 3))


@workload
def dot(rng, work):
    x, y = pt.matrices("x", "y")
    n = side(1000, work)
    return [pt.dot(x + 1, 2 * y)], {x: rng.random((n, n)), y: rng.random((n, n))}


@workload
def kalman(rng, work):
    mean, spread, view, noise, seen = pt.matrices("mu", "Sigma", "H", "R", "data")
    cross = pt.dot(spread, view.T)
    total = noise + pt.dot(view, cross)
    new_mean = mean + pt.dot(cross, pt.linalg.solve(total, seen - pt.dot(view, mean)))
    new_spread = spread - pt.dot(pt.dot(cross, pt.linalg.solve(total, view)), spread)
    n = side(500, work)
    a, b, c = rng.normal(size=(3, n, n)) / n**0.5
    columns = rng.normal(size=(2, n, 1))
    data = columns[0], a @ a.T + np.eye(n), b, c @ c.T + np.eye(n), columns[1]
    return [new_mean, new_spread], dict(zip((mean, spread, view, noise, seen), data, strict=True))


@workload
def matrix_chain(rng, work):
    a, b, c, d = matrices = pt.dmatrices(*"ABCD")
    n = side(1500, work)
    values = {m: rng.normal(size=(n, n)) / n**0.5 + 3 * np.eye(n) for m in matrices}
    return [pt.linalg.solve(a @ b, c @ d)], values


@workload
def mlp_grad(rng, work):
    x, labels, batch = pt.fmatrix("X"), pt.lvector("y"), 256 * work
    values = {x: rng.normal(size=(batch, 784)), labels: rng.integers(10, size=batch)}
    layers = [
        (784, 512, lambda a: pt.maximum(a, 0)),
        (512, 256, pt.tanh),
        (256, 10, lambda a: pt.special.log_softmax(a, axis=-1)),
    ]
    weights, biases = pt.fmatrices("W0", "W1", "W2"), pt.fvectors("b0", "b1", "b2")
    for weight, bias, (wide, narrow, activation) in zip(weights, biases, layers, strict=True):
        values[weight] = rng.normal(size=(wide, narrow)) / wide**0.5
        values[bias] = rng.normal(size=narrow) / 10
        x = activation(x @ weight + bias)
    loss = -x[pt.arange(labels.shape[0]), labels].mean()
    return [loss, *pytensor.grad(loss, [*weights, *biases])], values


@workload
def attention(rng, work):
    x, single = pt.ftensor3("x"), np.float32
    *projections, mix, widen, narrow = weights = pt.fmatrices("Wq", "Wk", "Wv", "Wo", "W1", "W2")
    batch, length, width = (x.shape[axis] for axis in range(3))

    def normalised(a):
        centred = a - a.mean(-1, keepdims=True)
        return centred / pt.sqrt((centred * centred).mean(-1, keepdims=True) + single(1e-5))

    split, given = (batch, length, 4, width // 4), normalised(x)
    queries, keys, items = ((given @ w).reshape(split).transpose(0, 2, 1, 3) for w in projections)
    scores = (queries @ keys.transpose(0, 1, 3, 2)) * single(0.125)
    visible = pt.arange(length)[:, None] >= pt.arange(length)[None, :]
    heads = pt.special.softmax(pt.where(visible, scores, single(-1e9)), axis=-1) @ items
    state = x + heads.transpose(0, 2, 1, 3).reshape((batch, length, width)) @ mix
    inner = normalised(state) @ widen
    gelu = single(0.5) * inner * (1 + pt.erf(inner * single(0.5**0.5)))
    shapes = [(256, 256)] * 4 + [(256, 1024), (1024, 256)]
    values = {w: rng.normal(size=s) / s[0] ** 0.5 for w, s in zip(weights, shapes, strict=True)}
    return [state + gelu @ narrow], {x: rng.normal(size=(4 * work, 128, 256))} | values


@workload
def gp_logp(rng, work):
    scale, height, noise = parameters = pt.dscalars("log_l", "log_eta", "log_s")
    places, seen, n = pt.dmatrix("X"), pt.dvector("y"), round(400 * work**0.4)
    scaled = places / pt.exp(scale)
    norms = (scaled**2).sum(1)
    distances = pt.clip(norms[:, None] + norms[None, :] - 2 * scaled @ scaled.T, 0, np.inf)
    signal = pt.exp(2 * height) * pt.exp(-0.5 * distances)
    factor = pt.linalg.cholesky(signal + pt.exp(2 * noise) * pt.eye(places.shape[0]))
    whitened = pt.linalg.solve_triangular(factor, seen, lower=True)
    logp = -0.5 * (whitened**2).sum() - pt.log(pt.diagonal(factor)).sum()
    values = {scale: 0, height: 0, noise: -1, places: rng.normal(size=(n, 2))}
    return [logp, *pytensor.grad(logp, parameters)], values | {seen: rng.normal(size=n)}


@workload
def hier_logp(rng, work):
    scalars = pt.dscalars("mu_a", "log_sa", "beta", "log_s", "log_nu")
    centre, log_spread, slope, log_noise, log_freedom = scalars
    (offsets, x, y), group, n = pt.dvectors("z", "x", "y"), pt.lvector("group"), 20_000 * work
    freedom, intercepts = pt.exp(log_freedom), centre + pt.exp(log_spread) * offsets
    residuals = (y - intercepts[group] - slope * x) / pt.exp(log_noise)
    constant = pt.gammaln((freedom + 1) / 2) - pt.gammaln(freedom / 2)
    constant = constant - 0.5 * pt.log(freedom * np.pi) - log_noise
    likelihood = (constant - (freedom + 1) / 2 * pt.log1p(residuals**2 / freedom)).sum()
    squares = centre**2 + slope**2 + log_spread**2 + log_noise**2
    logp = likelihood - 0.5 * (offsets**2).sum() - 0.5 * squares - freedom / 30 + log_freedom
    values = dict(zip(scalars, (0.3, -0.5, 0.7, 0.1, 1.5), strict=True))
    values |= {offsets: rng.normal(size=85), x: rng.normal(size=n), y: rng.normal(size=n)}
    return [logp, *pytensor.grad(logp, [*scalars, offsets])], values | {
        group: rng.integers(85, size=n)
    }


@workload
def pymc_hier(rng, work):
    import pymc as pm

    n, groups = 20_000 * work, 85
    group, (x, y) = rng.integers(groups, size=n), rng.normal(size=(2, n))
    with pm.Model() as model:
        level = pm.Normal("a", pm.Normal("mu_a", 0, 5), pm.HalfCauchy("s_a", 2), shape=groups)
        slope = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.Exponential("s_b", 1), shape=groups)
        pm.Normal("y", level[group] + slope[group] * x, pm.HalfNormal("s", 1), observed=y)
    logp, start = model.logp(), model.initial_point(random_seed=0)
    values = {v: rng.normal(start[v.name], 0.1) for v in model.value_vars}
    return [logp, *pytensor.grad(logp, model.value_vars)], values


@workload
def scan_rnn(rng, work):
    xs, (start, recur, take), batch = pt.dtensor3("xs"), pt.dmatrices("h0", "W", "U"), 16 * work
    states = pytensor.scan(
        lambda x, state, recur, take: pt.tanh(x @ take + state @ recur),
        sequences=[xs],
        outputs_info=[start],
        non_sequences=[recur, take],
        return_updates=False,
    )
    loss = (states[-1] ** 2).sum()
    values = {xs: rng.normal(size=(50, batch, 32)), start: np.zeros((batch, 64))}
    values |= {recur: rng.normal(size=(64, 64)) / 8, take: rng.normal(size=(32, 64)) / 6}
    return [loss, *pytensor.grad(loss, [recur, take])], values


@workload
def dynamic_shapes(rng, work):
    from pytensor.ifelse import ifelse
    from pytensor.raise_op import Assert

    x, count = pt.dvector("x"), pt.lscalar("k")
    above = x[x > 0]
    largest = pt.sort(Assert("too few are positive")(above, above.shape[0] >= count))[-count:]
    outputs = [
        pt.cumsum(pt.set_subtensor(pt.zeros((2 * count,))[::2], largest)),
        pt.nonzero(x > 2)[0],
        ifelse(x.sum() > 0, pt.exp(largest), pt.log(largest)),
        x.reshape((count, -1)).max(axis=1),
    ]
    return outputs, {x: rng.normal(size=100_000 * work), count: 100}
