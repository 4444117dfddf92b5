"""Nested dissection: cut a graph in two by a few nodes, then cut the halves, and so on."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

LEAF_SIZE = 9


@dataclass(frozen=True)
class Level:
    """The parts at one depth. Pairs are rows (part, node) of a (2, n) array, sorted by part.

    parents: for each part, the part one level up from which it was cut.
    pivots: pairs for the nodes that cut a part in two, or for all the nodes of a leaf.
    boundary: pairs for the nodes of shallower levels that touch a part.
    """

    parents: Indices
    pivots: Indices
    boundary: Indices

    def counts(self) -> tuple[Indices, Indices]:
        """How many pivots and how many boundary nodes each part has."""
        parts = len(self.parents)
        return np.bincount(self.pivots[0], None, parts), np.bincount(self.boundary[0], None, parts)


def dissect(
    nodes: Indices, edges: Indices, positions: NDArray[np.float64], parts: Indices
) -> list[Level]:
    """The levels from the roots down, for some `nodes`, in order, of those at `positions` (n, d).

    Each node starts in one of the unconnected `parts`.
    """
    size = len(positions)
    heights = _directions(positions.shape[1]) @ positions[nodes].T
    edges = np.searchsorted(nodes, _sorted_pairs(edges[0], edges[1], size))
    parents = np.unique(parts)
    contacts = np.zeros((2, 0), np.int64)  # (place in `nodes`, pivot of a shallower level)
    levels = []
    while len(nodes):
        above, is_pivot = _best_cuts(heights, edges, parts)
        pivots = _sorted_pairs(parts[is_pivot], nodes[is_pivot], size)
        levels.append(Level(parents, pivots, _sorted_pairs(parts[contacts[0]], contacts[1], size)))

        stays = ~is_pivot
        place = np.cumsum(stays) - 1
        ends_stay = stays[edges]
        cut = np.hstack(
            [edges[:, ends_stay[0] > ends_stay[1]], edges[::-1, ends_stay[0] < ends_stay[1]]]
        )
        contacts = np.hstack([contacts[:, stays[contacts[0]]], [cut[0], nodes[cut[1]]]])
        contacts[0] = place[contacts[0]]
        edges = place[edges.compress(ends_stay.all(0), axis=1)]
        halves = (2 * parts + above)[stays]
        occupied = np.bincount(halves) > 0
        parts, parents = (np.cumsum(occupied) - 1)[halves], np.flatnonzero(occupied) // 2
        nodes, heights = nodes[stays], heights.compress(stays, axis=1)
    return _merged(levels)


def _merged(levels: list[Level]) -> list[Level]:
    """Fold each level into the one above where larger blocks cost less than two passes."""
    merged = [levels[-1]]
    for upper in levels[-2::-1]:
        lower = merged[-1]
        pivots = np.hstack([upper.pivots, [lower.parents[lower.pivots[0]], lower.pivots[1]]])
        both = replace(upper, pivots=pivots[:, np.argsort(pivots[0], kind="stable")])
        if _nanoseconds(both) < _nanoseconds(upper) + _nanoseconds(lower):
            merged[-1] = both
            if len(merged) > 1:
                merged[-2] = replace(merged[-2], parents=lower.parents[merged[-2].parents])
        else:
            merged.append(upper)
    return merged[::-1]


def _nanoseconds(level: Level) -> float:
    """A rough cost of eliminating a level on a CPU, fitted to timings of many shapes."""
    pivots, boundary = level.counts()
    calls, inverse, couplings = 9e4, 8 * pivots**2, 3.3 * pivots * boundary
    scatter, products = 1.3 * boundary**2, ((pivots + boundary) ** 3 - boundary**3) / 160
    return calls + (inverse + couplings + scatter + products).sum()


def _directions(dimension: int) -> NDArray[np.float64]:
    """Normals of the cuts to try: the space diagonals, which win ties, and then the axes.

    On a lattice a diagonal layer separates as well as a straight one with fewer nodes for its
    area, which about halves the size of the factors.
    """
    diagonals = [(1, *signs) for signs in product((1, -1), repeat=dimension - 1)]
    return np.vstack([diagonals, np.eye(dimension)])


def _best_cuts(
    heights: NDArray[np.float64], edges: Indices, parts: Indices
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each node, whether it lies above its part's cutting plane, and whether it is a pivot.

    Each row of `heights` gives a plane through every part's centre of mass. Of each edge that
    crosses a plane, the nearer end joins the separator. The smallest separator wins.
    """
    sizes = np.bincount(parts)
    above, is_pivot = np.zeros(len(parts), bool), np.ones(len(parts), bool)
    smallest = np.where(sizes > LEAF_SIZE, sizes, 0)
    for height in heights:
        # The nudge keeps a lattice's layer whole when the plane falls on it or midway.
        offset = height - (np.bincount(parts, height) / sizes + 1e-6)[parts]
        side = offset > 0
        left, right = edges.compress(side[edges[0]] != side[edges[1]], axis=1)
        separator = np.zeros(len(parts), bool)
        separator[np.where(abs(offset[left]) < abs(offset[right]), left, right)] = True
        cost = np.bincount(parts[separator], minlength=len(sizes))
        wins = (cost < smallest) & (np.bincount(parts[side], minlength=len(sizes)) > 0)
        smallest[wins] = cost[wins]
        chosen = wins[parts]
        np.copyto(above, side, where=chosen)
        np.copyto(is_pivot, separator, where=chosen)
    return above, is_pivot


def _sorted_pairs(parts: Indices, nodes: Indices, size: int) -> Indices:
    keys = np.sort(parts * size + nodes)
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], size))


def ranks(counts: Indices) -> Indices:
    """0, 1, ..., count - 1 for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
