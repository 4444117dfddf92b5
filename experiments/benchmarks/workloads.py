"""What the timings share: a system that no default was tuned to, at two sizes, and stopwatches."""

import subprocess
import sys
import timeit
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from torch import Tensor

from experiments.lab import HERE
from experiments.output import print_table
from experiments.truth import record

ROWS = (3000, 30_000)
LENGTH, SPACING = 300, 0.25  # of each record
COMMAND = ("-c", "import sys, invmeas.cli; sys.exit(invmeas.cli.main())")  # as the script does


def brusselator(states: Tensor) -> Tensor:
    """x' = 1 - 3.5 x + x^2 y, y' = 2.5 x - x^2 y: a chemical cycle with a period of about 6.6."""
    x, y = states.unbind(1)
    converted = x * x * y - 2.5 * x
    return torch.stack([1 - x + converted, -converted], 1)


def recording(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Samples (records, LENGTH, 2) and their times."""
    times = SPACING * np.arange(LENGTH)
    return record(brusselator, rows // LENGTH, times, forcing=0.003, sensor_noise=0.02), times


def write_csv(path: Path, samples: np.ndarray, times: np.ndarray) -> None:
    records = [pd.DataFrame({"time": times, "x": x, "y": y}) for x, y in samples.swapaxes(1, 2)]
    table = pd.concat(records, keys=range(len(records)), names=["run", "row"]).droplevel("row")
    table.to_csv(path, float_format="%.6g")


def recipe(quick: bool, name: str = "default") -> Any:
    return yaml.safe_load((HERE / "recipe" / "quick.yaml").read_text("utf-8")) if quick else name


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


def python(*arguments: str, repeats: int = 1) -> float:
    """The seconds of a new process. Status 3, of a fit that did not pass, took its time too."""

    def work() -> None:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        if done.returncode not in (0, 3):
            raise RuntimeError(f"{' '.join(arguments)} failed: {done.stderr}")

    return seconds(work, repeats)


def print_by_size(measure: Callable[[int, bool], Mapping[str, float]], quick: bool) -> None:
    sizes = (2 * LENGTH,) if quick else ROWS
    columns = [measure(rows, quick) for rows in sizes]
    rows = [[name, *(f"{column[name]:.3f}" for column in columns)] for name in columns[0]]
    print_table(["seconds", *(f"n = {size:,}" for size in sizes)], rows)
