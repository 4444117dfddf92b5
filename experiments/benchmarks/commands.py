"""Each command as a new process, start-up and files included, on the data of `features`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.benchmarks import workloads
from experiments.lab import QUICK


def measure(rows: int, quick: bool) -> dict[str, float]:
    samples, times = workloads.recording(rows)
    with TemporaryDirectory() as folder:
        file = Path(folder, "run.csv")
        workloads.write_csv(file, samples, times)
        fit = ["fit", f"data.path='{file}'", "data.group=run", *(QUICK if quick else ())]
        commands = {
            "fit": fit,
            "fit members=2": [*fit, "members=2"],
            "forecast": ["forecast", f"checkpoint='{folder}/0'"],
            "map steps=n": ["map", f"steps={rows}"],
        }
        return {
            f"`invmeas {name}`": workloads.python(
                *workloads.COMMAND, *arguments, f"hydra.run.dir='{folder}/{number}'"
            )
            for number, (name, arguments) in enumerate(commands.items())
        }


def main(quick: bool) -> None:
    workloads.print_by_size(measure, quick)
