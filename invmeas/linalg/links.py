"""The directed links of a grounded graph, in the order in which their weights are listed."""

from dataclasses import dataclass

import numpy as np

from invmeas.linalg.dissection import Indices


@dataclass(frozen=True)
class Links:
    """The hops along edges, the leaks to the ground, the links back from it, and one spare.

    ends: (2, links) the origin and the end of each. The `ground` is numbered after all nodes.
    reverse: (links,) the link that leads back.
    """

    ends: Indices
    reverse: Indices
    ground: int

    @classmethod
    def of(cls, edges: Indices, size: int, copies: int) -> "Links":
        """For `copies` of a graph with `edges` (2, e) and `size` nodes, over one ground."""
        ground = copies * size
        origins = edges + size * np.arange(copies)[:, None, None]
        hops = np.arange(origins.size).reshape(origins.shape)
        nodes, grounds = np.arange(ground), np.full(ground, ground)
        ends = [origins.ravel(), origins[:, ::-1].ravel()], [nodes, grounds], [grounds, nodes]
        reverse = np.r_[hops[:, ::-1].ravel(), hops.size + np.r_[ground + nodes, nodes, 2 * ground]]
        return cls(np.hstack([*ends, [[ground], [ground]]]), reverse, ground)

    @property
    def spare(self) -> int:
        """A link that weighs zero."""
        return len(self.reverse) - 1

    @property
    def unit(self) -> int:
        """A link that weighs one, as do all those from the ground."""
        return self.spare - 1
