"""Which entries of a Gaussian estimate are zero, by their evidence.

By the Savage-Dickey ratio, the evidence for zeros at some entries, over that for no zeros, is the
posterior's density at those zeros over the prior's. Setting an entry to zero or freeing it again is
one sweep of each covariance matrix, so all the neighbours of a choice are scored at once.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

NEIGHBOURS = 30  # the likeliest other choices, over which errors are averaged
GAIN = 1e-6  # of log evidence, below which a move is rounding


@dataclass(eq=False)
class Gaussian:
    """A normal law that is conditioned on zeros at some entries.

    Off those, `mean` and `matrix` are its mean and covariance. On them, they are what the sweep
    operator leaves, and the diagonal is negative.
    """

    mean: Tensor
    matrix: Tensor
    distance: float = 0.0  # squared, from the first mean to the zeros
    log_determinant: float = 0.0  # of the first covariance of the zeros

    def __getitem__(self, places: Tensor) -> "Gaussian":
        return Gaussian(self.mean[places], self.matrix[places][:, places])

    def mapped(self, matrix: Tensor) -> "Gaussian":
        return Gaussian(matrix @ self.mean, matrix @ self.matrix @ matrix.T)

    @property
    def log_density(self) -> float:
        return -(self.distance + self.log_determinant) / 2

    def toggle(self, places: Tensor) -> None:
        """Set these free entries to zero, or free these zeros."""
        rows, values = self.matrix[places], self.mean[places]
        inverse = torch.linalg.inv_ex(rows[:, places]).inverse
        inverse = (inverse + inverse.T) / 2
        gains, signs = inverse @ rows, rows[:, places].diagonal().sign()
        self.distance += float(values @ inverse @ values)
        self.log_determinant += float(rows[:, places].slogdet().logabsdet)
        self.mean -= values @ gains
        self.matrix.addmm_(rows.T, gains, alpha=-1)
        self.mean[places] = signs * (inverse @ values)
        self.matrix[places] = signs[:, None] * gains
        self.matrix[:, places] = self.matrix[places].T
        self.matrix[places[:, None], places] = -signs.outer(signs) * inverse

    def singles(self, count: int) -> Tensor:
        """What toggling each of the first `count` entries would add to `log_density`."""
        pivots = self.matrix.diagonal()[:count]
        return -(self.mean[:count].square() / pivots + pivots.abs().log()) / 2

    def pairs(self, count: int) -> Tensor:
        """The same for each two of them."""
        matrix, mean = self.matrix[:count, :count], self.mean[:count]
        shares = matrix / matrix.diagonal()[:, None]
        pivots, values = matrix.diagonal() - shares * matrix, mean - shares * mean[:, None]
        return self.singles(count)[:, None] - (values.square() / pivots + pivots.abs().log()) / 2


class Choice:
    """Which terms to keep, of several sums. It starts with all, and every sum keeps at least one.

    The `posterior` may have further entries after the terms, which follow them. `sums` says which
    sum each term belongs to, and `costs` are the logarithms of the prior odds against each term.
    """

    def __init__(self, posterior: Gaussian, prior: Gaussian, sums: Tensor, costs: Tensor) -> None:
        self.posterior, self.prior, self.sums, self.costs = posterior, prior, sums, costs
        self.kept = torch.ones_like(sums, dtype=torch.bool)

    @property
    def log_evidence(self) -> float:
        ratio = self.posterior.log_density - self.prior.log_density
        return ratio + float(self.costs[~self.kept].sum())

    def toggle(self, places: Tensor) -> None:
        if len(places):
            self.posterior.toggle(places)
            self.prior.toggle(places)
            self.kept[places] ^= True

    def eliminate(self, protects: Tensor) -> None:
        """Drop terms one by one. Where `protects[i, j]`, term i stays as long as term j does."""
        protectors = protects.sum(1)
        while True:
            gain, place = self._singles().where(self.kept & (protectors == 0), -torch.inf).max(0)
            if not gain > GAIN:
                return
            self.toggle(place[None])
            protectors -= protects[:, place].long()

    def improve(self) -> "Choice":
        """Drop, restore or exchange terms, one or two at a time, while the evidence grows."""
        for _ in range(4 * len(self.kept)):
            gain, place = self._singles().max(0)
            if gain > GAIN:
                self.toggle(place[None])
                continue
            [(joint, places)] = self._neighbours(1)
            if not joint > GAIN:
                break
            self.toggle(places)
        return self

    def scatter(self) -> Tensor:
        """What the other credible choices add to the covariance of the entries after the terms."""
        posterior, neighbours = self.posterior, self._neighbours(NEIGHBOURS)
        weights = (
            posterior.mean.new_tensor([0, *(g for g, _ in neighbours)]).softmax(0)[1:].tolist()
        )
        count = len(self.kept)
        total = torch.zeros_like(posterior.matrix[count:, count:])
        for weight, (_, places) in zip(weights, neighbours, strict=True):
            if weight:
                rows = posterior.matrix[places]
                inverse = rows[:, places].inverse()
                shift, (levels, axes) = (
                    inverse @ posterior.mean[places],
                    torch.linalg.eigh(-inverse),
                )
                moments = shift.outer(shift) + (axes * levels.clamp(min=0)) @ axes.T
                total.addmm_(rows[:, count:].T, moments @ rows[:, count:], alpha=weight)
        return total

    def _singles(self) -> Tensor:
        """The log evidence that toggling each term would gain."""
        count = len(self.kept)
        gains = self.posterior.singles(count) - self.prior.singles(count) + self._savings()
        return gains.nan_to_num(-torch.inf).where(self._left() > self.kept.long(), -torch.inf)

    def _neighbours(self, most: int) -> list[tuple[float, Tensor]]:
        """The best moves of one or two terms, with their gains."""
        count, savings, change = len(self.kept), self._savings(), 1 - 2 * self.kept.long()
        gains = self.posterior.pairs(count) - self.prior.pairs(count) + savings[:, None] + savings
        left = (self._left() + change)[:, None] + (self.sums[:, None] == self.sums) * change
        allowed = ((left > 0) & (left.T > 0)).triu(1)
        gains = gains.nan_to_num(-torch.inf, -torch.inf).where(allowed, -torch.inf)
        gains.diagonal().copy_(self._singles())
        best = gains.flatten().topk(min(most, count**2))
        places = torch.stack([best.indices // count, best.indices % count], 1)
        return [
            (gain, both.unique()) for gain, both in zip(best.values.tolist(), places, strict=True)
        ]

    def _savings(self) -> Tensor:
        return self.costs.where(self.kept, -self.costs)

    def _left(self) -> Tensor:
        """How many terms each term's sum has."""
        return torch.zeros_like(self.sums).index_add_(0, self.sums, self.kept.long())[self.sums]
