"""Noise-free paths across the gaps of a record, and the model linearised along them.

Paths are run in single precision, which is twice as quick and far finer than any noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from invmeas.dynamics import SDE, Integrator, by_columns, flatten, with_inputs
from invmeas.dynamics.integrate import inputs_within
from invmeas.filtering.windows import Windows

PATHS, POINTS = 2**12, 2**13  # at a time, which keeps the velocity's temporaries in cache
LARGEST_GROWTH = 1e3  # of a nudge along a path


@dataclass(frozen=True, eq=False)
class Flow:
    """For W windows of L gaps each, paths of S steps that start at an anchor.

    A transition matrix says how a nudge at a node moves the path's end. Each is stored times the
    root of its node's share of the gap, so that the products of two add up to an integral.
    """

    anchors: Tensor  # (W, L + 1, d)
    nodes: Tensor  # (W, L, S + 1, d + k): the states, each followed by its drivers
    drivers: Tensor  # (W, L, 2 S + 1, k), at every half step
    gaps: Tensor  # (W, L)
    matrices: Tensor  # (W, L, d, S + 1, d): d end_i / d node_sj at [j, s, i]
    root_shares: Tensor  # (S + 1,), by Simpson's rule
    parameters: Tensor  # at which the paths were run

    @staticmethod
    @torch.no_grad()
    def run(sde: SDE, windows: Windows, anchors: Tensor, steps: int) -> "Flow":
        """From `anchors` (W, L + 1, d) across the windows' gaps, in an even number of `steps`."""
        anchors, integrator = anchors.float(), Integrator(sde.bind(torch.float32))
        gaps, dimension, drivers = (
            windows.gaps,
            anchors.shape[-1],
            _drivers(windows, steps, anchors),
        )
        simpson = anchors.new_tensor([1, *[4, 2] * (steps // 2 - 1), 4, 1]) / (3 * steps)
        nodes = anchors.new_empty(*gaps.shape, steps + 1, dimension + drivers.shape[-1])
        matrices = anchors.new_empty(*gaps.shape, dimension, steps + 1, dimension)
        parts = _batches(PATHS, anchors[:, :-1], gaps, drivers, nodes, matrices)
        for start, gap, driving, at, carried in parts:
            path = [start, *_march(integrator, start, gap, driving)]
            if driving.numel():
                path = list(map(with_inputs, path, driving[:, ::2].unbind(1)))
            columns = torch.stack([node.T for node in path], 1)
            slopes = _slopes(sde, columns).mul_(gap.float() / steps)
            at.copy_(columns.permute(2, 1, 0))
            weighted = _transition_matrices(slopes).mul_(simpson.sqrt()[:, None, None])
            carried.view(len(gap), -1).copy_(weighted.view(-1, len(gap)).T)
        return Flow(anchors.double(), nodes, drivers, gaps, matrices, simpson.sqrt(), flatten(sde))

    def __getitem__(self, some: slice) -> "Flow":
        parts = self.anchors, self.nodes, self.drivers, self.gaps, self.matrices
        return Flow(*(part[some] for part in parts), self.root_shares, self.parameters)  # type: ignore[call-arg]

    @property
    def transitions(self) -> Tensor:
        """d end / d anchor, (W, L, d, d)."""
        return self.matrices[:, :, :, 0].mT.double() / self.root_shares[0]

    def exact(self, sde: SDE) -> "Flow":
        """For an affine drift, with its transition matrices at the present parameters.

        They are differentiable, so the filter's gains follow the drift as they do in truth.
        """
        gaps, kinds = self.gaps.float().unique(return_inverse=True)
        steps, slope = len(self.root_shares) - 1, sde.jacobian(self.nodes[0, :1, 0].double())[0]
        powers = [torch.eye(len(slope)).to(slope).expand(len(gaps), -1, -1)]
        step = torch.linalg.matrix_exp(gaps[:, None, None] / steps * slope)
        for _ in range(steps):
            powers.append(powers[-1] @ step)
        matrices = torch.stack(powers[::-1], 1).float() * self.root_shares[:, None, None]
        return replace(self, matrices=matrices.permute(0, 3, 1, 2).contiguous()[kinds])

    def ends(self, sde: SDE) -> Tensor:
        """Where the anchors go under the present parameters, (W, L, d), differentiably."""
        return _Ends.apply(self, sde, *sde.parameters())

    def sensitivities(self, sde: SDE) -> Tensor:
        """d ends / d parameters of the drift, (W, L, d, m), in single precision."""
        pulled = [
            sde.pullback(nodes, matrices.transpose(1, 3) * self._weights(gaps)[:, None])
            for nodes, gaps, matrices in self._batches(POINTS // 4)
        ]
        return torch.cat(pulled).unflatten(0, self.gaps.shape)

    def gradient(self, sde: SDE, pulls: Tensor) -> Tensor:
        """Of `pulls` (W, L, d) times the ends, by an adjoint integral along the paths."""
        total = torch.zeros_like(self.parameters)
        for nodes, gaps, matrices, pull in self._batches(2 * POINTS, pulls.float()):
            adjoint = (pull[:, None] @ matrices.flatten(1, 2).mT).view(matrices.shape[:3])
            adjoint = (adjoint * self._weights(gaps).mT).transpose(0, 1).flatten(1).T
            with torch.enable_grad():
                drift = sde.bind(torch.float32)(by_columns(nodes.flatten(0, 1)))
                if drift.requires_grad:  # a stage may hold the drift, and fit only the noises
                    total += sde.gradient((drift * adjoint).sum())
        return total

    def spreading(self, sde: SDE) -> Tensor:
        """The covariance that the process noise builds up over each gap, (W, L, d, d).

        It is the integral of 2 C D C^T along the path, for the transition matrices C.
        """
        covariances = []
        for nodes, gaps, matrices in self._batches(8 * POINTS):
            diffusion = (sde.diffusion_at(nodes.flatten(0, 1)) / sde.rate).float()
            if diffusion.ndim == 2:
                forced = torch.bmm(diffusion.expand(len(gaps), -1, -1), matrices.flatten(2))
            else:
                diffusion = diffusion.unflatten(0, nodes.shape[:2])
                forced = (diffusion @ matrices.transpose(1, 2)).transpose(1, 2)
            matrices = matrices.flatten(1, 2)
            covariances.append(matrices.mT @ forced.reshape(matrices.shape))
        mean = torch.cat(covariances).double().unflatten(0, self.gaps.shape)
        return (mean + mean.mT) * (sde.rate * self.gaps)[..., None, None]

    def _weights(self, gaps: Tensor) -> Tensor:
        """The factors (n, S + 1, 1) that turn a sum over nodes into an integral over time."""
        return (gaps.float()[:, None] * self.root_shares)[..., None]

    def _batches(self, points: int, *more: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Nodes, gaps, matrices and `more`, of as many paths at a time as have that many nodes."""
        count = max(1, points // self.nodes.shape[2])
        return _batches(count, self.nodes, self.gaps, self.matrices, *more)


class _Ends(torch.autograd.Function):
    """The paths' ends, with the gradient that the stored paths give."""

    @staticmethod
    def forward(ctx: Any, flow: Flow, sde: SDE, *_: Tensor) -> Tensor:
        ctx.flow, ctx.sde = flow, sde
        if torch.equal(flow.parameters, flatten(sde)):
            return flow.nodes[:, :, -1, : flow.anchors.shape[2]].double()
        integrator = Integrator(sde.bind(torch.float32))
        parts = _batches(PATHS, flow.anchors[:, :-1].float(), flow.gaps, flow.drivers)
        ends = [[*_march(integrator, *part)][-1] for part in parts]
        return torch.cat(ends).double().unflatten(0, flow.gaps.shape)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        parameters = list(ctx.sde.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        gradients = ctx.flow.gradient(ctx.sde, upstream).split(sizes)
        return None, None, *map(Tensor.view_as, gradients, parameters)


def _drivers(windows: Windows, steps: int, like: Tensor) -> Tensor:
    """At every half step across each gap, (W, L, 2 steps + 1, k)."""
    if windows.drive is None:
        return like.new_empty(*windows.gaps.shape, 2 * steps + 1, 0)
    inputs = windows.drive.after(windows.rows[:, :-1].flatten())
    values = inputs_within(inputs, windows.gaps.reshape(-1, 1), 2 * steps, like)
    return values.transpose(0, 1).unflatten(0, windows.gaps.shape)


def _march(
    integrator: Integrator, start: Tensor, gaps: Tensor, drivers: Tensor
) -> Iterator[Tensor]:
    inputs = (lambda _: drivers.transpose(0, 1)) if drivers.numel() else None
    return integrator.march(by_columns(start), gaps[:, None], drivers.shape[1] // 2, inputs)


def _batches(count: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Tensors (W, L, ...) in even parts of at most `count` paths."""
    parts = -(-tensors[0].shape[:2].numel() // count)
    return zip(*(tensor.flatten(0, 1).tensor_split(parts) for tensor in tensors), strict=True)


def _slopes(sde: SDE, columns: Tensor) -> Tensor:
    """The drift's Jacobians (nodes, d, d, n) at the points `columns` (d + k, nodes, n)."""
    jacobians = [
        sde.jacobian(part.flatten(1).T).unflatten(0, part.shape[1:]).permute(0, 2, 3, 1)
        for part in columns.split(max(1, POINTS // columns.shape[2]), 1)
    ]
    slopes = columns.new_empty(columns.shape[1], *jacobians[0].shape[1:])
    return torch.cat(jacobians, out=slopes)


def _transition_matrices(slopes: Tensor) -> Tensor:
    """d end_i / d node_sj as (j, s, i, n), from the Jacobians (s, i, j, n) times the step.

    This is Magnus's method of order 4. With the paths on the last axis, its products vectorise.
    """
    nodes, dimension, _, count = slopes.shape
    matrices = slopes.new_empty(dimension, nodes, dimension, count)
    carried = torch.eye(dimension).to(slopes)[..., None].repeat(1, 1, count)
    matrices[:, -1] = carried
    bends = slopes.diff(2, 0)
    for node in reversed(range(nodes - 1)):
        before, after = slopes[node], slopes[node + 1]
        bend = bends[max(node - 1, 0)] + bends[min(node, nodes - 3)]
        exponent = (before + after).sub_(bend, alpha=1 / 12).div_(2)
        _add_product(exponent, after, before, 1 / 12)
        _add_product(exponent, before, after, -1 / 12)
        product = carried
        for order in (4, 3, 2, 1):  # times the exponential's series, by Horner's rule
            product = _add_product(carried.clone(), product, exponent, 1 / order)
        carried = product.clamp_(-LARGEST_GROWTH, LARGEST_GROWTH)
        matrices[:, node] = carried.transpose(0, 1)
    return matrices.nan_to_num_(0)


def _add_product(total: Tensor, left: Tensor, right: Tensor, factor: float) -> Tensor:
    """total += factor left right, for matrices (d, d, n)."""
    for column, row in zip(left[:, :, None].unbind(1), right, strict=True):
        total.addcmul_(column, row, value=factor)
    return total
