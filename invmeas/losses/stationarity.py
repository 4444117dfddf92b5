"""Stationarity without a mesh: under the data, E[v . grad f + D : hess f] = 0 for every f."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.losses.evidence import Evidence
from invmeas.losses.objective import Objective
from invmeas.velocity import Dynamics

CHUNK = 4096
LATTICE = 0.03  # samples closer than this are merged, which adds no bias that data could show


class Stationarity(Objective):
    """n g^T C^-1 g / 2, for the mean g and second moment C of Lf over Fourier features f.

    C follows the parameters (continuously updated moments), so the loss has no preferred speed and
    sampling noise does not shrink the currents. It is the maximum over combinations F of the
    features of n E[LF - (LF)^2 / 2], and that form gives its gradient. `slack` adds to C the
    share of the squared speed that counts as the model's own error.

    At most `budget` points are used, with `features` features for 1, 2 and more dimensions.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        evidence: Evidence,
        *,
        budget: int,
        features: list[int],
        slack: float,
    ) -> None:
        super().__init__(dynamics, evidence)
        self.slack = slack
        self.points, self.weights, self.count = _condensed(evidence, budget)
        self.count /= evidence.memory
        waves = min(features[min(evidence.dimension, 3) - 1], max(8, int(self.count) // 8)) // 2
        draws = torch.randn(waves, evidence.dimension, generator=evidence.generator())
        sizes = torch.logspace(math.log10(0.3), math.log10(4), waves)[:, None]
        frequencies = (sizes * draws / draws.norm(dim=1, keepdim=True)).to(self.points.device)
        phases = self.points.float() @ frequencies.T
        # Single precision halves the cost, and errors in F change the loss only to second order.
        self.values = torch.cat([phases.cos(), phases.sin()], 1)  # f
        self.turned = torch.cat([-phases.sin(), phases.cos()], 1)  # grad f = turned * frequency
        self.frequencies = frequencies.repeat(2, 1)
        self.squares = (self.frequencies[:, :, None] * self.frequencies[:, None]).flatten(1)
        alike = (self.frequencies @ self.frequencies.T).double()
        gram = alike * (self.turned.T @ (self.weights.float()[:, None] * self.turned))
        self.gram = gram + 1e-2 * gram.diagonal().diag()

    @staticmethod
    def suits(evidence: Evidence, dynamics: Dynamics) -> bool:
        """Delay coordinates are too rough a Markov state for so exact a test."""
        return not evidence.delayed

    def loss(self) -> Tensor:
        velocity, diffusion = self._coefficients()
        pace = self._pace(velocity, diffusion)
        with torch.no_grad():
            mean, root = self._moments(velocity, diffusion, pace)
            best = torch.cholesky_solve(mean[:, None], root)
        gradient = self.turned @ (best.float() * self.frequencies)
        hessian = -self.values @ (best.float() * self.squares)
        generated = (velocity * gradient).sum(1) + (diffusion * hessian).sum(1)
        gain = self.weights @ (generated - generated.square() / 2)
        return self.count * (gain - self.slack * pace * (best.T @ self.gram @ best)[0, 0] / 2)

    def curvature(self) -> Tensor:
        dynamics, weights = self.dynamics, self.weights.float()[:, None]
        velocity, diffusion = self._coefficients()
        _, root = self._moments(velocity, diffusion, self._pace(velocity, diffusion))
        by_drift = velocity.new_zeros(len(root), dynamics.drift_size)
        frequencies = self.frequencies[:, dynamics.learned, None]
        parts = (tensor.split(CHUNK) for tensor in (self.points, self.turned, weights))
        for points, turned, share in zip(*parts, strict=True):
            slopes = dynamics.slopes(points.float())
            summed = ((share * turned).T @ slopes.flatten(1)).unflatten(1, slopes.shape[1:])
            by_drift += (frequencies * summed).sum(1)

        jacobian = dynamics.jacobian(self.points) if dynamics.sensor().any() else None
        slopes = dynamics.noise_slopes(lambda: self._spreading(jacobian))
        slopes = (weights[..., None] * slopes).float()
        summed = (self.values.T @ slopes.flatten(1)).unflatten(1, slopes.shape[1:])
        by_noise = -(self.squares[..., None] * summed).sum(1) / float(dynamics.rate)
        joined = dynamics.join(by_drift / dynamics.rate, by_noise.double())
        whitened = torch.linalg.solve_triangular(root, joined, upper=False)
        return self.count * whitened.T @ whitened

    def _coefficients(self) -> tuple[Tensor, Tensor]:
        """v (n, d) and the flattened D, over the rate."""
        dynamics, rate = self.dynamics, self.dynamics.rate.detach()
        jacobian = dynamics.jacobian(self.points) if dynamics.sensor().any() else None
        return dynamics.drift(self.points) / rate, self._spreading(jacobian) / rate

    def _spreading(self, jacobian: Tensor | None) -> Tensor:
        """D as the samples show it, (n or 1, d d).

        To first order, samples with sensor noise of variance R are stationary for D - (dv/dx) R.
        """
        diffusion = self.dynamics.diffusion_at(self.points)
        if jacobian is not None:
            diffusion = diffusion - jacobian * self.dynamics.sensor()
        return diffusion.reshape(-1, self.evidence.dimension**2)

    def _pace(self, velocity: Tensor, diffusion: Tensor) -> Tensor:
        return self.weights @ velocity.square().sum(1) + diffusion.square().sum(1).mean()

    def _moments(self, velocity: Tensor, diffusion: Tensor, pace: Tensor) -> tuple[Tensor, Tensor]:
        """g, and the Cholesky factor of C."""
        mean, second = torch.zeros_like(self.gram[0]), self.slack * pace * self.gram
        roots = self.weights.sqrt()[:, None]
        columns = roots * velocity, roots * diffusion, roots, self.turned, self.values
        parts = (column.float().split(CHUNK) for column in columns)
        for carried, spread, root, turned, values in zip(*parts, strict=True):
            generated = (carried @ self.frequencies.T).mul_(turned)
            generated.addcmul_(spread @ self.squares.T, values, value=-1)
            mean += root[:, 0] @ generated
            second += generated.T @ generated
        root, failed = torch.linalg.cholesky_ex(second)
        if failed:
            raise SolveError("the moments of the stationarity test are singular")
        return mean, root


class Draws(Stationarity):
    """Stationarity of the rows that are as good as independent draws, beside the transitions.

    Those are the untimed rows, and timed ones that are far apart. On the latter it also steadies
    the filter, which is at its most biased there.
    """

    def __init__(self, dynamics: Dynamics, evidence: Evidence, **options: Any) -> None:
        rows, names = self._rows(evidence), ("states", "weights", "times", "record")
        parts = {name: getattr(evidence, name)[rows] for name in names}
        super().__init__(dynamics, replace(evidence, **parts), **options)

    @staticmethod
    def suits(evidence: Evidence, dynamics: Dynamics) -> bool:
        return not evidence.delayed and int(Draws._rows(evidence).sum()) >= 100

    @staticmethod
    def _rows(evidence: Evidence) -> Tensor:
        return evidence.times.isnan() | (evidence.dimension <= 3 and not evidence.dense)


def _condensed(evidence: Evidence, budget: int) -> tuple[Tensor, Tensor, float]:
    """At most `budget` weighted points that stand for the states, and their worth in samples."""
    rows = evidence.choose(len(evidence.states), 2_000_000)
    points, weights = evidence.states[rows], evidence.weights[rows]
    count = float(weights.sum() ** 2 / weights.square().sum())
    if evidence.dimension <= 3:
        lattice = (points / LATTICE).floor().long()
        keys = (lattice * lattice.new_tensor([1, 2**20, 2**40])[: evidence.dimension]).sum(1)
        cells = keys.unique(return_inverse=True)[1]
        if cells.max() < min(budget, len(points) // 2):
            sums = torch.stack([cells.bincount(weights * axis) for axis in points.T], 1)
            weights = cells.bincount(weights)
            return sums / weights[:, None], weights / weights.sum(), count
    rows = evidence.choose(len(points), budget)
    return points[rows], weights[rows] / weights[rows].sum(), count * len(rows) / len(points)
