"""Checks of forecasts from the data's own states: short ones, and those across whole records."""

from collections.abc import Iterator

import torch
from torch import Tensor

from invmeas.data.dataset import Track
from invmeas.diagnostics.equivalence import DRAWS, Comparison, largest
from invmeas.diagnostics.signals import Signals
from invmeas.dynamics import normal_like
from invmeas.filtering.follower import Follower
from invmeas.model import Check, Member

CALIBRATION = 0.4  # the tolerance on the logarithm of the errors' size over the stated one
COVERAGE = 0.12  # on the share of outcomes inside the 90% band
TRAJECTORIES = 0.1  # on the mean distance of a record from the band, in standard deviations
SLIGHT = 0.03  # standard deviations. Errors so small are forgiven, however sure the model was
PATHS = 19  # so that an outcome lies between the outermost nine times in ten
ORIGINS, HIDDEN_ORIGINS = 256, 128  # finding a hidden state costs far more
SHORT, LONGEST = 4, 32  # steps of the integrator: the second lead, and the most for the first
BATCHES = 16  # of neighbouring origins, whose means are about independent
SETTLING, STAGES, MOST_STEPS = 8, 8, 1000  # rows that find a record's start; leads along it
HISTORY = 16  # rows before an origin, where each shows the whole state


class Brief(Follower):
    """A filter with a short history. With faint noise, a longer one would cost most of the time."""

    def memory(self, spacing: float) -> int:
        return HISTORY


def forecast_checks(
    member: Member, track: Track, signals: Signals, generator: torch.Generator
) -> Iterator[Check]:
    """Whether the next row, and one a little later, miss their forecasts by the stated amount."""
    gaps = track.times.diff().where(track.record.diff() == 0, torch.nan)
    usual = float(gaps[:100_000].nanmedian())
    if not 0 < usual < LONGEST * member.step:
        return
    seen, longest = track.observed.isfinite().any(1), int(track.record.bincount().max())
    later = min(round(SHORT * member.step / usual), longest // 4)
    strides = track.record.new_tensor([1, later] if later > 1 else [1])
    rows = seen[: len(track) - int(strides[-1])].nonzero()
    spans = track.times[rows + strides] - track.times[rows]
    usable = (track.record[rows + strides] == track.record[rows]) & (spans / strides <= 3 * usual)
    usable = (usable & seen[rows + strides]).all(1).nonzero()[:, 0]
    if len(usable) < BATCHES:
        return
    shown = member.sde.whole and track.observed[seen].isfinite().all()
    follower = Brief(member.sde, member.pool, member.step) if shown else member.follower
    cheap = shown or member.sde.velocity.affine
    chosen = torch.randperm(len(usable), generator=generator)[
        : ORIGINS if cheap else HIDDEN_ORIGINS
    ]
    chosen = usable[chosen.sort().values.to(usable)]
    paths = follower.forecast(track, rows[chosen, 0], spans[chosen], PATHS, generator)
    outcomes = signals(track.observed[(rows[chosen] + strides).T])[..., None, signals.own]
    both = torch.cat([outcomes, signals(paths.nan_to_num(1e3))[..., signals.own]], 2)
    both = both + SLIGHT * normal_like(both, generator)
    outcomes, paths, known = both[:, :, 0], both[:, :, 1:], outcomes[:, :, 0].isfinite()

    # By symmetry, the outcome is as far from the paths' mean as a path is from the others'.
    misses = (outcomes - paths.mean(2)).abs()
    stated = (paths - paths.mean(2, keepdim=True)).abs().mean(2) * (
        (PATHS + 1) / (PATHS - 1)
    ) ** 0.5
    inside = ((outcomes > paths.amin(2)) & (outcomes < paths.amax(2))).float()
    misses, stated, inside, counts = (
        _resampled(part.float().where(known, 0)) for part in (misses, stated, inside, known)
    )
    leads, titles = usual * strides.to(misses), signals.own_names
    ratios, coverage = (misses / stated).log(), inside / counts
    yield Comparison(misses[0].log(), stated[0].log(), ratios[1:] - ratios[0]).check(
        "calibration", _mean, CALIBRATION, titles, "lead", leads, required=False
    )
    yield Comparison(coverage[0], 0.9 + 0 * coverage[0], coverage[1:] - coverage[0]).check(
        "coverage",
        _mean,
        COVERAGE,
        titles,
        "lead",
        leads,
    )


def trajectory_check(
    member: Member, track: Track, signals: Signals, generator: torch.Generator
) -> Iterator[Check]:
    """How far the records stray from the 90% band of paths from their own starts."""
    timed = (track.times.isfinite() & track.observed.isfinite().any(1)).nonzero()[:, 0]
    counts = track.record[timed].unique_consecutive(return_counts=True)[1]
    ends = counts.cumsum(0)
    firsts = ends - counts + (counts // STAGES).clamp(max=SETTLING)
    some = (counts > 1).nonzero()[:: 1 + len(counts) // HIDDEN_ORIGINS]
    if not len(some):
        return
    firsts, lasts = firsts[some], ends[some] - 1
    reach = (track.times[timed[lasts]] - track.times[timed[firsts]]) / (MOST_STEPS * member.step)
    stages = torch.arange(1, STAGES + 1).to(reach) / STAGES
    later = timed[firsts + ((lasts - firsts) / reach.clamp(min=1) * stages).ceil().long()]
    spans = track.times[later] - track.times[timed[firsts]]
    paths = member.follower.forecast(track, timed[firsts[:, 0]], spans, 2 * PATHS + 1, generator)
    both = torch.cat([track.observed[later.T][:, :, None], paths.nan_to_num(1e3)], 2)
    both = signals(both)[..., signals.own]
    band = both[:, :, 1:].sort(2).values
    outside = (both - both.clamp(band[:, :, 1:2], band[:, :, -2:-1])).abs()
    outside = (outside + 0 * both[:, :, :1]).nanmean(1).permute(1, 2, 0)
    own = outside[1:].mean(0)
    yield Comparison(outside[0], own, outside[1:] - own).check(
        "trajectories",
        lambda difference: largest(difference.mean(-1, keepdim=True).clamp(min=0)),
        TRAJECTORIES,
        signals.own_names,
        "time since the start",
        spans.mean(0),
    )


def _mean(differences: Tensor) -> Tensor:
    return differences.mean(-1).abs()


def _resampled(terms: Tensor) -> Tensor:
    """Means of (leads, origins, c) as (1 + DRAWS, c, leads): as they are, and then bootstrapped."""
    batches = torch.stack([part.sum(1).T for part in terms.tensor_split(BATCHES, 1)])
    picks = torch.randint(BATCHES, (DRAWS, BATCHES), generator=torch.Generator().manual_seed(0))
    picks = torch.cat([torch.arange(BATCHES)[None], picks]).to(terms.device)
    return batches[picks].sum(1) / terms.shape[1]
