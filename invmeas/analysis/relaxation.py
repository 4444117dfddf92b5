"""How the stationary state forgets: the generator's slow modes and their eigenvalues."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import Chain, Solver
from invmeas.analysis.refinement import Question, settle
from invmeas.analysis.system import System, rotation

SHIFT = 0.1  # of the system's rate
POWERS = 20  # of the resolvent in a Krylov space, and two more for each eigenvalue that is wanted
CONVERGED = 1e-2  # the residual of a mode that counts, over its eigenvalue of the resolvent
ROUNDING = 1e-7  # of the shift: a slower rate has lost too many digits in the resolvent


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
    def of(chain: Chain, functions: Tensor, powers: int) -> "Modes":
        mass, shift, width = chain.mass.detach(), SHIFT * chain.system.rate, functions.shape[1]
        factors = Solver(chain, chain.rates, torch.full_like(mass, shift)).factors
        weights, size = mass.clamp(min=1e-100) * chain.kept, width * powers
        # The constant comes first, so that all the others have a mean of zero.
        basis = mass.new_ones(1 + width + size, len(mass))
        projection = mass.new_zeros(1 + width + size, width + size)
        for column in range(width + size):
            known, vector = basis[: column + 1], functions[:, column % width]
            if column >= width:
                vector = factors.solve(basis[1 + column - width], transposed=True)
            for _ in range(2):  # a second pass restores the orthogonality that rounding took
                overlaps = known @ (weights * vector)
                vector = vector.addmv(known.T, overlaps, alpha=-1)
                projection[: column + 1, column] += overlaps
            projection[column + 1, column] = length = (weights @ vector.square()).sqrt()
            basis[column + 1] = vector / length.clamp(min=1e-150)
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


def _dirichlet(chain: Chain, function: Tensor) -> Tensor:
    """A real mode's eigenvalue from its squared jumps, a sum in which nothing cancels."""
    edges, mass = chain.mesh.edges, chain.mass
    jumps = function[edges].diff(dim=0).square()
    return -(chain.rates * mass[edges] * jumps).sum() / 2 / (mass @ function.square())


def eigenvalues(system: System, count: int) -> Estimate:
    """The slowest, as real and imaginary parts (count, 2)."""

    @torch.no_grad()
    def read(chain: Chain) -> Tensor:
        # As many functions as coordinates reveal the modes that symmetry makes coincide.
        signals = system.sde.space.features(chain.mesh.centres)
        mixing = rotation(max(signals.shape[1], 8), 8)[: signals.shape[1]].to(signals)
        waves = (signals @ mixing + torch.arange(8).to(signals)).sin()
        functions = waves @ rotation(8, system.dimension).to(waves)
        modes = Modes.of(chain, functions, POWERS + 2 * count)
        rates = modes.rates[(modes.residuals < CONVERGED) & (modes.rates.real < 0)]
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
