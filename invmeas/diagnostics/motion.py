"""Checks of how the signals move: lagged correlations, spectra, waits and delay plots."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from invmeas.diagnostics.equivalence import Means, largest, misplaced, rms
from invmeas.diagnostics.sample import Sample, ahead, halves
from invmeas.model import Check

CORRELATION = 0.15  # the tolerance on the rms gap between lagged correlations
SPECTRUM = 0.15  # on the mean shift of the variance along the logarithm of the frequency
WAITING = 0.5  # on the logarithm of the ratio of mean waits
SHAPE = 0.25  # on the share of a delay plot that lies in the wrong cells
CELL, CELLS = 0.6, 9  # their width in standard deviations, and their number along each axis
LAGS, FEWEST_LAGS = 12, 3
MOST_DRIVERS = 4  # whose correlations with the signals show the response to them
SHORTEST_SPECTRUM = 16  # rows in half a piece
DIP = 0.6  # of the lower peak of a histogram, to which it falls between two wells
LEAST_PEAK = 0.1  # of the higher peak


def motion_checks(sample: Sample, memory: float) -> Iterator[Check]:
    """`memory` is the data's correlation time."""
    yield _correlation(sample, memory)
    if sample.values.shape[-1] >= 2 * SHORTEST_SPECTRUM:
        yield _spectrum(sample)
    yield from _waiting(sample)
    yield _shape(sample, memory)


