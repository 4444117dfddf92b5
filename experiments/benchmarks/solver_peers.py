"""Other sparse solvers, each doing a density and its adjoint for the same upwind chain.

Each function does its one-off work and returns the step to time, which gives the masses.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import splu
from torch import Tensor

from invmeas.fokker_planck import Grid

TELEPORT = 1e-4  # the peers subtract, and lose a much smaller rate to rounding

Field = Callable[[Tensor], Tensor]
Step = Callable[[], Any]


def assembler(grid: Grid, field: Field, diffusion: float) -> Callable[[], sp.coo_matrix]:
    """A function that reads the field and builds `TELEPORT I - K`."""
    (left, right), cells = grid.edges.numpy(), np.arange(grid.size)
    faces, axes = np.arange(len(left)), grid.normals.argmax(1).numpy()
    widths, places = (
        grid.widths.numpy()[axes],
        (np.r_[right, left, cells], np.r_[left, right, cells]),
    )

    def assemble() -> sp.coo_matrix:
        speed = field(grid.faces).numpy()[faces, axes] / widths
        forth = speed.clip(min=0) + diffusion / widths**2
        back = forth - speed
        outflow = np.bincount(left, forth, grid.size) + np.bincount(right, back, grid.size)
        return sp.coo_matrix((np.r_[-forth, -back, outflow + TELEPORT], places))

    return assemble


def superlu(grid: Grid, field: Field, diffusion: float) -> Step:
    """With the symmetric ordering and no pivoting, which suit this matrix best."""
    assemble = assembler(grid, field, diffusion)

    def step() -> Any:
        options = {"SymmetricMode": True}
        factors = splu(assemble().tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
        mass = factors.solve(np.ones(grid.size))
        factors.solve(mass, "T")
        return mass / mass.sum()

    return step


class Pardiso:
    """With METIS's ordering, found once. pypardiso's public calls would repeat that analysis."""

    def __init__(self, pattern: sp.csr_matrix) -> None:
        from pypardiso import PyPardisoSolver

        self._solver, self._matrix = PyPardisoSolver(), pattern
        own_settings, ordering, perturbation = 1, 2, 10
        for setting, value in [(own_settings, 1), (ordering, 2), (perturbation, 13)]:
            self._solver.set_iparm(setting, value)
        self._run(11, np.ones(pattern.shape[0]))

    def factor_and_solve(self, matrix: sp.csr_matrix, right: Any) -> Any:
        self._matrix = matrix
        return self._run(23, right)

    def solve(self, right: Any, transposed: bool = False) -> Any:
        return self._run(33, right, transposed)

    def _run(self, phase: int, right: Any, transposed: bool = False) -> Any:
        self._solver.set_phase(phase)
        self._solver.set_iparm(12, 2 * transposed)
        return self._solver._call_pardiso(self._matrix, right)


def pardiso(grid: Grid, field: Field, diffusion: float) -> Step:
    assemble = assembler(grid, field, diffusion)
    solver = Pardiso(assemble().tocsr())

    def step() -> Any:
        mass = solver.factor_and_solve(assemble().tocsr(), np.ones(grid.size))
        solver.solve(mass, transposed=True)
        return mass / mass.sum()

    return step


def torch_sla(grid: Grid, field: Field, diffusion: float) -> Step:
    """With its direct solver for the CPU."""
    from torch_sla import spsolve

    assemble = assembler(grid, field, diffusion)

    def step() -> Any:
        matrix = assemble()
        values = torch.tensor(matrix.data, requires_grad=True)
        rows, columns = torch.tensor(matrix.row).long(), torch.tensor(matrix.col).long()
        ones = values.new_ones(grid.size)
        mass = spsolve(values, rows, columns, matrix.shape, ones, backend="scipy", method="lu")
        mass.square().sum().backward()
        return (mass / mass.sum()).detach().numpy()

    return step
