"""Processor seconds of each physical answer and its error, for default fits of synthetic data."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import invmeas
from experiments.output import print_table
from invmeas.analysis import chain

#: Formulas, D, the region, and the step between samples.
LAWS: dict[str, tuple[dict[str, str], float, Any, float]] = {
    "two wells": ({"x": "x - x^3"}, 0.2, [(-2, 2)], 0.25),
    "van der Pol": ({"x": "y", "y": "(1 - x^2)*y - x"}, 0.05, [(-3, 3), (-4, 4)], 0.3),
    "Lorenz": (
        {"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"},
        0.0,
        [(-25, 25), (-30, 30), (0, 55)],
        0.12,
    ),
}
QUESTIONS: dict[str, Callable[[Any, np.ndarray], object]] = {
    "fixed_points": lambda model, x: model.fixed_points(),
    "lyapunov": lambda model, x: model.lyapunov(),
    "potential": lambda model, x: model.potential(x),
    "current": lambda model, x: model.current(x),
    "passage_time": lambda model, x: model.passage_time(x, lambda z: z[:, 0] > 1),
    "committor": lambda model, x: model.committor(x, lambda z: z[:, 0] < -1, lambda z: z[:, 0] > 1),
    "eigenvalues": lambda model, x: model.eigenvalues(2),
    "entropy_production": lambda model, x: model.entropy_production(),
    "spectrum": lambda model, x: model.spectrum(np.linspace(0.01, 0.5, 100)),
    "autocorrelation": lambda model, x: model.autocorrelation(np.linspace(0, 10, 100)),
}
FLOW = 2  # the first so many are asked of a model in three coordinates


def measure(name: str) -> dict[str, float]:
    formulas, diffusion, region, spacing = LAWS[name]
    law = invmeas.Model.from_equations(formulas, diffusion=diffusion, region=region)
    times = spacing * np.arange(3000)
    states = law.simulate(law.sample(1, seed=0)[0], times, seed=0)
    noise = 0.05 * states.std() * np.random.default_rng(0).normal(size=states.shape)
    model, taken = invmeas.fit(states + noise, times), {}
    for question, ask in list(QUESTIONS.items())[: FLOW if len(formulas) > 2 else None]:
        chain._grid.cache_clear()  # each answer pays for its own meshes
        start = time.process_time()
        ask(model, states[abs(states[:, 0]) < 0.5][:10])
        taken[question] = time.process_time() - start
    return taken


def main(quick: bool) -> None:
    columns = {name: measure(name) for name in list(LAWS)[: 1 if quick else None]}
    rows = [
        [f"`{q}`", *(f"{taken[q]:.3f}" if q in taken else "" for taken in columns.values())]
        for q in QUESTIONS
    ]
    print_table(["CPU s", *columns], rows)