def _correlation(sample: Sample, memory: float) -> Check:
    """Of each signal with each other one later, which tells a flow from its reverse."""
    (names, values, seen), spacing = _with_drivers(sample), sample.pieces.spacing
    longest = min(max(memory / spacing, FEWEST_LAGS), values.shape[-1] // 2)
    lags = [0, *np.unique(np.geomspace(1, longest, LAGS).round().astype(int)).tolist()]

    def products(rows: Tensor) -> Tensor:
        now = halves(rows).transpose(-2, -3).contiguous()
        later = (halves(ahead(rows, lag)).movedim(-3, -1) for lag in lags)
        return torch.stack([now @ then for then in later], -1)

    def correlations(means: Tensor) -> Tensor:
        spread = means[..., 0].diagonal(0, -2, -1).clamp(min=1e-6).sqrt()
        return (means / (spread[..., None] * spread[..., None, :])[..., None]).flatten(-3, -2)

    titles = [f"{now}, and {later} later" for now in names for later in names]
    comparison = Means.of(products(values), products(seen), sample.pieces).compared(
        correlations, ratio=True
    )
    places = spacing * torch.tensor(lags).to(values)
    return comparison.check("correlation", rms, CORRELATION, titles, "lag", places)


def _with_drivers(sample: Sample) -> tuple[list[str], Tensor, Tensor]:
    """The names, centred values and presence of the signals, and then of what drove them."""
    names, values, seen = sample.signals.own_names, sample.centred, (sample.own[1] > 0).float()
    if not (drive := sample.pieces.track.drive):
        return names, values, seen
    drivers = drive.at(sample.pieces.rows)[..., :MOST_DRIVERS].mT.to(values)
    real = (sample.pieces.weights > 0)[:, None].expand_as(drivers)
    drivers = (drivers - (drivers * real).sum((0, 2), keepdim=True) / real[:, 0].sum()) * real
    values = torch.cat([values, drivers.expand(len(values), -1, -1, -1)], 2)
    return [*names, *drive.layout.drivers[:MOST_DRIVERS]], values, torch.cat([seen, real], 1)


def _spectrum(sample: Sample) -> Check:
    """The share of the variance below each frequency. A clock 10% slow shifts it by 0.1."""
    values, length = halves(sample.centred), sample.values.shape[-1] // 2
    window = torch.hann_window(length + 1, dtype=values.dtype, device=values.device)[1:]
    power = torch.view_as_real(torch.fft.rfft(values * window)).square().sum(-1).transpose(2, 3)
    power[..., 0] /= 2
    edges = torch.arange(power.shape[-1]).to(power) + 0.5
    widths = edges.log().diff(append=edges[-1:].log())

    def shares(mean: Tensor) -> Tensor:
        return mean.cumsum(-1) / mean.sum(-1, keepdim=True).clamp(min=1e-12)

    comparison = Means.of(power, power.new_ones(len(power[0]), 2, 1, 1), sample.pieces)
    return comparison.compared(shares, ratio=True).check(
        "spectrum",
        lambda difference: difference.abs() @ widths,
        SPECTRUM,
        sample.signals.own_names,
        "frequency",
        edges / (length * sample.pieces.spacing),
        required=False,
    )


def _shape(sample: Sample, memory: float) -> Check:
    """The histogram of each signal and itself a quarter of a correlation time later.

    Filtered noise can have the correlations of a chaotic signal, and fills the plane all the same.
    """
    values, seen = sample.centred, sample.own[1] > 0
    lag = int(min(max(memory / sample.pieces.spacing / 4, 1), values.shape[-1] // 2))
    levels = (values / CELL + CELLS / 2).clamp(0, CELLS - 1).long()
    cells, weights = halves(CELLS * levels + ahead(levels, lag)), halves(seen & ahead(seen, lag))
    counts = values.new_zeros(*cells.shape[:-1], CELLS**2)
    counts.scatter_add_(-1, cells, weights.to(counts).expand_as(cells))
    masses = Means.of(
        counts.transpose(2, 3), weights.sum(-1).mT[..., None].to(counts), sample.pieces
    )
    titles = [f"{name}, and {name} later" for name in sample.signals.own_names]
    return masses.compared(lambda mass: mass).check(
        "shape",
        misplaced,
        SHAPE,
        titles,
        "cell of the plane",
        torch.arange(CELLS**2),
        required=False,
    )


def _waiting(sample: Sample) -> Iterator[Check]:
    """A hop takes a signal from near one peak of its histogram to near the other."""
    values, weights = sample.own
    wells = [_wells(values[0, :, k][weights[:, k] > 0]) for k in range(weights.shape[1])]
    if not (which := [k for k, found in enumerate(wells) if found]):
        return
    low, high = values.new_tensor([wells[k] for k in which]).T[..., None]
    values, seen = values[:, :, which], weights[:, which] > 0
    side = ((values > high).float() - (values < low).float()) * seen
    rows = torch.arange(side.shape[-1], device=side.device)
    last = side.gather(-1, (rows * (side != 0)).cummax(-1).values)
    counted = ahead(seen.float(), 1)
    hops = sample.means((last * ahead(last, 1) < 0).float(), counted)
    one, spacing = 1 / counted.sum((0, 2)).clamp(min=1), sample.pieces.spacing
    # Two hops more on either side keep a record with few or none from seeming infinitely slow.
    waits = hops.compared(lambda rate: (spacing / (rate.clamp(min=0) + 2 * one)).log()[..., None])
    names = [sample.signals.own_names[k] for k in which]
    yield waits.check("waiting", largest, WAITING, names, "", ("mean wait",), required=False)


def _wells(values: Tensor) -> tuple[float, float] | None:
    """The levels half way from the deepest dip of a smoothed histogram to the peaks beside it."""
    counts, edges = np.histogram(values.cpu().numpy(), 48, (-4, 4))
    density = np.convolve(counts, [math.comb(6, k) for k in range(7)], "same")
    left, right = np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
    lower = np.minimum(left, right)
    dip = int(np.argmax(lower - density))
    if not (density[dip] < DIP * lower[dip] and lower[dip] > LEAST_PEAK * density.max()):
        return None
    centres = (edges[:-1] + edges[1:]) / 2
    peaks = centres[[np.argmax(density[:dip]), dip + np.argmax(density[dip:])]]
    return tuple(((peaks + centres[dip]) / 2).tolist())
