"""Checks of the long-run distribution: its quantiles, its modes and its spread."""

from collections.abc import Iterator

import torch
from torch import Tensor

from invmeas.diagnostics.equivalence import Means, largest, misplaced
from invmeas.diagnostics.sample import Sample, halves
from invmeas.model import Check

QUANTILES = 0.3  # the tolerance on their mean gap, in standard deviations
MODES = 0.2  # on the share of the mass that lies in the wrong bins
SPREAD = 0.18  # on the logarithm of the ratio of spreads
WIDTH, BINS = 1 / 3, 31  # in standard deviations, about the data's mean
MOST_AXES, MIXTURES = 12, 4  # the directions along which histograms are compared


def distribution_checks(sample: Sample) -> Iterator[Check]:
    """Along each signal, and along some mixtures of them, which show how they vary together."""
    values, weights, titles, places = _directions(sample)
    masses = Means.of(_histograms(values, weights), _totals(weights), sample.pieces)
    yield masses.compared(lambda mass: mass.cumsum(-1)).check(
        "distribution", _area, QUANTILES, titles, "value", places + places.diff()[:, :1] / 2
    )
    yield masses.compared(lambda mass: mass).check(
        "modes", misplaced, MODES, titles, "value", places
    )
    deviations = sample.means(sample.centred.abs(), sample.own[1])
    names = sample.signals.own_names
    yield deviations.compared(lambda mean: mean.clamp(min=1e-3).log()[..., None]).check(
        "spread", largest, SPREAD, names, "", ("mean deviation, in sd",)
    )


def _area(difference: Tensor) -> Tensor:
    """Between two distribution functions, which is the mean gap between their quantiles."""
    return WIDTH * difference.abs().sum(-1)


def _directions(sample: Sample) -> tuple[Tensor, Tensor, list[str], Tensor]:
    """The values and weights along each, its name, and its bins' centres in the user's units."""
    signals, count = sample.signals, len(sample.signals.names)
    values, weights = sample.values[:, :, :MOST_AXES], sample.weights[:, :MOST_AXES]
    bins = WIDTH * (torch.arange(BINS).to(signals.unit) - BINS // 2)
    titles = list(signals.names[:MOST_AXES])
    places = (signals.origin[:, None] + signals.unit[:, None] * bins)[:MOST_AXES]
    complete = sample.weights.amin(1, keepdim=True)
    if count == 1 or complete.sum() < weights[:, 0].sum() / 2:
        return values, weights, titles, places
    generator = torch.Generator().manual_seed(0)
    mixtures = torch.randn(MIXTURES, count, generator=generator, dtype=torch.float32).to(values)
    # The first two are the directions in which the data vary most and least.
    rows = (sample.values[0] * complete.sqrt()).transpose(0, 1).flatten(1).double()
    mixtures[:2] = torch.linalg.eigh(rows @ rows.T).eigenvectors.T[[-1, 0]]
    mixed = mixtures / mixtures.norm(dim=1, keepdim=True) @ sample.values
    return (
        torch.cat([values, mixed], 2),
        torch.cat([weights, complete.expand(-1, MIXTURES, -1)], 1),
        [*titles, *["a mixture of the columns, in sd"] * MIXTURES],
        torch.cat([places, bins.expand(MIXTURES, -1)]),
    )


def _histograms(values: Tensor, weights: Tensor) -> Tensor:
    """(1 + twins, K, 2, directions, BINS). Each value is shared between the two nearest bins."""
    position = halves(values / WIDTH + BINS // 2).clamp_(0, BINS - 1.001)
    below, weights = position.long(), halves(weights)
    upper = position.frac_().mul_(weights)
    counts = values.new_zeros(*position.shape[:-1], BINS).scatter_add_(-1, below, weights - upper)
    counts[..., 1:].scatter_add_(-1, below, upper)
    return counts.transpose(2, 3)


def _totals(weights: Tensor) -> Tensor:
    return halves(weights).sum(-1).mT[..., None]
