"""Autocorrelations and power spectra: from the generator's modes, or by simulation."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import Chain, Solver
from invmeas.analysis.question import Question
from invmeas.analysis.refinement import GOOD, TOLERANCE, settle
from invmeas.analysis.relaxation import Modes, weights_of
from invmeas.analysis.swarm import Swarm
from invmeas.analysis.system import System
from invmeas.errors import InputError, SolveError

SHIFT = 2.0  # of the system's rate: large, so that a cycle's harmonics come early
POWERS = 14, 20, 28, 40, 56, 80  # sizes of the Krylov space, tried in turn
PATHS, STEPS = 576, 640  # of a simulation
SEGMENTS = 6  # lengths that Welch's method tries, each half of the last
UNRESOLVED = 0.45  # a peak that falls so much when segments are halved may have any height


def autocorrelation(system: System, lags: Tensor) -> Estimate:
    """Of each coordinate, (n, d)."""
    times = torch.cat([lags.new_zeros(1), lags])[:, None]
    read = _Reading(lambda rates: (rates * times).exp(), lambda sums: sums[1:] / sums[0])
    question = Question("the autocorrelation", read, adjoint=False)
    return _best(system, question, lambda: _lagged(system, lags))


def spectrum(system: System, frequencies: Tensor) -> Estimate:
    """The logarithm of each coordinate's one-sided power spectral density, (n, d)."""
    angular = math.tau * frequencies[:, None]
    read = _Reading(lambda rates: -4 * rates / (rates**2 + angular**2), torch.log)
    question = Question("the spectrum", read, adjoint=False)
    return _best(system, question, lambda: by_welch(system, angular))


@dataclass
class _Reading:
    """`finish` of <x, function(L) x> under the stationary masses, for each centred coordinate x.

    The first chain shows how large a Krylov space this takes. The others get the same, so that
    their readings differ smoothly.
    """

    function: Callable[[Tensor], Tensor]
    finish: Callable[[Tensor], Tensor]
    powers: int | None = None

    @torch.no_grad()
    def __call__(self, chain: Chain) -> Tensor:
        resolvent = chain.resolvent(SHIFT * chain.system.rate)
        if self.powers:
            return self._within(chain, resolvent, self.powers)
        last = self._within(chain, resolvent, POWERS[0])
        for powers in POWERS[1:]:
            last, before = self._within(chain, resolvent, powers), last
            if (last - before).abs().max() < 10 * TOLERANCE:
                self.powers = powers
                return last
        raise SolveError("Too many of the generator's modes matter.")

    def _within(self, chain: Chain, resolvent: Solver, powers: int) -> Tensor:
        signals, columns = chain.system.sde.space.features(chain.mesh.centres), []
        for signal in signals.T:
            modes = Modes.of(chain, resolvent, signal[:, None], powers)
            start = (modes.basis @ (weights_of(chain) * signal)).to(modes.vectors)
            end = modes.basis @ (chain.mass * (signal - chain.mass @ signal))
            weights = (end[:, None] * modes.vectors).sum(0) * torch.linalg.solve(
                modes.vectors, start
            )
            columns.append((self.function(modes.rates) * weights).sum(1).real)
        return self.finish(_by_coordinate(chain.system, torch.stack(columns, -1)))


def _lagged(system: System, lags: Tensor) -> Estimate:
    swarm = Swarm(system, PATHS, system.step / 2)
    places = torch.cat([lags.new_zeros(1), lags]) / swarm.step
    steps = swarm.length(STEPS) + int(places.max()) + 4
    signals = _signals(swarm, steps)
    sums = torch.fft.irfft(torch.fft.rfft(signals, 2 * steps).abs().square())[..., :steps]
    covariances = sums / torch.arange(steps, 0, -1, device=sums.device)
    # A cubic through four steps, none of them before the kink at zero.
    nodes = (places.floor().long() - 1).clamp(min=0)[:, None] + torch.arange(4, device=sums.device)
    apart = nodes[:, :, None] - nodes[:, None]
    weights = ((places[:, None] - nodes)[:, None] / apart).where(apart != 0, 1).prod(2)
    samples = _by_coordinate(system, (covariances[..., nodes] * weights).sum(-1).mT)
    return swarm.mean(samples, lambda means: means[1:] / means[0])


