"""The symbolic factorization: where each entry lives, worked out once for a graph.

Each part of the dissection gets a dense *front*, whose rows and columns are its pivots, its
boundary and last the *ground*, one more node that is joined to all the others. Fronts of one
level and similar size are padded to one shape and handled as a batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from invmeas.linalg.dissection import Indices, Level, dissect, ranks
from invmeas.linalg.stars import find_stars

BATCH_COST = 40_000  # the fixed cost of one more batch, in entries of padding
BATCH_ENTRIES = 1_000_000  # more would not stay in the processor's cache


@dataclass(frozen=True)
class Batch:
    """Fronts of one shape, which lie together in their level's flat storage from `start`.

    pivots: how many leading rows are eliminated here.
    nodes: (fronts, width) the node of each row. Padding names the spare node after the ground.
    parent_rows, parent_columns: (fronts, r, 1) and (fronts, 1, r), for the r rows that remain.
        Their sum is where each remaining entry is added in the storage one level up.
    """

    start: int
    pivots: int
    nodes: Tensor
    parent_rows: Tensor
    parent_columns: Tensor


@dataclass(frozen=True)
class Stage:
    """One level: its batches, its storage's length, and the weights that go at `places` in it."""

    batches: list[Batch]
    length: int
    weights: Tensor
    places: Tensor


class Plan:
    """How to eliminate a graph with `edges` (2, e), whose nodes lie at `positions` (n, d).

    The positions only guide the cuts. They serve best in units of the spacing between nodes.
    """

    def __init__(self, edges: Tensor, positions: Tensor) -> None:
        self.size = len(positions)
        self.origins, self.ends = edges.flatten(), edges.flip(0).flatten()
        points = positions.cpu().numpy()

        # The links in the order that `Factors` lists their weights, with a spare of weight zero.
        leaks = np.arange(self.size), np.full(self.size, self.size)
        forth = np.hstack([edges.cpu().numpy(), leaks])
        links = np.hstack([forth, forth[::-1], np.full((2, 1), self.size + 1)])
        unit = links.shape[1] - 2  # a link from the ground, whose weight is one
        stars = find_stars(links, points)
        self.star_centres, self.star_tips, self.star_links = (
            torch.as_tensor(part.ravel(), device=edges.device)
            for part in (stars.centres, stars.tips, stars.links)
        )
        pairs = np.hstack([links, stars.shortcuts()])
        remains = np.arange(self.size + 2) < self.size
        remains[stars.centres] = False
        joined = pairs.compress(remains[pairs].all(0) & (pairs[0] < pairs[1]), axis=1)
        levels = dissect(np.flatnonzero(remains), joined, points)
        layouts = [_Layout(level, self.size, edges.device) for level in levels]

        # A link enters at the front that first eliminates one of its ends. Those of the stars'
        # centres and of the spare node enter at none.
        depth, owner = np.full((2, self.size + 2), len(levels))
        depth[self.size] = -1
        for index, level in enumerate(levels):
            depth[level.pivots[1]], owner[level.pivots[1]] = index, level.pivots[0]
        first = np.where(depth[pairs[0]] > depth[pairs[1]], *pairs)
        first_depth = np.where(pairs[0] == pairs[1], -1, depth[first])

        self.stages: list[Stage] = []
        for index in reversed(range(len(levels))):
            layout, above = layouts[index], layouts[max(index - 1, 0)]
            entering = np.flatnonzero(first_depth == index)
            self.stages.append(layout.stage(above, pairs, entering, owner[first[entering]], unit))
        self._idle: list[Tensor] = []

    @contextmanager
    def workspace(self) -> Iterator[Tensor]:
        """Lend room for two levels of fronts. Fresh memory would cost a third more time."""
        shape = 2, max(stage.length for stage in self.stages)
        try:
            room = self._idle.pop()
        except IndexError:
            with torch.inference_mode(False):  # or it could never be written to outside that mode
                room = self.origins.new_empty(shape, dtype=torch.float64)
        yield room
        self._idle.append(room)


class _Layout:
    """The positions of one level's fronts in its storage, and of the nodes in each front."""

    def __init__(self, level: Level, ground: int, device: torch.device) -> None:
        self._parents, self._ground = level.parents, ground
        self._tensor = partial(torch.as_tensor, device=device)
        count = len(level.parents)
        self._pivots, boundary = level.counts()
        self._groups = _similar_sizes(np.argsort(self._pivots + boundary), self._pivots, boundary)
        self._starts, self._widths, self._padded = np.empty((3, count), np.int64)
        self._length = 0
        for parts in self._groups:
            self._padded[parts] = pivots = self._pivots[parts].max()
            self._widths[parts] = width = pivots + boundary[parts].max() + 1
            self._starts[parts] = self._length + width**2 * np.arange(len(parts))
            self._length += int(width**2 * len(parts))

        grounds = np.arange(count), np.full(count, ground)
        owners, nodes = np.hstack([level.pivots, level.boundary, grounds])
        boundary_columns = ranks(boundary) + self._padded[level.boundary[0]]
        columns = np.r_[ranks(self._pivots), boundary_columns, self._widths - 1]
        self._nodes = np.full((count, self._widths.max()), ground + 1)
        self._nodes[owners, columns] = nodes
        keys = self._key(owners, nodes)
        order = np.argsort(keys, kind="stable")
        self._keys, self._columns = keys[order], columns[order]

    def stage(
        self, above: "_Layout", pairs: Indices, entering: Indices, parts: Indices, unit: int
    ) -> Stage:
        """This level, whose fronts `parts` take the weights `entering` out of all `pairs`."""
        rows, columns = self._column(parts, pairs[:, entering])
        places = self._row_start(parts, rows) + columns
        # A padding pivot drains to the ground with the weight `unit`, so its block has an inverse.
        missing = self._padded - self._pivots
        padded = np.repeat(np.arange(len(missing)), missing)
        drains = self._row_start(padded, self._pivots[padded] + ranks(missing) + 1) - 1
        weights = np.r_[entering, np.full(len(drains), unit)]
        batches = [self._batch(group, above) for group in self._groups]
        return Stage(batches, self._length, *map(self._tensor, [weights, np.r_[places, drains]]))

    def _batch(self, parts: Indices, above: "_Layout") -> Batch:
        start, pivots = int(self._starts[parts[0]]), int(self._padded[parts[0]])
        nodes, parents = self._nodes[parts, : self._widths[parts[0]]], self._parents[parts, None]
        columns = above._column(parents, np.minimum(nodes[:, pivots:], self._ground))
        rows = above._row_start(parents, columns)
        return Batch(start, pivots, *map(self._tensor, [nodes, rows[:, :, None], columns[:, None]]))

    def _key(self, parts: Indices, nodes: Indices) -> Indices:
        return parts * (self._ground + 1) + nodes

    def _column(self, parts: Indices, nodes: Indices) -> Indices:
        return self._columns[np.searchsorted(self._keys, self._key(parts, nodes))]

    def _row_start(self, parts: Indices, rows: Indices) -> Indices:
        return self._starts[parts] + rows * self._widths[parts]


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
