"""Refuse a mesh whose solve cannot fit, before anything is allocated."""

import math

from invmeas import memory
from invmeas.errors import InputError

OBLIQUE_FACTOR = 1.9  # for edges that do not keep to the axes


def require_memory(
    shape: tuple[int, ...],
    dimension: int,
    *,
    oblique: bool,
    members: int = 1,
    device: memory.Device = None,
) -> None:
    """Check a box of `shape`, or `shape = (cells,)` that fill a cube in `dimension` dimensions."""
    available = memory.available(device)
    needed = _solve_bytes(shape, dimension, oblique=oblique)
    room = f"and there are {memory.spelled(available)}"
    if needed <= available < members * needed:
        raise InputError(
            f"A solve for {members} members needs about {memory.spelled(members * needed)}, "
            f"{room}. Solve at most {available // needed:.0f} at once."
        )
    fitting = shape
    while max(fitting) > 1 and _solve_bytes(fitting, dimension, oblique=oblique) > available:
        fitting = tuple(max(1, n * 97 // 100) for n in fitting)
    if fitting != shape:
        raise InputError(
            f"A solve on {' x '.join(map(str, shape))} cells needs about {memory.spelled(needed)}, "
            f"{room}. Use at most {' x '.join(map(str, fitting))}."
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
