"""Built-in synthetic targets, for the examples and for trying maps out."""

import numpy as np
import torch

from invmeas.arrays import whole_number
from invmeas.errors import InputError

_MOST_PIXELS = 4096  # along each axis


def checkerboard(squares: int, dark: float) -> np.ndarray:
    """Cell masses of `squares` by `squares`, with `dark` on the dark squares and 1 on the light."""
    row, column = np.indices((whole_number(squares, "squares", _MOST_PIXELS),) * 2)
    return np.where((row + column) % 2, dark, 1.0)


def coin(pixels: int) -> np.ndarray:
    """Cell masses that draw a coin, with a milled rim and a five-pointed star, on black."""
    pixels = whole_number(pixels, "pixels", _MOST_PIXELS)
    x, y = (np.indices((pixels, pixels)) + 0.5) * (2 / pixels) - 1
    radius, angle = np.hypot(x, y), np.arctan2(x, y)
    from_ray = (angle + np.pi / 5) % (2 * np.pi / 5) - np.pi / 5
    in_star = radius * np.sin(np.abs(from_ray) + np.pi / 10) < 0.62 * np.sin(np.pi / 10)
    layers = [
        (in_star, np.where(from_ray > 0, 1.0, 0.65)),
        (radius < 0.72, 0.3 + 0.12 * (y - x)),
        (radius < 0.78, 0.9),
        (radius < 0.95, 0.55 + 0.25 * np.cos(48 * angle)),
    ]
    return np.select([region for region, _ in layers], [shade for _, shade in layers])


def correlated_normal(dimension: int, correlation: float) -> torch.distributions.Distribution:
    """A standard normal in each coordinate, with `corr(x_i, x_j) = correlation^|i - j|`."""
    if not abs(correlation) < 1:
        raise InputError(f"correlation must lie strictly between -1 and 1, not {correlation}")
    index = torch.arange(whole_number(dimension, "dimension"), dtype=torch.float64)
    covariance = correlation ** (index[:, None] - index).abs()
    return torch.distributions.MultivariateNormal(torch.zeros_like(index), covariance)
