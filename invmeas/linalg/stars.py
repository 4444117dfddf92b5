"""Nodes that can be eliminated before any front is formed: on a lattice, every other one.

No two of them are neighbours, so each is the centre of a small star that is replaced by links
between its tips. That spares the smallest fronts, which are many and nearly empty.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from invmeas.linalg.dissection import Indices, ranks
from invmeas.linalg.links import Links

LEAST_SHARE = 0.1  # of the nodes: fewer stars are not worth a step of their own


@dataclass(frozen=True)
class Stars:
    """Stars padded to k tips, the ground among them.

    centres: (stars,) and tips: (k, stars) their nodes. Padding names the ground.
    links: (2, k, stars) the link out to each tip and the link back. Padding names the spare.
    """

    centres: Indices
    tips: Indices
    links: Indices

    def __getitem__(self, chosen: Indices | slice) -> "Stars":
        return Stars(self.centres[chosen], self.tips[:, chosen], self.links[..., chosen])

    def shortcuts(self) -> Indices:
        """The pairs (2, pairs) of tips that share a star."""
        return self.tips[np.stack(np.triu_indices(len(self.tips), 1))].reshape(2, -1)


def find_stars(links: Links, positions: NDArray[np.float64]) -> Stars:
    """Stars with no more tips than a lattice's, among nodes at `positions` (n, d)."""
    size, dimension = positions.shape
    origins, ends = links.ends
    degrees = np.bincount(origins[origins != ends], minlength=size + 1)
    chosen = np.r_[positions.round().sum(1) % 2 == 1, False] & (degrees <= 2 * dimension + 1)
    chosen[origins[chosen[ends] & (origins > ends)]] = False  # the later of two neighbours
    chosen &= degrees > 1  # a star needs a tip besides the ground, in whose front it is assembled
    chosen &= chosen.mean() > LEAST_SHARE
    centres = np.flatnonzero(chosen)
    outward = np.flatnonzero(chosen[origins] & (origins != ends))
    outward = outward[np.argsort(origins[outward], kind="stable")]
    spokes = np.full((2, degrees[centres].max(initial=1), len(centres)), links.spare)
    stars = np.repeat(np.arange(len(centres)), degrees[centres])
    spokes[:, ranks(degrees[centres]), stars] = outward, links.reverse[outward]
    return Stars(centres, ends[spokes[0]], spokes)
