"""How often the verdict is right: `python -m experiments.verdict`."""

from collections import Counter
from collections.abc import Callable

import numpy as np

import invmeas
from experiments.output import print_table

ROWS, RECORDS, SPACING, SUBSTEPS = 10_000, 30, 0.5, 20
TIMES = SPACING * np.arange(ROWS)
SPIRAL = np.array([[-0.5, -1], [1, -0.5]])
OUTCOMES = ("passed", "inconclusive", "failed")

Change = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
CHANGES: dict[str, Change] = {
    "played backwards": lambda x, t: (x[::-1], t),
    "25% slower": lambda x, t: (x, 1.25 * t),
    "50% slower": lambda x, t: (x, 1.5 * t),
    "25% wider": lambda x, t: (1.25 * x, t),
    "50% wider": lambda x, t: (1.5 * x, t),
}


def records(
    field: Callable[[np.ndarray], np.ndarray], dimension: int, diffusion: float
) -> np.ndarray:
    """Heun paths (2 RECORDS, ROWS, dimension): half to fit, and half to verify."""
    rng, step, rows = np.random.default_rng(0), SPACING / SUBSTEPS, []
    x = rng.normal(size=(2 * RECORDS, dimension))
    for _ in range(ROWS + 100):
        for kick in (2 * diffusion * step) ** 0.5 * rng.normal(size=(SUBSTEPS, *x.shape)):
            x = x + step / 2 * (field(x) + field(x + step * field(x) + kick)) + kick
        rows.append(x)
    return np.stack(rows[-ROWS:], 1)


def main() -> None:
    systems = {
        "spiral": (records(lambda x: x @ SPIRAL.T, 2, 0.5), (30, 100, 300, 1000, 3000), CHANGES),
        "double well": (records(lambda x: x - x**3, 1, 0.15), (200, 1000, 3000, ROWS), {}),
    }
    table = []
    for name, (paths, lengths, changes) in systems.items():
        model = invmeas.fit(
            paths[:RECORDS], TIMES, dimension=paths.shape[2], velocity=invmeas.Polynomial()
        )
        cases: list[tuple[str, int, Change]] = [(name, n, lambda x, t: (x, t)) for n in lengths]
        cases += [(f"{name}, {how}", 3000, change) for how, change in changes.items()]
        for title, rows, change in cases:
            verdicts = (model.verify(*change(x[:rows], TIMES[:rows])) for x in paths[RECORDS:])
            counts = Counter(verdict.outcome for verdict in verdicts)
            table.append([title, f"{rows:,}", *(counts[outcome] for outcome in OUTCOMES)])
    print_table(["records", "rows", *OUTCOMES], table)


if __name__ == "__main__":
    main()
