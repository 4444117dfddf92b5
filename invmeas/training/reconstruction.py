"""First estimates of a hidden state, from windows of the observed signals.

In each, the first coordinates are the signals without their noise, and the others are uncorrelated
with them and with each other, at unit variance.
"""

import math

import numpy as np
import torch
from torch import Tensor

from invmeas.data.dataset import Dataset

RIDGE = 1e-3  # of a covariance, which keeps its inverse from magnifying rounding
MOST_LAGS = 60  # of a window
FASTEST = 0.15  # the least that a mode keeps of itself from row to row, in a start


def principal_states(dataset: Dataset, dimension: int, span: float) -> Tensor:
    """The signals, and what most of the window of `span` rows around each row adds to them: (n, d).

    The least principal components of the window hold noise alone, which says how far to shrink the
    others (Wiener's filter).
    """
    columns = dataset.observed.shape[1]
    half = max(math.ceil(dimension / columns / 2), round(span / 2))
    windows = windows_at(dataset, torch.arange(-half, half + 1))
    mean, windows = windows.mean(0), _centred(windows)
    variances, axes = torch.linalg.eigh(windows.T @ windows / len(windows))
    windows = windows @ (axes * (1 - variances[0] / variances.clamp(min=1e-12))) @ axes.T
    signals = windows[:, half :: 2 * half + 1]
    rest = windows - signals @ torch.linalg.lstsq(signals, windows).solution
    rest = rest @ torch.linalg.eigh(rest.T @ rest).eigenvectors[:, columns - dimension :]
    return torch.cat([mean[half :: 2 * half + 1] + signals, rest / rest.std(0).clamp(min=1e-9)], 1)


def predictive_states(dataset: Dataset, dimension: int, span: float) -> Tensor:
    """What of the last `span` rows says most of the next, by canonical correlations: (n, d)."""
    lags = torch.arange(int(np.clip(span, dimension + 1, MOST_LAGS)))
    past, future = (_centred(windows_at(dataset, offsets)) for offsets in (-lags, lags + 1))
    past, future = past @ _whitening(past), future @ _whitening(future)
    return _signals_first(past @ torch.linalg.svd(past.T @ future).U[:, :dimension], dataset)


def linear_flow(dataset: Dataset) -> tuple[Tensor, Tensor]:
    """The matrix A of dz = A z dt that carries each state to the next, and the D that it leaves."""
    first, second, gaps = dataset.sampling.pairs(1, 20_000)
    before, after, gap = (
        dataset.points[first].cpu(),
        dataset.states[second].cpu(),
        gaps.mean().cpu(),
    )
    dimension = dataset.dimension
    weights = torch.linalg.lstsq(before, after).solution.T
    values, vectors = torch.linalg.eig(weights[:, :dimension])
    values = values.where(values.imag != 0, values.abs().to(values))  # no flow flips a sign
    values = values / values.abs() * values.abs().clamp(FASTEST, 0.9999)
    rates = values.log() / gap
    matrix = (vectors * rates @ vectors.inverse()).real
    by_input = (vectors * (rates / (values - 1)) @ vectors.inverse()).real @ weights[:, dimension:]
    levels = (after - before @ weights.T).var(0) / (2 * gap)
    return torch.cat([matrix, by_input], 1).to(gaps), levels.to(gaps)


def slopes(dataset: Dataset, span: float) -> Tensor:
    """Of the line through the window of `span` rows around each row, in time: (n, m)."""
    offsets = torch.arange(-(half := max(1, round(span / 2))), half + 1)
    weights = offsets.to(dataset.times) / offsets.square().sum() / dataset.sampling.spacing
    return windows_at(dataset, offsets).unflatten(1, (-1, len(offsets))) @ weights


def windows_at(dataset: Dataset, offsets: Tensor) -> Tensor:
    """The signals so many usual gaps from each row, by straight lines: (n, m len(offsets)).

    Beyond its ends, a record keeps its last value.
    """
    times, record = dataset.times.cpu().numpy(), dataset.record.cpu().numpy()
    spacing, starts = dataset.sampling.spacing, np.r_[True, record[1:] != record[:-1]]
    clock = np.where(starts, spacing, np.diff(times, prepend=0)).cumsum()
    firsts = np.flatnonzero(starts)
    own = starts.cumsum()[:, None] - 1
    limits = clock[firsts][own], clock[np.r_[firsts[1:], 0] - 1][own]
    wanted = (clock[:, None] + spacing * offsets.numpy()).clip(*limits)
    columns = [
        np.interp(
            wanted, clock[known], np.unwrap(column[known]) if k in dataset.angles else column[known]
        )
        for k, column in enumerate(dataset.observed.cpu().numpy().T)
        for known in [np.isfinite(column)]
    ]
    return torch.from_numpy(np.hstack(columns)).to(dataset.times)


def _signals_first(components: Tensor, dataset: Dataset) -> Tensor:
    white = components @ _whitening(components, 1e-9)
    signals = windows_at(dataset, torch.zeros(1))
    loadings = white.T @ signals / len(white)
    others = torch.linalg.svd(loadings).U[:, signals.shape[1] :]
    return torch.cat([signals.mean(0) + white @ loadings, white @ others], 1)


def _centred(columns: Tensor) -> Tensor:
    return columns - columns.mean(0)


def _whitening(columns: Tensor, ridge: float = RIDGE) -> Tensor:
    variances, axes = torch.linalg.eigh(columns.T @ columns / len(columns))
    return axes / (variances.clamp(min=0) + ridge).sqrt()
