"""One Kalman filter update with 500 states: products around two solves of the same system."""

import numpy as np
import pytensor.tensor as pt

STATES = 500
rng = np.random.default_rng(0)


def covariance() -> np.ndarray:
    root = rng.normal(size=(STATES, STATES))
    return root @ root.T / STATES + np.eye(STATES)


mu, Sigma, H, R, data = inputs = [pt.dmatrix(name) for name in ("mu", "Sigma", "H", "R", "data")]

cross = pt.dot(Sigma, H.T)
innovation = R + pt.dot(H, cross)
outputs = [
    mu + pt.dot(cross, pt.linalg.solve(innovation, data - pt.dot(H, mu))),
    Sigma - pt.dot(pt.dot(cross, pt.linalg.solve(innovation, H)), Sigma),
]

input_values = {
    mu: rng.normal(size=(STATES, 1)),
    Sigma: covariance(),
    H: rng.normal(size=(STATES, STATES)) / STATES**0.5,
    R: covariance(),
    data: rng.normal(size=(STATES, 1)),
}