def by_welch(system: System, angular: Tensor) -> Estimate:
    """Long segments resolve peaks and short ones average more, so each frequency takes the length
    with the least error. A length's bias shows in how the estimate changes when it is halved."""
    natural = system.step / 2
    step = min(natural, math.pi / 2 / max(float(angular.max()), 1e-300))
    swarm = Swarm(system, PATHS, step)
    signals = _signals(swarm, swarm.length(STEPS * natural / step, 2**SEGMENTS))

    def periodograms(count: int) -> Tensor:
        window = torch.hann_window(count, dtype=signals.dtype, device=signals.device)
        phases = step * torch.arange(count).to(angular) * angular
        waves, powers = torch.cat([phases.cos(), phases.sin()]) * window, signals.new_zeros(())
        for segment in (segments := signals.unfold(-1, count, count // 2).unbind(-2)):
            powers = powers + (segment @ waves.T).square()
        density = powers.unflatten(-1, (2, -1)).sum(-2) * 2 * step / window.square().sum()
        return _by_coordinate(system, density.mT / len(segments))

    # White noise gives every coordinate a tail 4 D / omega^2, which sampling folds back.
    folded = (step / 2 / (angular * step / 2).sin()).square() - angular**-2
    folded = folded.where(angular * step > 1e-3, step**2 / 12)
    aliased = folded * system.sde.variance_within(system.points(system.pool), 2) * _units(system)
    best, bias = None, torch.zeros_like(aliased)
    lengths = (signals.shape[-1] // 2**halvings for halvings in range(SEGMENTS))
    for whole, halves in pairwise(map(periodograms, lengths)):
        centre = whole[0].mean(0)
        excess = aliased.minimum(centre / 2)
        estimate = swarm.mean(whole, lambda means, excess=excess: (means - excess).log())
        change = swarm.bias((halves - whole) / centre)
        room = (1 - change / UNRESOLVED).clamp(min=0).where(halves[0].mean(0) < centre, 1)
        bias = bias.maximum(change.log1p() / 2 / room)
        estimate = replace(estimate, numerical=estimate.numerical.hypot(bias))
        best = estimate if best is None else best.or_better(estimate)
        bias = bias + change.log1p()
    assert best is not None
    return best


def _best(system: System, question: Question, simulated: Callable[[], Estimate]) -> Estimate:
    """From the mesh within a plane, unless the noise is too weak for that."""
    meshed = None
    if system.dimension <= 2 and system.diffusion(system.pool).any():
        with suppress(InputError, SolveError):
            meshed = settle(system, question)
    if meshed and meshed.numerical.median() < GOOD / 2:
        return meshed
    return meshed.or_better(simulated()) if meshed else simulated()


def _signals(swarm: Swarm, steps: int) -> Tensor:
    """Centred coordinates (copies, paths, features, steps) along settled paths."""
    signals = swarm.system.sde.space.features(swarm.settled(steps)).permute(1, 2, 3, 0)
    signals = signals - signals[0].mean((0, 2))[:, None]
    if (signals[0, ..., -1].std(0) < 1e-6).any() and not swarm.noise:
        raise InputError("without noise the model comes to rest, and has no fluctuations")
    return signals.contiguous()


def _by_coordinate(system: System, squares: Tensor) -> Tensor:
    """Squares (..., features) in the user's units. An angle adds those of its cosine and sine."""
    states, sines = squares.tensor_split([system.dimension], -1)
    angles = torch.tensor(system.sde.space.angles, dtype=torch.long, device=squares.device)
    return states.index_add(-1, angles, sines) * _units(system)


def _units(system: System) -> Tensor:
    units = system.sde.space.scale.square()
    units[system.sde.space.angles] = 1
    return units
