"""How the stationary state forgets: the generator's slow modes and their eigenvalues."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import Chain, Solver
from invmeas.analysis.question import Question
from invmeas.analysis.refinement import settle
from invmeas.analysis.system import System, rotation
from invmeas.errors import SolveError

SHIFT = 0.1  # of the system's rate: small, so that the slowest modes come first
POWERS = 20  # of the resolvent in a Krylov space, and two more for each eigenvalue that is wanted
CONVERGED = 1e-2  # the residual of a mode that counts, over its eigenvalue of the resolvent
ROUNDING = 1e-7  # of the shift: a slower rate has lost too many digits in the resolvent
SLOWEST = 1e-25  # of the system's rate: what rounding leaves in the squared jumps of a mode


@dataclass(frozen=True, eq=False)
class Modes:
    """The generator L within the Krylov space of (shift - L)^-1 on some functions of the state.

    The `basis` (m, N) is orthonormal under the stationary masses, in which L is dissipative, so no
    mode grows. `vectors` (m, m) holds each mode in that basis.
    """

    rates: Tensor
    residuals: Tensor
    vectors: Tensor
    basis: Tensor

    @staticmethod
    @torch.no_grad()
    def of(
        chain: Chain, resolvent: Solver, functions: Tensor, powers: int, *, adjoint: bool = False
    ) -> "Modes":
        """The `adjoint` of L under the stationary masses generates the motion in reverse."""
        mass, shift, factors = chain.mass, float(resolvent.leak.detach().min()), resolvent.factors
        width = functions.shape[1]
        weights, size = weights_of(chain), width * powers
        # The constant comes first, so that all the others have a mean of zero.
        basis = mass.new_ones(1 + width + size, len(mass))
        projection = mass.new_zeros(1 + width + size, width + size)
        for column in range(width + size):
            known, vector = basis[: column + 1], functions[:, column % width]
            if column >= width:
                last = basis[1 + column - width]
                vector = factors.solve(last * weights if adjoint else last, transposed=not adjoint)
                vector = vector / weights if adjoint else vector
            for _ in range(2):  # a second pass restores the orthogonality that rounding took
                overlaps = known @ (weights * vector)
                vector = vector.addmv(known.T, overlaps, alpha=-1)
                projection[: column + 1, column] += overlaps
            projection[column + 1, column] = length = (weights @ vector.square()).sqrt()
            basis[column + 1] = vector / length.clamp(min=1e-150)
        if not projection.isfinite().all():
            raise SolveError("The generator's modes overflowed.")
        inside, beyond = projection[1:, width:].cpu().split([size, width])
        levels, vectors = torch.linalg.eig(inside)
        residuals = (beyond.to(vectors) @ vectors).norm(dim=0) / levels.abs()
        rates, residuals, vectors = (
            part.to(mass.device) for part in (shift - 1 / levels, residuals, vectors)
        )
        basis = basis[1 : 1 + size]
        for mode in (rates.abs() < ROUNDING * shift).nonzero()[:, 0]:
            rates[mode] = _dirichlet(chain, vectors[:, mode].real @ basis)
        return Modes(rates, residuals, vectors, basis)

    def functions(self, chosen: Tensor) -> Tensor:
        """The values (modes, N) of the `chosen` modes."""
        vectors = self.vectors[:, chosen].T
        return torch.complex(vectors.real @ self.basis, vectors.imag @ self.basis)


def weights_of(chain: Chain) -> Tensor:
    """The stationary masses, kept positive."""
    return chain.mass.detach().abs().clamp(min=1e-100)


def _dirichlet(chain: Chain, function: Tensor) -> Tensor:
    """A real mode's eigenvalue from its squared jumps, a sum in which nothing cancels."""
    edges, mass = chain.mesh.edges, chain.mass
    jumps = function[edges].diff(dim=0).square()
    return -(chain.flows * jumps).sum() / 2 / (mass @ function.square())


