"""Nodes that can be eliminated before any front is formed: on a lattice, every other one.

No two of them are neighbours, so each is the centre of a small star that is replaced by links
between its tips. That spares the smallest fronts, which are many and nearly empty.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from invmeas.linalg.dissection import Indices, ranks


@dataclass(frozen=True)
class Stars:
    """Stars padded to k tips, the ground among them.

    centres: (stars,) and tips: (stars, k) their nodes. Padding names the node after the ground.
    links: (2, stars, k) the link out to each tip and the link back. Padding names the last link.
    """

    centres: Indices
    tips: Indices
    links: Indices

    def shortcuts(self) -> Indices:
        """The pairs (2, stars * k * k) of tips, in the order of an outer product."""
        return np.reshape(np.broadcast_arrays(self.tips[:, :, None], self.tips[:, None]), (2, -1))


def find_stars(pairs: Indices, positions: NDArray[np.float64]) -> Stars:
    """`pairs` (2, 2m + 1) are the ends of m links, of their reverses, and of a spare link."""
    size, dimension = positions.shape
    half = pairs.shape[1] // 2
    origins, ends = pairs
    degrees = np.bincount(origins[origins != ends], minlength=size + 2)
    chosen = np.r_[positions.round().sum(1) % 2 == 1, False, False] & (degrees <= 2 * dimension + 1)
    chosen[origins[chosen[ends] & (origins > ends)]] = False  # the later of two neighbours
    chosen[0] = False  # some node must remain
    centres = np.flatnonzero(chosen)
    outward = np.flatnonzero(chosen[origins] & (origins != ends))
    outward = outward[np.argsort(origins[outward], kind="stable")]
    links = np.full((2, len(centres), degrees[centres].max(initial=1)), 2 * half)
    stars = np.repeat(np.arange(len(centres)), degrees[centres])
    links[:, stars, ranks(degrees[centres])] = outward, (outward + half) % (2 * half)
    return Stars(centres, ends[links[0]], links)
