"""Finite-volume schemes: from the speed and the diffusion at each face to the rates of hopping."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from invmeas.arrays import as_tensor
from invmeas.errors import InputError
from invmeas.fokker_planck.mesh import Mesh


def _upwind(speed: Tensor, conductance: Tensor) -> Tensor:
    """max(u, 0) + D/h. First order, as it adds |u| h/2 to the diffusion."""
    return (speed.abs() + speed) / 2 + conductance


def _central(speed: Tensor, conductance: Tensor) -> Tensor:
    """u/2 + ((D/h)^4 + (u/2)^4)^(1/4), which is never negative.

    It is the second-order central flux where diffusion dominates a cell, and blends smoothly into
    upwind where the flow does.
    """
    drift = speed / 2
    # Scaling keeps the fourth powers in range, and the root away from its kink at zero.
    scale = torch.maximum(conductance, drift.abs()).detach()
    still = scale == 0
    unit = scale + still
    powers = (conductance / unit).square().square() + (drift / unit).square().square() + still
    return drift + torch.where(still, conductance, scale * powers.sqrt().sqrt())


SCHEMES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"upwind": _upwind, "central": _central}


def edge_rates(mesh: Mesh, speed: Tensor, diffusion: Any, scheme: str) -> Tensor:
    """The rates (2, E) forth and back along each edge, for the `speed` (E,) across its face.

    `diffusion` is a scalar, a vector (d,), a matrix (d, d), or a function from points (n, d) to
    matrices (n, d, d). A hop uses the matrix of the cell it leaves, which gives Ito's
    `div div (D rho)`. Where the edges cannot make up the matrix, the shortfall is extra diffusion.
    """
    if scheme not in SCHEMES:
        raise InputError(f"Unknown scheme {scheme!r}. Choose one of {', '.join(SCHEMES)}.")
    matrices = diffusion_matrices(mesh, diffusion)
    conductance = mesh.conductances(matrices[mesh.edges] if callable(diffusion) else matrices[0])
    conductance = conductance.where(conductance >= 0, 0)
    return mesh.apertures * SCHEMES[scheme](torch.stack([speed, -speed]), conductance)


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
