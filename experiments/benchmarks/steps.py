"""One step on the density under each loss, velocity and optimizer, on two sizes of grid.

A step is a whole Gauss-Newton iteration, or for any other optimizer one evaluation of the loss.
"""

import time
from contextlib import suppress
from typing import Any

from lightning.pytorch import Callback

import invmeas
from experiments.benchmarks import workloads
from experiments.output import print_table

SIDES = (28, 90)
ROUNDS = 2
CHOICES: dict[str, dict[str, Any]] = {
    "KL, MLP, Adam": {},
    **{f"loss={name}": {"loss": name} for name in ("js", "l2", "w2")},
    "velocity=polynomial": {"velocity": invmeas.Polynomial()},
    "velocity=piecewise": {"velocity": invmeas.PiecewiseConstant()},
    **{f"optimizer={name}": {"optimizer": name} for name in ("lbfgs", "cg", "gauss_newton")},
}


class Stopwatch(Callback):
    """Times the rounds on the density, and then ends the fit, which would go on to verify."""

    def __init__(self, rounds: int) -> None:
        self.rounds, self.steps = rounds, list[float]()

    def on_train_batch_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if "density" in (descent := module.descent).terms:
            steps = 1 if descent.optimizer.name == "gauss_newton" else len(descent.losses)
            self.steps.append((time.perf_counter() - self.start) / steps)
        if len(self.steps) == self.rounds:
            raise StopFit


class StopFit(Exception):
    pass


def step_seconds(data: Any, side: int, rounds: int, choice: dict[str, Any]) -> float:
    density = {"cells": [side] * 3, "trust": 300, "smoothing": 1.0}
    objectives = {"prior": {}, "density": density | {"scheme": "central", "teleport": 1e-4}}
    stage = {"name": "timed", "rounds": rounds, "tolerance": 0, "objectives": objectives}
    options = {"recipe": {"scouting": [stage]}, "optimizer": "adam"} | choice
    stopwatch = Stopwatch(rounds)
    with suppress(StopFit):
        invmeas.fit(data, callbacks=[stopwatch], **options)
    return stopwatch.steps[-1]


def main(quick: bool) -> None:
    data = workloads.recording(workloads.ROWS[0])[0].reshape(-1, 2)
    sides, rounds = ((10,), 1) if quick else (SIDES, ROUNDS)
    rows = (
        [name, *(f"{1e3 * step_seconds(data, side, rounds, choice):.1f}" for side in sides)]
        for name, choice in CHOICES.items()
    )
    print_table(["ms a step", *(f"{side} x {side}" for side in sides)], rows)
