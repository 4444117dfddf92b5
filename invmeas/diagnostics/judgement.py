"""The verdict of one member on some records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from invmeas.data import Series
from invmeas.data.cleaning import digitiser_steps, dithered
from invmeas.data.dataset import Track
from invmeas.data.rhythm import correlation_time
from invmeas.diagnostics.causes import explained
from invmeas.diagnostics.consistency import parts_check, predictability_check
from invmeas.diagnostics.distribution import distribution_checks
from invmeas.diagnostics.equivalence import ENDLESS
from invmeas.diagnostics.forecasts import forecast_checks, trajectory_check
from invmeas.diagnostics.motion import motion_checks
from invmeas.diagnostics.noiseless import WITHOUT_NOISE, has_faint_noise, without_noise
from invmeas.diagnostics.pieces import Pieces
from invmeas.diagnostics.sample import Sample
from invmeas.diagnostics.signals import Signals
from invmeas.diagnostics.survey import POOL, Survey
from invmeas.errors import InputError
from invmeas.model import Check, Member, Verdict

ROWS, MOST_ROWS = 60_000, 500_000  # that are looked at; more where many fall within one step
STRETCHES = 16  # into which they are spread over longer data
FEWEST_ROWS = 8
FLEETING_STEPS = 8  # of the integrator: about one period of the fastest motion
FLEETING = (
    "The records are too short to have settled, and do not show the model's long-run distribution, "
    "so they were compared only with paths from their own starts."
)


@dataclass(frozen=True, eq=False)
class Judgement:
    """A bounded excerpt of some records, as measured and as a member's `track`."""

    records: Sequence[Series]
    track: Track
    signals: Signals
    timed: bool  # the model shares a time scale with some of the records
    memory: float  # the data's correlation time, or zero unless they are `timed`
    generator: torch.Generator

    @staticmethod
    def of(member: Member, records: Sequence[Series]) -> "Judgement":
        about = member.provenance
        stride = max(1, member.step / (about.spacing or member.step))
        kept = _excerpt(sum(map(len, records)), min(ROWS * stride, MOST_ROWS))
        masks = np.split(kept, np.cumsum([len(record) for record in records])[:-1])
        records = [r[mask] for r, mask in zip(records, masks, strict=True) if mask.any()]
        smooth = dithered(records, digitiser_steps(records))
        stamped = [
            replace(
                r, values=s.values, times=np.full(len(r), np.nan) if r.times is None else r.times
            )
            for r, s in zip(records, smooth, strict=True)
        ]
        track = member.track(stamped)
        if (rows := int(track.observed.isfinite().any(1).sum())) < FEWEST_ROWS:
            raise InputError(f"a verdict needs {FEWEST_ROWS} samples at least, and has {rows}")
        pairs = int(((track.times.diff() > 0) & (track.record.diff() == 0)).sum())
        timed = pairs >= FEWEST_ROWS / 2 and "time_scale" not in about.undetermined
        return Judgement(
            records,
            track,
            Signals.of(member.sde, track.observed),
            timed,
            correlation_time(records) if timed else 0.0,
            torch.Generator().manual_seed(0),
        )

    @torch.no_grad()
    def survey(self, member: Member) -> Survey | None:
        """Long paths, unless the records never settle, or are driven through time."""
        if self.timed and (self.track.drive or not member.provenance.stationary):
            return None
        return Survey.of(member, self.memory, self.generator)

    @torch.no_grad()
    def verdict(self, member: Member, survey: Survey | None) -> Verdict:
        track, signals, generator = self.track, self.signals, self.generator
        settled = member.provenance.stationary or not self.timed
        checks, remarks = [*self._long_run(member)] if settled else [], []
        if self._fleeting(member) and not all(check.passed for check in checks):
            checks, remarks = [], [FLEETING]
        elif survey and _fails(checks) and (quiet := self._without_noise(member)):
            checks, remarks = quiet, [WITHOUT_NOISE]
        checks = checks or [*trajectory_check(member, track, signals, generator)]
        if self.timed:
            checks += forecast_checks(member, track, signals, generator)
        if survey:
            checks.append(survey.check(track, signals, self.timed, generator))
        return explained(Verdict(tuple(checks), tuple(remarks)), member, self.records)

    def _without_noise(self, member: Member) -> list[Check]:
        """The long-run checks of the field alone, if its noise is faint and none of them fails."""
        starts = self.track.observed[self.track.observed.isfinite().all(1)]
        if not (self.timed and len(starts) and has_faint_noise(member)):
            return []
        survey = Survey.of(
            without_noise(member, starts[:: 1 + len(starts) // POOL]), self.memory, self.generator
        )
        checks = [*self._long_run(without_noise(member, survey.pool(self.generator)))]
        return [] if _fails(checks) else checks

    def _fleeting(self, member: Member) -> bool:
        """Whether all records are so short that they lie wherever they happened to be started."""
        track = self.track
        gaps = track.times.diff().where(track.record.diff() == 0, 0)
        durations = track.record[1:].bincount(gaps)
        return self.timed and bool(durations.max() < FLEETING_STEPS * member.step)

    def _long_run(self, member: Member) -> Iterator[Check]:
        """Where untimed rows are the majority, they show the distribution, and a pass needs it."""
        track, seen = self.track, self.track.observed.isfinite().any(1)
        untimed = seen & track.times.isnan() if self.timed else seen
        if mostly_draws := bool(2 * untimed.sum() > seen.sum()):
            sample = self._sample(member, Pieces.draws(track, untimed.nonzero()[:, 0]))
            yield from distribution_checks(sample)
        if self.timed:
            sample = self._sample(member, Pieces.timed(track, member.step, self.memory))
            law = [*distribution_checks(sample)]
            yield from () if mostly_draws else law
            for check in motion_checks(sample, self.memory):
                # Records that show only a part of the range have errors that are far from normal.
                high = ENDLESS * check.tolerance if law[0].low < 0 else check.high
                low = check.high if mostly_draws else check.low
                yield replace(
                    check, low=low, high=high, required=check.required and not mostly_draws
                )
        if track.times[sample.pieces.rows].isfinite().all():
            yield parts_check(sample)
            yield from predictability_check(sample)

    def _sample(self, member: Member, pieces: Pieces) -> Sample:
        return Sample.of(pieces, self.signals, pieces.beside_twins(member, self.generator))


def _fails(checks: Sequence[Check]) -> bool:
    return any(check.failed for check in checks)


def _excerpt(total: int, most: float) -> np.ndarray:
    """Whether to keep each of `total` rows: up to the `most`, in evenly spread stretches."""
    length = -(-total // STRETCHES)
    return np.tile(np.arange(length) < np.ceil(most / STRETCHES), STRETCHES)[:total]
