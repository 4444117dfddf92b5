"""States ready to be fitted, and the way to them from samples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from invmeas.data.axes import Axes
from invmeas.data.cleaning import (
    Clean,
    check_channels,
    chosen_steps,
    digitiser_steps,
    dithered,
    override,
    without_outliers,
)
from invmeas.data.delays import check_request, choose_embedding
from invmeas.data.drivers import Drivers
from invmeas.data.embedding import Embedding
from invmeas.data.inputs import as_records
from invmeas.data.rhythm import correlation_time
from invmeas.data.series import Array, Series, counted, filled, join, sampling
from invmeas.data.settling import is_long, is_settled
from invmeas.data.stationarity import report_drift, settled_from
from invmeas.data.weights import time_weights
from invmeas.errors import InputError

FEWEST_STATES = 30  # that show a distribution, or that a flexible velocity can be fitted to
FEWEST_TIMED = 8  # that a verdict can be given on. A form with many unknowns needs more
UNSETTLED = (
    "The records do not settle, so only their motion is fitted, and the model has no long-run "
    "distribution to offer."
)


@dataclass(frozen=True, eq=False)
class Observations:
    """Complete states in the user's units, sorted by record and then by time.

    Consecutive rows of one record are a valid pair, however far apart their times are.
    """

    states: Array  # (n, d)
    times: Array  # (n,), NaN for untimed rows
    record: Array  # (n,), counting from 0
    weights: Array  # (n,), each row's share of the measure
    names: tuple[str, ...]  # of the d coordinates
    channels: tuple[str, ...]  # of the observed columns
    embedding: Embedding | None
    spacing: float | None  # the median time step
    even: bool  # every step is a whole multiple of `spacing`
    dated: bool  # times are days since 1970-01-01
    quantum: Array  # (channels,), the digitiser's step or 0; states are dithered within it
    notes: tuple[str, ...]
    series: tuple[Series, ...]  # the cleaned records, before dither and embedding
    dimension: int | None = None  # of the state, if the user has asked for one
    missing: Array | None = None  # (n, d): the entries of `states` that only fill a gap
    inputs: Array | None = None  # (n, k)
    drivers: Drivers = field(default_factory=Drivers)
    axes: Axes = field(default_factory=Axes)
    settled: bool = True  # the records show a long-run distribution
    stamped: bool = True  # any times were given, and not just counted from zero

    def bootstrap(self, seed: int) -> "Observations":
        """As many rows again, drawn in blocks that outlast the data's memory.

        Each block becomes a record. Untimed rows are drawn one by one, into a last record.
        `series` stays as it is.
        """
        rng = np.random.default_rng(seed)
        timed, untimed = np.flatnonzero(~np.isnan(self.times)), np.flatnonzero(np.isnan(self.times))
        length = self._block_length(len(timed))
        # Blocks wrap around, so that the ends of the data are drawn as often as the middle.
        starts = rng.integers(max(1, len(timed)), size=math.ceil(len(timed) / length))
        rows = timed.take((starts[:, None] + np.arange(length)).ravel()[: len(timed)], mode="wrap")
        starts_record = np.diff(rows, prepend=-2) != 1
        starts_record |= np.diff(self.record[rows], prepend=-1) != 0
        starts_record[::length] = True
        starts_record = np.r_[starts_record, np.arange(len(untimed)) == 0]
        rows = np.r_[rows, rng.choice(untimed, len(untimed))]
        return replace(self._rows(rows), record=np.cumsum(starts_record) - 1)

    def split(self, fraction: float) -> tuple["Observations", tuple[Series, ...]]:
        """What is left without the last `fraction` of each record, and those ends as measured.

        Split first and bootstrap afterwards, or else held-out rows would leak into the blocks.
        """
        if not 0 < fraction < 1:
            raise InputError(f"The held-out fraction must lie between 0 and 1, not {fraction}.")
        bounds = np.searchsorted(self.record, np.arange(len(self.series) + 1))
        heads, tails, rows = [], [], []
        for series, start, end in zip(self.series, bounds, bounds[1:], strict=False):
            cut = max(1, round((1 - fraction) * len(series)))
            heads.append(series[:cut])
            tails.append(series[cut:])
            if series.times is None:
                count = np.isfinite(series.values[:cut]).all(axis=1).sum()
            else:
                count = np.searchsorted(self.times[start:end], series.times[cut - 1], "right")
            rows.append(np.arange(start, start + count))
        kept = replace(self._rows(join(rows)), series=tuple(heads))
        _require_enough(len(kept.states), f"states once {fraction:.0%} is held out", heads)
        return kept, tuple(tails)

    def by_axis(self, by_channel: Mapping[int, Any], names: Sequence[str]) -> dict[int, Any]:
        """For each of the coordinates `names` that is a channel or a delay of one, its entry."""
        channels = {name: k % len(self.channels) for k, name in enumerate(self.names)}
        found = ((axis, channels.get(name, -1)) for axis, name in enumerate(names))
        return {axis: by_channel[channel] for axis, channel in found if channel in by_channel}

    def _rows(self, rows: Array) -> "Observations":
        weights = self.weights[rows] / self.weights[rows].sum()
        states, times, record = self.states[rows], self.times[rows], self.record[rows]
        missing = None if self.missing is None else self.missing[rows]
        inputs = None if self.inputs is None else self.inputs[rows]
        kept = replace(self, states=states, times=times, record=record, weights=weights)
        return replace(kept, missing=missing, inputs=inputs)

    def _block_length(self, rows: int) -> int:
        """(rows memory^2)^(1/3) balances bias and variance; short records still get 8 blocks."""
        memory = max(1, correlation_time(self.series) / self.spacing) if self.spacing else 1
        return max(2, round(min((rows * memory**2) ** (1 / 3), rows / 8)))


def prepare(
    samples: Any,
    times: Any = None,
    *,
    dimension: int | None = None,
    lag: float | None = None,
    names: Sequence[str] | None = None,
    clean: Clean = True,
    delays: bool = True,
    inputs: Any = None,
    season: float | bool | None = None,
    angles: Mapping[str, float] | None = None,
    bounds: Mapping[str, Any] | None = None,
) -> Observations:
    """Turn samples into weighted states: check, clean, and embed them where that is needed.

    `samples` is (n,), (n, d), (records, n, d), a list of records, a DataFrame or a `Recording`,
    with NaN for gaps. `times` are numbers or dates, shared or one array (or None) per record.
    Without any, rows of several columns are unordered draws and one column has a step of 1.

    One signal is embedded in `dimension` delay coordinates `lag` apart, both chosen from the data
    unless given. Several columns are embedded only if `dimension` exceeds their number. Without
    `delays` nothing is embedded, and the fit is left to find any hidden coordinates.

    `clean=False` takes the values as they are, and `clean={"transient": False}` omits one of the
    steps "outliers", "transient", "dither" and "weights". See `invmeas.fit` for the rest.
    """
    cleaning = chosen_steps(clean)
    given = as_records(samples, times, names, inputs)
    series, channels, notes = given.series, given.channels, list(given.notes)
    ordered = len(channels) == 1 or dimension not in (None, 1, len(channels))
    if not (stamped := any(record.times is not None for record in series)) and (ordered or season):
        series = tuple(replace(r, times=np.arange(len(r), dtype=float)) for r in series)
    axes = Axes.of(series, channels, given.angles if angles is None else angles, bounds)
    series = axes.wrapped(series)

    seen = np.isfinite(join([record.values for record in series]))
    complete, timed = int(seen.all(axis=1).sum()), all(r.times is not None for r in series)
    # A few rows with holes cost little to leave out. Where most have them, the filter takes all.
    holes = (
        timed and not delays and 2 * complete < seen.any(axis=1).sum() and seen.any(axis=0).all()
    )
    complete = int(seen.any(axis=1).sum()) if holes else complete
    _require_enough(complete, "complete samples", series)
    if incomplete := len(seen) - complete:
        notes.append(f"Left {counted(incomplete, 'row')} with missing values as gaps.")
    if "outliers" in cleaning:
        series = without_outliers(series, channels, notes)
    check_channels(series, channels)
    drivers = Drivers.of(axes.unrolled(series), given.inputs, season, given.dated, notes)
    cutting = "transient" in cleaning and given.skip is None
    series, settled = _settled(series, channels, axes, drivers, cutting, notes)
    if bounds is None:
        axes = axes.with_positive(series, channels, settled, notes)
    check_request(len(channels), dimension, lag)
    embedding = choose_embedding(series, dimension, lag, notes) if delays else None
    if embedding and axes.angles:
        raise InputError("An angle has no delay coordinates: set dimension=1, or order=2.")
    quantum = digitiser_steps(series) if "dither" in cleaning else np.zeros(len(channels))
    if steps := [
        f"{step:.4g} for {name}" for name, step in zip(channels, quantum, strict=True) if step
    ]:
        notes.append(
            f"Dithered the values within their resolution: {', '.join(steps)}. {override('dither')}"
        )

    spacing, even = sampling(record.times for record in series)
    smooth = map(axes.confined, dithered(series, quantum), series)
    parts = [_complete_states(record, embedding, holes) for record in smooth]
    _check_states(parts, complete, embedding, even)
    if skipped := sum(not len(part) for part in parts):
        reason = "too short for the delay window or untimed" if embedding else "with no full row"
        notes.append(f"Skipped {counted(skipped, 'record')} {reason}.")
    series = tuple(record for record, part in zip(series, parts, strict=True) if len(part))
    parts = [part for part in parts if len(part)]

    states = join([part.values for part in parts])
    missing = np.isnan(states) if holes else None
    states = filled(states) if holes else states
    stamps = join([np.full(len(p), np.nan) if p.times is None else p.times for p in parts])
    record = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    weights = time_weights(states, stamps, record) if "weights" in cleaning else None
    if weights is not None:
        notes.append(
            "The sampling rate varies, so rows are weighted by the time that they cover. "
            + override("weights")
        )
    return Observations(
        states=states,
        times=stamps,
        record=record,
        weights=np.full(len(states), 1 / len(states)) if weights is None else weights,
        names=embedding.names(channels) if embedding else channels,
        channels=channels,
        embedding=embedding,
        spacing=spacing,
        even=even,
        dated=given.dated,
        quantum=quantum,
        notes=tuple(notes),
        series=series,
        dimension=dimension,
        missing=missing,
        inputs=join([part.inputs for part in parts]),
        drivers=drivers,
        axes=axes,
        settled=settled,
        stamped=stamped,
    )


def _settled(
    series: Sequence[Series],
    channels: Sequence[str],
    axes: Axes,
    drivers: Drivers,
    cutting: bool,
    notes: list[str],
) -> tuple[tuple[Series, ...], bool]:
    """The records, less any transient if `cutting`, and whether they have settled.

    What looks like a transient or a drift under changing inputs may be the response to those.
    """
    signals, responding = axes.unrolled(series), drivers.varying and bool(drivers.names)
    signals = drivers.season.anomalies(signals) if drivers.season else signals
    if cutting and not responding:
        starts = settled_from(signals, notes)
    else:
        starts = np.zeros(len(series), int) if is_settled(signals) else None
    if starts is None:
        notes.append(UNSETTLED)
        if not axes.angles and is_long(signals):  # it has changed far more slowly than it moves
            report_drift(signals, channels, notes)
        return tuple(series), False
    kept = tuple(record[start:] for record, start in zip(series, starts, strict=True))
    if not (responding or axes.angles):
        report_drift(drivers.season.anomalies(kept) if drivers.season else kept, channels, notes)
    return kept, True


def _complete_states(record: Series, embedding: Embedding | None, holes: bool) -> Series:
    """A copy of the complete rows, or of all but the empty, in delay coordinates if any."""
    if embedding:
        if record.times is None:
            return record[:0]
        record = replace(record, values=embedding.apply(record.values, record.times))
    seen = np.isfinite(record.values)
    return record[seen.any(axis=1) if holes else seen.all(axis=1)]


def _check_states(
    parts: list[Series], samples: int, embedding: Embedding | None, even: bool
) -> None:
    count = sum(map(len, parts))
    if embedding is None:
        _require_enough(count, "usable samples", parts)
    elif count < (needed := FEWEST_STATES if even else max(FEWEST_STATES, samples // 10)):
        raise InputError(
            f"The {samples:,} samples give only {count:,} complete delay windows, each "
            f"{embedding.window:.4g} long, and a fit needs {needed:,}. Record for longer"
            f"{'' if even else ' or more densely'}, or lower dimension= or lag=."
        )


def _require_enough(count: int, what: str, series: Sequence[Series]) -> None:
    timed = all(record.times is not None for record in series)
    if count < (needed := FEWEST_TIMED if timed else FEWEST_STATES):
        raise InputError(f"The data are too short: {count} {what}, and a fit needs {needed}.")
