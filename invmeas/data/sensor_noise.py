"""The sensor's noise, read from a smooth signal's roughness without any model."""

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset
from invmeas.dynamics import StateSpace

ROWS = 5  # in a divided difference, which a cubic leaves at zero
LEAST = 1e-7  # a standardised variance
SHARES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # of the mean variance, that is left where y is zero
CLEAR = 4.0  # the gain in log-likelihood that it takes to believe in a noise that grows
TAILS = 4.0  # of Student's law, as a sharp turn in the signal passes for noise


def noise_profile(dataset: Dataset, space: StateSpace) -> Tensor:
    """The variance (n, d) of each observation, as a^2 + b^2 y^2 for the user's own values y."""
    values, count = dataset.observed, min(ROWS, int(dataset.record.bincount().max()))
    rows = torch.arange(len(values), device=values.device).unfold(0, count, 1)
    rows = rows[dataset.record[rows[:, 0]] == dataset.record[rows[:, -1]]]
    times = dataset.times[rows] / dataset.sampling.spacing
    weights = 1 / (times[:, :, None] - times[:, None] + torch.eye(count).to(times)).prod(2)
    weights = (weights / weights.norm(dim=1, keepdim=True))[..., None]
    squares = (weights * space.difference(values[rows], values[rows[:, :1]])).sum(1).square()

    sizes = space.restore(_averaged(values, dataset.record)).square()
    sizes[:, list(dataset.angles)] = 1
    shares = values.new_tensor(SHARES)[:, None, None]
    shapes = shares + (1 - shares) * sizes / sizes.mean(0)
    ratios = squares / (local := (weights.square() * shapes[:, rows]).sum(2))
    levels = ratios.median(1, keepdim=True).values.clamp(min=LEAST)
    for _ in range(8):
        levels = ((TAILS + 1) * ratios / (TAILS + ratios / levels)).mean(1, keepdim=True) + LEAST
    surprise = ((TAILS + 1) * (ratios / levels / TAILS).log1p() + (levels * local).log()).sum(1) / 2
    surprise = surprise * 2 / count + CLEAR * (shares[:, 0] < 1)  # neighbours share their rows
    best = surprise.argmin(0).expand(1, *values.shape)
    return (1.45 * levels * shapes).gather(0, best)[0]  # Student's scale is less than a variance


def _averaged(values: Tensor, record: Tensor) -> Tensor:
    """Each row's two neighbours' mean, so that its own noise does not set its weight."""
    same = (record.diff() == 0)[:, None]
    before = torch.cat([values[:1], values[:-1].where(same, values[1:])])
    after = torch.cat([values[1:].where(same, values[:-1]), values[-1:]])
    return (before + after) / 2
