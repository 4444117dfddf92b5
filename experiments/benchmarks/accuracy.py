"""The error of the learned field against the time it took, beside PySINDy and a neural ODE."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import invmeas
from experiments.benchmarks import accuracy_peers as peers
from experiments.benchmarks.accuracy_peers import Attempt, Learned
from experiments.benchmarks.workloads import recipe
from experiments.output import print_table
from experiments.truth import field_error, record
from invmeas.dynamics.systems import van_der_pol

RECORDS, LENGTH = 4, 1000


@dataclass(frozen=True)
class Case:
    """Steps between samples are uniform within `spacing` (1 ± `jitter`). A turn takes 6.66."""

    spacing: float
    jitter: float
    forcing: float
    sensor_noise: float

    def times(self, length: int) -> np.ndarray:
        chance = np.random.default_rng(0).uniform(-1, 1, length)
        return self.spacing * (1 + self.jitter * chance).cumsum()


CASES = {
    "fast, clean": Case(spacing=0.05, jitter=0, forcing=1e-4, sensor_noise=0.001),
    "fast, noisy": Case(spacing=0.05, jitter=0, forcing=0.02, sensor_noise=0.1),
    "slow, noisy": Case(spacing=2.0, jitter=0.75, forcing=0.02, sensor_noise=0.1),
}


def ours(**options: Any) -> list[Attempt]:
    """One attempt: nothing is tuned."""

    def attempt(samples: np.ndarray, times: np.ndarray) -> Learned:
        return invmeas.fit(samples, times, **options).velocity

    return [attempt]


def methods(quick: bool) -> Iterator[tuple[str, list[Attempt]]]:
    cubic = invmeas.Polynomial()
    yield "invmeas, defaults", ours(recipe=recipe(quick))
    yield "invmeas, MLP", ours(velocity=invmeas.MLP(), recipe=recipe(quick))
    yield "`recipe=paper`, cubic", ours(velocity=cubic, recipe=recipe(quick, "paper"))
    for name, module, attempts in [
        ("PySINDy, cubic", "pysindy", peers.plain_sindy()),
        ("weak PySINDy, cubic", "pysindy", peers.weak_sindy()),
        ("neural ODE", "torchdiffeq", peers.neural_ode(iterations=3 if quick else 1000)),
    ]:
        if find_spec(module):
            import_module(module)  # before the clock starts
            yield name, attempts[:1] if quick else attempts


def best(attempts: list[Attempt], samples: np.ndarray, times: np.ndarray) -> str:
    """The error and processor time of the attempt that turns out nearest to the truth."""
    results = []
    for attempt in attempts:
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):  # a poor fit shows in its error
            learned = attempt(samples, times)
        seconds = time.process_time() - start
        results.append((field_error(learned, van_der_pol, samples.reshape(-1, 2)), seconds))
    error, seconds = min(results)
    return f"{error:.2%}, {seconds:.2g} s"


def main(quick: bool) -> None:
    import_module("invmeas.training")  # before the clock starts
    cases, recordings = dict(list(CASES.items())[-1:]) if quick else CASES, []
    for case in cases.values():
        times = case.times(50 if quick else LENGTH)
        samples = record(van_der_pol, RECORDS, times, case.forcing, case.sensor_noise)
        recordings.append((samples, times))

    def row(name: str, attempts: list[Attempt]) -> list[str]:
        # The paper's recipe is slow, and meant for slow samples: it runs on that case alone.
        skipped = len(recordings) - 1 if "paper" in name else 0
        cells = [best(attempts, *recording) for recording in recordings[skipped:]]
        return [name, *["not run"] * skipped, *cells]

    print_table(["method", *cases], (row(*method) for method in methods(quick)))
