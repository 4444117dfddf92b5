"""The symbolic factorization: the order of elimination, and where each weight goes.

The stars' centres are eliminated first, and then the levels of a nested dissection from the leaves
up. A node's *slot* is its turn in that order, with padding counted and the ground last.
"""

from dataclasses import dataclass
from functools import partial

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
    """

    def __init__(self, edges: Tensor, positions: Tensor, copies: int = 1) -> None:
        self._tensor = partial(torch.as_tensor, device=edges.device)
        self.copies, self.size = copies, copies * len(positions)
        links = Links.of(edges.cpu().numpy(), len(positions), copies)
        self.origins, self.ends = self._tensor(links.ends[:, : copies * edges.numel()].copy())
        points = np.tile(positions.cpu().numpy(), (copies, 1))
        stars = find_stars(links, points)
        levels = _levels(links, stars, points, copies)
        layouts, self.slot_count = _layouts(levels, links.ground, len(stars.centres))

        slots = np.full(links.ground + 1, self.slot_count - 1)
        homes = np.full((2, links.ground + 1), -1)  # the level and the part that eliminate a node
        for index, layout in enumerate(layouts):
            parts, nodes = layout.level.pivots
            slots[nodes], homes[0, nodes], homes[1, nodes] = layout.pivot_slots, index, parts

        # A link or a star is added to the front that first eliminates one of its nodes.
        def home(nodes: Indices) -> Indices:
            return homes[:, np.take_along_axis(nodes, slots[nodes].argmin(0)[None], 0)[0]]

        stars = stars[np.lexsort(home(stars.tips)[::-1])]
        slots[stars.centres] = np.arange(len(stars.centres))
        self.slots, self.star_tips = (
            self._tensor(slots[:-1]),
            self._tensor(slots[stars.tips].ravel()),
        )
        self.star_links = self._tensor(stars.links).contiguous()

        (link_levels, link_parts), (star_levels, star_parts) = home(links.ends), home(stars.tips)
        self.stages = []
        for index, (layout, above) in enumerate(
            zip(layouts, [*layouts[1:], layouts[-1]], strict=True)
        ):
            chosen = np.flatnonzero(link_levels == index)
            own = slice(*np.searchsorted(star_levels, [index, index + 1]).tolist())
            self.stages.append(
                Stage(
                    layout.tops,
                    layout.bottoms,
                    *self._link_places(layout, links, chosen, link_parts[chosen]),
                    own,
                    *self._star_places(layout, stars[own], star_parts[own]),
                    layout.batches(above, slots, edges.device),
                )
            )

    def _link_places(
        self, layout: Layout, links: Links, chosen: Indices, parts: Indices
    ) -> tuple[Tensor, Tensor]:
        rows, columns = layout.locate(parts, links.ends[:, chosen])
        drains = layout.padding_drains()  # these weigh one, so that padding has an inverse
        weighed = np.r_[chosen, np.full(len(drains), links.unit)]
        return self._tensor(weighed), self._tensor(np.r_[rows[1] + columns[0], drains])

    def _star_places(
        self, layout: Layout, stars: Stars, parts: Indices
    ) -> tuple[Lanes, list[Tensor]]:
        lanes = Lanes.apart(parts, self.slots.device)
        rows, columns = layout.locate(parts, stars.tips)
        places = self._tensor((rows - lanes.numbers())[:, None] + columns).movedim(-1, 0)
        return lanes, [run.movedim(1, -1).contiguous() for run in lanes.deal(places)]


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
