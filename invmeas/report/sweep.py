"""The comparison of a sweep's runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure

from invmeas.analysis.physical import Physical
from invmeas.report import page
from invmeas.report.canvas import FAINT, MODEL, label, panels, render
from invmeas.report.overlay import overlays
from invmeas.report.portraits import spread_map

SHOWN = ("excess", "field_error", "holdout_crps", "period", "fit_seconds", "undetermined")
CHARTED = {
    "excess": "Gap to the data, over its limit",
    "field_error": "Error of the field",
    "holdout_crps": "Held-out CRPS (sd)",
    "fit_seconds": "Seconds",
}
MOST_CHARTED = 40  # runs
MOST_OVERLAID = 6
SOUND = ("passed", "inconclusive")  # the statuses of fits that did not fail
LONGEST_LABEL = 36  # characters


@dataclass(frozen=True)
class Job:
    """One run of a sweep, with the `overrides` that set it apart from the others."""

    name: str
    status: str  # "passed", "inconclusive", "unverified", "unfinished" or "failed"
    overrides: Mapping[str, str]
    metrics: Mapping[str, Any]
    error: str

    @property
    def label(self) -> str:
        swept = (f"{key.split('.')[-1]}={value}" for key, value in self.overrides.items())
        return f"{self.name}: {', '.join(swept)}"[:LONGEST_LABEL]


def overview(jobs: Sequence[Job]) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows of a table with the main figures."""
    shown = [key for key in SHOWN if any(job.metrics.get(key) for job in jobs)]
    kinds = {job.metrics.get("velocity") for job in jobs if job.metrics}
    if len(kinds) > 1 and "velocity" not in jobs[0].overrides:  # each fit chose its own
        shown.insert(0, "velocity")
    rows = [[j.name, *j.overrides.values(), j.status, *map(j.metrics.get, shown)] for j in jobs]
    return ["job", *jobs[0].overrides, "status", *shown], rows


def sweep_page(
    title: str, jobs: Sequence[Job], models: Mapping[str, Physical], ensemble: Physical | None
) -> str:
    """`jobs` are in the order of their rank, and `models` are the best ones' by their labels."""
    passed = sum(job.status == "passed" for job in jobs)
    verdict = f"{passed} of {len(jobs)} runs simulate like their data."
    sources = sorted({job.metrics["data"] for job in jobs if job.metrics})
    links = [f"{quote(job.name)}/report.html" if job.metrics else "" for job in jobs]
    parts = [
        page.element("p", verdict, "passed" if passed == len(jobs) else "failed"),
        page.bullets(f"Data: {source}" for source in sources),
        page.table(*overview(jobs), links),
        page.bullets(f"Job {job.name}: {job.error}" for job in jobs if job.error),
    ]
    if finished := [job for job in jobs if job.metrics][:MOST_CHARTED]:
        parts += [page.element("h2", "Side by side"), page.image(render(_bars(finished)), "Scores")]
    for figure in overlays(models):
        parts += [
            page.element("h2", "The best models, overlaid"),
            page.image(render(figure), "Models"),
        ]
    if ensemble:
        picture = render(spread_map(ensemble, ensemble.typical_states(3000, seed=0)))
        parts += [page.element("h2", "The runs as an ensemble"), page.image(picture, "Spread")]
    return page.document(title, parts)


def _bars(jobs: Sequence[Job]) -> Figure:
    keys = [key for key in CHARTED if any(job.metrics.get(key) for job in jobs)]
    figure, [row] = panels(1, len(keys), 1.2 + 0.28 * len(jobs), sharey=True)
    figure.subplots_adjust(left=0.2, wspace=0.1)
    colours = [MODEL if job.status == "passed" else FAINT for job in jobs]
    for axes, key in zip(row, keys, strict=True):
        values = [job.metrics.get(key) or np.nan for job in jobs]
        axes.barh(range(len(jobs)), values, 0.6, color=colours)
        label(axes, title=CHARTED[key])
    row[0].set_yticks(range(len(jobs)), [job.label for job in jobs], parse_math=False)
    row[0].invert_yaxis()
    return figure
