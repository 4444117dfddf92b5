"""Choose the lag and the dimension of a delay embedding from the data."""

from collections.abc import Sequence

import numpy as np

from invmeas.data.embedding import Embedding
from invmeas.data.inputs import MAX_COORDINATES
from invmeas.data.rhythm import Rhythm
from invmeas.data.series import Array, Series, counted, sampling, thin
from invmeas.errors import InputError

_MOST_DELAYS = 8


def choose_embedding(
    series: Sequence[Series], dimension: int | None, lag: float | None, notes: list[str]
) -> Embedding | None:
    """The embedding asked for, completed from the data. None if the channels are the state."""
    channels = series[0].values.shape[1]
    _check_request(channels, dimension, lag)
    if dimension in (1, channels) or (dimension is None and channels > 1):
        return None
    spacing, even = sampling(record.times for record in series)
    rhythm = Rhythm.of(series)
    if spacing is None or rhythm is None:
        raise InputError("No record is long enough to embed; set dimension=1 to do without.")
    if not even and _neighbour_correlation(series) < 0.3:
        raise InputError(
            f"The samples are unevenly spaced and too far apart (typically {spacing:.4g}) to "
            "interpolate delayed values. Give every coordinate as a column, or set dimension=1."
        )
    if lag is None:
        steps, reason = _choose_lag(rhythm)
        lag = steps * rhythm.step
        notes.append(f"Chose a lag of {lag:.4g}, {reason}.")
    elif even:
        lag = _whole_steps(lag, spacing, notes)
    if dimension is None:
        dimension, reason = _choose_dimension(rhythm, max(1, round(lag / rhythm.step)))
        notes.append(f"Chose {counted(dimension, 'coordinate')}: {reason}.")
    return Embedding(int(dimension), float(lag), channels) if dimension > 1 else None


def _check_request(channels: int, dimension: int | None, lag: float | None) -> None:
    if dimension is not None and dimension not in (1, *range(channels, MAX_COORDINATES + 1)):
        raise InputError(
            f"dimension={dimension!r} must be a whole number from {channels}, the number of "
            f"columns, to {MAX_COORDINATES}."
        )
    if lag is None:
        return
    if not (isinstance(lag, int | float | np.number) and 0 < lag < np.inf):
        raise InputError(f"lag={lag!r} must be a positive number, in the unit of the times.")
    if channels > 1 and dimension is None:
        raise InputError(f"lag={lag} needs dimension= too, above the {channels} columns given.")


def _whole_steps(lag: float, spacing: float, notes: list[str]) -> float:
    whole = round(lag / spacing) * spacing
    if not whole:
        raise InputError(
            f"lag={lag:g} is shorter than the time step, {spacing:.6g}. The lag is in the unit "
            "of the times, which is days for dates."
        )
    if abs(whole - lag) > 1e-3 * lag:
        notes.append(f"Rounded the lag from {lag:g} to {whole:.6g}, a whole number of samples.")
    return whole


def _neighbour_correlation(series: Sequence[Series]) -> float:
    signal = max(series, key=len).values[:100_000, 0]
    signal = signal[np.isfinite(signal)]
    return float(1 - np.mean(np.diff(signal) ** 2) / (2 * signal.var())) if signal.var() else 0.0


def _choose_lag(rhythm: Rhythm) -> tuple[int, str]:
    """A quarter period opens a cycle widest, unless its spikes are narrower than that."""
    if rhythm.period is None:
        return rhythm.fall(0.7), "over which the autocorrelation falls by a third"
    period = f"the period of {rhythm.period * rhythm.step:.4g}"
    quarter = max(1, round(rhythm.period / 4))
    if rhythm.fall(0) < quarter - 1:
        return rhythm.fall(0), f"where the autocorrelation first vanishes within {period}"
    return quarter, f"a quarter of {period}"


def _choose_dimension(rhythm: Rhythm, lag: int) -> tuple[int, str]:
    """The fewest delays that predict about as well as any number of them.

    More delays always help a little, by averaging sensor noise. The fit models that noise itself,
    so a gain of its size does not count.
    """
    fewest = 2 if rhythm.period else 1
    errors = _prediction_errors(rhythm, lag)
    if len(errors) <= fewest:
        return fewest, "the record is too short to test more"
    best = errors.min()
    good = errors <= 1.1 * best + 2 * min(_noise_variance(rhythm), best) + 0.002
    dimension = fewest + int(np.argmax(good[fewest - 1 :]))
    return dimension, (
        f"held-out analogues miss {errors[dimension - 1]:.1%} of the variance, against "
        f"{best:.1%} at best with up to {len(errors)}"
    )


def _prediction_errors(rhythm: Rhythm, lag: int) -> Array:
    """Mean squared error of nearest-neighbour forecasts from 1, 2, ... delays.

    Neighbours come from the other parity of long alternating blocks, so that a query never sees
    its own stretch of the record (a Theiler window).
    """
    from scipy.spatial import KDTree  # slow to import

    horizon = round(rhythm.period or 4 * lag)
    leads = np.unique(np.ceil(horizon * np.array([0.25, 0.5, 0.75, 1])).astype(int))
    for most in range(_MOST_DELAYS, 1, -1):
        offsets = np.r_[-lag * np.arange(most), leads]
        rows, position = _windows(rhythm.pieces, offsets)
        if len(rows) >= max(30, 2 * np.ptp(offsets)):
            break
    else:
        return np.empty(0)
    past, future = rows[:, :most], rows[:, most:]
    queries = thin(np.arange(len(rows)), 1000)
    count = int(np.clip(len(rows) / horizon / 3, 3, 10))
    theiler = max(1, horizon // 2)
    errors = []
    for dimension in range(1, most + 1):
        tree = KDTree(past[:, :dimension], balanced_tree=False)
        _, near = tree.query(
            past[queries, :dimension], min(len(rows), count + min(2 * theiler, 30))
        )
        apart = np.abs(position[near] - position[queries, None]) > theiler
        used = apart & (apart.cumsum(axis=1) <= count)
        forecast = np.einsum("qk,qkl->ql", used, future[near]) / used.sum(1).clip(1)[:, None]
        errors.append(np.mean((forecast - future[queries]) ** 2))
    return np.array(errors)


def _windows(pieces: Sequence[Array], offsets: Array) -> tuple[Array, Array]:
    """The complete rows of samples at `offsets` from each position, and those positions."""
    margin = np.full(np.abs(offsets).max(), np.nan)
    signal = np.concatenate([margin, *(part for piece in pieces for part in (piece, margin))])
    position = np.flatnonzero(np.isfinite(signal))
    rows = signal[position[:, None] + offsets]
    complete = np.isfinite(rows).all(axis=1)
    return rows[complete], position[complete]


def _noise_variance(rhythm: Rhythm) -> float:
    """From fourth differences, which remove a smooth signal and have 70 times the variance."""
    return float(np.nanmean(np.concatenate([np.diff(p, 4) for p in rhythm.pieces]) ** 2) / 70)
