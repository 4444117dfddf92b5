"""Synthetic recordings with known dynamics, made by NumPy alone."""

from dataclasses import dataclass

import numpy as np


def field_of(*components):
    return lambda s: np.stack([c(*np.moveaxis(s, -1, 0)) for c in components], -1)


def van_der_pol(c):
    return field_of(lambda x, y: y, lambda x, y: c * (1 - x**2) * y - x)


double_well = field_of(lambda x: x - x**3)
duffing = field_of(lambda x, y: y, lambda x, y: x - x**3 - 0.3 * y)
brusselator = field_of(lambda x, y: 1 + x**2 * y - 4 * x, lambda x, y: 3 * x - x**2 * y)


@dataclass
class Recorded:
    field: object
    states: np.ndarray  # (records, n, d)
    times: np.ndarray

    @property
    def flat(self):
        return self.states.reshape(-1, self.states.shape[-1])

    def seen(self, noise):
        return self.states + noise * np.random.default_rng(1).normal(size=self.states.shape)

    def thinned(self, share):
        """A random share of the rows, which makes the sampling slow and uneven."""
        kept = np.random.default_rng(2).random(len(self.times)) < share
        return Recorded(self.field, self.states[:, kept], self.times[kept])

    def error(self, velocity, rescale=False):
        got, want = velocity(self.flat), self.field(self.flat)
        got = got * (got * want).sum() / (got * got).sum() if rescale else got
        return np.linalg.norm(got - want) / np.linalg.norm(want)


def record(field, starts, diffusion, *, step, spacing, count, burn_in=20):
    """Heun paths. `diffusion` is a number, a matrix, or a function that gives its diagonal."""
    rng, x, kept = np.random.default_rng(0), np.array(starts, float), []
    if not callable(diffusion):
        matrix = diffusion if np.ndim(diffusion) else diffusion * np.eye(x.shape[1])
        root = np.linalg.cholesky(matrix + 1e-30 * np.eye(x.shape[1]))
    for duration in [burn_in] + [spacing] * (count - 1):
        for _ in range(round(duration / step)):
            draw = (2 * step) ** 0.5 * rng.normal(size=x.shape)
            kick = draw * diffusion(x) ** 0.5 if callable(diffusion) else draw @ root.T
            slope = field(x)
            x = x + step / 2 * (slope + field(x + step * slope + kick)) + kick
        kept.append(x)
    return Recorded(field, np.stack(kept, 1), spacing * np.arange(count))


def scattered(records, dimension):
    return np.random.default_rng(3).normal(size=(records, dimension))
