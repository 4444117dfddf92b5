"""How the field's error falls with the number of samples, where the Gaussian filter is biased."""

from dataclasses import replace

import numpy as np

import invmeas
from experiments.error_bars import RECORDS, System
from experiments.lab import Lab
from experiments.output import print_table
from invmeas.objectives import Transitions
from invmeas.training.recipe import Recipe, Stage

#: Two wells, sampled about once a relaxation time.
WELLS = System(("x - x^3",), "0.3", 0.5, 0.0)
ROWS, RECORDINGS = (25, 100, 400, 1600), 6


def by_filter(*, debias: bool) -> Recipe:
    """The default recipe with the Kalman filter in place of the Fokker-Planck equation."""

    def changed(stage: Stage) -> Stage:
        objectives = [
            replace(each, fallback=False, debias=debias and each.debias)
            if isinstance(each, Transitions)
            else each
            for each in stage.objectives
            if each.name != "propagation"
        ]
        return replace(stage, objectives=tuple(objectives))

    return Recipe.of("default").with_stages(changed)


def errors(rows: int, seed: int, recipes: list[Recipe]) -> list[float]:
    """Of a whole cubic that each recipe fits to one recording."""
    states, times = replace(WELLS, rows=rows).record(np.random.default_rng(seed))
    points = states.reshape(-1, 1)
    truth, found = WELLS.function(WELLS.drift)(points), []
    for recipe in recipes:
        whole = replace(recipe, finishing=tuple(s for s in recipe.finishing if not s.prune))
        options = {"dimension": 1, "sensor_noise": 0, "recipe": whole, "seed": seed}
        model = invmeas.fit(states, times, velocity=invmeas.Polynomial(), **options)
        found.append(float(np.linalg.norm(model.velocity(points) - truth) / np.linalg.norm(truth)))
    return found


def run(lab: Lab) -> None:
    recipes = [Recipe.of("default"), by_filter(debias=True), by_filter(debias=False)]
    rows, recordings = (ROWS[:1], 1) if lab.quick else (ROWS, RECORDINGS)
    table = []
    for count in rows:
        found = np.array([errors(count, seed, recipes) for seed in range(recordings)])
        typical = np.sqrt(np.square(found).mean(0))
        table.append([f"{RECORDS * count:,}", *(f"{error:.1%}" for error in typical)])
    print_table(["samples", "Fokker-Planck", "filter, debiased", "filter"], table)
