"""The pieces of the data beside their twins, ready for averaging."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from invmeas.diagnostics.equivalence import Means
from invmeas.diagnostics.pieces import Pieces
from invmeas.diagnostics.signals import Signals

FAR = 10.0  # standard deviations. Beyond them a freak value would decide every mean alone


@dataclass(frozen=True, eq=False)
class Sample:
    """`values` (1 + twins, K, signals, L) are zero wherever their `weights` (K, signals, L) are."""

    pieces: Pieces
    signals: Signals
    values: Tensor
    weights: Tensor

    @staticmethod
    def of(pieces: Pieces, signals: Signals, observed: Tensor) -> "Sample":
        """From the result of `pieces.beside_twins`."""
        values = signals(observed).mT.contiguous()
        weights = values[0].isfinite() * pieces.weights[:, None]
        return Sample(pieces, signals, values.nan_to_num(0).clamp(-FAR, FAR), weights)

    @cached_property
    def own(self) -> tuple[Tensor, Tensor]:
        """The values and weights of the signals that are no delayed copies."""
        return self.values[:, :, self.signals.own], self.weights[:, self.signals.own]

    @cached_property
    def centred(self) -> Tensor:
        """Those values about the data's mean.

        Twins share that centre, since a short record's own mean would hide how far it can stray.
        """
        values, weights = self.own
        means = (values[0] * weights).sum((0, 2)) / weights.sum((0, 2)).clamp(min=1e-12)
        return (values - means[:, None]) * (weights > 0)

    def means(self, terms: Tensor, weights: Tensor) -> Means:
        """Of `terms` (1 + twins, K, ..., L) over the rows, with `weights` (K, ..., L)."""
        sums = halves(terms * weights).sum(-1).movedim(-1, 2)
        return Means.of(sums, halves(weights).sum(-1).movedim(-1, 1), self.pieces)


def halves(rows: Tensor) -> Tensor:
    """From (..., L) to (..., 2, L / 2)."""
    return rows.unflatten(-1, (2, -1))


def ahead(rows: Tensor, lag: int) -> Tensor:
    """What (..., L) holds `lag` rows later, and zero past the end."""
    return torch.nn.functional.pad(rows[..., lag:], (0, lag))
