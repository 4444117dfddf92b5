"""A trainer that leaves the process around it as it found it."""

import logging
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.callbacks.progress import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only

from invmeas.errors import InputError
from invmeas.training.datamodule import SDEDataModule
from invmeas.training.module import SDEModule


@torch.inference_mode(False)  # which turns gradients on too
def train(
    module: SDEModule,
    data: SDEDataModule,
    *,
    accelerator: str = "cpu",
    callbacks: Sequence[Callback] = (),
    logger: Any = None,
    watchers: Sequence[Callback] = (),
) -> None:
    """Take the module to the end of its fit, or to where a callback stops it, and to its verdict.

    A cluster's variables mean nothing here, and neither does a checkpoint in the working folder.
    Held-out data are validated on for the user's `callbacks` or `logger`, but not for `watchers`.
    """
    if accelerator not in ("cpu", "gpu"):
        raise InputError(f"accelerator is cpu or gpu, not {accelerator!r}")
    if accelerator == "gpu" and not torch.cuda.is_available():
        raise InputError("accelerator is gpu, but PyTorch finds no CUDA device")
    if not (isinstance(callbacks, Sequence) and all(isinstance(c, Callback) for c in callbacks)):
        raise InputError(f"callbacks is a list of Lightning's callbacks, not {callbacks!r}")
    loggers = logger if isinstance(logger, list | tuple) else [logger] if logger else []
    if not all(isinstance(each, Logger) for each in loggers):
        raise InputError(f"logger is one of Lightning's loggers or a list of them, not {logger!r}")
    if not data.holdout and any(getattr(c, "monitor", None) == "val_loss" for c in callbacks):
        raise InputError(
            "a callback monitors val_loss, which needs data to be held out: set holdout"
        )
    module.logs = bool(callbacks or logger)
    saving = any(isinstance(callback, Checkpoint) for callback in callbacks)
    with _quiet(), _interruptible(), _first_rank():
        _Guest(
            accelerator=accelerator,
            devices=1,
            max_epochs=-1,
            callbacks=[*watchers, *callbacks],
            logger=loggers or False,
            log_every_n_steps=1,
            limit_val_batches=None if module.logs else 0,
            enable_checkpointing=saving,
            enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
            enable_model_summary=False,
            enable_autolog_hparams=module.logs,
            plugins=[LightningEnvironment()],
        ).fit(module, datamodule=data)
    module.conclude()


class _Guest(Trainer):
    def _run(self, model: Any, *_: Any, **__: Any) -> Any:
        """Without a checkpoint. Under SLURM, Lightning takes one from the working folder."""
        return super()._run(model)

    def _run_stage(self) -> None:
        """Hand SIGTERM back, which Lightning would answer with the status 0 or not at all.

        Its sanity check is left out too, since that initialises CUDA (Lightning issue 16262).
        """
        self._signal_connector.teardown()
        if self.received_sigterm:
            signal.raise_signal(signal.SIGTERM)
        self.fit_loop.run()


@contextmanager
def _interruptible() -> Iterator[None]:
    """Lightning turns Ctrl-C into an exit, and ignores it from then on."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise stop.__context__ from None


@contextmanager
def _first_rank() -> Iterator[None]:
    """Lightning reads SLURM's rank as it is imported, and lets only the first one write."""
    rank, rank_zero_only.rank = rank_zero_only.rank, 0  # type: ignore[attr-defined]
    try:
        yield
    finally:
        rank_zero_only.rank = rank  # type: ignore[attr-defined]


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning greets every new trainer with advice."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        logger.setLevel(level)
