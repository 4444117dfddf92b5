"""Monthly sea-surface temperatures: the skill of forecasts on a quarter that no fit has seen."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import invmeas
from experiments.lab import Lab, print_jobs
from experiments.output import print_table, save
from invmeas.data import Recording, examples
from invmeas.fitted import Fitted
from invmeas.report.canvas import DATA, MODEL, label, panels

ORIGINS = ("1997-02", "1997-08", "2005-02")  # before the record El Nino, in it, and a calm year
MONTHS = 18
HOLDOUT, LEADS = 0.25, [1, 3, 6, 12]

#: A name for each fit, and what it changes in the default.
FITS = {
    "default": [],
    "season_delay_2": ["lag=auto", "dimension=2"],
    "delay_2": ["lag=auto", "dimension=2", "season=false"],
    "delay_4": ["lag=auto", "dimension=4", "season=false"],
}


def run(lab: Lab) -> None:
    fixed = ["experiment=temperature", f"holdout={HOLDOUT}", f"leads={LEADS}"]
    fits = list(FITS.items())[: 1 if lab.quick else None]
    jobs = pd.concat(
        (lab.sweep(name, [*fixed, *keys], {}).assign(fit=name) for name, keys in fits),
        ignore_index=True,
    )
    jobs["CRPS"], jobs["coverage"] = jobs["holdout_crps"], jobs["holdout_coverage"]
    print_jobs(jobs, ["fit", "CRPS", "coverage"], CRPS=".3f", coverage=".0%")
    model, recording = invmeas.load(jobs["folder"][0]), examples.temperature().recording
    skill = invmeas.forecast_skill(
        model, recording.samples, recording.times, holdout=HOLDOUT, leads=LEADS
    )
    rows = [
        [name, f"{score.crps:.3f}", f"{score.coverage:.0%}"]
        for name, score in skill.scores.items()
        if name != "model"
    ]
    print_table(["baseline", "CRPS", "coverage"], rows)
    save(_fans(model, recording), lab.figures / "temperature.png")


def _fans(model: Fitted, recording: Recording) -> Figure:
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
