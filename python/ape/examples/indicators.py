"""Price indicators: true range, on-balance volume, and a moving-average crossover signal."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

BARS, FAST, SLOW = 500_000, 12, 48
rng = np.random.default_rng(0)

high, low, close = pt.dvectors("high", "low", "close")
volume = pt.lvector("volume")
inputs = [high, low, close, volume]

previous = pt.concatenate([close[:1], close[:-1]])
true_range = pt.maximum(high, previous) - pt.minimum(low, previous)
on_balance_volume = pt.cumsum(pt.sign(close - previous).astype("int64") * volume)
totals = pt.concatenate([[0], pt.cumsum(close)])


def moving_average(window: int) -> TensorVariable:
    """From the first bar at which the slow window is full."""
    return (totals[SLOW:] - totals[SLOW - window : -window]) / window


outputs = [true_range, on_balance_volume, moving_average(FAST) > moving_average(SLOW)]

cost_model = 100 + rng.normal(0, 0.05, BARS).cumsum()
input_values = {
    high: cost_model + rng.random(BARS),
    low: cost_model - rng.random(BARS),
    close: cost_model,
    volume: rng.integers(1, 10_000, BARS),
}
