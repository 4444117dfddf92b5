"""Speed and memory of `invmeas.maps`, against what NumPy and SciPy offer for the same work."""

import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats

from invmeas import maps

_MEMORY_PROBE = """
import re, pathlib, numpy
from invmeas import maps
picture = maps.Rosenblatt.from_cells(numpy.random.default_rng(0).random(({side}, {side})))
maps.InvariantMap(picture, maps.Cat()).orbit([0.1, 0.2], {steps})
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def numpy_inverse(masses: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The inverse transform of a positive picture: one vectorised interpolation a coordinate."""
    rows, columns = masses.shape
    by_row = np.r_[0, masses.sum(1).cumsum()] / masses.sum()
    by_pixel = np.r_[0, (masses / masses.sum(1, keepdims=True)).cumsum()]
    row_faces, pixel_faces = np.arange(rows + 1.0), np.arange(masses.size + 1) / columns

    def inverse(z: np.ndarray) -> np.ndarray:
        x = np.interp(z[:, 0], by_row, row_faces)
        row = np.floor(x)
        return np.c_[x / rows, np.interp(row + z[:, 1], by_pixel, pixel_faces) - row]

    return inverse


def _seconds(work: Callable, *arguments: object, repeats: int) -> float:
    return min(timeit.repeat(partial(work, *arguments), number=1, repeat=repeats))


def main(quick: bool) -> None:
    """Print the times of a million points and a million steps; `quick` takes a hundredth."""
    size, side = (10**4, 256) if quick else (10**6, 4096)
    rng = np.random.default_rng(0)
    masses, beta = maps.targets.coin(384) + 0.05, stats.beta(2, 5)
    picture, line = maps.Rosenblatt.from_cells(masses), maps.Rosenblatt.from_distribution(beta)

    print(f"| {size:,} points or steps | invmeas, s | peer | peer, s | ratio |")
    print("| --- | --- | --- | --- | --- |")
    for name, ours, peer_name, peer in [
        ("inverse, 384 x 384 picture", picture, "NumPy `interp`", numpy_inverse(masses)),
        ("inverse, Beta(2, 5)", line, "SciPy `ppf`", beta.ppf),
    ]:
        z = rng.random((size, ours.dimension))
        np.testing.assert_allclose(ours.inverse(z), peer(z), atol=1e-7)
        mine, theirs = (_seconds(inverse, z, repeats=3) for inverse in (ours.inverse, peer))
        print(f"| {name} | {mine:.3f} | {peer_name} | {theirs:.3f} | {theirs / mine:.1f} |")

    skewed = maps.AsymmetricTriangle(0.3)
    normal = maps.Rosenblatt.from_distribution(maps.targets.correlated_normal(32, 0.9))
    for name, target, uniform in [
        ("triangle, Beta(2, 5)", line, maps.Triangle(1)),
        (
            "permuted triangle, Beta(2, 5)",
            line,
            maps.Composition(maps.Permutation([2, 0, 1]), skewed),
        ),
        ("translation, picture", picture, maps.Translation.golden(2)),
        ("baker's, picture", picture, maps.Baker()),
        ("cat, picture", picture, maps.Cat()),
        ("two asymmetric triangles, picture", picture, skewed),
        ("cat after two triangles, picture", picture, maps.Composition(maps.Cat(), skewed)),
        ("32 sawtooths, correlated normal", normal, maps.Sawtooth(3)),
    ]:
        orbit, start = maps.InvariantMap(target, uniform).orbit, rng.random(target.dimension)
        print(f"| orbit: {name} | {_seconds(orbit, start, size, repeats=1):.2f} | | | |")

    if sys.platform == "linux":  # a fresh process, as the peak of this one includes the above
        probe = _MEMORY_PROBE.format(side=side, steps=size)
        megabytes = int(subprocess.check_output([sys.executable, "-c", probe])) * 1024 / 1e6
        print(f"\nPeak memory of a process with a {side} x {side} picture: {megabytes:.0f} MB")


if __name__ == "__main__":
    main(quick=False)
