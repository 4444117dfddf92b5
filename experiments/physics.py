"""How often the error bars of physical answers cover the truth, in default fits of synthetic data.

The truth is the answer of the law that made the data, which the tests hold to closed forms.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import invmeas
from experiments.lab import Lab
from experiments.output import print_table

RECORDINGS = 30
Figures = dict[str, tuple[float, float]]  # values and their errors


@dataclass(frozen=True)
class Case:
    formulas: dict[str, str]
    diffusion: float
    reach: float  # of the region
    spacing: float
    sensor_noise: float
    ask: Callable[[Any], Figures]

    def law(self) -> invmeas.Model:
        region = [(-self.reach, self.reach)] * len(self.formulas)
        return invmeas.Model.from_equations(self.formulas, diffusion=self.diffusion, region=region)


def _first(answer: Any, part: Callable[[Any], Any] = np.real) -> tuple[float, float]:
    return float(part(np.ravel(answer.value)[0])), float(part(np.ravel(answer.error)[0]))


def _of_wells(model: Any) -> Figures:
    well = model.fixed_points()[-1]
    return {
        "well": (well.state[0], well.error[0]),
        "barrier": _first(model.potential([0], reference=[-1])),
        "passage time": _first(model.passage_time([-1], lambda x: x >= 1)),
        "committor": _first(model.committor([0.3], lambda x: x <= -1, lambda x: x >= 1)),
        "slowest eigenvalue": _first(model.eigenvalues(1)),
    }


def _of_rotation(model: Any) -> Figures:
    slowest = model.eigenvalues(1)
    return {
        "entropy production": _first(model.entropy_production()),
        "rate of decay": _first(slowest),
        "frequency": _first(slowest, np.imag),
        "spectral peak": _first(model.spectrum([1 / np.pi])),
        "Lyapunov exponent": _first(model.lyapunov()),
    }


def _of_equilibrium(model: Any) -> Figures:
    return {"entropy production": _first(model.entropy_production())}


CASES = {
    "two wells": Case({"x": "x - x^3"}, 0.2, 2.5, 0.25, 0.15, _of_wells),
    "rotation": Case({"x": "-0.5*x - 2*y", "y": "2*x - 0.5*y"}, 0.5, 5, 0.2, 0.15, _of_rotation),
    "equilibrium": Case({"x": "y/2 - x", "y": "x/2 - y"}, 0.5, 5, 0.2, 0.15, _of_equilibrium),
}


def fits(case: Case, count: int) -> Iterator[Any]:
    """Of recordings with four records of 1,000 rows."""
    law, times = case.law(), case.spacing * np.arange(1000)
    paths = law.simulate(law.sample(4 * count, seed=0), times, seed=0).swapaxes(0, 1)
    paths = paths + case.sensor_noise * np.random.default_rng(0).normal(size=paths.shape)
    for seed, records in enumerate(np.split(paths, count)):
        with warnings.catch_warnings(action="ignore"):  # every fit counts, whatever its verdict
            yield invmeas.fit(records, times, seed=seed)


def run(lab: Lab) -> None:
    rows = []
    for name, case in list(CASES.items())[: 1 if lab.quick else None]:
        truths = case.ask(case.law())
        found = [case.ask(model) for model in fits(case, 1 if lab.quick else RECORDINGS)]
        for figure, (truth, _) in truths.items():
            values, errors = np.array([each[figure] for each in found]).T
            scores = abs(values - truth) / errors
            shares = [f"{np.mean(scores < reach):.0%}" for reach in (1, 2)]
            middle = [f"{np.median(part):.3g}" for part in (values, errors)]
            rows.append(
                [name, figure, f"{round(truth, 6):.3g}", *middle, *shares, f"{scores.max():.1f}"]
            )
    header = ["law", "answer", "truth", "median", "median error", "within 1", "within 2", "worst"]
    print_table(header, rows)
