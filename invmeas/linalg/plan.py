"""The symbolic factorization: the order of elimination, and where each weight goes.

The stars' centres are eliminated first, and then the levels of a nested dissection from the leaves
up. A node's *slot* is its turn in that order, with padding counted and the ground last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from invmeas.linalg.dissection import Indices, Level, dissect
from invmeas.linalg.lanes import Lanes
from invmeas.linalg.layout import Batch, Layout, Padding
from invmeas.linalg.links import Links
from invmeas.linalg.stars import Stars, find_stars


@dataclass(frozen=True)
class Stage:
    """One level: what is added to its fronts, besides the level below, and then its batches.

    tops, bottoms: its fronts' share of the storage.
    links, link_places: the links whose weights are added, and where.
    stars, star_lanes, star_places: the stars whose shortcuts are added, and where: for each
        run of the lanes, (lanes, k, k, stars).
    """

    tops: slice
    bottoms: slice
    links: Tensor
    link_places: Tensor
    stars: slice
    star_lanes: Lanes
    star_places: list[Tensor]
    batches: list[Batch]


class Plan:
    """How to eliminate `copies` of a graph with `edges` (2, e) and nodes at `positions` (n, d).

    The positions only guide the cuts. They serve best in units of the spacing between nodes.

    origins, ends: the nodes of each hop, forth along all edges and then back, copy after copy.
    slots, occupants: the slot of each node, and the node in each slot. Nothing depends on the
        values in padding or in the ground's slot, so node 0 stands in for those.
    star_links, star_tips: as in `Stars`, in the order of elimination. The tips are flat slots.
    """

    def __init__(self, edges: Tensor, positions: Tensor, copies: int = 1) -> None:
        self.copies, self.size = copies, copies * len(positions)
        links = Links.of(edges.cpu().numpy(), len(positions), copies)
        order = _Order(links, np.tile(positions.cpu().numpy(), (copies, 1)), copies)
        tensor = partial(_as_tensor, device=edges.device)
        self.origins, self.ends = tensor(links.ends[:, : copies * edges.numel()])
        self.slots, self.occupants = tensor(order.slots[:-1]), tensor(order.occupants)
        self.star_links = tensor(order.stars.links)
        self.star_tips = tensor(order.slots[order.stars.tips].ravel())
        self.stages = list(_stages(order, links, edges.device))


class _Order:
    """The `stars` and the levels' `layouts` in the order of elimination, and the nodes' `slots`."""

    def __init__(self, links: Links, points: NDArray[np.float64], copies: int) -> None:
        stars = find_stars(links, points)
        levels = _levels(links, stars, points, copies)
        self.layouts, slot_count = _layouts(levels, links.ground, len(stars.centres))
        self.slots = np.full(links.ground + 1, slot_count - 1)
        self._fronts = np.full((2, links.ground + 1), -1)
        for index, layout in enumerate(self.layouts):
            parts, nodes = layout.level.pivots
            self.slots[nodes] = layout.pivot_slots
            self._fronts[0, nodes], self._fronts[1, nodes] = index, parts
        self.stars = stars[np.lexsort(self.first_front(stars.tips)[::-1])]
        self.slots[self.stars.centres] = np.arange(len(stars.centres))
        self.occupants = np.zeros(slot_count, np.int64)
        self.occupants[self.slots[:-1]] = np.arange(links.ground)

    def first_front(self, nodes: Indices) -> Indices:
        """The level and the part (2, n) that first eliminate any of a column of `nodes` (k, n).

        That front takes the weights among them. The level is -1 where a star comes first.
        """
        first = np.take_along_axis(nodes, self.slots[nodes].argmin(0)[None], 0)[0]
        return self._fronts[:, first]


def _stages(order: _Order, links: Links, device: torch.device) -> Iterator[Stage]:
    tensor = partial(_as_tensor, device=device)
    link_levels, link_parts = order.first_front(links.ends)
    star_levels, star_parts = order.first_front(order.stars.tips)
    for index, (layout, above) in enumerate(pairwise([*order.layouts, order.layouts[-1]])):
        entering = np.flatnonzero(link_levels == index)
        rows, columns = layout.locate(link_parts[entering], links.ends[:, entering])
        drains = layout.padding_drains()  # these weigh one, so that padding has an inverse
        link_places = np.r_[rows[1] + columns[0], drains]

        stars = slice(*np.searchsorted(star_levels, [index, index + 1]).tolist())
        lanes = Lanes.apart(star_parts[stars], device)
        rows, columns = layout.locate(star_parts[stars], order.stars.tips[:, stars])
        star_places = tensor((rows - lanes.numbers())[:, None] + columns).movedim(-1, 0)
        yield Stage(
            tops=layout.tops,
            bottoms=layout.bottoms,
            links=tensor(np.r_[entering, np.full(len(drains), links.unit)]),
            link_places=tensor(link_places),
            stars=stars,
            star_lanes=lanes,
            star_places=[run.movedim(1, -1).contiguous() for run in lanes.deal(star_places)],
            batches=layout.batches(above, order.slots, device),
        )


def _levels(links: Links, stars: Stars, points: NDArray[np.float64], copies: int) -> list[Level]:
    """The dissection, from the leaves up, of the graph that the stars leave."""
    remains = np.arange(links.ground + 1) < links.ground
    remains[stars.centres] = False
    nodes = np.flatnonzero(remains)
    pairs = np.hstack([links.ends, np.sort(stars.shortcuts(), axis=0)])
    edges = pairs.compress(remains[pairs].all(0) & (pairs[0] < pairs[1]), axis=1)
    return dissect(nodes, edges, points, nodes // (len(points) // copies))[::-1]


def _layouts(levels: list[Level], ground: int, slot: int) -> tuple[list[Layout], int]:
    """The levels' layouts, with pivots from `slot` on, and the number of slots in all.

    The storage starts with two rooms for bottoms, which the levels use in turn. The tops follow.
    """
    paddings = [Padding(level) for level in levels]
    room = max(int(padding.bottoms.sum()) for padding in paddings)
    margin = max(int(padding.width.max()) for padding in paddings)  # for the lanes
    layouts, top = [], margin + 2 * room
    for index, (level, padding) in enumerate(zip(levels, paddings, strict=True)):
        layouts.append(Layout(level, padding, ground, top, margin + index % 2 * room, slot))
        top, slot = layouts[-1].tops.stop, slot + int(padding.p.sum())
    return layouts, slot + 1


def _as_tensor(indices: Indices, device: torch.device) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(indices), device=device)
