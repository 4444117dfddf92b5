"""A stationary density with its gradient beside other solvers, in batches, and on Voronoi cells."""

import math
import multiprocessing
import resource
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from experiments.benchmarks import solver_peers as peers
from experiments.output import print_table
from invmeas.fokker_planck import Grid, Mesh, Voronoi, stationary_density

QUICK_SHAPES = [(40, 50), (81, 101), (16, 16, 16)]
SHAPES = [(40, 50), (81, 101), (256, 256), (512, 512), (1024, 1024), (32, 32, 32), (64, 64, 64)]
BATCH_SHAPES = [(12, 12), (28, 28), (40, 40), (14, 14, 14)]


def van_der_pol(points: Tensor) -> Tensor:
    x, y = points.T
    return torch.stack([y, 2 * (1 - x**2) * y - x], 1)


def lorenz(points: Tensor) -> Tensor:
    x, y, z = points.T
    return torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], 1)


PROBLEMS = {
    2: ([(-4, 4), (-5, 5)], van_der_pol, 1e-3),
    3: ([(-25, 25), (-35, 35), (-5, 55)], lorenz, 10.0),
}


def ours(grid: Grid, field: peers.Field, diffusion: float, paces: Any = 1.0) -> peers.Step:
    """Unlike the peers, this also carries the gradient back through the rates and the field."""

    def step() -> Any:
        pace = torch.as_tensor(paces, dtype=torch.float64).clone().requires_grad_()
        mass = stationary_density(
            grid, lambda x: pace * field(x), diffusion, teleport=peers.TELEPORT
        )
        mass.square().sum().backward()
        return mass.detach().numpy().ravel()

    step()  # the symbolic analysis, which later solves share
    return step


@dataclass(frozen=True)
class Solver:
    """`longest` is the longest side it is run on, in 2-D and in 3-D. More would take minutes."""

    prepare: Callable[[Grid, peers.Field, float], peers.Step]
    module: str
    longest: tuple[int, int] = (1024, 64)


SOLVERS = {
    "invmeas": Solver(ours, "invmeas"),
    "SuperLU": Solver(peers.superlu, "scipy", (512, 32)),
    "PARDISO": Solver(peers.pardiso, "pypardiso"),
    "torch-sla": Solver(peers.torch_sla, "torch_sla", (256, 16)),
}


def measure(name: str, shape: tuple[int, ...]) -> tuple[float, float, Any]:
    """The best seconds, the peak megabytes beyond those of the imports, and the masses."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    bounds, field, diffusion = PROBLEMS[len(shape)]
    step = SOLVERS[name].prepare(Grid(bounds, shape), field, diffusion)
    results = []
    first = timeit.timeit(lambda: results.append(step()), number=1)
    seconds = min([first, *timeit.repeat(step, number=1, repeat=min(30, int(1.5 / first)))])
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3, results[0]


def compare_solvers(shapes: list[Any]) -> None:
    names = [name for name, solver in SOLVERS.items() if find_spec(solver.module)]
    print("| cells |", " | ".join(names), "| largest L1 gap |")
    print("| --- " * (len(names) + 2) + "|")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([peers.__name__, *(SOLVERS[name].module for name in names)])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh_process:
        for shape in shapes:
            entries, masses = dict.fromkeys(names, "not run"), []
            for name in names:
                if max(shape) <= SOLVERS[name].longest[len(shape) - 2]:
                    seconds, megabytes, mass = fresh_process.submit(measure, name, shape).result()
                    entries[name] = f"{1e3 * seconds:,.1f} ms, {megabytes:,.0f} MB"
                    masses.append(mass)
            gap = max(np.abs(mass - masses[0]).sum() for mass in masses)
            row = [" x ".join(map(str, shape)), *entries.values(), f"{gap:.0e}"]
            print("|", " | ".join(row), "|", flush=True)


def compare_batches(shapes: list[Any], members: int) -> None:
    def row(shape: tuple[int, ...]) -> list[str]:
        bounds, field, diffusion = PROBLEMS[len(shape)]
        grid, paces = Grid(bounds, shape), torch.linspace(1, 2, members, dtype=torch.float64)
        one, batch = (
            min(timeit.repeat(ours(grid, field, diffusion, pace), number=1, repeat=10))
            for pace in (paces[0], paces[:, None, None])
        )
        times = f"{1e3 * one:.2f} ms", f"{1e3 * batch:.1f} ms", f"{batch / one:.0f}"
        return [" x ".join(map(str, shape)), *times]

    print_table(["cells", "one member", f"{members} in a batch", "ratio"], map(row, shapes))


def compare_meshes(counts: list[int]) -> None:
    """L1 errors on a rotating ring, whose density is exp(-(|x|^2 - 1)^2 / (4 D)) exactly."""
    diffusion = 0.02

    def field(points: Tensor) -> Tensor:
        turning = points.flip(1) * points.new_tensor([-0.3, 0.3])
        return points * (1 - points.square().sum(1, keepdim=True)) + turning

    def density(points: Tensor) -> Tensor:
        return torch.exp(-((points.square().sum(1) - 1) ** 2) / (4 * diffusion))

    def error(mesh: Mesh, scheme: str) -> str:
        mass = stationary_density(mesh, field, diffusion, scheme).flatten()
        truth = mesh.volumes * mesh.histogram(fine.centres, exact) / mesh.histogram(fine.centres)
        return f"{(mass - truth / truth.sum()).abs().sum():.3f}"

    fine = Grid([(-1.6, 1.6)] * 2, (640, 640))
    exact = density(fine.centres)
    drawn = torch.multinomial(exact, 40 * max(counts), True, generator=torch.manual_seed(0))
    print("| cells | box, upwind | Voronoi, upwind | box, central | Voronoi, central |")
    print("| --- " * 5 + "|")
    for count in counts:
        voronoi = Voronoi.from_samples(fine.centres[drawn], count)
        meshes = Grid(fine.bounds, (math.isqrt(count),) * 2), voronoi
        errors = [error(mesh, scheme) for scheme in ("upwind", "central") for mesh in meshes]
        print(f"| {count:,} |", " | ".join(errors), "|")


def main(quick: bool) -> None:
    compare_solvers(QUICK_SHAPES if quick else SHAPES)
    print()
    compare_batches(BATCH_SHAPES[:1] if quick else BATCH_SHAPES, 32)
    compare_meshes([400] if quick else [400, 1600, 6400])
