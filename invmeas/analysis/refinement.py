"""Answers from a mesh, refined until they settle, with the errors of the mesh and of the fit."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import COARSEST, Chain
from invmeas.analysis.system import NUDGE, Region, System
from invmeas.errors import InputError, InvmeasError, SolveError

RATIO = 1.5  # of the cells' widths, from one mesh to the next
MESHES = {1: 7, 2: 4, 3: 3}  # at most, by dimension
TOLERANCE = 1e-3  # of an answer's size: the error at which refining stops
WALL_TOLERANCE = 3e-3  # and the effect of the walls at which the box stops growing
GROWTHS = 4
SWAMPED = 0.4  # of the fit's error: a numerical one that adds less than a tenth to it
GOOD = 0.1  # and the error that calls for no other scheme
CIRCULATION = 0.1  # of all hops: a net flow at which positive rates add a percent to D
DAMPING = (
    2.0  # over the cells along an axis: an upwinding that calms ripples, yet is of second order
)
STALLED = 1.1  # a ratio of successive changes, below which they may add up to anything
DIRECTIONS = 12  # of the parameters, for an error without an adjoint; it is then good to a fifth


@dataclass(frozen=True, eq=False)
class Question:
    """What to `read` from a chain, as real numbers, or NaN where its cells are too wide.

    size: from the values to the sizes against which their errors are judged.
    states, sets: what the mesh must cover.
    align: brings one reading into the order of another, or given None, into the order wanted.
    adjoint: whether `read` is differentiable in the chain's rates.
    """

    name: str
    read: Callable[[Chain], Tensor]
    size: Callable[[Tensor], Tensor | float] = lambda values: 1.0
    states: Tensor | None = None
    sets: Sequence[Region] = ()
    align: Callable[[Tensor, Tensor | None], Tensor] = lambda values, like: values
    adjoint: bool = True

    def excess(self, errors: Tensor, values: Tensor) -> float:
        """The largest error over its size."""
        return float((errors / self.size(values)).max()) if errors.numel() else 0.0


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
        box = _covering(system, question, counts[-1])
        for _ in range(GROWTHS):
            coarsest, reading, finer = self._coarsest(box, counts)
            walls = _effect_of_walls(coarsest, question, reading)
            if question.excess(walls, question.align(reading, None)) <= WALL_TOLERANCE:
                break
            box = _grown(system, box, (box[1] - box[0]) / 4, 1)
        else:
            raise InputError(
                f"{question.name} keeps changing as the region grows, so paths wander off and it "
                "has no finite value: give the model bounds that hold them"
            )
        chains, readings = [coarsest], [reading]
        for count in finer:
            chains.append(chain := self._chain(box, count))
            readings.append(question.read(chain))
            finest = question.align(readings[-1], None)
            aligned = [question.align(each, finest) for each in readings[-3:]]
            value, error = extrapolate(aligned, question.size(finest))
            if len(readings) == 2:
                statistical = _statistical(chains, question, finest)
                continue
            matters = error > SWAMPED * statistical.nan_to_num() / system.effort
            if question.excess(error.where(matters, 0), value) <= TOLERANCE / system.effort:
                break
        if not value.isfinite().all():
            raise _unresolved(question)
        if not torch.equal(
            question.align(readings[1], None), second := question.align(readings[1], finest)
        ):
            statistical = _statistical(chains, question, second)  # the order has changed since
        if chain.widening:
            twice = question.read(replace(chain, widening=2 * chain.widening))
            error = error + (question.align(twice, finest) - finest).abs()
        return Estimate(value, error + walls, statistical)

    def _chain(self, box: Tensor, count: int) -> Chain:
        upwinding = 1.0 if self.positive else DAMPING / count
        return Chain.on(self.system, box, [count] * box.shape[1], self.question.sets, upwinding)

    def _coarsest(self, box: Tensor, counts: Sequence[int]) -> tuple[Chain, Tensor, Sequence[int]]:
        """The first chain that gives a reading, that reading, and the counts that are left."""
        for level, count in enumerate(counts[:-1], 1):
            with suppress(SolveError):
                reading = self.question.read(chain := self._chain(box, count))
                if self.question.align(reading, None).isfinite().all():
                    return chain, reading, counts[level:]
        raise _unresolved(self.question)


def extrapolate(readings: Sequence[Tensor], size: Tensor | float) -> tuple[Tensor, Tensor]:
    """Richardson's limit of two or three readings on ever finer meshes, and its error.

    The scheme is of second order where diffusion dominates a cell and of first order where the
    flow does, so the order is measured within that range. The error is how far the limit moves
    from one pair of meshes to the next at the better of those orders, plus a share of the
    correction that grows as the order falls. It is infinite where changes that matter against
    `size` do not shrink at all.
    """
    *coarse, middle, fine = readings
    change = fine - middle
    if not coarse:
        return fine, change.abs() / (RATIO - 1)
    before = middle - coarse[0]
    measured = (before / change).where(before * change > 0, RATIO**2)
    gain = measured.clamp(RATIO, RATIO**2)
    correction = change / (gain - 1)
    first, second = (((g * change - before) / (g - 1)).abs() for g in (RATIO, RATIO**2))
    slower = change / (measured.clamp(STALLED, RATIO**2) - 1) - correction
    error = first.minimum(second) + (0.02 + 0.2 * (RATIO**2 - gain)) * correction.abs()
    stalled = (measured < STALLED) & (change.abs() > 10 * TOLERANCE * size)
    return fine + correction, error.maximum(slower.abs()).masked_fill(stalled, math.inf)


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


def _effect_of_walls(chain: Chain, question: Question, reading: Tensor) -> Tensor:
    """How much the reading changes in a wider box of the same cells."""
    mesh, value = chain.mesh, question.align(reading, None)
    wider = _grown(chain.system, mesh.bounds.T, mesh.widths, mesh.shape[0] // 6)
    shape = ((wider[1] - wider[0]) / mesh.widths).round().long().tolist()
    other = question.read(Chain.on(chain.system, wider, shape, question.sets, chain.upwinding))
    return (question.align(other, value) - value).abs().nan_to_num(math.inf)


def _statistical(chains: Sequence[Chain], question: Question, like: Tensor) -> Tensor:
    """The error that the parameters' covariance gives a reading, to first order.

    One adjoint solve gives the slopes of one number by all the parameters. Where there are many
    numbers, or no adjoint, each direction of error is tried instead, on the coarsest mesh.
    """
    system = chains[0].system
    if system.root is None or not system.uncertain or not like.numel():
        return system.no_error(like)
    if question.adjoint and like.numel() <= 3 * DIRECTIONS:
        live = system.detached()
        parameters = [*live.sde.requires_grad_().parameters()]
        with torch.enable_grad():
            values = question.align(question.read(replace(chains[1], system=live)), like).flatten()
            slopes = [
                torch.autograd.grad(value, parameters, retain_graph=True, materialize_grads=True)
                for value in (values if values.requires_grad else ())
            ]
        if slopes:
            rows = torch.stack([parameters_to_vector(row) for row in slopes])
            return (rows @ system.root).norm(dim=1).view_as(like)
    centre = question.align(question.read(chains[0]), like)
    moved = [question.read(replace(chains[0], system=each)) for each in system.nudged(DIRECTIONS)]
    return (
        torch.stack([question.align(each, centre) - centre for each in moved]).norm(dim=0) / NUDGE
    )


def _unresolved(question: Question) -> InputError:
    return InputError(
        f"{question.name} is out of the mesh's reach: a set is narrower than its cells, or a "
        "state lies where the model never goes or from where it never returns to the data"
    )
