"""Hidden coordinates with a meaning: the velocities of positions, or a law's unseen variables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from invmeas.arrays import as_tensor
from invmeas.data.dataset import Dataset
from invmeas.data.inputs import default_names
from invmeas.dynamics import Drive
from invmeas.dynamics.integrate import held
from invmeas.errors import InputError
from invmeas.filtering.follower import Follower
from invmeas.training import reconstruction, starts
from invmeas.training.candidate import Candidate
from invmeas.training.enclosure import enclosed
from invmeas.training.problem import Problem
from invmeas.training.proposals import Proposal, velocities
from invmeas.training.starts import Start

PATHS, STEPS = 400, 60  # of the simulation that shows where a guessed law lives
DOUBT = 0.05  # a diffusion, at unit variance and speed, that covers the error of a first guess


def coordinates(problem: Problem) -> tuple[str, ...] | None:
    """The state's names, if the user's law has more of them than the data have columns."""
    velocity, columns = problem.settings.velocity, problem.observations.names
    if problem.observations.embedding or problem.settings.order == 2:
        return None
    if names := getattr(velocity, "coordinates", None):
        return None if names == columns and not velocity.reads else names  # type: ignore[union-attr]
    count = (getattr(velocity, "components", None) or 0) + len(problem.settings.known or ())
    if count <= len(columns):
        return columns if getattr(velocity, "reads", False) else None
    return (*columns, *default_names(count)[len(columns) :])


def with_velocities(problem: Problem, velocity: nn.Module) -> Candidate:
    """An unfitted SDE for positions and their velocities, in which noise drives only the latter."""
    dataset, columns, (centre, scale) = _timed(problem), problem.observations.names, problem.units
    slopes = reconstruction.slopes(dataset, dataset.sampling.memory)
    spread, count = slopes.std(0), len(columns)
    names = [f"{name}_dot" for name in columns]
    known = {k: name if name.isidentifier() else f"x{count + k}" for k, name in enumerate(names)}
    return problem.posed(
        velocity,
        replace(dataset, states=torch.cat([dataset.states, slopes / spread], 1), partial=True),
        (*columns, *names),
        (torch.cat([centre, 0 * centre]), torch.cat([scale, scale * spread.cpu()])),
        known=known,
        diffusion="full",
        unforced=tuple(range(count)),
    )


def from_law(problem: Problem, names: tuple[str, ...]) -> Iterator[Proposal]:
    """The user's law, with its unseen variables found by smoothing under the first guess."""
    dataset, columns, (centre, scale) = _timed(problem), problem.observations.names, problem.units
    seen = [columns.index(name) if name in columns else None for name in names]
    rate = 1 / (dataset.sampling.memory * dataset.sampling.spacing)
    # An unseen variable is first tried at the size of a column, and then wherever the law takes it.
    values = [
        dataset.states[:, k or 0].roll(0 if k is not None else 97 * axis)
        for axis, k in enumerate(seen)
    ]
    places = [k or 0 for k in seen]
    states = centre[places].to(dataset.states) + scale[places].to(dataset.states) * torch.stack(
        values, 1
    )
    states = _settled(_posed(problem, names, states), rate, len(dataset))
    guess = _posed(problem, names, states)
    guess.sde.log_rate.data.fill_(torch.tensor(rate).log())
    guess.sde.diffusion.set_level(DOUBT)
    pool = guess.dataset.draw(2000)
    smoothed, _ = Follower(guess.sde, pool, guess.sde.time_step(pool)).smooth(guess.dataset)
    blank = _posed(problem, names, guess.sde.space.restore(smoothed))
    recipe = problem.recipe
    yield Proposal(blank, [[Start(rate=rate, diffusion=DOUBT)]], recipe.scouting, recipe.finishing)


def from_earlier(problem: Problem) -> Iterator[Proposal]:
    """The form and the hidden coordinates of `init`, on the new data."""
    init, data = problem.settings.init.members[0], problem.observations
    layout, space = init.sde.layout, init.sde.space
    track = replace(_timed(problem), observed=init.sde.sensor.standardise(_restored(problem)))
    inputs = as_tensor(problem.inputs, track.times.device)
    track = replace(track, drive=Drive.of(space, inputs, track.times, track.record))
    states = space.restore(init.follower.smooth(track)[0])
    velocity, *_ = velocities(problem.settings, data)
    options = {
        "known": init.sde.known,
        "diffusion": init.sde.diffusion.setting,
        "unforced": layout.unforced,
    }
    blank = _posed(problem, layout.names, states, velocity, **options)
    start = starts.earlier_fit(problem.settings.init, blank.sde, blank.dataset)
    start = replace(start, sensor=init.sde.sensor().clamp(min=1e-6))
    stages = (
        problem.recipe.hidden_final if blank.sde.velocity.flexible else problem.recipe.finishing
    )
    yield Proposal(blank, [[start]], problem.recipe.hidden_final, stages)


def _restored(problem: Problem) -> Tensor:
    observed = problem.dataset.observed
    centre, scale = (part.to(observed) for part in problem.units)
    return centre + scale * observed


def _timed(problem: Problem) -> Dataset:
    dataset = problem.dataset
    if not dataset.timed or dataset.times.isnan().any():
        raise InputError("hidden coordinates show only in time: give times for every record")
    return dataset


def _posed(
    problem: Problem,
    names: tuple[str, ...],
    states: Tensor,
    velocity: nn.Module | None = None,
    **options: Any,
) -> Candidate:
    """For `states` (n, d) in the user's units. Observed coordinates keep their columns' units."""
    columns, centre, scale = problem.observations.names, states.mean(0).cpu(), states.std(0).cpu()
    scale = scale.where(scale > 0, centre.abs().where(centre != 0, 1.0))
    if names[: len(columns)] == columns:
        centre[: len(columns)], scale[: len(columns)] = problem.units
    dataset = replace(
        problem.dataset, states=(states - centre.to(states)) / scale.to(states), partial=True
    )
    options = {"diffusion": "diagonal"} | options
    form: Any = velocity or problem.settings.velocity
    blank = problem.posed(form, dataset, names, (centre, scale), **options)
    return enclosed(blank)


@torch.no_grad()
def _settled(blank: Candidate, rate: float, count: int) -> Tensor:
    """`count` states, in the user's units, from noisy paths of the guess that have not blown up."""
    sde, dimension, generator = blank.sde, blank.dataset.dimension, blank.dataset.generator()
    sde.log_rate.fill_(torch.tensor(rate).log())
    sde.diffusion.set_level(DOUBT)
    sde.space.limits *= 30
    points = blank.dataset.draw(PATHS)
    states, drivers = points.tensor_split([dimension], 1)
    step = sde.time_step(points) / 2
    steps = min(int(STEPS / 4 / rate / step) + STEPS, 2000)
    paths = torch.stack(
        [*sde.integrator(generator).march(states, steps * step, steps, held(drivers))]
    )
    inside = (sde.space.inside(paths) == paths).all(2).all(0)
    late = (paths[steps // 4 :, inside] if inside.any() else states).reshape(-1, dimension)
    return sde.space.restore(late[torch.randint(len(late), (count,), generator=generator)])
