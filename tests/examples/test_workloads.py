"""The examples give what NumPy and SciPy give, on the CPU and wholly on the GPU."""

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import scipy.special

import ape
from tests.graphs import assert_all_match, by_ape


def periodogram(times, signal, frequencies):
    return [scipy.signal.lombscargle(times, signal, frequencies)]


def min_plus(first, second):
    return [np.array([(row[:, None] + second).min(0) for row in first])]


def indicators(high, low, close, volume):
    previous = np.r_[close[0], close[:-1]]
    true_range = np.max([high - low, abs(high - previous), abs(low - previous)], 0)
    signed = np.where(close > previous, volume, np.where(close < previous, -volume, 0))
    windows = np.lib.stride_tricks.sliding_window_view(close, 48)
    return [true_range, signed.cumsum(), windows[:, -12:].mean(1) > windows.mean(1)]


def cleaning(amounts, codes, table):
    filled, recoded = np.nan_to_num(amounts, nan=np.nanmean(amounts)), table.take(codes)
    last = np.flatnonzero(recoded == table[0])[-1]
    return [filled, recoded, last, np.unique(recoded), filled.mean(), filled.var()]


def binning(positions):
    cells = np.ravel_multi_index((positions * 32).astype(int).T, (32,) * 3, mode="clip")
    counts = np.bincount(cells, minlength=32**3)
    return [cells.astype("i4"), counts, np.searchsorted(np.sort(cells), np.arange(32**3))]


def components(starts, neighbours):
    graph = scipy.sparse.csr_array((np.ones(len(neighbours)), neighbours, starts))
    _, component = scipy.sparse.csgraph.connected_components(graph)
    return [np.unique(component, return_index=True)[1][component]]


def dot(x, y):
    return [(x + 1) @ (2 * y)]


def kalman(mu, sigma, h, r, data):
    gain = sigma @ h.T @ np.linalg.inv(r + h @ sigma @ h.T)
    return [mu + gain @ (data - h @ mu), sigma - gain @ h @ sigma]


def matrix_chain(a, b, c, d):
    return [np.linalg.solve(a @ b, c @ d)]


@pytest.mark.parametrize("machine", ["cpu", pytest.param("cpu-gpu", marks=pytest.mark.device)])
@pytest.mark.parametrize(
    "reference",
    [periodogram, min_plus, indicators, cleaning, binning, components, dot, kalman, matrix_chain],
)
def test_it_agrees_with_an_independent_answer(reference, machine):
    graph = ape.load_graph(reference.__name__)
    assert_all_match(by_ape(graph, machine), reference(*map(graph.samples.get, graph.inputs)))
