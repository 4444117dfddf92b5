"""An ensemble's 90% intervals hold the true field about nine times in ten."""

import numpy as np
from scipy.signal import lfilter

import invmeas

SPACING, RATE = 0.25, 1.0
RECIPE = {
    "scouting": [
        {
            "name": "track",
            "rounds": 10,
            "tolerance": 0.01,
            "hold": ["sensor"],
            "objectives": {"prior": {}, "transitions": {"lead": 0.3, "budget": 1000}},
        }
    ]
}


def coverage(seed, coordinates=4):
    """Of dX = -RATE X dt + sqrt(2 RATE) dW, whose coordinates each add an independent trial."""
    rng, memory = np.random.default_rng(seed), np.exp(-RATE * SPACING)
    kicks = rng.normal(0, np.sqrt(1 - memory**2), (600, coordinates))
    samples = lfilter([1], [1, -memory], kicks, axis=0)
    ensemble = invmeas.fit(
        samples,
        SPACING * np.arange(len(samples)),
        velocity=invmeas.Polynomial(1),
        sensor_noise=0,
        members=4,
        seed=seed,  # or else every recording would be resampled alike
        recipe=RECIPE,
    )
    points = rng.normal(size=(1000, coordinates))
    low, high = ensemble.velocity_interval(points, 0.9)
    return np.mean((low <= -RATE * points) & (-RATE * points <= high))


def test_intervals_cover_a_known_field():
    # One recording's coverage has a standard deviation of 0.06, so the mean of ten has 0.02.
    assert 0.82 < np.mean([coverage(seed) for seed in range(10)]) < 0.97
