"""Monthly sea-surface temperatures: the skill of forecasts on a quarter that no fit has seen."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import invmeas
from experiments.lab import Lab, print_jobs
from experiments.output import print_table, save
from invmeas.data import examples
from invmeas.report.canvas import DATA, MODEL, label, panels

ORIGINS = ("1997-02", "1997-08", "2005-02")  # before the record El Nino, in it, and a calm year
MONTHS = 18


def run(lab: Lab) -> None:
    fixed = ["experiment=temperature", *(["holdout=0.02"] if lab.quick else [])]
    jobs = lab.sweep("dimension", fixed, {"dimension": [2, 3, 4, 5]})
    jobs["CRPS"], jobs["coverage"] = jobs["holdout_crps"], jobs["holdout_coverage"]
    print_jobs(
        jobs, ["dimension", "lag", "CRPS", "coverage"], lag=".0f", CRPS=".3f", coverage=".0%"
    )
    first = jobs.iloc[0]
    rows = [
        [name, f"{first[f'holdout_crps_{name}']:.3f}", f"{first[f'holdout_coverage_{name}']:.0%}"]
        for name in ("histogram", "autoregression")
    ]
    print_table(["baseline", "CRPS", "coverage"], rows)
    save(_fans(jobs["folder"][jobs["CRPS"].idxmin()]), lab.figures / "temperature.png")


def _fans(checkpoint: Path) -> Figure:
    model, recording = invmeas.load(checkpoint), examples.temperature().recording
    values, dates = np.ravel(recording.samples), np.asarray(recording.times)
    figure, [row] = panels(1, len(ORIGINS), 3.0, sharey=True)
    figure.subplots_adjust(wspace=0.08)
    for axes, origin in zip(row, ORIGINS, strict=True):
        now = int(np.searchsorted(dates, np.datetime64(origin)))
        leads = dates[now + 1 : now + MONTHS + 1] - dates[now]
        forecast = model.forecast(values[: now + 1], leads, dates[: now + 1])
        bands = forecast.quantile([0.05, 0.95, 0.25, 0.75])[:, 0].T
        for low, high in bands.reshape(2, 2, -1):
            axes.fill_between(1 + np.arange(MONTHS), low, high, color=MODEL, alpha=0.25, lw=0)
        months = np.arange(-MONTHS, MONTHS + 1)
        axes.plot(months, values[now + months], ".-", color=DATA, linewidth=1)
        label(axes, "months ahead", "°C" * (axes is row[0]), f"From {origin}")
    return figure
