"""Equivalence tests, with the sampling noise of records that the model simulates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invmeas.diagnostics.pieces import Pieces
from invmeas.model.verdict import Check, Curve

DRAWS = 128  # of the sampling noise
SELDOM = 0.15  # how often a model that is wrong by just the tolerance may pass a check
HARDLY_EVER = 3.0  # standard deviations, beyond which its gap does not go
ENDLESS = 100  # tolerances, which no gap reaches: a limit for noise that is out of all proportion
MOST_LAGS = 64  # between pieces, over which their correlations are summed

Gap = Callable[[Tensor], Tensor]


def rms(differences: Tensor) -> Tensor:
    return differences.square().mean(-1).sqrt()


def largest(differences: Tensor) -> Tensor:
    return differences.abs().amax(-1)


def misplaced(differences: Tensor) -> Tensor:
    """The share of the mass that must move to make two histograms equal."""
    return differences.abs().sum(-1) / 2


@dataclass(frozen=True, eq=False)
class Comparison:
    """G curves (G, J) of the data and of the model, and `errors` (DRAWS, G, J) that chance adds."""

    data: Tensor
    model: Tensor
    errors: Tensor

    def check(
        self,
        name: str,
        gap: Gap,
        tolerance: float,
        titles: Sequence[str],
        axis: str,
        places: Tensor | Sequence[str],
        *,
        required: bool = True,
    ) -> Check:
        """That of the worst curve. `gap` is a norm of differences (..., J), at `places` (G, J).

        Its limits come from a model that errs as this one seems to, but by just the `tolerance`.
        Where chance alone gives gaps of half the tolerance, passing gets harder, and where it
        gives the whole tolerance nothing passes. A check that is not `required` passes any gap
        that is within the tolerance, or that chance alone could give.
        """
        difference, errors = (self.data - self.model).nan_to_num(0), self.errors.nan_to_num(0)
        gaps = gap(difference)
        direction = difference.where(gaps[:, None] > 0, 1)
        at_tolerance = gap(direction * (tolerance / gap(direction))[:, None] + errors)
        chance, highs = gap(errors), _reach(at_tolerance).clamp(min=tolerance)
        if required:
            lows = at_tolerance.quantile(SELDOM, 0).clamp(max=tolerance)
            lows = lows.minimum(2 * (tolerance - rms(chance.T)))
        else:
            lows = _reach(chance).clamp(min=tolerance).minimum(highs)
        limits = gaps, *(x.clamp(-tolerance, ENDLESS * tolerance) for x in (lows, highs))
        checks = [
            Check(name, found, tolerance, low, high, required)
            for found, low, high in zip(*(part.tolist() for part in limits), strict=True)
        ]
        worst = max(range(len(checks)), key=lambda k: (checks[k].failed, checks[k].excess))
        if isinstance(places, Tensor):
            places = places.expand_as(difference)[worst].tolist()
        shown = self.data[worst], self.model[worst], errors[:, worst].std(0)
        data, model, error = (tuple(part.nan_to_num(0).tolist()) for part in shown)
        curve = Curve(titles[worst], axis, tuple(places), data, model, error)
        return replace(checks[worst], curve=curve)


@dataclass(frozen=True, eq=False)
class Means:
    """Some means (...) over the data and over the twins, with `errors` (DRAWS, ...)."""

    data: Tensor
    model: Tensor
    errors: Tensor

    @staticmethod
    def of(sums: Tensor, weights: Tensor, pieces: Pieces) -> "Means":
        """From `sums` (1 + twins, K, 2, ...) and `weights` (K, 2, ...) over each half of a piece.

        The error of a record's mean is a sum over its pieces. Twins of the same piece show how
        each term scatters, and random signs make draws of the sum from that.
        """
        total, twins = weights.sum((0, 1)).clamp(min=1e-12), len(sums) - 1
        means, expected = sums.sum((1, 2)) / total, sums[1:].mean(0)
        scatter = (sums[1:] - expected).flatten(0, 1).flatten(2)
        generator = torch.Generator().manual_seed(0)
        signs = torch.randn(DRAWS, len(scatter), generator=generator, dtype=torch.float32).sign()
        errors = signs.to(scatter) @ scatter.sum(1)
        errors *= ((_inflation(scatter, pieces) + 1 / twins) / (twins - 1)).sqrt()
        return Means(means[0], means[1:].mean(0), errors.view(-1, *means.shape[1:]) / total)

    def compared(self, curves: Callable[[Tensor], Tensor], *, ratio: bool = False) -> Comparison:
        """`curves` takes means (..., *shape) to the curves (..., G, J) that are compared.

        The errors of a `ratio` are carried to first order, lest they bring its divisor to zero.
        """
        model, share = curves(self.model), 0.01 if ratio else 1
        errors = (curves(self.model + share * self.errors) - model) / share
        return Comparison(curves(self.data), model, errors)


def _reach(gaps: Tensor) -> Tensor:
    """The size that draws (DRAWS, G) of a gap hardly ever exceed."""
    return gaps.mean(0) + HARDLY_EVER * gaps.std(0)


def _inflation(scatter: Tensor, pieces: Pieces) -> Tensor:
    """The factor on a variance from what a record's pieces remember of each other.

    If the halves of a piece (pieces, 2, entries) are correlated by r and an autoregression goes on
    from there, pieces j lengths apart are correlated by r^(2 j - 1) (1 + r) / 2.
    """
    first, second = scatter.unbind(1)
    r = (2 * (first * second).sum(0) / scatter.square().sum((0, 1))).nan_to_num(0).clamp(0, 1)
    count = pieces.in_record
    lags = torch.arange(1, min(MOST_LAGS, round(count) + 1)).to(r)[:, None]
    shared = r ** (2 * pieces.separation * lags - 1) * (1 + r) / 2
    return 1 + 2 * ((1 - lags / count).clamp(min=0) * shared).sum(0)
