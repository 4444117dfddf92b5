"""Checks of the data against the model's assumptions: that it stays the same, and is a flow."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from invmeas.diagnostics.equivalence import DRAWS, Comparison, Means, largest
from invmeas.diagnostics.pieces import PARTS
from invmeas.diagnostics.sample import Sample, ahead, halves
from invmeas.model import Check

STEADINESS = 0.4  # the tolerance on a part's level in sd, and on the logarithms of its sizes
PREDICTABILITY = 0.3  # on the share of the next row's variance that the model leaves unexplained
PAIRS, FEWEST_PAIRS, NEIGHBOURS = 500, 100, 6
MEASURES = ("level of {}, in sd", "log spread of {}", "log change of {} from row to row")


def parts_check(sample: Sample) -> Check:
    """Whether each quarter of the data has the level, the spread and the speed of the whole."""
    values, weights = sample.centred, sample.own[1]
    terms = [values, values.abs(), (ahead(values, 1) - values).abs()]
    shares = torch.stack([weights, weights, weights * (ahead(weights, 1) > 0)], 1)
    sums = halves(torch.stack(terms, 2) * shares).sum(-1).movedim(-1, 2)[..., None]
    totals = halves(shares).sum(-1).movedim(-1, 1)[..., None]
    count = min(PARTS, len(weights))
    part = torch.arange(len(weights), device=weights.device) * count // len(weights)
    belongs = torch.nn.functional.one_hot(part)[:, None, None, None]
    known = (totals * belongs).sum((0, 1)) > 0
    pieces = replace(sample.pieces, in_record=sample.pieces.in_record / count)

    def departures(means: Tensor) -> Tensor:
        sizes = means[..., 1:, :, :].clamp(min=1e-2).log()
        measures = torch.cat([means[..., :1, :, :], sizes], -3).where(known, torch.nan)
        return (measures - measures.nanmean(-1, keepdim=True)).flatten(-3, -2)

    titles = [measure.format(name) for measure in MEASURES for name in sample.signals.own_names]
    places = torch.arange(1, count + 1).to(values)
    comparison = Means.of(sums * belongs, totals * belongs, pieces).compared(departures)
    return comparison.check("parts", largest, STEADINESS, titles, "part", places, required=False)


def predictability_check(sample: Sample) -> Iterator[Check]:
    """Whether a row foretells the next one in the data far better than it does in the twins.

    A chaotic map has no correlations, and yet the neighbours of a row have similar successors.
    """
    complete = sample.weights.amin(1) > 0
    follows = sample.pieces.track.times[sample.pieces.rows].diff() > 0
    piece, row = (complete[:, :-1] & complete[:, 1:] & follows).nonzero().T
    if len(row) < FEWEST_PAIRS:
        return
    some = torch.randperm(len(row), generator=torch.Generator().manual_seed(0))[:PAIRS].to(row)
    values = sample.values[:3].mT
    now = values[:, piece[some], row[some]]
    later = values[:, piece[some], row[some] + 1][..., sample.signals.own]
    near = torch.cdist(now, now).topk(NEIGHBOURS + 1, largest=False).indices[..., 1:]
    guesses = torch.stack([rows[index].mean(1) for rows, index in zip(later, near, strict=True)])
    misses = (later - guesses).square().mean(2) / later.var(1).mean(1, keepdim=True).clamp(min=1e-6)
    misses = misses / (1 + 1 / NEIGHBOURS)  # the neighbours' mean brings in their own scatter
    shares = 1 - misses.mean(1)
    error = (misses.var(1).sum() / misses.shape[1]).sqrt()
    draws = torch.special.ndtri((torch.arange(DRAWS).to(error) + 0.5) / DRAWS)
    comparison = Comparison(
        shares[:1, None], shares[1:].mean().view(1, 1), (error * draws).view(-1, 1, 1)
    )
    yield comparison.check(
        "predictability",
        lambda difference: difference[..., 0].clamp(min=0),
        PREDICTABILITY,
        ["the next row"],
        "",
        ("share of variance",),
        required=False,
    )
