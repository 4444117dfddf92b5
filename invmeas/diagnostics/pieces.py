"""The records cut into short pieces, and twins of those that a model simulates side by side."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.data.dataset import Track
from invmeas.data.weights import time_weights
from invmeas.diagnostics.noiseless import precision
from invmeas.dynamics import by_columns, normal_like, with_inputs
from invmeas.dynamics.integrate import delayed
from invmeas.model import Member

MEMORIES = 8  # a piece spans so many of the data's correlation times, if the limits allow
SHORTEST, LONGEST = 64, 320  # steps of the integrator along a piece
FEWEST_ROWS, SLOWEST = 8, 1200  # slow sampling stretches a piece to so many rows, or so many steps
PARTS = 4  # the data give at least so many pieces, which can then be compared with each other
DATA_STEPS, TWIN_STEPS = 60_000, 80_000  # over all pieces, and over all their twins
FEWEST_PIECES, MOST_PIECES = 128, 2048  # that the first of those budgets allows
FEWEST_TWINS, MOST_TWINS = 2, 32  # of each piece
DRAWS, DRAWS_PER_PIECE = 8000, 32  # of rows that count as independent


@dataclass(frozen=True, eq=False)
class Pieces:
    """K stretches of a track, in order, each padded to an even number L of rows."""

    track: Track
    rows: Tensor  # (K, L): a short piece repeats its last
    weights: Tensor  # (K, L): of each row in the long-run distribution, and zero for padding
    steps: Tensor | None  # (K, L - 1) of the integrator across each gap; None for independent rows
    in_record: float = 1.0  # how many pieces share a record
    separation: float = 1.0  # from the start of one to the next, in their own lengths

    @staticmethod
    def timed(track: Track, step: float, memory: float) -> "Pieces":
        """Of the timed records, thinned to about one row in each `step` of the integrator."""
        rows = _thinned(track, step)
        times, record = track.times[rows], track.record[rows]
        gaps = times.diff().where(record.diff() == 0, torch.inf)
        costs = (gaps / step - 1e-6).ceil().clamp(min=1)
        usual = float(costs[costs.isfinite()].median().nan_to_num(1))
        length = min(max(MEMORIES * memory / step, SHORTEST), LONGEST)
        length = min(max(length, FEWEST_ROWS * usual), SLOWEST, len(rows) * usual / PARTS)
        opens = _openings(costs, max(length, 2))
        firsts = opens.nonzero()[:, 0]
        counts = firsts.diff(append=firsts.new_tensor([len(rows)]))
        spent = max(1.0, min(length, float(counts.max() - 1) * usual))
        room = min(max(round(DATA_STEPS / spent), FEWEST_PIECES), MOST_PIECES)
        chosen = _evenly(len(firsts), room).to(rows)
        firsts, counts = firsts[chosen], counts[chosen]
        offsets = torch.arange(int(counts.max() + counts.max() % 2), device=rows.device)
        places = firsts[:, None] + offsets.minimum(counts[:, None] - 1)
        real = offsets < counts[:, None]
        covered = time_weights(*(x.cpu().numpy() for x in (track.observed[rows], times, record)))
        weights = torch.ones_like(times) if covered is None else times.new_tensor(covered)
        steps = costs[(places[:, 1:] - 1).clamp(min=0)].where(real[:, 1:], 0).long()
        shared = record[firsts].unique(return_counts=True)[1]
        apart = times[firsts].diff()[record[firsts].diff() == 0].median()
        separation = apart / (times[places[:, -1]] - times[firsts]).mean().clamp(min=step)
        return Pieces(
            track,
            rows[places],
            (weights[places] / weights.mean() * real).float(),
            steps,
            float(shared.double().square().sum() / shared.sum()),
            float(separation.nan_to_num(1).clamp(min=1)),
        )

    @staticmethod
    def draws(track: Track, rows: Tensor) -> "Pieces":
        """Of these rows, taken for independent draws."""
        length = 2 * max(1, min(DRAWS_PER_PIECE, len(rows) // PARTS) // 2)
        blocks = _evenly(-(-len(rows) // length), DRAWS // length).to(rows)
        places = blocks[:, None] * length + torch.arange(length, device=rows.device)
        return Pieces(
            track, rows[places.clamp(max=len(rows) - 1)], (places < len(rows)).float(), None
        )

    @property
    def spacing(self) -> float:
        """The mean time between two rows."""
        gaps = self.track.times[self.rows].diff()
        return float(gaps[gaps > 0].mean().nan_to_num(1))

    def beside_twins(self, member: Member, generator: torch.Generator) -> Tensor:
        """The observations and then their twins, (1 + twins, K, L, m), with the same holes.

        Twins start from the model's long-run distribution. Those of a driven model start where
        the data do, since its state depends on what drove it before.
        """
        sde, track, (count, length) = member.sde, self.track, self.rows.shape
        work = count * (length if self.steps is None else max(1, int(self.steps.sum(1).max())))
        twins = min(max(TWIN_STEPS // work, FEWEST_TWINS), MOST_TWINS)
        if self.steps is None:
            points = _from_pool(member, twins * count * length, generator)
        else:
            points = self._paths(member, self.steps, twins, generator).flatten(0, 1)
        seen = sde.observe(points).float()
        seen = seen + sde.sensor().sqrt().float() * normal_like(seen, generator)
        data = track.observed[self.rows].float()
        everything = torch.cat([data[None], seen.view(twins, *data.shape).nan_to_num(1e3)])
        return everything.masked_fill(data.isnan() | (self.weights == 0)[..., None], torch.nan)

    def _paths(
        self, member: Member, steps: Tensor, twins: int, generator: torch.Generator
    ) -> Tensor:
        """Points (twins K, L, d + k). Each path takes its own steps, so none waits for another."""
        sde, track, drive = member.sde, self.track, self.track.drive
        reached = torch.nn.functional.pad(steps.cumsum(1), (1, 0))
        ticks = torch.arange(int(reached.max())).to(reached).repeat(len(steps), 1)
        within = torch.searchsorted(reached, ticks, right=True) - 1
        sizes = track.times[self.rows].diff() / steps.clamp(min=1)
        sizes = torch.nn.functional.pad(sizes, (0, 1)).gather(1, within).repeat(twins, 1).T
        if drive:
            starts = member.follower.present(track, self.rows[:, 0].contiguous())[1].repeat(
                twins, 1
            )
            starts = sde.space.inside(starts.nan_to_num(0))
        else:
            starts = _from_pool(member, twins * len(steps), generator)
        inputs = drive.after(self.rows[:, 0].repeat(twins)) if drive else None
        starts = starts.to(precision(member))
        integrator, path = sde.integrator(generator, starts.dtype), [by_columns(starts)]
        for size, elapsed in zip(sizes.contiguous(), sizes.cumsum(0) - sizes, strict=True):
            path += integrator.march(path[-1], size[:, None], 1, delayed(inputs, elapsed))
        each = torch.arange(len(starts), device=starts.device)[:, None]
        states = torch.stack([state.T for state in path])[reached.repeat(twins, 1), :, each]
        return (
            with_inputs(states, drive.at(self.rows.repeat(twins, 1)).to(states))
            if drive
            else states
        )


def _thinned(track: Track, step: float) -> Tensor:
    """The timed rows, less those that crowd into one step. Columns read in turn keep them all."""
    seen = track.observed.isfinite()
    rows = (track.times.isfinite() & seen.any(1)).nonzero()[:, 0]
    times, same = track.times[rows], track.record[rows].diff() == 0
    gaps = times.diff().where(same, 0)
    spacing = float(gaps[same][:100_000].median().nan_to_num(step))
    stride = int(step / spacing) if spacing > 0 else 1
    if stride < 2 or seen[rows].all(1).float().mean() < 0.5:
        return rows
    bins = torch.nn.functional.pad((gaps / spacing).cumsum(0), (1, 0)).round().long() // stride
    return rows[torch.nn.functional.pad((bins.diff() > 0) | ~same, (1, 0), value=True)]


def _openings(costs: Tensor, length: float) -> Tensor:
    """Whether each row opens a piece. Stretches between holes are cut into equal ones."""
    opens = torch.nn.functional.pad(costs > length / 2, (1, 0), value=True)
    stretch = opens.cumsum(0) - 1
    spent = torch.nn.functional.pad(costs, (1, 0)).where(~opens, 0).cumsum(0)
    spent = spent - spent[opens][stretch]
    total = spent[opens.roll(-1)][stretch] + 1
    piece = (spent * (total / length).ceil() / total).floor()
    return opens | (piece.diff(prepend=piece[:1]) > 0)


def _evenly(total: int, most: int) -> Tensor:
    """At most so many indices below `total`, evenly spread."""
    return torch.arange(min(total, most)) * total // min(total, most)


def _from_pool(member: Member, count: int, generator: torch.Generator) -> Tensor:
    pool = member.pool
    return pool[torch.randint(len(pool), (count,), generator=generator).to(pool.device)]
