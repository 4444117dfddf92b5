"""Carry masses forward in time: exp(t K) applied to a vector, for a generator K of any stiffness.

The exponential is taken in the Krylov space of the implicit Euler step `(I - K/rate)^-1`, which
needs one factorization and a few dozen solves however fine the mesh is.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from invmeas.errors import SolveError
from invmeas.fokker_planck.mesh import Mesh
from invmeas.fokker_planck.steady import SteadyState

TOLERANCE = 1e-10  # of the total mass, in each stride
STEPS_PER_STRIDE = 20  # the implicit step is this much shorter than the time it helps to cover
MAX_VECTORS = 60
MAX_HALVINGS = 20


def evolve(mesh: Mesh, rates: Tensor, mass: Tensor, times: Tensor) -> Iterator[Tensor]:
    """The masses (N,) at each of the rising `times`, from `mass` that sums to one at time zero."""
    chain, rate = None, math.nan
    for remaining in times.diff(prepend=times.new_zeros(1)).tolist():
        stride, halvings = remaining, 0
        while remaining > 0:
            stride = min(stride, remaining)
            if chain is None or not 0.7 < rate * stride / STEPS_PER_STRIDE < 1.4:
                rate = STEPS_PER_STRIDE / stride
                chain = SteadyState(mesh, rates, rate)
            advanced = _advance(chain, rate, mass, stride)
            if advanced is not None:
                mass, remaining, stride, halvings = advanced, remaining - stride, 1.1 * stride, 0
            elif halvings < MAX_HALVINGS:
                stride, halvings = stride / 2, halvings + 1
            else:
                raise SolveError(f"The evolution does not converge, even over a time of {stride}.")
        yield mass


def _advance(chain: SteadyState, rate: float, mass: Tensor, duration: float) -> Tensor | None:
    """The masses after `duration`, or None if that is too long for a `chain` of this `rate`."""
    # The Krylov vectors sum to zero, so that the total is exact and no mode lasts for ever.
    drift = rate * chain.displacement(mass) + chain.mass - mass
    size = drift.norm().item()
    if size == 0:
        return mass
    basis = mass.new_empty(MAX_VECTORS + 1, len(mass))
    projection = mass.new_zeros(MAX_VECTORS + 1, MAX_VECTORS)
    basis[0], previous = drift / size, mass + math.inf
    for count in range(1, MAX_VECTORS + 1):
        vector = rate * chain.displacement(basis[count - 1])
        for _ in range(2):  # a second pass restores the orthogonality that rounding took
            overlaps = basis[:count] @ vector
            vector -= overlaps @ basis[:count]
            projection[:count, count - 1] += overlaps
        projection[count, count - 1] = length = vector.norm()
        change = _integral(projection[:count, :count], rate * duration)
        estimate = mass + size * change @ basis[:count]
        if (estimate - previous).abs().sum() < TOLERANCE or length < 1e-14:
            positive = estimate.clamp_min(0)
            return positive / positive.sum() if positive.sum() < 1 + 10 * TOLERANCE else None
        basis[count], previous = vector / length, estimate
    return None


def _integral(step: Tensor, steps: float) -> Tensor:
    """The first column of `(exp(steps (I - S^-1)) - I) (S - I)^-1`, for the implicit step S.

    With G = I - S^-1 that is the integral of `exp(s G) S^-1` up to `steps`, which one exponential
    of a bordered matrix gives without dividing by G.
    """
    inverse = torch.linalg.inv_ex(step).inverse
    bordered = step.new_zeros(len(step) + 1, len(step) + 1)
    bordered[:-1, :-1] = torch.eye(len(step)).to(step) - inverse
    bordered[:-1, -1] = inverse[:, 0]
    return torch.linalg.matrix_exp(steps * bordered)[:-1, -1]
