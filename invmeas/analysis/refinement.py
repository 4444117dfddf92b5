"""Answers from a mesh, refined until they settle, with the errors of the mesh and of the fit."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import COARSEST, Chain
from invmeas.analysis.extrapolation import RATIO, extrapolate
from invmeas.analysis.question import Question, statistical_error
from invmeas.analysis.system import System
from invmeas.errors import InputError, InvmeasError, SolveError

MESHES = {1: 7, 2: 4, 3: 3}  # at most, by dimension
TOLERANCE = 1e-3  # of an answer's size: the error at which refining stops
FITTED_TOLERANCE = 1e-2  # the same, for a law that has errors of its own
WALL_TOLERANCE = 3e-3  # and the effect of the walls at which the box stops growing
GROWTHS = 4
SWAMPED = 0.4  # of the fit's error: a numerical one that adds less than a tenth to it
GOOD = 0.1  # and the error that calls for no other scheme
CIRCULATION = 0.1  # of all hops: a net flow at which positive rates add a percent to D
DAMPING = (
    2.0  # over the cells along an axis: an upwinding that calms ripples, yet is of second order
)


def settle(system: System, question: Question) -> Estimate:
    """The limit of ever finer meshes, in a box so wide that its walls do not matter.

    In a plane, a current often dominates the cells. Rates that may be negative then stay of
    second order, but ripple where the solution is steep, so positive ones are the fallback.
    """
    if system.dimension not in COARSEST:
        raise InputError(
            f"{question.name} needs a mesh, which ends at {max(COARSEST)} coordinates, and this "
            f"model has {system.dimension}"
        )
    signed = None
    if system.dimension == 2 and _circulates(system):
        with suppress(InvmeasError):
            signed = Meshes(system, question, positive=False).limit()
    if signed and question.excess(signed.numerical, signed.value) < GOOD:
        return signed
    positive = Meshes(system, question, positive=True).limit()
    better = signed and signed.numerical.median() < positive.numerical.median()
    return signed if signed and better else positive


def _circulates(system: System) -> bool:
    """Whether a current runs through the cells of a coarse mesh about as fast as they mix."""
    chain = Chain.coarse(system)
    return bool(chain.flux.abs().sum() > CIRCULATION * chain.flows.sum())


@dataclass(frozen=True, eq=False)
class Meshes:
    """One scheme's chains for a question."""

    system: System
    question: Question
    positive: bool

    def limit(self) -> Estimate:
        system, question, dimension = self.system, self.question, self.system.dimension
        meshes = max(3, MESHES[dimension] + round(math.log(system.effort, RATIO) / dimension))
        counts = [round(COARSEST[dimension] * RATIO**level) for level in range(meshes)]
        chains, readings, finer, walls = self._in_a_wide_box(counts)
        chain, order = chains[1], question.align(readings[1], None)
        finest, statistical = order, statistical_error(chains, question, order)
        value, error = self._extrapolated(readings)
        tolerance = (FITTED_TOLERANCE if system.uncertain else TOLERANCE) / system.effort
        for count in finer:
            readings.append(question.read(chain := self._chain(chain.mesh.bounds.T, count)))
            finest, (value, error) = (
                question.align(readings[-1], None),
                self._extrapolated(readings),
            )
            matters = error > SWAMPED * statistical.nan_to_num() / system.effort
            if question.excess(error.where(matters, 0), value) <= tolerance:
                break
        if not value.isfinite().all():
            raise _unresolved(question)
        if not torch.equal(order, question.align(readings[1], finest)):
            statistical = statistical_error(chains, question, finest)
        if chain.widening:
            twice = question.read(replace(chain, widening=2 * chain.widening))
            error = error + (question.align(twice, finest) - finest).abs()
        return Estimate(value, error + walls, statistical)

    def _extrapolated(self, readings: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        finest = self.question.align(readings[-1], None)
        aligned = [self.question.align(each, finest) for each in readings[-3:]]
        return extrapolate(aligned, self.question.size(finest))

    def _in_a_wide_box(
        self, counts: Sequence[int]
    ) -> tuple[list[Chain], list[Tensor], Sequence[int], Tensor]:
        """`_first_two` in the first box whose walls do not matter, and what they still change."""
        system, question = self.system, self.question
        box, level = _covering(system, question, counts[-1]), 0 if self.positive else 1
        for _ in range(GROWTHS):
            chains, readings, finer = self._first_two(box, counts)
            value, error = self._extrapolated(readings)
            walls = _effect_of_walls(
                chains[level], question, question.align(readings[level], value)
            )
            # Ripples reach the walls too, and a wider box would only make them worse.
            if question.excess(walls - error / 4, value) <= WALL_TOLERANCE:
                return chains, readings, finer, walls
            box = _grown(system, box, (box[1] - box[0]) / 4, 1)
        raise InputError(
            f"{question.name} keeps changing as the region grows, so paths wander off and it has "
            "no finite value: give the model bounds that hold them"
        )

    def _chain(self, box: Tensor, count: int) -> Chain:
        upwinding = 1.0 if self.positive else DAMPING / count
        return Chain.on(self.system, box, [count] * box.shape[1], self.question.sets, upwinding)

    def _first_two(
        self, box: Tensor, counts: Sequence[int]
    ) -> tuple[list[Chain], list[Tensor], Sequence[int]]:
        """The coarsest pair of chains that give readings, those, and the counts that are left."""
        chains, readings = [], []
        for level, count in enumerate(counts, 1):
            with suppress(SolveError):
                reading = self.question.read(chain := self._chain(box, count))
                if self.question.align(reading, None).isfinite().all():
                    chains.append(chain)
                    readings.append(reading)
            if len(chains) == 2:
                return chains, readings, counts[level:]
        raise _unresolved(self.question)


def _covering(system: System, question: Question, count: int) -> Tensor:
    """The box around the data, grown to hold the question's states and a part of each set."""
    box, states, space = system.box, question.states, system.sde.space
    if states is not None and len(states):
        margin = (box[1] - box[0]) / 50 * ~system.periodic
        low, high = states.amin(0) - margin, states.amax(0) + margin
        box = torch.stack([box[0].minimum(low), box[1].maximum(high)]).clamp(*space.walls())
    for _ in range(GROWTHS + 1):
        axes = [torch.linspace(a, b, count, dtype=box.dtype) for a, b in box.T.tolist()]
        probes = space.inside(torch.cartesian_prod(*axes).view(-1, len(axes)).to(box))
        if all(region(probes).any() for region in question.sets):
            return box
        box = _grown(system, box, (box[1] - box[0]) / 4, 1)
    low, high = space.restore(probes[[0, -1]]).tolist()
    raise InputError(
        f"{question.name} was asked about an empty set: it holds none of the states from "
        f"{[float(f'{x:.4g}') for x in low]} to {[float(f'{x:.4g}') for x in high]}. A set needs "
        "some width, as x >= 1 has and x == 1 has not"
    )


def _grown(system: System, box: Tensor, widths: Tensor, cells: int) -> Tensor:
    """With up to so many `cells` more on each side, as far as bounds and a finite law allow."""
    room = ((system.sde.space.walls() - box).abs() / widths).floor().clamp(max=cells)
    grown = box + room * widths * ~system.periodic * box.new_tensor([[-1], [1]])
    for side in range(2):
        for axis in range(system.dimension):
            probes = system.pool[:32].clone()
            probes[:, axis] = grown[side, axis]
            if not system.drift(probes).isfinite().all():
                grown[side, axis] = box[side, axis]
    return grown


def _effect_of_walls(chain: Chain, question: Question, value: Tensor) -> Tensor:
    """How much its `value` changes in a wider box of the same cells."""
    mesh = chain.mesh
    wider = _grown(chain.system, mesh.bounds.T, mesh.widths, mesh.shape[0] // 6)
    shape = ((wider[1] - wider[0]) / mesh.widths).round().long().tolist()
    other = question.read(Chain.on(chain.system, wider, shape, question.sets, chain.upwinding))
    return (question.align(other, value) - value).abs().nan_to_num(math.inf)


def _unresolved(question: Question) -> InputError:
    return InputError(
        f"{question.name} is out of the mesh's reach: a set is narrower than its cells, or a "
        "state lies where the model never goes or from where it never returns to the data"
    )
