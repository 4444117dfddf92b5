"""Bootstrap ensembles of the Van der Pol oscillator: their spread, and how often it is right."""

import numpy as np
import torch

import invmeas
from experiments.lab import Lab
from experiments.output import print_table, save
from experiments.truth import field_error
from invmeas.data import examples
from invmeas.dynamics.systems import van_der_pol
from invmeas.report.portraits import spread_map

MEMBERS, SAMPLES = 5, 1000


def run(lab: Lab) -> None:
    fixed = ["experiment=uncertainty_ensemble", "velocity=polynomial", f"data.samples={SAMPLES}"]
    points = np.asarray(examples.van_der_pol(timed=False, seed=100).recording.samples)
    truth, rows = van_der_pol(torch.tensor(points)).numpy(), {}
    for seed in range(1 if lab.quick else 3):
        members = range(seed * MEMBERS, (seed + 1) * MEMBERS)  # each recording resampled afresh
        jobs = lab.sweep(f"data_{seed}", [*fixed, f"data.seed={seed}"], {"seed": members})
        ensemble = invmeas.Ensemble([invmeas.load(job) for job in jobs["folder"]])
        low, high = ensemble.velocity_interval(points, 0.9)
        rows[str(seed)] = [
            field_error(ensemble.velocity, van_der_pol, points),
            float(np.linalg.norm(ensemble.velocity_spread(points)) / np.linalg.norm(truth)),
            float(np.mean((low <= truth) & (truth <= high))),
        ]
        if seed == 0:
            save(spread_map(ensemble, points), lab.figures / "ensemble_spread.png", colours=64)
    rows["mean"] = np.mean(list(rows.values()), axis=0).tolist()
    print_table(
        ["data seed", "field error", "spread", "coverage"],
        [[name, *(f"{value:.1%}" for value in row)] for name, row in rows.items()],
    )