def _roughness(chain: Chain, functions: Tensor) -> Tensor:
    """Each function's mean square jump between neighbours along the axes, over its mean square."""
    edges, weights = chain.mesh.edges[:, chain.mesh.normals.any(1)], weights_of(chain)
    jumps = (functions[:, edges[0]] - functions[:, edges[1]]).abs().square()
    return jumps @ weights[edges].amin(0) / (functions.abs().square() @ weights)


def _quotients(chain: Chain, left: Tensor, right: Tensor) -> Tensor:
    """left L right / left right for each pair of modes, which has the eigenvalue's slopes."""
    edges = chain.mesh.edges
    hops = left[:, edges] * (right[:, edges.flip(0)] - right[:, edges])
    parts = (part.flatten(1) @ chain.rates.flatten() for part in (hops.real, hops.imag))
    return torch.complex(*parts) / (left * right).sum(1)


def eigenvalues(system: System, count: int) -> Estimate:
    """The slowest, as real and imaginary parts (count, 2)."""

    def read(chain: Chain) -> Tensor:
        # As many functions as coordinates reveal the modes that symmetry makes coincide.
        signals = system.sde.space.features(chain.mesh.centres)
        mixing = rotation(max(signals.shape[1], 8), 8)[: signals.shape[1]].to(signals)
        waves = (signals @ mixing + torch.arange(8).to(signals)).sin()
        functions, powers = waves @ rotation(8, system.dimension).to(waves), POWERS + 2 * count
        resolvent = chain.resolvent(SHIFT * system.rate)
        modes = Modes.of(chain, resolvent, functions, powers)
        sound = (modes.residuals < CONVERGED) & (modes.rates.real < 0)
        if chain.upwinding < 1:  # central differences also have modes that alternate between cells
            sound[sound.clone()] = _roughness(chain, modes.functions(sound)) < 1
        rates = modes.rates[sound]
        if chain.rates.requires_grad:
            others = Modes.of(chain, resolvent, functions, powers, adjoint=True)
            nearest = (rates[:, None] - others.rates).abs().argmin(1)
            left = others.functions(nearest) * weights_of(chain)
            quotients = _quotients(chain, left, modes.functions(sound))
            rates = rates + (quotients - quotients.detach())
        pairs = torch.view_as_real(rates)
        return torch.cat([pairs, pairs.new_full((count, 2), math.nan)])

    def size(pairs: Tensor) -> Tensor:
        return torch.stack([pairs[:, 0].abs(), pairs.norm(dim=1)], 1)

    def align(pairs: Tensor, like: Tensor | None) -> Tensor:
        if like is not None:
            return pairs[_matching(pairs, like)]
        pairs = pairs[pairs[:, 1].argsort(descending=True, stable=True)]
        return pairs[(-pairs[:, 0]).argsort(stable=True)][:count]

    estimate = settle(system, Question("an eigenvalue", read, size, align=align))
    estimate.value[:, 0].clamp_(max=0)
    estimate.numerical[:, 0].clamp_(min=SLOWEST * system.rate)
    return estimate


def in_one_order(members: Sequence[Estimate]) -> list[Estimate]:
    """Each member's eigenvalues, in the order that best matches the first member's."""
    orders = [_matching(member.value, members[0].value) for member in members]
    return [
        Estimate(member.value[order], member.numerical[order], member.statistical[order])
        for member, order in zip(members, orders, strict=True)
    ]


def _matching(pairs: Tensor, like: Tensor) -> list[int]:
    """Which of the eigenvalues `pairs` is nearest to each of those in `like`, and none twice."""
    these, those = (torch.complex(*each.T) for each in (pairs, like))
    gaps = (those[:, None] - these).abs() / those[:, None].abs().maximum(these.abs())
    gaps, order = gaps.nan_to_num(1e9), []
    for row in gaps:
        order.append(int(row.argmin()))
        gaps[:, order[-1]] = math.inf
    return order
