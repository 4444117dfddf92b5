"""Each feature from Python, on n rows of a synthetic Brusselator, with the imports already done."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import invmeas
from experiments.benchmarks import workloads
from experiments.benchmarks.workloads import LENGTH, SPACING, seconds
from invmeas.data import prepare
from invmeas.data.examples import Source
from invmeas.report.fit import Findings, fit_page, fit_pictures


def measure(rows: int, quick: bool) -> dict[str, float]:
    (samples, times), models = workloads.recording(rows), []

    def fit(columns: int = 2, **options: Any) -> None:
        recipe = workloads.recipe(quick)
        models.append(invmeas.fit(samples[..., :columns], times, recipe=recipe, **options))

    taken = {
        "fit, MLP": seconds(lambda: fit(velocity=invmeas.MLP())),
        "fit, defaults": seconds(fit),
        "fit, 2 members": seconds(lambda: fit(members=2)),
        "fit, x alone": seconds(lambda: fit(columns=1)),
    }
    model, states, leads = models[0], samples.reshape(-1, 2), SPACING * np.arange(1, 51)
    source = Source(invmeas.Recording(samples, times, ("x", "y"), ()), "Synthetic Brusselator")
    findings = Findings(model, source, prepare(samples, times), stages=())
    with TemporaryDirectory() as folder:
        file, checkpoint = Path(folder, "run.csv"), Path(folder, "model.ckpt")
        workloads.write_csv(file, samples, times)
        model.save(checkpoint)
        features = {
            "read a CSV file": lambda: invmeas.read(file, group="run"),
            "choose a delay embedding of x": lambda: prepare(samples[..., :1], times),
            "load": lambda: invmeas.load(checkpoint),
            "draw n samples": lambda: model.sample(rows),
            f"simulate n / {LENGTH} records": lambda: model.simulate(samples[:, 0], times),
            "forecast 50 steps after n rows": lambda: model.forecast(states, leads),
            "report": lambda: fit_page(findings, fit_pictures(findings)),
        }
        return taken | {name: seconds(work, 1 if quick else 2) for name, work in features.items()}


def main(quick: bool) -> None:
    import_module("invmeas.training")
    workloads.print_by_size(measure, quick)
