"""What each stage and objective of the default recipe buys: `python -m experiments.ablation`."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from invmeas import Polynomial, fit
from invmeas.data import examples
from invmeas.training import Recipe, Stage


@dataclass(frozen=True)
class Problem:
    source: examples.Source
    polynomial: bool

    def outcome(self, recipe: Recipe) -> str:
        """The field's error, after the best change of speed if the data have no times."""
        recording, started = self.source.recording, time.process_time()
        velocity = Polynomial() if self.polynomial else None
        model = fit(recording, velocity=velocity, recipe=recipe)
        seconds, points = time.process_time() - started, torch.tensor(self.states())
        got, want = (f(points).flatten() for f in (model.velocity, self.source.field) if f)
        got *= (got @ want) / (got @ got) if recording.times is None else 1
        failed = "" if model.verified else ", failed"
        return f"{(got - want).norm() / want.norm():.1%}{failed} ({seconds:.0f} s)"

    def states(self) -> list[list[float]]:
        records = self.source.recording.samples
        rows = (
            [row for record in records for row in record] if isinstance(records, list) else records
        )
        return [list(row) for row in rows[:4000]]


def variants(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    """The whole recipe, and then without each stage and without each objective."""

    def changed(name: str) -> Recipe:
        def kept(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
            return tuple(
                replace(stage, objectives={k: v for k, v in stage.objectives.items() if k != name})
                for stage in stages
                if stage.name != name
            )

        return replace(recipe, scouting=kept(recipe.scouting), finishing=kept(recipe.finishing))

    yield "nothing", recipe
    for name in [*dict.fromkeys(stage.name for stage in recipe.stages), "density", "stationarity"]:
        yield f"`{name}`", changed(name)


def main() -> None:
    clean = {"forcing": 0.0, "sensor_noise": 0.0, "timed": False}
    problems = {
        "untimed cycle, MLP": Problem(examples.van_der_pol(samples=40_000, **clean), False),
        "slow samples, cubic": Problem(examples.van_der_pol(spacing=3.0, samples=2000), True),
        "fast samples, cubic": Problem(
            examples.van_der_pol(spacing=0.5, forcing=0.2, samples=10_000), True
        ),
    }
    print(f"| without | {' | '.join(problems)} |\n|{' --- |' * (len(problems) + 1)}")
    for name, recipe in variants(replace(Recipe.of("default"), starts=2)):
        with warnings.catch_warnings(action="ignore"):
            cells = [problem.outcome(recipe) for problem in problems.values()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
