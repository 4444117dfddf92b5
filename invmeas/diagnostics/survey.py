"""Many long paths of a model: where they settle, and how many stall or escape."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.dataset import Track
from invmeas.diagnostics.noiseless import precision
from invmeas.diagnostics.signals import Signals
from invmeas.dynamics import by_columns, with_inputs
from invmeas.dynamics.integrate import held
from invmeas.model import Check, Member
from invmeas.model.verdict import Curve

LOST = 0.05  # the tolerance on the share of paths that are lost within the record's length
PATHS, CHAOTIC_PATHS = 256, 1024  # from three coordinates on, an attractor may leak slowly
DURATION, MEMORIES = 60.0, 10  # in the model's own unit of time, and in correlation times
FEWEST_STEPS, CHAOTIC_STEPS, MOST_STEPS = 128, 400, 1000
LINE_STEPS = 200  # at most, on a line, where there is no slow cycle to wait for
WINDOWS = 4  # a path is judged by the last of so many
MARGINS = 0.75, math.log(1.6)  # beyond the data's windows: in level (sd), and in log spread
FEWEST_ROWS = 8  # in a window of the data
POOL = 4096  # points that stand for the long-run distribution
SUSPECTS, PATIENCE = 64, 8  # paths that are followed further, and for how many windows


@dataclass(frozen=True, eq=False)
class Survey:
    """`paths` (steps, n, d + k) that start from a member's pool, and hold its drivers."""

    member: Member
    paths: Tensor

    @staticmethod
    def of(member: Member, memory: float, generator: torch.Generator) -> "Survey":
        """`memory` is the data's correlation time, or zero if the model does not share it."""
        sde = member.sde
        chaotic = sde.layout.dimension > 2 and not sde.velocity.affine
        steps = max(DURATION / float(sde.rate), MEMORIES * memory) / member.step
        most = MOST_STEPS if sde.layout.dimension > 1 or sde.layout.angles else LINE_STEPS
        steps = min(max(steps, CHAOTIC_STEPS if chaotic else FEWEST_STEPS), most)
        if chaotic and sde.velocity.flexible and not sde.whole:
            steps = most  # no data hold the field across hidden coordinates, where paths leak most
        starts = _stratified(member.pool, CHAOTIC_PATHS if chaotic else PATHS)
        return Survey(member, _run(member, starts, WINDOWS * int(steps / WINDOWS), generator))

    @property
    def settled(self) -> Tensor:
        """The paths once they have forgotten their starts, with zeros for what is not finite."""
        return self.paths[len(self.paths) // WINDOWS :].nan_to_num(0, 0, 0)

    def prolonged(self, count: int, generator: torch.Generator) -> Tensor | None:
        """Far longer paths from the ends of `count`, if a stiff model's short steps cut these."""
        if len(self.paths) < MOST_STEPS:
            return None
        starts = self.paths[-1, :: self.paths.shape[1] // count]
        return _run(self.member, starts, PATIENCE * MOST_STEPS, generator).nan_to_num(0, 0, 0)

    def pool(self, generator: torch.Generator) -> Tensor:
        """Points from the long-run distribution. Basins that never mix keep their weights."""
        steps, paths = self.paths.shape[:2]
        when = torch.randint(steps // WINDOWS, steps, (POOL,), generator=generator)
        which = torch.randperm(POOL, generator=generator) % paths
        return self.paths[when, which].nan_to_num(0, 0, 0).double()

    def check(
        self, track: Track, signals: Signals, timed: bool, generator: torch.Generator
    ) -> Check:
        """The share of paths, as long as the longest record, that would end astray for good.

        A path is astray while its level or its spread is unlike that of every window of the data.
        Such paths are followed further, since a right model's come back. One that stays away shows
        an attractor which takes every path in the end, so the estimate gets no benefit of doubt.
        """
        member, window = self.member, len(self.paths) // WINDOWS
        stalls = timed and not member.sde.velocity.affine  # a linear model's amplitude only wanders
        usual, longest = _usual(track, signals, window * member.step if stalls else math.nan)
        paths = self.paths[-window:]
        suspects = _astray(member, paths, signals, usual).nonzero()[:, 0]
        paths = paths[:, suspects[:SUSPECTS]]
        for _ in range(PATIENCE):
            if paths.shape[1]:
                paths = _run(member, paths[-1], window, generator)
                paths = paths[:, _astray(member, paths, signals, usual)]
        lost = paths.shape[1] * max(1, len(suspects) / SUSPECTS)
        duration = (WINDOWS - 1) * window * member.step
        records = self.paths.shape[1] * duration / max(longest, duration)  # that were simulated
        share = 1 - (1 - lost / self.paths.shape[1]) ** (self.paths.shape[1] / records)
        error = min(share / math.sqrt(max(lost, 1)), 1 - share)
        curve = Curve("within the record's length", "", ("share lost",), (0.0,), (share,), (error,))
        return Check("paths", share, LOST, LOST / 2, LOST, curve=curve)


def _run(member: Member, starts: Tensor, steps: int, generator: torch.Generator) -> Tensor:
    states, drivers = starts.to(precision(member)).tensor_split([member.sde.layout.dimension], 1)
    integrator = member.sde.integrator(generator, states.dtype)
    path = integrator.march(by_columns(states), steps * member.step, steps, held(drivers))
    paths = torch.stack([state.T for state in path]).mT
    return with_inputs(paths, drivers) if drivers.numel() else paths


def _stratified(points: Tensor, count: int) -> Tensor:
    """`count` of the points, evenly through their order along the main axis."""
    axis = torch.linalg.eigh(points.T @ points).eigenvectors[:, -1]
    ranks = (torch.arange(count, device=points.device) * 2 + 1) * len(points) // (2 * count)
    return points[(points @ axis).argsort()[ranks]]


def _usual(track: Track, signals: Signals, window: float) -> tuple[Tensor, float]:
    """The bounds (2, 2, c) on a window's level and log spread, and the longest record's duration.

    Without enough windows in the data, only the range of their values bounds a path.
    """
    values = signals(track.observed)[:, signals.own]
    seen, levels = values.isfinite(), values.nan_to_num(0).double()
    low, high = levels.aminmax(dim=0)
    bounds = torch.stack([low, low - torch.inf, high, (high - low).log()]).view(2, 2, -1)
    opens = torch.nn.functional.pad(track.record.diff() != 0, (1, 0), value=True)
    elapsed = (track.times - track.times[opens][opens.cumsum(0) - 1]).nan_to_num(0)
    if math.isnan(window):
        return _widened(bounds), 0.0
    place = (elapsed / window).floor()
    label = (opens | (place.diff(prepend=place[:1]) != 0)).cumsum(0) - 1
    terms = torch.stack([seen.double(), levels, levels.square()], 1)
    count, first, second = (
        terms.new_zeros(len(label.unique_consecutive()), *terms.shape[1:])
        .index_add_(0, label, terms)
        .unbind(1)
    )
    full = (count >= max(FEWEST_ROWS, float(count.median()) / 2)).all(1) & (elapsed.max() > window)
    if full.sum() >= WINDOWS:
        mean = first[full] / count[full]
        spread = (second[full] / count[full] - mean.square()).clamp(min=1e-6).log() / 2
        bounds = torch.stack(torch.stack([mean, spread], 1).aminmax(dim=0))
    return _widened(bounds), float(elapsed.max())


def _widened(bounds: Tensor) -> Tensor:
    return bounds + bounds.new_tensor([-1, 1]).outer(bounds.new_tensor(MARGINS))[..., None]


def _astray(member: Member, paths: Tensor, signals: Signals, usual: Tensor) -> Tensor:
    """Whether each of the paths (steps, n, d + k) is outside the `usual` bounds."""
    sde = member.sde
    seen = signals(sde.observe(paths.flatten(0, 1))).unflatten(0, paths.shape[:2])[..., signals.own]
    noise = signals(sde.sensor().sqrt()) - signals(0 * sde.sensor())
    mean = seen.mean(0)
    variance = (seen - mean).square().mean(0) + noise[signals.own].square()
    measures = torch.stack([mean, variance.clamp(min=1e-6).log() / 2], 1)
    return ~((measures >= usual[0]) & (measures <= usual[1])).flatten(1).all(1)
