"""Whether the data call for a sensor noise that is faint beside the process noise."""

import torch

from invmeas.data.dataset import Dataset
from invmeas.dynamics import normal_like
from invmeas.dynamics.sensor import FIRST_SENSOR_NOISE
from invmeas.linalg import gram
from invmeas.objectives import Prior
from invmeas.training.candidate import Candidate
from invmeas.training.information import score_terms
from invmeas.training.recipe import Stage
from invmeas.training.runner import usable

NEAR_ZERO = FIRST_SENSOR_NOISE**2 / 55  # a variance at which the sensor still has a gradient
DELAY_FLOOR = 3.4e-4  # a standardised variance
MOST_GAPS = 100_000  # that the bar of the score test allows for
WAVES = 64  # that stand for any smooth function of a sample


@torch.no_grad()
def is_faint(candidate: Candidate) -> bool:
    """Whether a learned sensor noise is small beside the process noise between two samples.

    There, paths that bend as they spread pass for sensor noise, and the two trade off freely.
    """
    sde, dataset = candidate.sde, candidate.dataset
    if sde.sensor.given or dataset.delayed or dataset.partial:
        return False
    small = bool((sde.sensor() < _spreading(candidate) / 4).all())
    return small or (dataset.resolved and _seems_markov(dataset))


def need(candidate: Candidate, stage: Stage) -> float:
    """The score test for any sensor noise, over its bar: above one, the data call for it.

    The bar is two standard errors. It is more where the filter has a large bias to remove, and on
    long records, where the filter's own imperfections would pass for evidence.
    """
    sde, dataset = candidate.copy().sde, candidate.dataset
    if _seems_markov(dataset):
        return 0.0
    sde.sensor.set_variance(NEAR_ZERO)
    timed = [each.attached(sde, dataset) for each in usable(stage, candidate) if each.uses_times]
    gradient, matrix = score_terms(timed)
    with torch.no_grad():
        matrix += Prior().attached(sde, dataset).curvature()
    matrix.diagonal().mul_(1 + 1e-8).add_(1e-12)
    covariance, levels = torch.linalg.inv_ex(matrix).inverse, sde.blocks["sensor"]
    in_errors = covariance[levels] / covariance.diagonal()[levels, None].sqrt()
    bias = sum((in_errors @ each.bias).abs() for each in timed if each.bias is not None)
    bar = 2 + bias / 7 + min(len(dataset), MOST_GAPS) / 20_000
    return float((-(in_errors @ gradient) / bar).nan_to_num(0).max())


def revived(candidate: Candidate) -> Candidate:
    """With a sensor noise raised, if an earlier stage let it die away and so lose its gradient.

    The filter's bias does that to a faint one. In delay coordinates the noise also holds the
    model's error, which a longer lead brings back.
    """
    if candidate.dataset.partial:
        return candidate
    candidate = candidate.copy()
    floor = DELAY_FLOOR if candidate.dataset.delayed else _spreading(candidate) / 16
    candidate.sde.sensor.raise_to(floor)
    return candidate


def _seems_markov(dataset: Dataset) -> bool:
    """Whether the last sample tells nothing of the next that the present one does not.

    Sensor noise makes it tell. Both are regressed on waves of the present sample, and the products
    of their residuals are tested for a zero mean. No fault of the model can mislead this test.
    """
    sampling, points = dataset.sampling, dataset.points
    before, after, _ = sampling.pairs(2, MOST_GAPS)
    if points.shape[1] > 2 or len(before) < 10 * WAVES:  # too few waves, or too few samples
        return False
    frequencies = 2 * normal_like(points.new_empty(points.shape[1], WAVES), dataset.generator())
    phases = points[before + 1] @ frequencies + torch.arange(WAVES).to(points)
    waves, others = phases.sin(), torch.cat([dataset.states[before], dataset.states[after]], 1)
    matrix = gram(waves)
    matrix.diagonal().add_(1e-6 * len(waves))
    past, future = (others - waves @ torch.linalg.solve(matrix, waves.T @ others)).chunk(2, 1)
    products = (past[:, :, None] * future[:, None]).flatten(1)
    total, count = products.sum(0), products.shape[1]
    chi_square = total @ torch.linalg.solve_ex(gram(products), total).result
    return bool(chi_square < count + 2.5 * (2 * count) ** 0.5)


def _spreading(candidate: Candidate) -> torch.Tensor:
    dataset = candidate.dataset
    return candidate.sde.variance_within(dataset.draw(500), dataset.sampling.spacing)
