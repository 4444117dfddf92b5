"""The period of simulated paths, from their spectrum."""

import numpy as np
import torch
from torch import Tensor

from invmeas.data.peaks import Peak, peaks_of

PADDING = 8  # of the transform, which finds a sharp line between its frequencies
PROMINENCE = 1 / 3  # of its own height, by which a peak stands above its surroundings
LEAST_SHARE = 0.05  # of the variance, under a peak
SHARP = 2.0  # frequency over width. A broad hump, as from hops between lobes, yields to such a peak
RIVAL = 0.5  # of the strongest peak's share, with which a slower one is the fundamental


def period_of(paths: Tensor) -> float | None:
    """In steps, of signals (steps, n, c): the centre of their spectrum's main peak, if any."""
    length = len(paths)
    signals = (paths - paths.mean((0, 1))).permute(1, 2, 0)
    window = torch.hann_window(length, dtype=paths.dtype, device=paths.device)
    power = torch.view_as_real(torch.fft.rfft(signals * window, 2 * length)).square().sum((0, 1, 3))
    lags = torch.fft.irfft(power.double())[:length].cpu().numpy()
    spectrum = 2 * np.fft.rfft(lags, PADDING * length).real - lags[0]
    peaks = peaks_of(spectrum, 1e-3 * spectrum.max())
    peaks = [peak for peak in peaks if peak.prominence > PROMINENCE * spectrum[peak.index]]
    peaks = [peak for peak in peaks if _area(peak) > LEAST_SHARE * spectrum.sum()]
    peaks = [peak for peak in peaks if peak.index > SHARP * (peak.right - peak.left)] or peaks
    if not peaks:
        return None
    best = next(peak for peak in peaks if _area(peak) >= RIVAL * max(map(_area, peaks)))
    top = np.arange(np.ceil(best.left), best.right).astype(int)
    heights = spectrum[top] - (spectrum[best.index] - best.prominence / 2)
    return float(PADDING * length * heights.sum() / (top @ heights))


def _area(peak: Peak) -> float:
    return peak.prominence * (peak.right - peak.left)
