"""Choose the lag and the dimension of a delay embedding from the data."""

from collections.abc import Sequence

import numpy as np
import torch

from invmeas.data.embedding import Embedding
from invmeas.data.inputs import MAX_COORDINATES
from invmeas.data.rhythm import Rhythm
from invmeas.data.sampling import Sampling
from invmeas.data.series import Array, Series, counted, sampling, thin
from invmeas.errors import InputError

_MOST_DELAYS = 8
# The lags tried, in quarter periods and best first. A quarter period opens a cycle widest. Half
# a period folds it into hairpins, which forecast well by analogy but which no smooth field follows.
_LAG_FACTORS = (1, 4 / 3, 5 / 3)
_LAG_CORRELATION = 0.7  # without a period, the lag is where the correlation has fallen to this
_QUICKEST = 1.7  # memories, of which a sinusoid's period has five
_LEAST_CORRELATION = 0.3  # of neighbouring uneven samples, to interpolate between them
_PERIODIC_CORRELATION = 0.85  # after one period, from which a signal counts as a closed curve
_LIBRARY, _QUERIES = 10_000, 600  # samples searched and forecast, which bound the cost


def choose_embedding(
    series: Sequence[Series], dimension: int | None, lag: float | None, notes: list[str]
) -> Embedding | None:
    """The embedding asked for, completed from the data. None if the channels are the state."""
    channels = series[0].values.shape[1]
    check_request(channels, dimension, lag)
    if dimension in (1, channels) or (dimension is None and channels > 1):
        return None
    spacing, even = sampling(record.times for record in series)
    quickest = _quickest_lag(series)
    rhythm = Rhythm.of(series, longest_step=quickest / 2)
    if spacing is None or rhythm is None:
        raise InputError("No record is long enough to embed; set dimension=1 to do without.")
    if not even and _neighbour_correlation(series) < _LEAST_CORRELATION:
        raise InputError(
            f"The samples are unevenly spaced and too far apart (typically {spacing:.4g}) to "
            "interpolate delayed values. Give every coordinate as a column, or set dimension=1."
        )
    if lag is not None and even:
        lag = _whole_steps(lag, spacing, notes)
    if dimension is not None and lag is not None:
        return Embedding(int(dimension), float(lag), channels)
    return _search(rhythm, quickest, channels, dimension, lag, notes)


def may_be_scalar(series: Sequence[Series]) -> bool:
    """Whether one signal neither oscillates nor moves smoothly, as a scalar diffusion does not."""
    rhythm = Rhythm.of(series)
    if rhythm is None or _quickest_lag(series) < np.inf:
        return rhythm is None
    return 1 in _plausible_dimensions(rhythm, _usual_lag(rhythm))


def _usual_lag(rhythm: Rhythm) -> float:
    return rhythm.main_period / 4 if rhythm.main_period else rhythm.lag_of_fall(_LAG_CORRELATION)


def _quickest_lag(series: Sequence[Series]) -> float:
    """A third of the period of a smooth signal's quickest motion, or infinity if it is rough.

    A chaotic signal may recur only after many such periods, and a lag from that would fold it up.
    """
    record = max(series, key=lambda record: 0 if record.times is None else len(record))
    record = record[np.isfinite(record.values[:, 0])][-_LIBRARY * 10 :]
    if record.times is None or not record.values[:, 0].std():
        return np.inf
    signal, rows = torch.tensor(record.values[:, :1]), torch.arange(len(record))
    sampled = Sampling(signal / signal.std(), torch.tensor(record.times), 0 * rows, rows, None, 0)
    return (
        _QUICKEST * sampled.memory * sampled.spacing
        if sampled.usable and sampled.smooth
        else np.inf
    )


def _search(
    rhythm: Rhythm,
    quickest: float,
    channels: int,
    dimension: int | None,
    lag: float | None,
    notes: list[str],
) -> Embedding | None:
    """Choose whichever of the dimension and the lag is not given, and note why."""
    base_lag = _usual_lag(rhythm)
    if 2 * quickest < base_lag * rhythm.step:  # then that is no rough measure of the same motion
        base_lag = quickest / rhythm.step
    tried = [lag / rhythm.step] if lag else [base_lag * factor for factor in _LAG_FACTORS]
    lags = list(dict.fromkeys(max(1, round(steps)) for steps in tried))
    counts = [int(dimension)] if dimension else _plausible_dimensions(rhythm, base_lag)
    counts = [count for count in counts if count > 1 or quickest == np.inf]
    # A longer lag stretches the window of many delays. In a plane it only folds the cycle flat.
    choices = [(count, steps) for count in counts for steps in (lags if count > 2 else lags[:1])]
    errors = _prediction_errors(rhythm, choices, round(4 * base_lag)) if channels == 1 else {}
    count, steps = _simplest(errors, rhythm) if errors else choices[0]

    if dimension is None:
        evidence = "the record is too short to test more"
        if errors:
            evidence = (
                f"analogue forecasts then err by {errors[count, steps]:.2g} of the variance, "
                f"against {min(errors.values()):.2g} at best with up to {max(errors)[0]}"
            )
        notes.append(f"Chose {counted(count, 'coordinate')}: {evidence}.")
    if count == 1:
        return None
    if lag is None:
        lag = steps * rhythm.step
        scale = "period" if rhythm.period else "memory"
        notes.append(
            f"Chose a lag of {lag:.4g}, for a {scale} of about {4 * base_lag * rhythm.step:.4g}."
        )
    return Embedding(count, float(lag), channels)


