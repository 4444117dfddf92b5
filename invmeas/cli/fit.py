"""`invmeas fit`: the fit of `invmeas.fit`, watched, saved as it goes, and reported."""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from omegaconf import DictConfig

from invmeas.cli.compare import update_sweep_of
from invmeas.cli.failures import Interrupted, Unverified
from invmeas.cli.metrics import SCORES, fit_metrics
from invmeas.cli.options import Options
from invmeas.cli.resuming import Run
from invmeas.cli.sources import open_source
from invmeas.cli.stopping import StopOnSignal
from invmeas.data import Observations
from invmeas.errors import InputError
from invmeas.model import Fitted, checkpoint
from invmeas.model.skill import Skill, forecast_skill
from invmeas.report.fit import Findings, fit_page, fit_pictures
from invmeas.training import Fitting, observe
from invmeas.training.board import Board
from invmeas.training.checkpoints import Checkpoints
from invmeas.training.progress import Progress


def run(config: DictConfig, folder: Path) -> float:
    """Write the checkpoint, `metrics.json` and `report.html`, and return the verdict's `excess`."""
    options = Options.of(config)
    job = Run.resumed(options, folder) if options.resume else Run(options, folder)
    options, settings = job.options, job.options.settings()
    source = open_source(options.data)
    try:
        whole = observe(
            source.recording, dimension=options.dimension, lag=options.lag, init=settings.init
        )
    except InputError as error:
        raise InputError(f"{source.title}: {error}") from None
    job.check_data(whole)
    fitting = Fitting(_without_holdout(whole, options.holdout), settings, journal=job.journal)

    with _watched(fitting, job) as board:
        start = time.perf_counter()
        model = _fit(fitting, job)
        seconds = time.perf_counter() - start
        skill = _skill(model, whole, options.holdout)
        findings = Findings(model, source, fitting.observations, job.journal.entries, skill)
        metrics = fit_metrics(findings, options, settings) | {"fit_seconds": seconds}
        pictures = fit_pictures(findings)
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=2))
        (folder / "report.html").write_text(fit_page(findings, pictures), encoding="utf-8")
        if board:
            for name, picture in pictures.items():
                board.show(name, picture)
            board.rank(options.flat(), {k: metrics[k] for k in SCORES if metrics[k] is not None})
    job.save(model, finished=True)  # last, so that `resume` can redo a failed write above

    print(*findings.summary(), *findings.equations(), sep="\n")
    print(f"Fitted in {seconds:.1f} s. Wrote model.ckpt, metrics.json and report.html to {folder}")
    if config.resume:
        update_sweep_of(folder)
    if not model.verified:
        raise Unverified(
            f"the model does not simulate like the data; it is kept in {folder / checkpoint.NAME}"
        )
    return metrics["excess"]


def _without_holdout(whole: Observations, holdout: float | None) -> Observations:
    if not holdout:
        return whole
    if whole.spacing is None:
        raise InputError("holdout scores forecasts, which need times: give data.time, or holdout=0")
    return whole.split(holdout)[0]


@contextmanager
def _watched(fitting: Fitting, job: Run) -> Iterator[Board | None]:
    """Give the fit its progress bar and its TensorBoard, as the `trainer` group asks."""
    trainer = job.options.trainer
    fitting.callbacks = [Progress(trainer["progress"])]
    if not trainer["tensorboard"]:
        yield None
        return
    rounds = sum(entry["rounds"] for entry in job.journal.entries)  # done before an interruption
    with closing(Board(job.folder, fitting.snapshot, rounds)) as board:
        fitting.callbacks = [*fitting.callbacks, board]
        yield board


def _fit(fitting: Fitting, job: Run) -> Fitted:
    """Run the fit, and leave a checkpoint that can resume it however it ends."""
    checkpoints = Checkpoints(lambda module: job.save(fitting.snapshot(module)))
    stopping = StopOnSignal()
    fitting.callbacks = [checkpoints, *fitting.callbacks, stopping]
    try:
        with stopping.deferred():
            model = fitting.run()
    except Interrupted as stop:
        checkpoints.save_now()
        advice = f"; finish the fit with: invmeas fit {shlex.quote(f'resume={job.folder}')}"
        raise Interrupted(stop.number, advice if job.owns_folder else "") from None
    job.save(model)
    return model


def _skill(model: Fitted, whole: Observations, holdout: float | None) -> Skill | None:
    if not holdout or "time_scale" in model.undetermined:
        return None
    values, times = [r.values for r in whole.series], [r.times for r in whole.series]
    return forecast_skill(model, values, times, holdout=holdout)
