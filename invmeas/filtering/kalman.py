"""The extended Kalman filter over many short windows of a record at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.dataset import Dataset, longest_gap
from invmeas.dynamics import SDE
from invmeas.filtering.flow import Flow

# The variance that the integrator's own error is allowed, and a flexible velocity's too. Trusting
# exact data further only narrows the valleys that the optimizer has to follow.
FLOOR, FLEXIBLE_FLOOR = 1e-6, 5e-5
ROUNDING = 1e-6  # the share of a variance that covers the single precision of the paths


@dataclass(frozen=True, eq=False)
class Windows:
    """W stretches of L + 1 observations each."""

    observed: Tensor  # (W, L + 1, d)
    gaps: Tensor  # (W, L), zero where the next observation does not follow from the last

    def __len__(self) -> int:
        return len(self.gaps)

    def __getitem__(self, rows: Tensor | slice) -> "Windows":
        return Windows(self.observed[rows], self.gaps[rows])

    @staticmethod
    def cut(dataset: Dataset, stride: int, length: int, count: int) -> "Windows":
        """Up to `count` windows of every `stride`-th row, from all offsets and in random order."""
        rows, device = len(dataset.timed_rows), dataset.states.device
        blocks = -(-rows // (stride * length))
        chosen = dataset.choose(blocks * stride, count)
        chosen = chosen[torch.randperm(len(chosen), generator=dataset.generator()).to(device)]
        firsts = chosen // stride * stride * length + chosen % stride
        index = firsts[:, None] + stride * torch.arange(length + 1, device=device)
        beyond, index = index >= rows, dataset.timed_rows[index.clamp(max=rows - 1)]
        gaps = dataset.gaps(index[:, :-1], index[:, 1:]).masked_fill(beyond[:, 1:], torch.nan)
        gaps = gaps.where(gaps <= longest_gap(gaps), 0)
        return Windows(dataset.states[index], gaps)[gaps.any(1)]


@dataclass(frozen=True, eq=False)
class Filtered:
    """The filter's account of each gap."""

    starts: Tensor  # (W, L, d): the best estimate of the state where the gap opens
    doubts: Tensor  # (W, L, d, d): its covariance
    innovations: Tensor  # (W, L, d): the observation that closes it, less its prediction
    covariances: Tensor  # (W, L, d, d) of the innovations
    precisions: Tensor  # their inverses
    gains: Tensor  # (W, L, d, d)

    @property
    def distances(self) -> Tensor:
        """The innovations' squared Mahalanobis lengths, (W, L)."""
        weighted = self.precisions @ self.innovations[..., None]
        return (self.innovations * weighted[..., 0]).sum(-1)


def kalman(sde: SDE, windows: Windows, flow: Flow, ends: Tensor) -> Filtered:
    """Filter each window from a flat prior. After a break, the filter starts afresh."""
    variance = sde.sensor() + (FLEXIBLE_FLOOR if sde.velocity.flexible else FLOOR)
    sensor, identity = variance.diag(), torch.ones_like(variance).diag()
    mean, covariance, account = windows.observed[:, 0], sensor.expand(len(windows), -1, -1), []
    columns = (
        flow.anchors,
        ends,
        flow.transfer,
        flow.spreading(sde) * (1 + ROUNDING * identity),
        windows.observed[:, 1:],
        windows.gaps[..., None, None] > 0,
    )
    for anchor, end, carrier, forcing, observed, linked in zip(
        *(column.transpose(0, 1).contiguous() for column in columns), strict=True
    ):
        innovation = observed - end - (carrier @ (mean - anchor)[..., None])[..., 0]
        expected = carrier @ covariance @ carrier.mT + forcing + sensor
        precision = torch.linalg.inv_ex(expected).inverse
        gain = identity - linked * variance[:, None] * precision
        account.append((mean, covariance, innovation, expected, precision, gain))
        mean = observed - innovation + (gain @ innovation[..., None])[..., 0]
        covariance = gain * variance
    return Filtered(*(torch.stack(column, 1) for column in zip(*account, strict=True)))


def smoothed(filtered: Filtered, windows: Windows, flow: Flow) -> Tensor:
    """The state where each gap opens, given the whole window (Bryson and Frazier), (W, L, d)."""
    pull = torch.zeros_like(filtered.starts[:, 0, :, None])
    surprises = filtered.precisions @ filtered.innovations[..., None]
    starts, transfer = filtered.starts.clone(), flow.transfer
    for gap in reversed(range(starts.shape[1])):
        pull = surprises[:, gap] + pull - filtered.gains[:, gap].mT @ pull
        pull = transfer[:, gap].mT @ pull * (windows.gaps[:, gap, None, None] > 0)
        starts[:, gap] += (filtered.doubts[:, gap] @ pull)[..., 0]
    return starts
