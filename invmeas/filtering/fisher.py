"""Fisher's information in the Kalman filter's innovations."""

import torch
from torch import Tensor

from invmeas.dynamics import SDE, flatten
from invmeas.filtering.flow import Flow
from invmeas.filtering.kalman import Filtered, Windows, kalman
from invmeas.objectives.objective import gram

BLOCK = 2**21  # entries of the Jacobian at a time, which stay in cache


def information(
    sde: SDE,
    windows: Windows,
    flow: Flow,
    tails: float,
    rows: int,
    generator: torch.Generator,
) -> Tensor:
    """J^T J, for the slopes J of the whitened predictions and of their whitened covariances.

    If the predictions give more than about `rows` rows, random mixtures of them stand in. How the
    drift shapes the covariances is left out.
    """
    ends, size = flow.ends(sde), sde.drift_size
    filtered = kalman(sde, windows, flow, ends)
    whiten = _whitening(windows, filtered, tails)

    def moments() -> Tensor:
        filtered = kalman(sde, windows, flow, ends)
        spread = filtered.covariances @ whiten.mT / 2**0.5
        return whiten @ torch.cat([-filtered.innovations[..., None], spread], -1)

    by_noise = sde.noise_slopes(moments)
    matrix = torch.zeros_like(flatten(sde)).diag()
    noises = torch.tensor([0, *range(size, len(matrix))], device=matrix.device)
    matrix[noises[:, None], noises] = gram(by_noise[..., 1:, :].flatten(0, 3))

    by_ends = (whiten @ _influence(filtered, flow)).flatten(1, 2).float()
    by_noise = by_noise[..., 0, :].flatten(1, 2).float()
    length, kept = by_ends.shape[1], -(-rows // len(windows))
    if 1.2 * kept < length:
        signs = torch.randn(len(windows), kept, length, generator=generator).sign()
        mixture = signs.to(by_ends) / kept**0.5
        by_ends, by_noise = mixture @ by_ends, mixture @ by_noise
    count = max(1, BLOCK // (length * size))
    jacobian = [
        sde.join(by_ends[part] @ flow[part].sensitivities(sde).flatten(1, 2), by_noise[part])
        for part in (slice(first, first + count) for first in range(0, len(windows), count))
    ]
    return matrix + gram(torch.cat(jacobian).flatten(0, 1))


def _whitening(windows: Windows, filtered: Filtered, tails: float) -> Tensor:
    """Matrices (W, L, d, d) that make the innovations standard, and discount the outlying."""
    trust = (tails + windows.observed.shape[2]) / (tails + filtered.distances)
    scale = ((windows.gaps > 0) * trust.clamp(max=1)).sqrt()
    root = torch.linalg.cholesky_ex(filtered.precisions).L.mT.nan_to_num(0, 0, 0)
    return scale[..., None, None] * root


def _influence(filtered: Filtered, flow: Flow) -> Tensor:
    """How the ends of a window's paths (L d) move each of its predictions: (W, L, d, L d).

    A prediction lives on in the state's estimate, as far as the observation does not replace it.
    """
    count, length, dimension = filtered.starts.shape
    identity = torch.eye(length * dimension).to(filtered.starts)
    influence, transfer = identity.view(length, dimension, -1).repeat(count, 1, 1, 1), flow.transfer
    for gap in range(1, length):
        last = influence[:, gap - 1]
        influence[:, gap] += transfer[:, gap] @ (last - filtered.gains[:, gap - 1] @ last)
    return influence
