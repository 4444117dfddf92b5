"""Refuse a mesh whose solve cannot fit, before anything is allocated."""

import math
import os
from pathlib import Path

from invmeas.errors import InputError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
OBLIQUE_FACTOR = 1.9  # for edges that do not keep to the axes


def require_memory(
    shape: tuple[int, ...], dimension: int, *, oblique: bool, members: int = 1
) -> None:
    """Check a box of `shape`, or `shape = (cells,)` that fill a cube in `dimension` dimensions."""
    available = _available_bytes()
    needed = _solve_bytes(shape, dimension, oblique=oblique)
    if needed <= available < members * needed:
        raise InputError(
            f"A solve for {members} members needs about {members * needed / 1e9:,.0f} GB, and "
            f"there are {available / 1e9:.0f} GB. Solve at most {available // needed:.0f} at once."
        )
    fitting = shape
    while _solve_bytes(fitting, dimension, oblique=oblique) > available:
        fitting = tuple(max(1, n * 97 // 100) for n in fitting)
    if fitting != shape:
        raise InputError(
            f"A solve on {' x '.join(map(str, shape))} cells needs about {needed / 1e9:,.0f} GB, "
            f"and there are {available / 1e9:.0f} GB. Use at most {' x '.join(map(str, fitting))}."
        )


def _solve_bytes(shape: tuple[int, ...], dimension: int, *, oblique: bool) -> float:
    """The peak memory of a solve with its gradient. The constants are fitted to measurements.

    Each cell's share grows as the logarithm of the mesh's cross-section, and in three dimensions
    also as its shortest side.
    """
    size = math.prod(shape)
    sides = shape if len(shape) == dimension else (size ** (1 / dimension),) * dimension
    per_cell = 850 + 150 * math.log2(size / max(sides)) + 160 * min(sides) * (dimension == 3)
    return size * per_cell * (OBLIQUE_FACTOR if oblique else 1)


def _available_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, int(limit)) if limit.isdigit() else physical
