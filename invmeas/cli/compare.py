"""`invmeas compare`: a sweep's summary table and comparison page, from its runs' folders."""

import json
import math
from pathlib import Path

import yaml
from omegaconf import DictConfig

from invmeas.cli.failures import ERROR_FILE
from invmeas.errors import InputError
from invmeas.fitted import Ensemble, Fitted, load
from invmeas.model import checkpoint
from invmeas.report.page import cell_text
from invmeas.report.sweep import MOST_OVERLAID, SOUND, Job, overview, sweep_page
from invmeas.report.tables import write_csv

OVERRIDES = ".hydra/overrides.yaml"
SUMMARIES = ("summary.csv", "comparison.html")


def run(config: DictConfig, folder: Path) -> None:
    print(summarise(Path(str(config.sweep)).expanduser()))


def summarise(sweep: Path) -> str:
    """Write `summary.csv` and `comparison.html`, and return the table for a terminal."""
    jobs = _ranked_jobs(sweep)
    table, comparison = (sweep / name for name in SUMMARIES)
    swept = list(jobs[0].overrides)
    keys = list(dict.fromkeys(key for job in jobs for key in job.metrics if key not in swept))
    write_csv(
        table,
        ["job", "status", *swept, *keys, "error"],
        [
            [j.name, j.status, *j.overrides.values(), *map(j.metrics.get, keys), j.error]
            for j in jobs
        ],
    )
    # Runs that differ by their seed alone are the members of an ensemble.
    pooled = swept == ["seed"] and sum(job.status in SOUND for job in jobs) > 1
    fits = [job for job in jobs if job.metrics][:MOST_OVERLAID]
    models = {job.label: model for job in fits if (model := _opened(sweep / job.name))}
    model = _opened(sweep) if pooled else None
    ensemble = model if isinstance(model, Ensemble) else None
    text = sweep_page(f"Sweep {sweep.name}", jobs, models, ensemble)
    comparison.write_text(text, encoding="utf-8")
    return f"{_terminal_table(jobs)}\nWrote {table.name} and {comparison.name} to {sweep}"


def update_sweep_of(run: Path) -> None:
    """If a run that was resumed is a sweep's job, bring that sweep's summary up to date."""
    if any((run.parent / name).exists() for name in ("multirun.yaml", *SUMMARIES)):
        (run / ERROR_FILE).unlink(missing_ok=True)
        summarise(run.parent)


def _opened(folder: Path) -> Fitted | None:
    """None for a velocity of the user's own, which a checkpoint alone cannot rebuild."""
    try:
        return load(folder)
    except InputError:
        return None


def _terminal_table(jobs: list[Job]) -> str:
    header, rows = overview(jobs)
    cells = [header, *([cell_text(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _ranked_jobs(sweep: Path) -> list[Job]:
    """The closest to their data first, which puts those that passed before all others."""
    asked = {
        file.parents[1]: dict(
            text.partition("=")[::2] for text in yaml.safe_load(file.read_text("utf-8"))
        )
        for file in sweep.glob(f"*/{OVERRIDES}")
    }
    if not asked:
        raise InputError(f"{sweep} is not a sweep's folder: none of its folders has {OVERRIDES}")
    keys = dict.fromkeys(key for overrides in asked.values() for key in overrides)
    swept = [key for key in keys if len({overrides.get(key) for overrides in asked.values()}) > 1]
    jobs = [_job(run, {key: given.get(key, "") for key in swept}) for run, given in asked.items()]
    return sorted(jobs, key=lambda job: (_excess(job), len(job.name), job.name))


def _excess(job: Job) -> float:
    return math.inf if job.metrics.get("excess") is None else job.metrics["excess"]


def _job(folder: Path, overrides: dict[str, str]) -> Job:
    error_file = folder / ERROR_FILE
    error = error_file.read_text("utf-8").strip() if error_file.exists() else ""
    try:
        metrics = json.loads((folder / "metrics.json").read_text("utf-8"))
    except (FileNotFoundError, json.JSONDecodeError):
        status = "unfinished" if (folder / checkpoint.NAME).exists() or not error else "failed"
        return Job(folder.name, status, overrides, {}, error)
    if "verified" not in metrics:
        raise InputError(f"{folder} does not hold a fit, and only fits are compared")
    status = "passed" if metrics["verified"] else "unverified"
    status = "inconclusive" if metrics.get("verdict") == "inconclusive" else status
    return Job(folder.name, status, overrides, metrics, error)
