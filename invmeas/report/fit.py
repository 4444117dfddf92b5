"""The report of one fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from invmeas.analysis.physical import Physical
from invmeas.data import Observations
from invmeas.data.examples import Source
from invmeas.model import DOUBTS
from invmeas.model.skill import Skill
from invmeas.report import page
from invmeas.report.canvas import Picture, render
from invmeas.report.landscape import HEADING, physics_figure, physics_parts
from invmeas.report.notebook import equation_lines
from invmeas.report.physics import Physics
from invmeas.report.portraits import pairs, portrait, readings_portrait, spread_map
from invmeas.report.simulation import Simulation
from invmeas.report.traces import long_paths, skill_chart, smoothed_states, traces
from invmeas.report.verdict import verdict_figure, verdict_table

POINTS = 20_000  # in a picture of a density
HEADINGS = {
    "portrait": "Density and flow",
    "pairs": "Pairwise marginals of up to six coordinates: the data in blue, the model in orange",
    "traces": "In time",
    "paths": "Long paths",
    "checks": "The verdict: the data in blue, and the model in orange with its sampling noise",
    "physics": HEADING,
    "states": "The state behind the data, with its 90% band",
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

    @cached_property
    def physics(self) -> Physics:
        return Physics(self.model)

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
        return equation_lines(self.model)


def fit_pictures(findings: Findings) -> dict[str, Picture]:
    """Those of `HEADINGS` that apply to this fit, in their order."""
    model, unit = findings.model, findings.time_unit
    simulation = Simulation.of(model.members[0], findings.observations)
    figures = {
        **_densities(model, findings.observations, simulation),
        "traces": traces(simulation, unit),
        "paths": long_paths(simulation, unit),
        "checks": model.verdict and verdict_figure(model.verdict),
        "physics": physics_figure(findings.physics, unit),
        "skill": findings.skill and skill_chart(findings.skill),
    }
    if simulation.timed and not simulation.member.sde.whole:
        figures["states"] = smoothed_states(simulation, unit)
    return {name: render(figure) for name in HEADINGS if (figure := figures.get(name))}


def _densities(
    model: Physical, observations: Observations, simulation: Simulation
) -> dict[str, Figure | None]:
    """Of the state with its flow, where that is what was observed, and else of the readings."""
    sde, rng = model.members[0].sde, np.random.default_rng(0)
    names, spread = model.names, None
    if sde.whole and not sde.layout.drivers and np.isfinite(observations.states).all():
        data = simulation.wrapped(
            rng.choice(observations.states, 3 * POINTS, p=observations.weights)
        )
        simulated = model.typical_states(POINTS, seed=0)
        # Delay coordinates cycle through the columns, as `resize` does.
        simulated += np.resize(model.sensor_noise, len(names)) * rng.normal(size=simulated.shape)
        simulated = simulation.wrapped(simulated)
        first = portrait(model, data, simulated)
        spread = spread_map(model, data) if len(model.members) > 1 else None
    else:
        names, data, simulated = simulation.planes(observations)
        if not (len(data) and len(simulated)):  # no row has every column
            return {}
        first = readings_portrait(names, data, simulated)
    marginals = pairs(names, data, simulated) if len(names) > 2 else None
    return {"portrait": first, "pairs": marginals, "spread": spread}


def fit_page(findings: Findings, pictures: Mapping[str, Picture]) -> str:
    parts = _parts(findings.physics, findings.summary(), pictures, findings.time_unit)
    return page.document(findings.source.title, [*parts, _stages(findings.stages)])


def model_page(model: Physical) -> str:
    """The part of a fit's report that needs no data."""
    physics, unit = Physics(model), "days" if model.members[0].provenance.dated else None
    figures = {
        "checks": model.verdict and verdict_figure(model.verdict),
        "physics": physics_figure(physics, unit),
    }
    pictures = {name: render(figure) for name, figure in figures.items() if figure}
    parts = _parts(physics, model.summary().splitlines(), pictures, unit)
    return page.document(f"A model of {', '.join(model.names)}", parts)


def _parts(
    physics: Physics, summary: Sequence[str], pictures: Mapping[str, Picture], unit: str | None
) -> list[str]:
    model, (headline, *lines) = physics.model, summary
    unjudged = "failed" if model.members[0].provenance.samples else "doubt"
    parts = [page.element("p", headline, model.verdict.outcome if model.verdict else unjudged)]
    parts += [page.element("p", line, "doubt") for line in lines if line in DOUBTS.values()]
    parts.append(page.bullets(line for line in lines if line not in DOUBTS.values()))
    if equations := equation_lines(model):
        parts += [page.element("h2", "Equations"), page.element("pre", "\n".join(equations))]
    for name, picture in pictures.items():
        parts += [page.element("h2", HEADINGS[name]), page.image(picture, HEADINGS[name])]
        if name == "checks" and model.verdict:
            parts.append(verdict_table(model.verdict))
        if name == "physics":
            parts += physics_parts(physics, unit)
    return parts


def _stages(stages: Sequence[Mapping[str, Any]]) -> str:
    terms = list(dict.fromkeys(name for stage in stages for name in stage["terms"]))
    rows = [[s["stage"], s["optimizer"], s["rounds"], *map(s["terms"].get, terms)] for s in stages]
    table = page.table(["stage", "optimizer", "rounds", *terms], rows)
    heading = page.element("summary", f"The fit's {len(rows)} stages and their losses")
    return f"<details>{heading}{table}</details>"
