"""Paths of a model along the longest record, as its sensor would read them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from invmeas.data import Embedding, Observations, Series
from invmeas.data.rhythm import correlation_time
from invmeas.data.series import Array, join, thin
from invmeas.diagnostics.judgement import Judgement
from invmeas.diagnostics.pieces import Pieces
from invmeas.diagnostics.survey import Survey
from invmeas.model import Member

PATHS, STEPS, MOST_STEPS = 32, 800, 2000  # of the integrator, along each
TURNS, FEWEST_SAMPLES = 8, 25  # a close-up spans so many turns, or more to show so many samples
CLOSE_STEPS, CLOSE_POINTS = 150, 300  # in a close-up without a period, and points along any
LONG_ROWS = 400  # of the data, that the long paths span if the steps allow
SETTLING = 64  # rows that find the state from which the paths start
MOST_ROWS = 20_000  # of the data, in a delay plot


@dataclass(frozen=True, eq=False)
class Simulation:
    """`readings` (times, paths, columns), beside the `record`. Both count time from their start.

    The times are dense up to `close`, and from there on they are `tick` apart.
    """

    member: Member
    measured: Series  # the rows of the `record`, at their own times
    times: Array
    readings: Array
    close: float
    tick: float
    timed: bool  # the record's time is the model's

    @staticmethod
    @torch.no_grad()
    def of(member: Member, data: Observations) -> "Simulation":
        """From the record's own start and under its inputs, if the two share a time scale."""
        sde, about, step = member.sde, member.provenance, member.step
        record = max(data.series, key=lambda series: (series.times is not None, len(series)))
        generator = torch.Generator().manual_seed(0)
        close = TURNS * about.period if about.period else CLOSE_STEPS * step
        if record.times is None or not data.spacing or "time_scale" in about.undetermined:
            points = Survey.of(member, 0, generator).settled[:, :PATHS].double()
            readings = member.own_readings(sde.space.restore(points), generator).cpu().numpy()
            times = step * np.arange(len(readings))
            record = replace(record[:STEPS], times=None)
            return Simulation(member, record, times, readings, min(close, times[-1]), step, False)
        origin, ratio = min(SETTLING, len(record) // 8), step / data.spacing
        tick = data.spacing * (math.floor(ratio) or 1 / math.ceil(1 / ratio))
        wanted = max(3 * close, sde.layout.season or 0, LONG_ROWS * data.spacing)
        span = float(np.clip(wanted, STEPS * tick, MOST_STEPS * tick))
        if sde.layout.drivers or not about.stationary:
            span = min(span, record.times[-1] - record.times[origin])
        close = min(max(close, FEWEST_SAMPLES * data.spacing), span)
        fine = max(close / CLOSE_POINTS, min(data.spacing, tick))
        times = np.r_[np.arange(0, close, fine), np.arange(close, span, tick)]
        stamps = record.times - record.times[origin]
        track = member.track([record[stamps <= span]])
        leads = track.times.new_tensor(times[None])
        seen = member.follower.forecast(track, track.record[:1] + origin, leads, PATHS, generator)
        readings = sde.sensor.restore(seen[:, 0])[..., : sde.sensor.channels].cpu().numpy()
        shown = record[(stamps >= 0) & (stamps <= span)]
        return Simulation(member, shown, times, readings, close, tick, True)

    @property
    def record(self) -> Series:
        times = self.measured.times
        return replace(self.measured, times=None if times is None else times - times[0])

    def wrapped(self, values: Array) -> Array:
        """Columns (..., c) with each angle within one turn."""
        values = values.copy()
        for axis, period in self.member.sde.layout.angles.items():
            values[..., axis : axis + 1] %= period
        return values

    def planes(self, data: Observations) -> tuple[tuple[str, ...], Array, Array]:
        """Names, and the data and the readings as rows. One timed column is joined by its delay."""
        names, readings = data.channels, self.readings
        if self.member.sde.layout.drivers and self.timed:
            names, seen, readings = self._beside_twins(data)
        elif len(names) > 1 or not (self.timed and data.spacing):
            seen = join([record.values for record in data.series])
        else:
            records = [r[:MOST_ROWS] for r in data.series[:PATHS] if r.times is not None]
            unit = max(self.tick, data.spacing)
            wanted = (self.member.provenance.period or correlation_time(records)) / 4
            embedding = Embedding(2, unit * max(1, round(wanted / unit)), 1)
            seen = join([embedding.apply(record.values, record.times) for record in records])  # type: ignore[arg-type]
            paths = [embedding.apply(path, self.times) for path in readings.swapaxes(0, 1)]
            names, readings = embedding.names(names), np.stack(paths)
        rows = (self.wrapped(thin(x.reshape(-1, len(names)))) for x in (seen, readings))
        first, second = (part[np.isfinite(part).all(axis=1)] for part in rows)
        return names, first, second

    @torch.no_grad()
    def _beside_twins(self, data: Observations) -> tuple[tuple[str, ...], Array, Array]:
        """A driven model shows the data's distribution only under all that drove the data."""
        member, names, sensor = self.member, data.channels, self.member.sde.sensor
        judgement = Judgement.of(member, data.series)
        pieces = Pieces.timed(judgement.track, member.step, judgement.memory)
        both = sensor.restore(pieces.beside_twins(member, judgement.generator))[..., : len(names)]
        if len(names) == 1:
            lag = max(1, min(round(judgement.memory / pieces.spacing), both.shape[2]) // 4)
            names = Embedding(2, lag * pieces.spacing, 1).names(names)
            both = torch.cat([both[:, :, lag:], both[:, :, :-lag]], -1)
        return names, both[0].cpu().numpy(), both[1:].cpu().numpy()
