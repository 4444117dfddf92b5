"""The period of simulated paths, from their spectrum."""

import numpy as np
import torch
from scipy.signal import find_peaks
from torch import Tensor

PADDING = 8  # of the transform, which finds a sharp line between its frequencies
PROMINENCE = 1 / 3  # of its own height, by which a peak stands above its surroundings
LEAST_SHARE = 0.05  # of the variance, under a peak
RIVAL = 0.5  # of the strongest peak's share, with which a slower one is the fundamental


def period_of(paths: Tensor) -> float | None:
    """In steps, of signals (steps, n, c): the centre of their spectrum's main peak, if any."""
    length = len(paths)
    signals = (paths - paths.mean((0, 1))).permute(1, 2, 0)
    window = torch.hann_window(length, dtype=paths.dtype, device=paths.device)
    power = torch.view_as_real(torch.fft.rfft(signals * window, 2 * length)).square().sum((0, 1, 3))
    lags = torch.fft.irfft(power.double())[:length].cpu().numpy()
    spectrum = 2 * np.fft.rfft(lags, PADDING * length).real - lags[0]
    peaks, found = find_peaks(spectrum, prominence=0, width=0)
    shares = found["prominences"] * found["widths"] / (spectrum.sum() or 1)
    shares *= found["prominences"] > PROMINENCE * spectrum[peaks]
    if shares.max(initial=0) < LEAST_SHARE:
        return None
    best = np.argmax(shares >= RIVAL * shares.max())
    top = np.arange(np.ceil(found["left_ips"][best]), found["right_ips"][best]).astype(int)
    heights = spectrum[top] - found["width_heights"][best]
    return float(PADDING * length * heights.sum() / (top @ heights))
