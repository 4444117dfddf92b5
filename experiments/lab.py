"""Runs a study's sweeps through `invmeas fit -m`, and reads their folders back as tables."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.output import print_table
from invmeas import cli

HERE = Path(__file__).resolve().parent
QUICK = ("recipe=quick", f"hydra.searchpath=['file://{HERE}']")  # in place of any other recipe

#: The heading and format of a column. Any other column is shown as it is.
COLUMNS = {
    "field_error": ("field error", ".1%"),
    "sensor_noise": ("fitted sensor noise", ".3f"),
    "diffusion_error": ("error of D", ".1%"),
}


@dataclass(frozen=True)
class Lab:
    """Sweeps go into `folder`, and pictures into `figures`."""

    folder: Path
    figures: Path
    quick: bool

    def sweep(self, name: str, fixed: Sequence[str], varied: Mapping[str, Sequence]) -> Any:
        """One row for each combination of `varied`: its values, its metrics and its `folder`.

        A finished sweep is read and not run again. A quick one takes each key's first value, or
        two seeds, as an ensemble needs.
        """
        folder = self.folder / name
        if self.quick:
            fixed = [*(text for text in fixed if not text.startswith("recipe=")), *QUICK]
            varied = {key: values[: 1 + (key == "seed")] for key, values in varied.items()}
        if (folder / "summary.csv").exists():
            print(f"Reading the finished sweep in {folder}", file=sys.stderr)
        else:
            swept = [f"{key}={','.join(map(str, values))}" for key, values in varied.items()]
            _multirun([*fixed, *swept], folder)
        jobs = pd.read_csv(folder / "summary.csv").sort_values("job", ignore_index=True)
        jobs["folder"] = [folder / str(job) for job in jobs["job"]]
        jobs["verdict"] = jobs.reindex(columns=["verdict"])["verdict"].fillna("unfinished")
        # The summary leaves out a key that has a single value.
        return jobs.assign(**{key: values[0] for key, values in varied.items() if len(values) == 1})


def print_jobs(jobs: Any, keys: Sequence[str], **formats: str) -> None:
    """The columns `keys`, and then the verdict's outcome."""
    columns = COLUMNS | {key: (key.replace("_", " "), spec) for key, spec in formats.items()}
    keys = [*keys, "verdict"]
    headings, specs = zip(*(columns.get(key, (key, "")) for key in keys), strict=True)
    rows = [
        ["" if pd.isna(cell) else format(cell, spec) for cell, spec in zip(row, specs, strict=True)]
        for row in jobs.reindex(columns=keys).itertuples(index=False)
    ]
    print_table(headings, rows)


def _multirun(overrides: Sequence[str], folder: Path) -> None:
    print("invmeas fit -m", *overrides, file=sys.stderr)
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the tables
            status = cli.main(["fit", "-m", *overrides, f"hydra.sweep.dir='{folder}'"])
    except SystemExit:
        if not (folder / "summary.csv").exists():
            raise
        return  # a job that did not pass is a result, and has its row
    if status:
        sys.exit(status)
