"""Where the fronts of one level of the dissection lie in memory.

Each part of the level gets a dense *front*, whose entry (i, j) weighs the link from j to i. Its
rows and columns are p pivots and r others: the part's boundary and last the *ground*, one more node
that is joined to all. The pivots' rows are its *top*, which becomes part of the factors. The rest
is its *bottom*, which is needed only until the front is eliminated. Fronts of similar size are
padded to one shape and handled as a batch.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invmeas.linalg.dissection import Indices, Level, ranks
from invmeas.linalg.lanes import Lanes, has_lanes

BATCH_COST = 40_000  # the fixed cost of one more batch, in entries of padding
BATCH_ENTRIES = 1_000_000  # more would not stay in the processor's cache


@dataclass(frozen=True)
class Batch:
    """Fronts of one `shape`, (fronts, p, r), whose tops and bottoms start at `top` and `bottom`.

    others: (fronts * r,) their slots. Padding names the ground's.
    parent_rows, parent_columns: (fronts, r, 1) and (fronts, 1, r). Their sum is the place, in a
        front one level up, of each weight among the others.
    lanes: for adding those weights, or None where each row of a single front is a lane.
    """

    shape: tuple[int, int, int]
    top: int
    bottom: int
    others: Tensor
    parent_rows: Tensor
    parent_columns: Tensor
    lanes: Lanes | None


class Padding:
    """The `groups` of a level's parts that share a shape, and each part's padded sizes."""

    def __init__(self, level: Level) -> None:
        pivots, boundary = level.counts()
        by_size = np.argsort(pivots + boundary)
        self.groups = [np.sort(group) for group in _similar_sizes(by_size, pivots, boundary)]
        self.p, self.r = np.empty((2, len(pivots)), np.int64)
        for parts in self.groups:
            self.p[parts], self.r[parts] = max(1, pivots[parts].max()), boundary[parts].max() + 1
        self.width = self.p + self.r
        self.tops, self.bottoms = self.p * self.width, self.r * self.width

    def starts(self, lengths: Indices, first: int) -> Indices:
        """Where each part starts if parts of these `lengths` follow each other, group by group."""
        order, starts = np.concatenate(self.groups), np.empty_like(lengths)
        starts[order] = first + np.cumsum(lengths[order]) - lengths[order]
        return starts


class Layout:
    """A `level` whose tops, bottoms and pivots' slots start at `top`, `bottom` and `slot`."""

    def __init__(
        self, level: Level, padding: Padding, ground: int, top: int, bottom: int, slot: int
    ) -> None:
        self.level, self._padding, self._ground = level, padding, ground
        self.tops = slice(top, top + int(padding.tops.sum()))
        self.bottoms = slice(bottom, bottom + int(padding.bottoms.sum()))
        self._tops = padding.starts(padding.tops, top)
        self._bottoms = padding.starts(padding.bottoms, bottom)
        self._pivots, boundary = level.counts()
        self.pivot_slots = padding.starts(padding.p, slot)[level.pivots[0]] + ranks(self._pivots)

        count, (touched, touching) = len(level.parents), level.boundary
        self._others = np.full((count, padding.r.max()), ground)
        self._others[touched, ranks(boundary)] = touching
        grounds = np.arange(count), np.full(count, ground)
        keys = self._key(*np.hstack([level.pivots, level.boundary, grounds]))
        columns = np.r_[
            ranks(self._pivots), padding.p[touched] + ranks(boundary), padding.width - 1
        ]
        order = np.argsort(keys, kind="stable")
        self._keys, self._columns = keys[order], columns[order]

    def locate(self, parts: Indices, nodes: Indices) -> tuple[Indices, Indices]:
        """Where the row of each node starts in the front of its part, and the node's column."""
        columns = self._columns[np.searchsorted(self._keys, self._key(parts, nodes))]
        return self._row_starts(parts, columns), columns

    def padding_drains(self) -> Indices:
        """The places of the weights from padding pivots to the ground."""
        missing = self._padding.p - self._pivots
        parts = np.repeat(np.arange(len(missing)), missing)
        columns = self._pivots[parts] + ranks(missing)
        return self._row_starts(parts, self._padding.width[parts] - 1) + columns

    def batches(self, above: "Layout", slots: Indices, device: torch.device) -> list[Batch]:
        """Its batches, which add to the level `above`. `slots` are those of all nodes."""
        batches = []
        for parts in self._padding.groups:
            p, r = int(self._padding.p[parts[0]]), int(self._padding.r[parts[0]])
            others, parents = self._others[parts, :r], self.level.parents[parts]
            rows, columns = above.locate(parents[:, None], others)
            lanes = None if len(parts) == 1 and has_lanes(device) else Lanes.apart(parents, device)
            rows -= lanes.numbers()[:, None] if lanes else np.arange(r)
            indices = slots[others].ravel(), rows[:, :, None], columns[:, None]
            flat, rows_at, columns_at = (torch.as_tensor(part, device=device) for part in indices)
            top, bottom = int(self._tops[parts[0]]), int(self._bottoms[parts[0]])
            batches.append(Batch((len(parts), p, r), top, bottom, flat, rows_at, columns_at, lanes))
        return batches

    def _key(self, parts: Indices, nodes: Indices) -> Indices:
        return parts * (self._ground + 1) + nodes

    def _row_starts(self, parts: Indices, rows: Indices) -> Indices:
        p, width = self._padding.p[parts], self._padding.width[parts]
        first = np.where(rows < p, self._tops[parts], self._bottoms[parts] - p * width)
        return first + rows * width


def _similar_sizes(parts: Indices, pivots: Indices, boundary: Indices) -> list[Indices]:
    """Split `parts`, sorted by size, wherever the padding saved pays for another batch."""

    def padded_entries(ordered: Indices) -> Indices:
        widths = np.maximum.accumulate(pivots[ordered]) + np.maximum.accumulate(boundary[ordered])
        return widths**2 * np.arange(1, len(ordered) + 1)

    head, tail = padded_entries(parts), padded_entries(parts[::-1])[::-1]
    savings = head[-1] - head[:-1] - tail[1:]
    if savings.max(initial=0) < BATCH_COST:
        return np.array_split(parts, min(len(parts), 1 + head[-1] // BATCH_ENTRIES))
    halves = np.split(parts, [savings.argmax() + 1])
    return [group for half in halves for group in _similar_sizes(half, pivots, boundary)]
