"""The Lomb-Scargle periodogram of an unevenly sampled signal."""

import numpy as np
import pytensor.tensor as pt

SAMPLES, FREQUENCIES = 1000, 1500
rng = np.random.default_rng(0)

times, signal, frequencies = inputs = pt.dvectors("times", "signal", "frequencies")

# Shifting each frequency's phase by this much makes its sine and cosine orthogonal.
doubled = 2 * frequencies[:, None] * times
shift = pt.arctan2(pt.sin(doubled).sum(1), pt.cos(doubled).sum(1)) / 2
phase = frequencies[:, None] * times - shift[:, None]
cosine, sine = (
    (signal * wave).sum(1) ** 2 / (wave**2).sum(1) for wave in (pt.cos(phase), pt.sin(phase))
)
outputs = [(cosine + sine) / 2]

moments = np.sort(rng.uniform(0, 100, SAMPLES))
input_values = {
    times: moments,
    signal: np.sin(3 * moments) + rng.normal(size=SAMPLES),
    frequencies: np.linspace(0.1, 10, FREQUENCIES),
}
