"""`invmeas fit`: the fit of `invmeas.fit`, watched, saved as it goes, and reported."""

import json
import math
import shlex
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning.pytorch import Callback
from omegaconf import DictConfig

from invmeas.cli.compare import update_sweep_of
from invmeas.cli.failures import Interrupted, Unverified
from invmeas.cli.metrics import SCORES, fit_metrics
from invmeas.cli.options import Options
from invmeas.cli.resuming import Run
from invmeas.cli.sources import open_source
from invmeas.cli.stopping import StopOnSignal
from invmeas.fitted import Fitted
from invmeas.model import checkpoint
from invmeas.report.fit import Findings, fit_page, fit_pictures
from invmeas.training import SDEDataModule, SDEModule
from invmeas.training.api import posed
from invmeas.training.board import Board
from invmeas.training.checkpoints import Checkpoints
from invmeas.training.holdout import score_holdout
from invmeas.training.progress import Progress
from invmeas.training.trainer import train


def run(config: DictConfig, folder: Path) -> float:
    """Write the checkpoint, `metrics.json` and `report.html`, and return the verdict's `excess`."""
    options = Options.of(config)
    if options["resume"]:
        job = Run.resumed(options, folder)
    elif HydraConfig.get().mode == RunMode.MULTIRUN and (folder / checkpoint.NAME).exists():
        job = Run.requeued(options, folder)
    else:
        job = Run(options, folder)
    options, source = job.options, open_source(job.options["data"])
    module, data = posed(source.recording, **options.keywords())
    job.fingerprint = job.fingerprint or data.fingerprint()
    module.journal, module.fingerprint = job.journal, job.fingerprint

    with _watched(job) as board:
        start = time.perf_counter()
        watchers = [Progress(options["trainer"]["progress"]), *filter(None, [board])]
        model = _fit(module, data, job, watchers)
        seconds = time.perf_counter() - start
        skill = score_holdout(model, data.whole, data.holdout, data.leads) if data.holdout else None
        findings = Findings(model, source, data.fitted, job.journal.entries, skill)
        metrics = fit_metrics(findings, options, module.settings) | {"fit_seconds": seconds}
        pictures = fit_pictures(findings)
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=2), encoding="utf-8")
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
    excess = math.inf if metrics["excess"] is None else metrics["excess"]
    if model.verdict and model.verdict.failed:
        kept = folder / checkpoint.NAME
        raise Unverified(f"the model does not simulate like the data; it is kept in {kept}", excess)
    return excess


@contextmanager
def _watched(job: Run) -> Iterator[Board | None]:
    """The fit's TensorBoard, if the `trainer` group asks for one."""
    if not job.options["trainer"]["tensorboard"]:
        yield None
        return
    rounds = sum(entry["rounds"] for entry in job.journal.entries)  # done before an interruption
    with closing(Board(job.folder, rounds)) as board:
        yield board


def _fit(module: SDEModule, data: SDEDataModule, job: Run, watchers: list[Callback]) -> Fitted:
    """Run the fit, and leave a checkpoint that can resume it however it ends."""
    stopping, running = StopOnSignal(), job.options.running()
    watchers = [Checkpoints(lambda: job.save(module.model())), *watchers, stopping]
    try:
        with stopping.deferred():
            train(module, data, watchers=watchers, **running)
    except Interrupted as stop:
        if job.owns_folder:
            job.save(module.model())
        advice = f"; finish the fit with: invmeas fit {shlex.quote(f'resume={job.folder}')}"
        raise Interrupted(stop.number, advice if job.owns_folder else "") from None
    job.save(module.model())
    return module.model()
