"""The tables and figures of docs/maps.md."""

from pathlib import Path

import numpy as np
from hydra import compose, initialize_config_module
from matplotlib.figure import Figure

from experiments.lab import Lab
from experiments.output import print_table, save
from invmeas import maps
from invmeas.cli.map import build
from invmeas.report.maps import draw_graph, draw_histogram, draw_visits

STEPS = 10**6
UNIT = np.array([[0.0, 1.0]] * 2)


def example(name: str, *overrides: str) -> maps.InvariantMap:
    with initialize_config_module("invmeas.conf", version_base="1.3"):
        return build(compose("map", [f"example={name}", *overrides]))


def line(figures: Path) -> None:
    """The examples on the interval: each map above its orbit."""
    names = ["triangular", "ramp", "ramp_sawtooth", "logistic", "logistic_three"]
    figure = Figure((13, 4.6), layout="constrained")
    for name, (top, bottom) in zip(names, figure.subplots(2, len(names)).T, strict=True):
        invariant_map = example(name)
        draw_graph(top, invariant_map, UNIT[0])
        draw_histogram(bottom, invariant_map.target, invariant_map.orbit(0.3, STEPS), UNIT[0])
        top.set_title(name)
    save(figure, figures / "maps_line.png")


def exponents() -> None:
    """Table 1 of the paper, and the exponents of its other examples, over 10,000 steps."""
    cases = {
        f"`table1`, l = 2^{k}": example("table1", f"uniform.periods={2**k}")
        for k in (0, 1, 2, 24, 39)
    }
    others = ["triangular", "ramp", "ramp_sawtooth", "checkerboard_baker", "checkerboard_triangles"]
    cases |= {f"`{name}`": example(name) for name in [*others, "picture_cat"]}
    rows = []
    for name, case in cases.items():
        spectra = case.lyapunov_spectrum([0.3] * case.dimension, 10_000), case.exponents or ()
        rows.append([name, *(", ".join(f"{h:.6f}" for h in spectrum) for spectrum in spectra)])
    print_table(["example", "estimated", "theory"], rows)


def long_orbits() -> None:
    """Ten million steps from the centre, which plain floats take to a fixed point or a cycle."""
    ramp, board, rows = example("ramp").target, example("checkerboard_baker").target, []
    for uniform in [
        maps.Sawtooth(2),
        maps.Triangle(1),
        maps.Triangle(2**39),
        maps.AsymmetricTriangle(0.3),
        maps.Composition(maps.Permutation([2, 0, 3, 1]), maps.Triangle(1)),
        maps.Baker(),
        maps.Cat(),
        maps.Product(maps.AsymmetricTriangle(0.5), maps.Sawtooth(4)),
    ]:
        target = ramp if uniform.dimension == 1 else board
        invariant_map = maps.InvariantMap(target, uniform)
        orbit = invariant_map.orbit([0.5] * target.dimension, 10 * STEPS)
        miss = np.abs(target(invariant_map(orbit[:-1])) - target(orbit[1:]))
        worst = np.minimum(miss, 1 - miss).max()  # rounding can cross a jump of the map
        rows.append([f"`{uniform}`", f"{maps.histogram_error(target, orbit):.4f}", f"{worst:.0e}"])
    draws = ramp.inverse(np.random.default_rng(0).random(10 * STEPS))
    rows.append(["independent draws", f"{maps.histogram_error(ramp, draws):.4f}", ""])
    print_table(["uniform map", "histogram error", "largest step error"], rows)


def picture(figures: Path) -> None:
    """Does a chaotic map reproduce a picture better than a translation? L1 error over pixels."""
    masses, rng = maps.targets.coin(256), np.random.default_rng(0)
    target, masses = maps.Rosenblatt.from_cells(masses), masses / masses.sum()

    def error(points: np.ndarray) -> float:
        counts, _ = np.histogramdd(points, masses.shape, UNIT.tolist())
        return np.abs(counts / len(points) - masses).sum()

    uniforms = {
        "shifts 0.6, 0.2": maps.Translation([0.6, 0.2]),
        "golden shifts": maps.Translation.golden(2),
        "cat": maps.Cat(),
        "baker's": maps.Baker(),
    }
    starts = target.inverse(rng.random((5, 2)))
    runs = {name: maps.InvariantMap(target, u).orbit(starts, STEPS) for name, u in uniforms.items()}
    runs["independent draws"] = target.inverse(rng.random((STEPS, 5, 2)))
    rows = [
        [name, *(f"{np.mean([error(run[:n, k]) for k in range(5)]):.3f}" for n in (10**5, STEPS))]
        for name, run in runs.items()
    ]
    print_table(["uniform map", "100,000 steps", "1,000,000 steps"], rows)
    figure = Figure((9, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3), uniforms, strict=False):
        draw_visits(axes, runs[name][:, 0], UNIT, name)
        axes.set_axis_off()
    save(figure, figures / "maps_picture.png")


def averages() -> None:
    """The error of the mean of x under the ramp density, which is 2/3, against the steps."""
    ramp, lengths = example("ramp").target, [10**k for k in range(1, 6)]
    starts = ramp.inverse(np.random.default_rng(0).random((64, 1)))
    uniforms = {
        "triangle": lambda n: maps.Triangle(1),
        "golden shift": lambda n: maps.Translation.golden(1),
        "lattice of n points": lambda n: maps.Translation.lattice(n, [1]),
    }
    rows = []
    for name, uniform in uniforms.items():
        means = [
            maps.InvariantMap(ramp, uniform(n)).average(np.asarray, starts, n) for n in lengths
        ]
        errors = np.sqrt(np.mean((np.array(means) - 2 / 3) ** 2, (1, 2)))
        order = -np.polyfit(np.log(lengths), np.log(errors), 1)[0]
        rows.append([name, *(f"{error:.1e}" for error in errors), f"{order:.2f}"])
    print_table(["uniform map", *(f"n = {n:,}" for n in lengths), "order"], rows)


def many_coordinates() -> None:
    """The covariance of an orbit in 32 dimensions against the target's."""
    invariant_map, rng = example("gaussian32"), np.random.default_rng(0)
    covariance = 0.9 ** np.abs(np.subtract.outer(range(32), range(32)))
    draws = invariant_map.target.inverse(rng.random((10**5, 32)))
    runs = {"orbit": invariant_map.orbit(draws[0], 10**5), "independent draws": draws}
    rows = [[name, f"{np.abs(np.cov(x.T) - covariance).max():.3f}"] for name, x in runs.items()]
    print_table(["100,000 points", "largest error of the covariance"], rows)


def run(lab: Lab) -> None:
    exponents()
    if not lab.quick:
        line(lab.figures)
        long_orbits()
        picture(lab.figures)
        averages()
        many_coordinates()
