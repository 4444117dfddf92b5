"""How often one model's error bars hold the truth, and whether it invents or misses terms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy
from torch import nn

import invmeas
from experiments.lab import Lab
from experiments.output import print_table

RECORDINGS, RECORDS, STEP, BURN_IN = 10, 20, 0.005, 10.0
LEVEL, REACH = 0.9, 1.645  # a normal law has that share within so many standard deviations


@dataclass(frozen=True)
class System:
    """A synthetic law in x, y and z. The gaps between samples vary by half about `spacing`."""

    drift: tuple[str, ...]
    diffusion: str  # along each axis
    spacing: float
    sensor_noise: float
    velocity: Callable[[], nn.Module] = invmeas.Polynomial
    rows: int = 200  # of each record

    @property
    def symbols(self) -> list[sympy.Symbol]:
        return sympy.symbols(["x", "y", "z"][: len(self.drift)])

    def function(self, formulas: tuple[str, ...]) -> Callable[[np.ndarray], np.ndarray]:
        values = sympy.lambdify(self.symbols, [sympy.sympify(formula) for formula in formulas])
        return lambda states: np.stack(np.broadcast_arrays(*values(*states.T)), -1)

    def record(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """States (RECORDS, rows, d) and their times, by Heun's method with Ito's noise."""
        drift, diffusion = self.function(self.drift), self.function((self.diffusion,))
        steps = (self.spacing / STEP * rng.uniform(0.5, 1.5, self.rows)).round().astype(int)
        state, states = 1 + 0.5 * rng.random((RECORDS, len(self.drift))), []
        for count in [round(BURN_IN / STEP), *steps[1:]]:
            for draw in rng.normal(size=(count, *state.shape)):
                kicked, slope = (
                    state + np.sqrt(2 * STEP * diffusion(state).clip(0)) * draw,
                    drift(state),
                )
                state = kicked + STEP / 2 * (slope + drift(kicked + STEP * slope))
            states.append(state)
        return np.stack(states, 1), STEP * steps.cumsum()

    def coefficients(self) -> dict[str, float]:
        """Of the drift and of D, by the names that `parameters` gives them."""
        found = {}
        for symbol, formula in zip(self.symbols, self.drift, strict=True):
            for label, text in (f"d{symbol}/dt", formula), (f"D[{symbol}]", self.diffusion):
                if (expression := sympy.sympify(text)).is_number:
                    found[label] = float(expression)
                elif expression.is_polynomial():
                    for term, value in expression.expand().as_coefficients_dict().items():
                        name = str(term).replace("**", "^").replace("*", " ")
                        found[f"{label}: {name}"] = float(value)
        return found


SYSTEMS = {
    "double well": System(("x - x^3",), "0.3", 0.25, 0.0),
    "square-root diffusion": System(("1 - x",), "0.4*x", 0.5, 0.0),
    "damped oscillator": System(("y", "-x - 0.5*y"), "0.25", 0.5, 0.2),
    "Van der Pol": System(("y", "y - x - x^2*y"), "0.02", 1.0, 0.2),
    "Brusselator": System(("1 - 4*x + x^2*y", "3*x - x^2*y"), "0.005", 0.3, 0.05),
    "Lorenz": System(
        ("10*(y - x)", "x*(28 - z) - y", "x*y - 8*z/3"),
        "1",
        0.08,
        0.5,
        lambda: invmeas.Polynomial(2),
    ),
    "toggle switch, network": System(
        ("3/(1 + y^4) - x", "3/(1 + x^4) - y"), "0.25", 0.3, 0.0, invmeas.MLP, 400
    ),
}


def trial(system: System, seed: int, **options: object) -> list[float]:
    """The field's error, the intervals' half width and coverage, and the coefficients' counts.

    The counts are of the true ones, those within their errors, the missed and the invented.
    """
    rng = np.random.default_rng(seed)
    states, times = system.record(rng)
    samples = states + system.sensor_noise * rng.normal(size=states.shape)
    dimension = len(system.drift)
    model = invmeas.fit(
        samples, times, velocity=system.velocity(), dimension=dimension, seed=seed, **options
    )
    points = states.reshape(-1, dimension)
    truth, (low, high) = (
        system.function(system.drift)(points),
        model.velocity_interval(points, LEVEL),
    )
    true, values, errors = system.coefficients(), model.parameters, model.errors
    return [
        float(np.linalg.norm(model.velocity(points) - truth) / np.linalg.norm(truth)),
        np.linalg.norm(high - low) / 2 / np.linalg.norm(truth),
        np.mean((low <= truth) & (truth <= high)),
        len(true),
        sum(abs(values[n] - true[n]) <= REACH * errors[n] for n in true if n in values),
        sum(name not in values for name in true),
        sum(":" in name and name not in true for name in values),
    ]


def run(lab: Lab) -> None:
    rows = []
    for name, system in list(SYSTEMS.items())[: 1 if lab.quick else None]:
        trials = np.array([trial(system, seed) for seed in range(1 if lab.quick else RECORDINGS)])
        true, within, missed, invented = trials[:, 3:].sum(0).astype(int)
        shares = *np.median(trials[:, :2], 0), trials[:, 2].mean()
        rows.append([name, *(f"{s:.1%}" for s in shares), f"{within} of {true}", missed, invented])
    print_table(
        ["system", "field error", "half width", "coverage", "coefficients", "missed", "invented"],
        rows,
    )
