"""Figures against time: a simulated path beside the data, forecasts, and their skill."""

from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from invmeas.analysis.physical import Physical
from invmeas.data import Observations, Series
from invmeas.model import Forecast
from invmeas.model.skill import Skill
from invmeas.report.canvas import DATA, FAINT, MODEL, label, panels

MOST_COLUMNS = 3
POINTS, MOST_POINTS = 400, 1000  # along a trace
TURNS, FEWEST_SAMPLES = 8, 25  # a trace spans so many turns, or more to show so many samples
FEWEST_JOINED = 60  # fewer samples than this are drawn as dots
MOST_STEPS = 800  # of the integrator, for one path


def traces(model: Physical, data: Observations, unit: str | None) -> Figure:
    """The start of the longest record, and beside it a path of the model, with its sensor noise."""
    record, span = _excerpt(model, data)
    stamps = np.arange(len(record)) if record.times is None else record.times - record.times[0]
    joined = model.clocked and record.times is not None and len(record) > FEWEST_JOINED
    times = np.linspace(0, span, len(record) if joined else POINTS)
    path = model.simulate(model.sample(1, seed=0), times, seed=0)[:, 0, : len(data.channels)]
    path = path + model.sensor_noise * np.random.default_rng(0).normal(size=path.shape)

    count, time = min(len(data.channels), MOST_COLUMNS), f"time ({unit})" if unit else "time"
    data_axis = "row" if record.times is None else time
    model_axis = time if model.clocked else "the model's own clock, whose rate the data do not fix"
    figure, grid = panels(count, 2, 1.1 + 1.5 * count, sharex="col", sharey="row")
    figure.subplots_adjust(wspace=0.06)
    for column, (left, right) in enumerate(grid):
        left.plot(stamps, record.values[:, column], "-" if joined else ".", color=DATA, lw=1, ms=4)
        right.plot(times, path[:, column], color=MODEL, linewidth=1)
        label(left, data_axis, data.channels[column], "" if column else "Data")
        label(right, model_axis, "", "" if column else "Model: a simulated path")
        left.label_outer()
        right.label_outer()
        if not model.clocked:
            right.set_xticks([])
    return figure


def _excerpt(model: Physical, data: Observations) -> tuple[Series, float]:
    """The rows to show, and the time to simulate: theirs, where the model shares their clock."""
    first = model.members[0]
    record = max(data.series, key=lambda series: (series.times is not None, len(series)))
    longest = MOST_STEPS * first.step
    span = min(TURNS * (first.provenance.period or np.inf), longest)
    if not model.clocked or record.times is None or not data.spacing:
        return record[:POINTS], span
    span = min(max(span, FEWEST_SAMPLES * data.spacing), longest, np.ptp(record.times))
    record = record[record.times <= record.times[0] + span]
    return record[:: len(record) // MOST_POINTS + 1], span


def fan_chart(forecast: Forecast, stamps: Any, past: np.ndarray, past_stamps: Any) -> Figure:
    """The recent `past` (n, columns), then the forecast's mean and its 50% and 90% bands."""
    count = len(forecast.columns)
    figure, grid = panels(count, 1, 1.6 + 2.0 * count, sharex=True)
    bands, dated = forecast.quantile([0.05, 0.95, 0.25, 0.75]), stamps.dtype.kind == "M"
    for column, [axes] in enumerate(grid):
        axes.plot(past_stamps, past[:, column], ".-", color=DATA, lw=1, ms=3, label="observed")
        axes.plot(stamps, forecast.mean[:, column], color=MODEL, label="mean")
        for edges, name, alpha in ((slice(0, 2), "90%", 0.18), (slice(2, 4), "50%", 0.35)):
            low, high = bands[:, column, edges].T
            axes.fill_between(stamps, low, high, color=MODEL, alpha=alpha, lw=0, label=name)
        label(axes, "" if dated else "time", forecast.columns[column])
        axes.label_outer()
        if dated:
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    grid[0, 0].legend(
        frameon=False, ncols=4, fontsize=9, loc="lower left", bbox_to_anchor=(0, 0.98)
    )
    return figure


def skill_chart(skill: Skill) -> Figure:
    """Each forecaster's error by lead, and the coverage of its band."""
    figure, [[by_lead, coverage]] = panels(1, 2, 3.2)
    for (name, score), colour in zip(skill.scores.items(), (MODEL, FAINT, DATA), strict=False):
        by_lead.plot(skill.leads, score.crps_by_lead, "o-", color=colour, label=name)
        coverage.bar(name, 100 * score.coverage, 0.5, color=colour)
    by_lead.set_ylim(bottom=0)
    by_lead.legend(frameon=False, fontsize=9)
    coverage.axhline(90, color="black", linewidth=0.8, linestyle="--")
    label(by_lead, "lead (samples)", "CRPS (sd)", "Error: lower is better")
    label(coverage, "", "% of outcomes", "Inside the 90% band")
    return figure
