"""The report of one fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invmeas.analysis.physical import Physical
from invmeas.data import Observations
from invmeas.data.examples import Source
from invmeas.errors import InputError
from invmeas.model import DOUBTS
from invmeas.model.skill import Skill
from invmeas.report import page
from invmeas.report.canvas import Picture, render
from invmeas.report.portraits import pairs, portrait, spread_map
from invmeas.report.traces import skill_chart, traces

POINTS = 20_000  # in a picture of a density
HEADINGS = {
    "portrait": "Density and flow",
    "pairs": "Pairwise marginals of up to six coordinates: the data in blue, the model in orange",
    "traces": "In time",
    "spread": "Uncertainty of the field",
    "skill": "Forecasts of the held-out end",
}


@dataclass(frozen=True, eq=False)
class Findings:
    """A finished fit. `stages` are its journal's entries."""

    model: Physical
    source: Source
    observations: Observations
    stages: Sequence[Mapping[str, Any]]
    skill: Skill | None = None

    @property
    def time_unit(self) -> str | None:
        return "days" if self.observations.dated else self.source.time_unit

    @property
    def hertz(self) -> float | None:
        """The frequency, if the data fixed it and their time is known to be in seconds."""
        return 1 / self.model.period if self.model.period and self.time_unit == "s" else None

    def summary(self) -> list[str]:
        """The model's summary, which opens with the verdict, and what only this run knows."""
        lines = self.model.summary().splitlines()
        if self.hertz:
            lines.append(f"Its frequency is {self.hertz:.5g} Hz.")
        return lines

    def equations(self) -> list[str]:
        """The model's formulas, or no lines if it has none."""
        try:
            return self.model.equations().splitlines()
        except InputError:
            return []


def fit_pictures(findings: Findings) -> dict[str, Picture]:
    """Those of `HEADINGS` that apply to this fit."""
    model, observations, rng = findings.model, findings.observations, np.random.default_rng(0)
    data = rng.choice(observations.states, 3 * POINTS, p=observations.weights)
    simulated = model.sample(POINTS, seed=0)
    # Delay coordinates cycle through the columns, as `resize` does.
    simulated += np.resize(model.sensor_noise, len(model.names)) * rng.normal(size=simulated.shape)
    figures = {"portrait": portrait(model, data, simulated)}
    if len(model.names) > 2:
        figures["pairs"] = pairs(model.names, data, simulated)
    figures["traces"] = traces(model, observations, findings.time_unit)
    if len(model.members) > 1:
        figures["spread"] = spread_map(model, data)
    if findings.skill:
        figures["skill"] = skill_chart(findings.skill)
    return {name: render(figure) for name, figure in figures.items()}


def fit_page(findings: Findings, pictures: Mapping[str, Picture]) -> str:
    verdict, *lines = findings.summary()
    parts = [page.element("p", verdict, "passed" if findings.model.verified else "failed")]
    parts += [page.element("p", line, "doubt") for line in lines if line in DOUBTS.values()]
    parts.append(page.bullets(line for line in lines if line not in DOUBTS.values()))
    if equations := findings.equations():
        parts += [page.element("h2", "Equations"), page.element("pre", "\n".join(equations))]
    for name, picture in pictures.items():
        parts += [page.element("h2", HEADINGS[name]), page.image(picture, HEADINGS[name])]
    return page.document(findings.source.title, [*parts, _stages(findings.stages)])


def _stages(stages: Sequence[Mapping[str, Any]]) -> str:
    terms = list(dict.fromkeys(name for stage in stages for name in stage["terms"]))
    rows = [[s["stage"], s["optimizer"], s["rounds"], *map(s["terms"].get, terms)] for s in stages]
    table = page.table(["stage", "optimizer", "rounds", *terms], rows)
    heading = page.element("summary", f"The fit's {len(rows)} stages and their losses")
    return f"<details>{heading}{table}</details>"
