"""Entropic optimal transport on a box, one axis at a time.

The divergence `OT(a, b) - OT(a, a)/2 - OT(b, b)/2` cancels the bias of the entropy, and tends to
W2^2 as the temperature falls. Potentials are kept in units of the temperature.
"""

import math

import torch
from torch import Tensor

from invmeas.errors import InputError, SolveError
from invmeas.fokker_planck import Grid, Mesh, TrimmedGrid

# The longest side squared, over the temperature. With exp(-600) still a float64, the sums over an
# axis can be plain matrix products. Detail under about 3% of that side is smoothed.
SHARPNESS = 600
MEMORY = 12  # past iterates that Anderson's extrapolation combines
MAX_ITERATIONS = 20_000


class Sinkhorn:
    """Transport between masses on one mesh, each problem starting from the last one's answer."""

    def __init__(self, mesh: Mesh, tolerance: float) -> None:
        grid = mesh.grid if isinstance(mesh, TrimmedGrid) else mesh
        if not isinstance(grid, Grid):
            raise InputError(
                f"The w2 loss needs a box grid, not a {type(mesh).__name__} mesh. "
                "Choose kl, js or l2."
            )
        self.mesh, self._shape, self._tolerance = mesh, grid.shape, tolerance
        self._temperature = grid.bounds.diff().max().item() ** 2 / SHARPNESS
        axes = [
            width * torch.arange(cells).to(width)
            for cells, width in zip(grid.shape, grid.widths, strict=True)
        ]
        self._kernels = [torch.exp(-((x[:, None] - x) ** 2) / self._temperature) for x in axes]
        self._across = self._within_mass = self._within_target = grid.centres.new_zeros(grid.size)

    def divergence(self, mass: Tensor, target: Tensor) -> Tensor:
        """Its gradient in each measure is that measure's potential, so no iteration is recorded."""
        if isinstance(self.mesh, TrimmedGrid):
            mass, target = self.mesh.spread(mass).flatten(), self.mesh.spread(target).flatten()
        mass, target = mass / mass.sum(), target / target.sum()
        first, second = mass.detach().clamp_min(1e-200), target.detach().clamp_min(1e-200)
        self._within_mass = self._symmetric(first, self._within_mass)
        self._within_target = self._symmetric(second, self._within_target)
        potential, self._across = self._transport(first, second, self._across)
        return self._temperature * (
            mass @ (potential - self._within_mass) + target @ (self._across - self._within_target)
        )

    def _conjugate(self, exponent: Tensor) -> Tensor:
        """`-log sum_y exp(exponent(y) - |x - y|^2 / temperature)` for each cell x."""
        for kernel in self._kernels:
            lines = exponent.view(len(kernel), -1).T  # the axis just summed over moves to the end
            peak = lines.amax(1, keepdim=True)
            exponent = ((lines - peak).clamp_min_(-700).exp_() @ kernel).log_().add_(peak)
        return exponent.neg_().flatten()

    def _symmetric(self, mass: Tensor, potential: Tensor) -> Tensor:
        """The potential from a measure to itself. Averaging at least halves its error."""
        log_mass = mass.log()
        for _ in range(MAX_ITERATIONS):
            change = self._conjugate(log_mass + potential) - potential
            potential = potential + change / 2
            if not mass @ change.abs() > self._tolerance:
                break
        return potential

    def _transport(self, mass: Tensor, target: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        """The potentials of `mass` and `target`, from a `guess` at the second.

        Sinkhorn's iteration with Anderson's extrapolation, which is undone if the dual value falls.
        """
        log_mass, log_target, weights = mass.log(), target.log(), target.sqrt()
        images, residuals = mass.new_empty(2, MEMORY, len(mass))
        best, count = -math.inf, 0
        for _ in range(MAX_ITERATIONS):
            potential = self._conjugate(log_target + guess)
            value = (mass @ potential + target @ guess).item()
            if count > 1 and not value >= best - 1e-12:
                guess, count = images[(count - 1) % MEMORY].clone(), 0
                continue
            image = self._conjugate(log_mass + potential)
            change = image - guess
            if not target @ change.abs() > self._tolerance:
                return potential, image
            images[count % MEMORY], residuals[count % MEMORY] = image, weights * change
            best, count = value, count + 1
            guess = _least_mixture(residuals[:count]) @ images[:count]
        raise SolveError(
            f"Sinkhorn's iteration missed its tolerance {self._tolerance} after {MAX_ITERATIONS} "
            "steps. Choose the kl or js loss."
        )


def _least_mixture(residuals: Tensor) -> Tensor:
    """The coefficients, summing to one, of the shortest combination of the rows."""
    gram = residuals @ residuals.T
    gram.diagonal().mul_(1 + 1e-8)
    coefficients = torch.linalg.solve(gram, torch.ones_like(gram[0]))
    return coefficients / coefficients.sum()
