"""The Van der Pol oscillator: the forward model, its inversion, and how stable that is."""

import numpy as np
import pandas as pd
import torch
from matplotlib.colors import PowerNorm

import invmeas
from experiments.lab import Lab, print_jobs
from experiments.output import print_table, save
from experiments.truth import field_error
from invmeas.data import examples
from invmeas.dynamics.systems import van_der_pol
from invmeas.report.canvas import label, panels

EXPERIMENT = "experiment=van_der_pol"
BOX, BINS = [(-4.0, 4.0), (-5.0, 5.0)], 50
SCHEMES = ("upwind", "central")


def run(lab: Lab) -> None:
    for part in (forward, inversion, sampling, stability):
        part(lab)


def forward(lab: Lab) -> None:
    """L1 distances from the steady state to a simulation's histogram, over the same coarse bins."""
    samples, sides = (1000, [50]) if lab.quick else (400_000, [50, 100, 200, 400])
    bins, rows = invmeas.Grid(BOX, (BINS, BINS)), []
    figure, grid = panels(1, 6, 2.6, sharey=True)
    figure.subplots_adjust(left=0.04, wspace=0.08)
    for diffusion, pair in zip((0.2, 0.02, 0.002), grid.reshape(3, 2), strict=True):
        states = _states(samples=samples, forcing=diffusion)
        histogram = bins.histogram(states).view(BINS, BINS)
        first, second = map(bins.histogram, np.array_split(states, 2))
        noise = (first - second).abs().sum() / 2  # halves differ by twice the whole's error
        for scheme in SCHEMES:
            masses = [_binned_density(side, diffusion, scheme) for side in sides]
            gaps = [(mass - histogram).abs().sum() for mass in masses]
            rows.append([diffusion, scheme, *(f"{gap:.3f}" for gap in (*gaps, noise))])
        shades = PowerNorm(0.6, 0, float(histogram.max()))
        shown = [(histogram, "Blues", "histogram"), (masses[-1], "Oranges", "solver")]
        for axes, (mass, colours, title) in zip(pair, shown, strict=True):
            visited = np.ma.masked_less(mass.numpy().T, 1e-5)
            axes.imshow(visited, colours, shades, origin="lower", extent=np.ravel(BOX))
            label(axes, "x", title=f"D = {diffusion}: {title}")
    print_table(["D", "scheme", *(f"{n} x {n}" for n in sides), "sampling noise"], rows)
    save(figure, lab.figures / "van_der_pol_forward.png", colours=64)


def inversion(lab: Lab) -> None:
    """One choice at a time, without timestamps, so that the density is all there is to fit."""
    fixed = [EXPERIMENT, "data.timed=false", "data.samples=20000", "data.sensor_noise=0"]
    network = [*fixed, "velocity=mlp"]
    sweeps = [
        lab.sweep("loss", [*fixed, "velocity=polynomial"], {"loss": ["kl", "js", "l2"]}),
        lab.sweep("velocity", fixed, {"velocity": ["piecewise", "mlp"]}),
        lab.sweep("optimizer", network, {"optimizer": ["lbfgs"]}),
        lab.sweep("paper", [*network, "recipe=paper"], {}),
    ]
    jobs = pd.concat(sweeps)
    points = _states(samples=2000, seed=1)
    jobs["shape_error"] = [
        field_error(invmeas.load(job).velocity, van_der_pol, points, rescale=True)
        for job in jobs["folder"]
    ]
    keys = ["recipe", "loss", "velocity", "optimizer", "shape_error"]
    print_jobs(jobs.fillna({"loss": "kl"}), keys, shape_error=".1%")


def sampling(lab: Lab) -> None:
    """As many uneven samples each time, from 67 a turn down to one in more than two turns."""
    varied = {"data.spacing": [0.1, 2.0, 6.0, 15.0]}
    jobs = lab.sweep("sampling", [EXPERIMENT, "velocity=polynomial"], varied)
    print_jobs(jobs, [*varied, "field_error", "diffusion_error"])


def stability(lab: Lab) -> None:
    """The errors against fewer samples and more sensor noise."""
    varied: dict[str, list[float]] = {
        "data.sensor_noise": [0.03, 0.1, 0.3],
        "data.samples": [250, 4000],
    }
    jobs = lab.sweep("noise", [EXPERIMENT, "velocity=polynomial"], varied)
    print_jobs(jobs, [*varied, "sensor_noise", "field_error", "diffusion_error"])


def _states(samples: int, forcing: float = 0.02, seed: int = 0) -> np.ndarray:
    options = {"samples": samples, "forcing": forcing, "seed": seed}
    return np.asarray(
        examples.van_der_pol(**options, sensor_noise=0, timed=False).recording.samples
    )


def _binned_density(side: int, diffusion: float, scheme: str) -> torch.Tensor:
    grid = invmeas.Grid(BOX, (side, side))
    mass = invmeas.stationary_density(grid, van_der_pol, diffusion, scheme)
    return mass.view(BINS, side // BINS, BINS, side // BINS).sum((1, 3))
