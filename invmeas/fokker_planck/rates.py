"""Finite-volume schemes: from the speed and the diffusion at each face to the rates of hopping."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.mesh import Mesh


def _upwind(drift: Tensor, diffusive: Tensor) -> Tensor:
    """max(u, 0)/h + D/h^2. First order, as it adds |u| h/2 to the diffusion."""
    return drift.abs().add_(drift).add_(diffusive)


def _central(drift: Tensor, diffusive: Tensor) -> Tensor:
    """u/2h + ((D/h^2)^4 + (u/2h)^4)^(1/4), which is never negative.

    It is the second-order central flux where diffusion dominates a cell, and blends smoothly into
    upwind where the flow does.
    """
    # Scaling keeps the fourth powers in range, and the root away from its kink at zero.
    scale = torch.maximum(diffusive, drift.abs()).detach()
    still = scale == 0
    unit = scale + still
    powers = (diffusive / unit).square().square() + (drift / unit).square().square() + still
    return drift + torch.where(still, diffusive, scale * powers.sqrt().sqrt())


#: Each gives a hop's rate from its `drift` u/2h and its `diffusive` rate D/h^2.
SCHEMES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"upwind": _upwind, "central": _central}


def edge_rates(mesh: Mesh, speed: Tensor, diffusion: Any, scheme: str) -> Tensor:
    """The rates (..., 2, E) forth and back along each edge, for the `speed` (..., E) across it.

    `diffusion` is a scalar, a vector (d,), a matrix (d, d), or a function from points (n, d) to
    matrices (n, d, d). A hop uses the matrix of the cell it leaves, which gives Ito's
    `div div (D rho)`. Where the edges cannot make up the matrix, the shortfall is extra diffusion.
    """
    if scheme not in SCHEMES:
        raise InputError(f"Unknown scheme {scheme!r}. Choose one of {', '.join(SCHEMES)}.")
    return SCHEMES[scheme](speed.unsqueeze(-2) * mesh.carriers, _diffusive_rates(mesh, diffusion))


def _diffusive_rates(mesh: Mesh, diffusion: Any) -> Tensor:
    if isinstance(diffusion, int | float):
        return mesh.unit_rates * diffusion
    matrices = diffusion_matrices(mesh, diffusion)
    conductance = mesh.conductances(matrices[mesh.edges] if callable(diffusion) else matrices[0])
    return mesh.apertures * conductance.where(conductance >= 0, 0)


def diffusion_matrices(mesh: Mesh, diffusion: Any) -> Tensor:
    """Any form of `diffusion` as one matrix (1, d, d), or as one for each cell (N, d, d)."""
    dimension, device = mesh.dimension, mesh.centres.device
    if callable(diffusion):
        matrices = as_tensor(diffusion(mesh.centres), device)
        if matrices.shape != (mesh.size, dimension, dimension):
            raise InputError(
                f"The diffusion function must return shape {(mesh.size, dimension, dimension)} "
                f"for {mesh.size} points, not {tuple(matrices.shape)}."
            )
        return matrices
    matrix = as_tensor(diffusion, device)
    if matrix.shape == (dimension, dimension):
        return matrix[None]
    if matrix.shape in [(), (1,), (dimension,)]:
        return matrix.expand(1, dimension).diag_embed()
    raise InputError(
        f"diffusion must be a number, {dimension} numbers or a {dimension} x {dimension} matrix, "
        f"not of shape {tuple(matrix.shape)}."
    )
