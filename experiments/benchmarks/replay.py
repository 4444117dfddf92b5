"""The linear algebra of real fit steps, recorded and then replayed by invmeas and by PARDISO.

Both factor each distinct matrix once, and reuse the factors for its adjoint and its Jacobian. Both
have done their symbolic analysis beforehand, and PARDISO its sparsity pattern too.
"""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from experiments.benchmarks import workloads
from experiments.benchmarks.solver_peers import Pardiso
from experiments.benchmarks.steps import step_seconds
from experiments.output import print_table
from invmeas.data import Observations, prepare
from invmeas.dynamics import Integrator
from invmeas.dynamics.systems import lorenz63
from invmeas.fokker_planck import Mesh, SteadyState

#: The optimizer, the dimension and the cells a side. The default recipe uses 28, 40, 14 and 18.
CASES = [
    *(("gauss_newton", 2, side) for side in (28, 40, 90)),
    *(("gauss_newton", 3, side) for side in (14, 18)),
    ("adam", 2, 90),
    ("adam", 3, 32),
]
GAUSS_NEWTON_STEPS = 5


@dataclass(frozen=True)
class Work:
    """One matrix, with the `gradients` (N,) of its adjoints and the `gains` (N, P) of Jacobians."""

    mesh: Mesh
    rates: Tensor
    teleport: float
    gradients: list[Tensor] = field(default_factory=list)
    gains: list[Tensor] = field(default_factory=list)


def recorded(data: Observations, optimizer: str, side: int, rounds: int) -> list[Work]:
    """What some `rounds` of fitting the default network to the density ask of the solver."""
    works = []

    class Recorder(SteadyState):
        def __init__(self, mesh: Mesh, rates: Tensor, teleport: float) -> None:
            super().__init__(mesh, rates, teleport)
            self.work = Work(mesh, rates.detach(), teleport)
            works.append(self.work)

        def rate_gradient(self, gradient: Tensor) -> Tensor:
            self.work.gradients.append(gradient)
            return super().rate_gradient(gradient)

        def displacement(self, gain: Tensor) -> Tensor:
            self.work.gains.append(gain)
            return super().displacement(gain)

    with patch("invmeas.objectives.density.SteadyState", Recorder):
        step_seconds(data, side, rounds, {"optimizer": optimizer})
    return works


def ours(work: Work) -> Any:
    state = SteadyState(work.mesh, work.rates, work.teleport)
    for gradient in work.gradients:
        state.rate_gradient(gradient)
    for gain in work.gains:
        state.displacement(gain)
    return state.mass.numpy()


class Peer:
    """PARDISO on the matrices of one mesh. It is spared the work before and after each solve."""

    def __init__(self, works: list[Work]) -> None:
        mesh = works[0].mesh
        origins, ends = mesh.edges.flatten().numpy(), mesh.edges.flip(0).flatten().numpy()
        cells = np.arange(mesh.size)
        rows, columns = np.r_[ends, origins, cells], np.r_[origins, origins, cells]
        keys, self._places = np.unique(rows * mesh.size + columns, return_inverse=True)
        self._matrix = sp.csr_matrix((np.ones(len(keys)), np.divmod(keys, mesh.size)))
        self._arrives, self._ones = origins != ends, np.ones(mesh.size)
        self._gains = {id(w): [np.asfortranarray(gain.numpy()) for gain in w.gains] for w in works}
        self._solver = Pardiso(self._assembled(works[0]))

    def _assembled(self, work: Work) -> sp.csr_matrix:
        rates = work.rates.numpy().ravel()
        entries = np.concatenate([-rates * self._arrives, rates, work.teleport * self._ones])
        self._matrix.data = np.bincount(self._places, entries)
        return self._matrix

    def __call__(self, work: Work) -> Any:
        occupancy = self._solver.factor_and_solve(self._assembled(work), self._ones)
        for gradient in work.gradients:
            self._solver.solve(gradient.numpy(), transposed=True)
        for gain in self._gains[id(work)]:
            self._solver.solve(gain)
        return occupancy / occupancy.sum()


def observed(dimension: int) -> Observations:
    if dimension == 2:
        return prepare(workloads.recording(workloads.ROWS[0])[0].reshape(-1, 2))
    starts = torch.rand(30, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    paths = Integrator(lorenz63).paths(
        starts, torch.linspace(0, 30, 151, dtype=torch.float64), 0.01
    )
    return prepare(paths[50:].flatten(0, 1).numpy())


def row(optimizer: str, dimension: int, side: int, rounds: int) -> list[object]:
    works = recorded(observed(dimension), optimizer, side, rounds)
    gains = [gain for work in works for gain in work.gains]
    steps = len(gains) or len(works)

    def milliseconds(solver: Any) -> float:
        return 1e3 * workloads.seconds(lambda: [solver(work) for work in works], 3) / steps

    own = milliseconds(ours)
    entries: list[object] = [optimizer, " x ".join([str(side)] * dimension)]
    entries += [f"{len(works) / steps:.1f}", gains[0].shape[1] if gains else 0, f"{own:.1f}"]
    if not find_spec("pypardiso"):
        return [*entries, *["not run"] * 3]
    peer = Peer(works)
    theirs, gap = milliseconds(peer), np.abs(peer(works[-1]) - ours(works[-1])).sum()
    return [*entries, f"{theirs:.1f}", f"{theirs / own:.1f}", f"{gap:.0e}"]


def main(quick: bool) -> None:
    cases = [("gauss_newton", 2, 10)] if quick else CASES
    rows = (row(*case, 1 if quick or case[0] == "adam" else GAUSS_NEWTON_STEPS) for case in cases)
    header = ["optimizer", "box", "matrices a step", "Jacobian columns", "invmeas, ms"]
    print_table([*header, "PARDISO, ms", "ratio", "L1 gap"], rows)
