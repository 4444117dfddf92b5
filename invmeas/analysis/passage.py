"""How long paths take to reach a set, and which of two sets they reach first."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import COARSEST, TRICKLE, Chain, Solver
from invmeas.analysis.interpolation import cubic, stencil
from invmeas.analysis.question import Question
from invmeas.analysis.refinement import settle
from invmeas.analysis.swarm import Swarm
from invmeas.analysis.system import Region, System
from invmeas.errors import InputError

HALVINGS = 16  # of an edge, to find where it enters a set
NEVER = 1e-50 / TRICKLE  # over the system's rate: a wait that only the solver's own leak ends
SMOOTH = 1e11  # hops in a passage, beyond which rounding hides the jumps that the adjoint needs
ROUGH, HOPELESS = 0.25, 1.0  # errors of the logarithm: try the other method; give no answer
PATHS, STEPS = 1536, 4000  # of a simulation
FINEST = 256  # of its steps in one of the integrator's
FEWEST_ARRIVALS = 50  # from which the wait of the other paths may be inferred


def passage_time(system: System, states: Tensor, target: Region) -> Estimate:
    """The logarithm of the mean time T from `states` outside the `target`, where L T = -1.

    The mesh comes first in a plane, and beyond that a simulation, unless too few paths arrive.
    """
    if system.dimension > max(COARSEST):
        return _by_simulation(system, states, target)
    if system.dimension > 2:
        with suppress(InputError):
            return _by_simulation(system, states, target)
    estimate = _by_mesh(system, states, target)
    if system.dimension == 2 and (estimate.numerical > ROUGH).any():
        with suppress(InputError):
            return _by_simulation(system, states, target)
    if (estimate.numerical > HOPELESS).any():
        raise InputError(
            "the passage time keeps changing as the mesh is refined: the start cannot reach the "
            "target, or the noise is too weak for the cells, which a higher effort= may mend"
        )
    return estimate


def committor(system: System, states: Tensor, source: Region, target: Region) -> Estimate:
    """The log odds of the chance q of reaching `target` first, where L q = 0 outside both sets."""

    def read(chain: Chain) -> Tensor:
        ends = _Absorbing(chain, [source, target])
        if (ends.inside[0] & ends.inside[1]).any():
            raise InputError("the source and the target overlap")
        fail, succeed = (
            ends.at(states, ends.solver.expectation(inflow) + inside)
            for inflow, inside in zip(ends.inflows, ends.inside, strict=True)
        )
        if (fail + succeed < 0.9).any():
            raise InputError("a start can reach neither the source nor the target")
        return (succeed + 1e-300).log() - (fail + 1e-300).log()

    sets = [source, target]
    return settle(system, Question("the committor", read, lambda x: 1 + x.abs(), states, sets))


def _by_mesh(system: System, states: Tensor, target: Region) -> Estimate:
    def read(chain: Chain) -> Tensor:
        ends = _Absorbing(chain, [target])
        everywhere = ends.solver.expectation(ends.free.double())
        times = ends.at(states, everywhere)
        if (times * system.rate > NEVER).any():
            raise InputError("a start cannot reach the target, so its passage time is infinite")
        return (
            times.log() if everywhere.max() * chain.rates.max() < SMOOTH else times.detach().log()
        )

    return settle(system, Question("the passage time", read, states=states, sets=[target]))


class _Absorbing:
    """A chain that ends in any of the `sets`.

    A hop into a set is quickened by how far short of the next centre it meets the boundary, which
    keeps the scheme of second order for a boundary of any shape.
    """

    def __init__(self, chain: Chain, sets: Sequence[Region]) -> None:
        self.chain, self.sets, edges = chain, sets, chain.mesh.edges
        self.inside = [chain.cells_in(region) for region in sets]
        self.free = chain.kept & ~torch.stack(self.inside).any(0)
        self.inflows, steps = [], torch.stack([chain.steps, -chain.steps])
        for region, inside in zip(sets, self.inside, strict=True):
            entering = self.free[edges] & inside[edges.flip(0)]
            shares = _reach(region, chain.mesh.centres[edges[entering]], steps[entering])
            quickening = torch.zeros_like(chain.rates).masked_scatter(entering, 1 / shares)
            self.inflows.append(chain.by_origin(chain.rates * quickening))
        leak = torch.stack(self.inflows).sum(0) + chain.system.rate * ~self.free
        self.solver = Solver(chain, chain.rates * self.free[edges].all(0), leak)

    def at(self, states: Tensor, values: Tensor) -> Tensor:
        """Positive values (N,) at `states`, or NaN if the mesh missed a set."""
        cells, weights = stencil(self.chain, states, 2)
        starts = states[:, None].expand(-1, cells.shape[1], -1)
        steps = self.chain.system.sde.space.difference(self.chain.mesh.centres[cells], starts)
        for region, inside in zip(self.sets, self.inside, strict=True):
            near = inside[cells]
            weights[near] /= _reach(region, starts[near], steps[near])
            weights *= 1 if inside.any() else torch.nan
        weights *= self.chain.kept[cells]
        linear = (values[cells] * weights).sum(1) / weights.sum(1)
        smooth = cubic(self.chain, values, states, self.free)
        return smooth.where((smooth - linear).abs() < linear / 2, linear)


def _reach(region: Region, starts: Tensor, steps: Tensor) -> Tensor:
    """The share of each step (n, d) from outside a set at which it enters, by bisection."""
    shares = torch.ones_like(starts[:, 0])
    for halving in range(1, HALVINGS + 1 if len(starts) else 0):
        trial = shares - 0.5**halving
        shares = trial.where(region(starts + trial[:, None] * steps), shares)
    return shares


def _by_simulation(system: System, states: Tensor, target: Region, fineness: float = 4) -> Estimate:
    """Paths are seen only once a step, which delays them by a multiple of its root. Looking at
    every other step as well measures that delay. Those still out at the end are taken to arrive at
    the rate of the second half."""
    swarm = Swarm(system, max(96, PATHS // max(1, len(states))), system.step / fineness)
    start, steps = states.expand(swarm.copies, swarm.paths, -1, -1), swarm.length(STEPS, 2)
    out = torch.ones(2, *start.shape[:-1], dtype=torch.bool, device=states.device)
    waited, halfway = torch.zeros_like(out, dtype=states.dtype), None
    for step, now in enumerate(swarm.march(start, steps), 1):
        waited += out
        outside = ~target(now.flatten(0, 2)).view(out.shape[1:])
        out[: 2 - step % 2] &= outside
        if step == steps // 2:
            halfway = waited.clone(), out.clone()
        if not out.any():
            break
    if 4 * step < steps and fineness < FINEST:  # there is time for shorter steps
        return _by_simulation(system, states, target, min(FINEST, fineness * steps / step / 2))
    before, was_out = halfway or (waited, out)
    arrivals = was_out & ~out
    left, late = out[0, 0].sum(0), arrivals[0, 0].sum(0)
    if (late < left.clamp(max=FEWEST_ARRIVALS)).any():
        raise InputError(
            f"{left.max()} of {swarm.paths} paths had not reached the target after a time of "
            f"{steps * swarm.step:.3g}. It is empty, out of reach, or behind a barrier too high "
            "for a simulation: raise effort= to run for longer"
        )

    def times(means: Tensor) -> Tensor:
        wait, remaining, exposure, arrived = means
        halves = wait.new_tensor([[0.5], [1.0]])  # on average, an arrival is seen so much late
        return (wait + remaining * exposure / arrived.clamp(min=1e-300) - halves) * swarm.step

    def finish(means: Tensor) -> Tensor:
        often, rarely = times(means).log()
        return often - (rarely - often) / (2**0.5 - 1)

    samples = torch.stack([waited, out, waited - before, arrivals]).permute(2, 3, 0, 1, 4)
    estimate = swarm.mean(samples, finish)
    delay = times(samples[0].mean(0))[0].log() - estimate.value
    return Estimate(estimate.value, estimate.numerical.hypot(delay / 8), estimate.statistical)
