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

from invmeas.linalg.dissection import Indices, Level, dissect

BATCH_COST = 40_000  # the fixed cost of one more batch, in entries of padding
BATCH_ENTRIES = 1_000_000  # more would not stay in the processor's cache


@dataclass(frozen=True)
class Batch:
    """Fronts of one shape, which lie together in their level's flat storage from `start`.

    nodes: (fronts, width) the node of each row. Padding names the spare node after the ground.
    pivots: how many leading rows are eliminated here.
    parent_rows, parent_columns: (fronts, width - pivots). Entry (i, j) of what remains is added
        at `parent_rows[i] + parent_columns[j]` in the storage one level up.
    """

    start: int
    nodes: Tensor
    pivots: int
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
        links = edges.cpu().numpy()
        levels = dissect(links, positions.cpu().numpy())
        tensor = partial(torch.as_tensor, device=edges.device)

        depth, owner = np.empty((2, self.size + 1), np.int64)
        depth[self.size] = -1
        for index, level in enumerate(levels):
            depth[level.pivots[1]], owner[level.pivots[1]] = index, level.pivots[0]

        # The weights in the order that `Factors` lists them: forth, back, to and from the ground.
        nodes, ground = np.arange(self.size), np.full(self.size, self.size)
        origin, end = np.hstack([links, links[::-1], [nodes, ground], [ground, nodes]])
        first = np.where(depth[origin] > depth[end], origin, end)
        first_depth = depth[first]

        self.stages: list[Stage] = []
        above = None
        for index, level in enumerate(levels):
            layout = _Layout(level, self.size)
            above = above or layout
            batches = []
            for parts, pivots, table in layout.batches:
                parents = level.parents[parts, None]
                columns = above.column(parents, np.minimum(table[:, pivots:], self.size))
                rows = above.row_start(parents, columns)
                start = int(layout.starts[parts[0]])
                batches.append(
                    Batch(
                        start,
                        tensor(table),
                        pivots,
                        tensor(rows[:, :, None]),
                        tensor(columns[:, None]),
                    )
                )
            weights = np.flatnonzero(first_depth == index)
            parts = owner[first[weights]]
            places = layout.row_start(parts, layout.column(parts, origin[weights]))
            places += layout.column(parts, end[weights])
            # A padding pivot drains to the ground, so that its block stays invertible.
            weights = np.r_[weights, np.full(len(layout.padding), len(origin))]
            places = np.r_[places, layout.padding]
            self.stages.insert(0, Stage(batches, layout.length, tensor(weights), tensor(places)))
            above = layout
        self._idle: list[Tensor] = []

    @contextmanager
    def workspace(self) -> Iterator[Tensor]:
        """Lend room for two levels of fronts. Fresh memory would cost a third more time."""
        length = max(stage.length for stage in self.stages)
        room = (
            self._idle.pop()
            if self._idle
            else self.origins.new_empty(2, length, dtype=torch.float64)
        )
        yield room
        self._idle.append(room)


class _Layout:
    """The positions of one level's fronts in its storage, and of the nodes in each front."""

    def __init__(self, level: Level, ground: int) -> None:
        count = len(level.parents)
        pivots, boundary = level.counts()
        groups = _similar_sizes(np.argsort(pivots + boundary), pivots, boundary)
        self.starts, self.widths, padded_pivots = np.empty((3, count), np.int64)
        self.length = 0
        for parts in groups:
            padded_pivots[parts] = pivots[parts].max()
            self.widths[parts] = width = pivots[parts].max() + boundary[parts].max() + 1
            self.starts[parts] = self.length + width**2 * np.arange(len(parts))
            self.length += int(width**2 * len(parts))

        grounds = np.arange(count), np.full(count, ground)
        owners, nodes = np.hstack([level.pivots, level.boundary, grounds])
        boundary_columns = _ranks(boundary) + padded_pivots[level.boundary[0]]
        columns = np.r_[_ranks(pivots), boundary_columns, self.widths - 1]
        self._stride = ground + 1
        keys = owners * self._stride + nodes
        order = np.argsort(keys, kind="stable")
        self._keys, self._columns = keys[order], columns[order]

        table = np.full((count, self.widths.max()), ground + 1)
        table[owners, columns] = nodes
        self.batches = [
            (parts, int(padded_pivots[parts[0]]), table[parts, : self.widths[parts[0]]])
            for parts in groups
        ]
        padded = np.repeat(np.arange(count), padded_pivots - pivots)
        rows = pivots[padded] + _ranks(padded_pivots - pivots)
        self.padding = self.row_start(padded, rows) + self.widths[padded] - 1

    def column(self, parts: Indices, nodes: Indices) -> Indices:
        return self._columns[np.searchsorted(self._keys, parts * self._stride + nodes)]

    def row_start(self, parts: Indices, rows: Indices) -> Indices:
        return self.starts[parts] + rows * self.widths[parts]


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


def _ranks(counts: Indices) -> Indices:
    """0, 1, ..., count - 1 for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
