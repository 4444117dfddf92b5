from functools import cache

import numpy as np
import pytest
from scipy.integrate import odeint
from scipy.signal import lfilter

FIELDS = {
    "van_der_pol": (lambda x, y: (y, 2 * (1 - x * x) * y - x), [2, 0], 0.1003),
    "lorenz": (
        lambda x, y, z: (10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z),
        [1, 1, 9],
        0.02,
    ),
    "rossler": (lambda x, y, z: (-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)), [1, 1, 0], 0.2),
}


@cache
def orbit(name, count):
    field, start, step = FIELDS[name]
    return odeint(lambda state, _: field(*state), start, step * np.arange(count + 500))[500:, 0]


class Signals:
    """Synthetic signals with a step of 1, from one seeded generator."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def noise(self, *shape):
        return self.rng.normal(size=shape)

    def cycle(self, count=2000, period=40.3, noise=0.05):
        return np.sin(2 * np.pi * np.arange(count) / period) + noise * self.noise(count)

    def relaxing(self, count=2000, memory=0.9):
        """An Ornstein-Uhlenbeck process of unit variance."""
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], self.noise(count + 200))[200:]

    def double_well(self, count=10_000):
        path = [1.0]
        for kick in 0.16 * self.noise(count - 1):
            path.append(path[-1] + 0.1 * (path[-1] - path[-1] ** 3) + kick)
        return np.array(path)

    def system(self, name, count=6000, noise=0.0):
        signal = orbit(name, count)
        return signal + noise * signal.std() * self.noise(count)


@pytest.fixture
def signals():
    return Signals()
