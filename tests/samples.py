"""Arrays of awkward dtypes and layouts, for comparing the GPU with NumPy."""

import numpy as np

import apecore
from apecore.transfers import to_device_strided


def random_array(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(-9 * (dtype.kind == "i"), 10, shape), dtype)
    return np.asarray(rng.normal(size=shape), dtype)


def random_view(rng, shape, dtype):
    """Of the given shape, with its axes in any order, and perhaps gaps, reversals and an offset."""
    order = rng.permutation(len(shape))
    steps = [int(rng.choice([1, 1, 1, 2, -1])) for _ in shape]
    margins = [int(rng.choice([0, 0, 1])) for _ in shape]
    base = random_array(rng, [shape[a] * abs(steps[a]) + margins[a] for a in order], dtype)
    index = (slice(margin, None) for margin in margins)
    trimmed = base.transpose(np.argsort(order))[(*index, ...)]
    return trimmed[(*(slice(None, None, step) for step in steps), ...)]


def random_shape(rng, most_axes=4):
    lengths = [1, 2, 3, 4, 8, 17, 32, 70]
    shape = [int(rng.choice(lengths)) for _ in range(rng.integers(most_axes + 1))]
    while np.prod(shape) > 20_000:
        shape[np.argmax(shape)] //= 4
    return tuple(shape)


def on_gpu(array):
    """With the very same strides."""
    return to_device_strided(array) if array.size else apecore.to_device(array)


def assert_matches(actual, expected):
    """Same shape and dtype, and the same values but for rounding."""
    actual = (
        actual.copy_to_host() if isinstance(actual, apecore.DeviceArray) else np.asarray(actual)
    )
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = {2: 1e-2, 4: 1e-4}.get(expected.real.dtype.itemsize, 1e-9)
        scale = min(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e3)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale)
    else:
        np.testing.assert_array_equal(actual, expected)
