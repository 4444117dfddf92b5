"""Answers from a mesh, refined until they settle, with the errors of the mesh and of the fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invmeas.analysis.answer import Estimate
from invmeas.analysis.chain import Chain
from invmeas.analysis.system import NUDGE, Region, System
from invmeas.errors import InputError

RATIO = 1.5  # of the cells' widths, from one mesh to the next
COARSEST, MESHES = {1: 512, 2: 32, 3: 16}, {1: 7, 2: 5, 3: 3}  # cells along an axis; refinements
TOLERANCE = 1e-3  # of an answer's size: the error at which refining stops
WALL_TOLERANCE = 3e-3  # and the effect of the walls at which the box stops growing
GROWTHS = 4
STALLED = 1.1  # a ratio of successive changes, below which they may add up to anything
DIRECTIONS = 24  # of the parameters, for an error without an adjoint; it is then good to 15%


@dataclass(frozen=True, eq=False)
class Question:
    """What to `read` from a chain, as real numbers, or NaN where its cells are too wide.

    size: from the values to the sizes against which their errors are judged.
    states, sets: what the mesh must cover.
    align: brings one reading into the order of another, or given None, into the order wanted.
    """

    name: str
    read: Callable[[Chain], Tensor]
    size: Callable[[Tensor], Tensor | float] = lambda values: 1.0
    states: Tensor | None = None
    sets: Sequence[Region] = ()
    align: Callable[[Tensor, Tensor | None], Tensor] = lambda values, like: values

    def excess(self, errors: Tensor, values: Tensor) -> float:
        """The largest error over its size."""
        return float((errors / self.size(values)).max()) if errors.numel() else 0.0


def settle(system: System, question: Question) -> Estimate:
    """The limit of ever finer meshes in a box so wide that its walls do not matter."""
    dimension = system.dimension
    if dimension not in COARSEST:
        raise InputError(
            f"{question.name} needs a mesh, which ends at {max(COARSEST)} coordinates, and this "
            f"model has {dimension}"
        )
    meshes = max(3, MESHES[dimension] + round(math.log(system.effort, RATIO) / dimension))
    counts = [round(COARSEST[dimension] * RATIO**level) for level in range(meshes)]
    box = _covering(system, question, counts[-1])
    for _ in range(GROWTHS):
        chain, reading, finer = _coarsest(system, question, box, counts)
        wider, walls = _effect_of_walls(chain, question, reading)
        if question.excess(walls, question.align(reading, None)) <= WALL_TOLERANCE:
            break
        box = wider
    else:
        raise InputError(
            f"{question.name} keeps changing as the region grows, so paths wander off and it has "
            "no finite value: give the model bounds that hold them"
        )
    chains, readings = [chain], [reading]
    for count in finer:
        chains.append(Chain.on(system, box, [count] * dimension, question.sets))
        readings.append(question.read(chains[-1]))
        finest = question.align(readings[-1], None)
        aligned = [question.align(each, finest) for each in readings[-3:]]
        value, error = extrapolate(aligned, question.size(finest))
        if len(readings) > 2 and question.excess(error, value) <= TOLERANCE / system.effort:
            break
    if not value.isfinite().all():
        raise _unresolved(question)
    if chains[-1].widening:
        twice = replace(chains[-1], widening=2 * chains[-1].widening)
        error = error + (question.align(question.read(twice), finest) - finest).abs()
    statistical = _statistical(chains[dimension == 2], question, finest)
    return Estimate(value, error + walls, statistical)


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
        margin = (box[1] - box[0]) / 50
        low, high = states.amin(0) - margin, states.amax(0) + margin
        box = torch.stack([box[0].minimum(low), box[1].maximum(high)]).clamp(*space.walls())
    for _ in range(GROWTHS + 1):
        axes = [torch.linspace(*ends, count, dtype=box.dtype) for ends in box.T.tolist()]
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
    grown = box + room * widths * box.new_tensor([[-1], [1]])
    for side in range(2):
        for axis in range(system.dimension):
            probes = system.pool[:32].clone()
            probes[:, axis] = grown[side, axis]
            if not system.drift(probes).isfinite().all():
                grown[side, axis] = box[side, axis]
    return grown


def _coarsest(
    system: System, question: Question, box: Tensor, counts: Sequence[int]
) -> tuple[Chain, Tensor, Sequence[int]]:
    """The first chain that gives a reading, that reading, and the counts that are left."""
    for level, count in enumerate(counts[:-1], 1):
        chain = Chain.on(system, box, [count] * system.dimension, question.sets)
        if question.align(reading := question.read(chain), None).isfinite().all():
            return chain, reading, counts[level:]
    raise _unresolved(question)


def _effect_of_walls(chain: Chain, question: Question, reading: Tensor) -> tuple[Tensor, Tensor]:
    """A wider box of the same cells, and how much the reading changes in it."""
    mesh, value = chain.mesh, question.align(reading, None)
    wider = _grown(chain.system, mesh.bounds.T, mesh.widths, mesh.shape[0] // 4)
    shape = ((wider[1] - wider[0]) / mesh.widths).round().long().tolist()
    other = question.read(Chain.on(chain.system, wider, shape, question.sets))
    return wider, (question.align(other, value) - value).abs().nan_to_num(math.inf)


def _statistical(chain: Chain, question: Question, like: Tensor) -> Tensor:
    """The error that the parameters' covariance gives a reading, to first order.

    One adjoint solve gives the slopes of one number by all the parameters. Where there are more
    numbers than directions of error, or no adjoint, each direction is tried instead.
    """
    system = chain.system
    if system.root is None or not system.uncertain:
        return system.no_error(like)
    live = system.detached()
    live.sde.requires_grad_(like.numel() <= 2 * DIRECTIONS)
    with torch.enable_grad():
        centre = question.align(question.read(replace(chain, system=live)), like)
        if centre.requires_grad and centre.numel():
            parameters = [*live.sde.parameters()]
            slopes = [
                torch.autograd.grad(one, parameters, retain_graph=True, materialize_grads=True)
                for one in centre.flatten()
            ]
            rows = torch.stack([torch.cat([part.flatten() for part in row]) for row in slopes])
            return (rows @ system.root).norm(dim=1).view_as(like)
    readings = [question.read(replace(chain, system=each)) for each in system.nudged(DIRECTIONS)]
    changes = torch.stack([question.align(each, centre) - centre for each in readings])
    return changes.norm(dim=0) / NUDGE


def _unresolved(question: Question) -> InputError:
    return InputError(
        f"{question.name} is out of the mesh's reach: a set is narrower than its cells, or a "
        "state lies where the model never goes or from where it never returns to the data"
    )
