"""The extended Kalman filter over many short windows of a record at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from invmeas.losses.evidence import Evidence, longest_gap
from invmeas.sde import march
from invmeas.velocity import Dynamics, flatten

CHUNK = 2**14  # points at a time, which keeps the velocity's temporaries in cache
PATHS = 2**11
# The variance that the integrator's own error is allowed, and a flexible velocity's too. Trusting
# exact data further only narrows the valleys that the optimizer has to follow.
FLOOR, FLEXIBLE_FLOOR = 1e-6, 5e-5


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
    def cut(evidence: Evidence, stride: int, length: int, count: int) -> "Windows":
        """Up to `count` windows of every `stride`-th row, from all offsets and in random order."""
        rows, device = len(evidence.timed_rows), evidence.states.device
        blocks = -(-rows // (stride * length))
        chosen = evidence.choose(blocks * stride, count)
        chosen = chosen[torch.randperm(len(chosen), generator=evidence.generator()).to(device)]
        firsts = chosen // stride * stride * length + chosen % stride
        index = firsts[:, None] + stride * torch.arange(length + 1, device=device)
        beyond, index = index >= rows, evidence.timed_rows[index.clamp(max=rows - 1)]
        gaps = evidence.gaps(index[:, :-1], index[:, 1:]).masked_fill(beyond[:, 1:], torch.nan)
        gaps = gaps.where(gaps <= longest_gap(gaps), 0)
        return Windows(evidence.states[index], gaps)[gaps.any(1)]


@dataclass(frozen=True, eq=False)
class Flow:
    """Noise-free paths over each gap of some windows, and the flow linearised along them."""

    nodes: Tensor  # (W, L, S + 1, d), from the anchors to the ends
    carriers: Tensor  # (W, L, d, S + 1, d): how a nudge at each node moves the end
    shares: Tensor  # (W, L, S + 1): the time that each node stands for, by Simpson's rule
    parameters: Tensor  # at which the paths were run

    def __getitem__(self, rows: slice) -> "Flow":
        return Flow(self.nodes[rows], self.carriers[rows], self.shares[rows], self.parameters)

    @staticmethod
    @torch.no_grad()
    def run(dynamics: Dynamics, anchors: Tensor, gaps: Tensor, steps: int) -> "Flow":
        """From `anchors` (W, L, d) over `gaps` (W, L), in an even number of `steps`."""
        dimension = anchors.shape[-1]
        nodes = anchors.new_empty(gaps.numel(), steps + 1, dimension)
        carriers = anchors.new_empty(gaps.numel(), dimension, steps + 1, dimension)
        parts = anchors.flatten(0, 1), gaps.reshape(-1, 1), nodes, carriers
        for start, gap, at, carried in zip(*(p.split(PATHS) for p in parts), strict=True):
            path = [start, *march(dynamics.drift, start, gap, steps)]
            torch.stack(path, 1, out=at)
            carried.copy_(_carriers(dynamics, path, gap[:, 0] / steps).permute(3, 1, 0, 2))
        simpson = anchors.new_tensor([1, *[4, 2] * (steps // 2 - 1), 4, 1]) / (3 * steps)
        return Flow(
            nodes.unflatten(0, gaps.shape),
            carriers.unflatten(0, gaps.shape),
            gaps[..., None] * simpson,
            flatten(dynamics),
        )

    def ends(self, dynamics: Dynamics, gaps: Tensor) -> Tensor:
        """Where the anchors go under the present parameters, (W, L, d), differentiably."""
        return _Ends.apply(self, dynamics, gaps, *dynamics.parameters())

    def sensitivities(self, dynamics: Dynamics) -> Tensor:
        """d ends / d parameters of the drift, (W, L, d, drift_size)."""
        pulled = [
            dynamics.pullback(nodes, carriers * shares[:, None, :, None])
            for nodes, carriers, shares in self.chunks(CHUNK // 8)
        ]
        return torch.cat(pulled).unflatten(0, self.nodes.shape[:2])

    def spreading(self, dynamics: Dynamics) -> Tensor:
        """The covariance that the forcing builds up over each gap, (W, L, d, d)."""
        covariances = []
        for nodes, carriers, shares in self.chunks(4 * CHUNK):
            root = dynamics.root(nodes.flatten(0, 1))
            if root.ndim == 2:
                kicks = carriers @ root
            else:
                kicks = (carriers.transpose(1, 2) @ root.unflatten(0, shares.shape)).transpose(1, 2)
            weighted = kicks * (2 * shares)[:, None, :, None]
            covariances.append(weighted.flatten(2) @ kicks.flatten(2).mT)
        return torch.cat(covariances).unflatten(0, self.nodes.shape[:2])

    def chunks(self, points: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Nodes, carriers and shares of a few gaps at a time."""
        size = max(1, points // self.nodes.shape[2])
        parts = (p.flatten(0, 1).split(size) for p in (self.nodes, self.carriers, self.shares))
        return zip(*parts, strict=True)


def _carriers(dynamics: Dynamics, path: list[Tensor], step: Tensor) -> Tensor:
    """d end / d node for each node of n paths, as (nodes, d, d, n), by Magnus's method of order 4.

    With the paths on the last axis and in single precision, these small products vectorise.
    """
    slopes = [
        (dynamics.jacobian(point) * step[:, None, None]).permute(1, 2, 0).float().contiguous()
        for point in path
    ]
    bends = [a + c - 2 * b for a, b, c in zip(slopes, slopes[1:], slopes[2:], strict=False)]
    bends = [bends[0], *bends, bends[-1]]
    identity = torch.eye(path[0].shape[1], device=step.device)
    backwards = [identity[..., None].repeat(1, 1, len(step))]
    for node in reversed(range(len(path) - 1)):
        before, after = slopes[node : node + 2]
        exponent = (before + after).sub_(bends[node] + bends[node + 1], alpha=1 / 12).div_(2)
        _add_product(exponent, after, before, 1 / 12)
        _add_product(exponent, before, after, -1 / 12)
        product = backwards[-1]
        for order in (4, 3, 2, 1):  # times the exponential's series, by Horner's rule
            product = _add_product(backwards[-1].clone(), product, exponent, 1 / order)
        backwards.append(product.clamp_(-1e3, 1e3))
    return torch.stack(backwards[::-1]).nan_to_num_(0)


def _add_product(total: Tensor, left: Tensor, right: Tensor, factor: float) -> Tensor:
    """total += factor left right, for matrices (d, d, n)."""
    for column, row in zip(left[:, :, None].unbind(1), right, strict=True):
        total.addcmul_(column, row, value=factor)
    return total


class _Ends(torch.autograd.Function):
    """The paths' ends. The gradient is the adjoint integral along the stored paths."""

    @staticmethod
    def forward(ctx: Any, flow: Flow, dynamics: Dynamics, gaps: Tensor, *_: Tensor) -> Tensor:
        ctx.flow, ctx.dynamics = flow, dynamics
        if torch.equal(flow.parameters, flatten(dynamics)):
            return flow.nodes[:, :, -1].clone()
        anchors, steps = flow.nodes[:, :, 0], flow.nodes.shape[2] - 1
        starts = anchors.flatten(0, 1).split(PATHS)
        ends = []
        for start, gap in zip(starts, gaps.reshape(-1, 1).split(PATHS), strict=True):
            ends.append([*march(dynamics.drift, start, gap, steps)][-1])
        return torch.cat(ends).view(anchors.shape)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        flow, dynamics = ctx.flow, ctx.dynamics
        nudges = (upstream[:, :, None] @ flow.carriers.flatten(3)).view(flow.nodes.shape)
        nudges = (nudges * flow.shares[..., None]).flatten(0, 2)
        total = upstream.new_zeros(len(flow.parameters))
        for nodes, nudge in zip(
            flow.nodes.flatten(0, 2).split(CHUNK), nudges.split(CHUNK), strict=True
        ):
            with torch.enable_grad():
                total += dynamics.gradient((dynamics.drift(nodes) * nudge).sum())
        parameters = list(dynamics.parameters())
        parts = total.split([parameter.numel() for parameter in parameters])
        return None, None, None, *map(Tensor.view_as, parts, parameters)


@dataclass(frozen=True, eq=False)
class Filtered:
    """The filter's account of each gap."""

    starts: Tensor  # (W, L, d): the best estimate of the state where the gap opens
    doubts: Tensor  # (W, L, d, d): its covariance
    innovations: Tensor  # (W, L, d): the observation that closes it, less its prediction
    covariances: Tensor  # (W, L, d, d) of the innovations
    precisions: Tensor  # their inverses
    gains: Tensor  # (W, L, d, d)


def kalman(dynamics: Dynamics, windows: Windows, flow: Flow, ends: Tensor) -> Filtered:
    """Filter each window from a flat prior. After a break, the filter starts afresh."""
    variance = dynamics.sensor() + (FLEXIBLE_FLOOR if dynamics.velocity.flexible else FLOOR)
    sensor, identity = variance.diag(), torch.ones_like(variance).diag()
    mean, covariance, account = windows.observed[:, 0], sensor.expand(len(windows), -1, -1), []
    columns = (
        flow.nodes[:, :, 0],
        ends,
        flow.carriers[:, :, :, 0],
        flow.spreading(dynamics),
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
    starts = filtered.starts.clone()
    for gap in reversed(range(starts.shape[1])):
        pull = surprises[:, gap] + pull - filtered.gains[:, gap].mT @ pull
        pull = flow.carriers[:, gap, :, 0].mT @ pull * (windows.gaps[:, gap, None, None] > 0)
        starts[:, gap] += (filtered.doubts[:, gap] @ pull)[..., 0]
    return starts