def check_request(channels: int, dimension: int | None, lag: float | None) -> None:
    """Refuse a dimension or a lag that so many columns cannot have."""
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


def _plausible_dimensions(rhythm: Rhythm, lag: float) -> range:
    """The numbers of coordinates that the autocorrelation alone allows.

    A signal that repeats itself traces a closed curve, which three coordinates always untangle.
    With two peaks a period it crosses itself in a plane, too briefly to show in mean errors.
    A smooth signal has inertia and needs two: doubling a short lag quadruples its mean squared
    change, but at most doubles that of a scalar diffusion, with or without sensor noise.
    """
    half = max(1, round(lag / 2))
    lags = [1, half, 2 * half, round(rhythm.period or 0)]
    signal, short, double, recurrence = rhythm.correlation.take(lags, mode="clip")
    if rhythm.period and recurrence > _PERIODIC_CORRELATION * signal:
        first_half = rhythm.correlation[: round(rhythm.period / 2) + 1]
        two_peaks = (first_half - np.minimum.accumulate(first_half)).max() > 0.2 * signal
        return range(3 if two_peaks else 2, 4)
    if rhythm.period:
        return range(2, _MOST_DELAYS + 1)
    return range(2 if 1 - double > 2.5 * (1 - short) else 1, _MOST_DELAYS + 1)


def _simplest(errors: dict[tuple[int, int], float], rhythm: Rhythm) -> tuple[int, int]:
    """The first (delays, lag) that predicts about as well as the best.

    More delays always help a little, by averaging sensor noise. The fit models that noise itself,
    so a gain of a few times its variance does not count.
    """
    best = min(errors.values())
    enough = 1.25 * best + min(5 * _noise_variance(rhythm), best / 3) + 0.004
    return next(choice for choice, error in errors.items() if error <= enough)


def _prediction_errors(
    rhythm: Rhythm, choices: Sequence[tuple[int, int]], horizon: int
) -> dict[tuple[int, int], float]:
    """Mean squared error of analogue forecasts up to `horizon`, for each (delays, lag) that fits.

    Neighbours within half the horizon of a query are barred (a Theiler window), since they share
    its future without being evidence about it.
    """
    from scipy.spatial import KDTree  # slow to import

    leads = np.ceil(horizon * np.array([0.25, 0.5, 0.75, 1])).astype(int)
    errors = {}
    for count, lag in choices:
        offsets = np.r_[-lag * np.arange(count), leads]
        rows, position = _windows(rhythm.pieces, offsets)
        if len(rows) < max(30, 2 * np.ptp(offsets)):
            continue
        past, future = rows[:, :count], rows[:, count:]
        queries = thin(np.arange(len(rows)), _QUERIES)
        analogues = int(np.clip(len(rows) / horizon / 3, 3, 10))
        searched = min(len(rows), analogues + min(horizon, 15))
        _, near = KDTree(past, balanced_tree=False).query(past[queries], searched, eps=0.5)
        apart = np.abs(position[near] - position[queries, None]) > horizon / 2
        used = apart & (apart.cumsum(axis=1) <= analogues)
        forecast = np.einsum("qk,qkl->ql", used, future[near]) / used.sum(1).clip(1)[:, None]
        errors[count, lag] = float(np.mean((forecast - future[queries]) ** 2))
    return errors


def _windows(pieces: Sequence[Array], offsets: Array) -> tuple[Array, Array]:
    """The complete rows of samples at `offsets` from each position, and those positions."""
    margin = np.full(np.abs(offsets).max(), np.nan)
    signal = np.concatenate([margin, *(part for piece in pieces for part in (piece, margin))])
    position = np.flatnonzero(np.isfinite(signal))[:_LIBRARY]
    rows = signal[position[:, None] + offsets]
    complete = np.isfinite(rows).all(axis=1)
    return rows[complete], position[complete]


def _noise_variance(rhythm: Rhythm) -> float:
    """Of the sensor. Fourth differences remove a smooth signal, and have 70 times as much."""
    differences = np.concatenate([np.diff(piece, 4) for piece in rhythm.pieces])
    differences = differences[np.isfinite(differences)]
    return float(differences @ differences / (70 * max(1, len(differences))))
