"""The Lightning module, which takes a fit through its whole course."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from invmeas.dynamics import SDE
from invmeas.errors import InputError
from invmeas.fitted import Ensemble, Model
from invmeas.model import checkpoint
from invmeas.training.assembly import Assembly
from invmeas.training.course import course
from invmeas.training.datamodule import SDEDataModule
from invmeas.training.descent import Descent, Steps
from invmeas.training.holdout import validation_loss
from invmeas.training.hyperparameters import hyperparameters, settings_of
from invmeas.training.journal import STOPPED, Entry, Journal, fits
from invmeas.training.problem import Problem


class SDEModule(LightningModule):
    """Learns dX = v(X) dt + sqrt(2 D) dW from an `SDEDataModule`, with the options of `fit`.

    One batch is one round of the optimizer. `sde` is the candidate that is being fitted, and
    `descent` its present stage, so both change as the fit goes on. The module logs `train_loss`,
    each term as `loss/NAME`, and `val_loss` if data are held out. It stops the trainer once the
    fit is finished, and `model()` gives the result.

    Fitted again to the same data, it goes on where it stopped. With other data or options, it
    starts a new fit from its present model, as `init=` does.
    """

    sde: SDE  # once there is a model
    logs: bool = True  # logging can cost more than a round, so `train` skips it if nobody looks

    def __init__(self, velocity: nn.Module | None = None, **options: Any) -> None:
        super().__init__()
        self.settings, self.journal = settings_of(velocity=velocity, **options), Journal()
        self.save_hyperparameters(hyperparameters(self.settings))
        self.descent: Descent | None = None
        self.fingerprint: str | None = None  # of the data that the journal's stages were fitted to
        self._journal_options = hyperparameters(self.settings)  # and with these options
        self._steps: Steps[Model | Ensemble] | None = None  # the rest of the course
        self._result: Model | Ensemble | None = None
        self._replay = False  # the course has yet to catch up with a checkpoint
        self._terms: dict[str, float] = {}
        self._memory: int | None = None  # of the data, in rows

    def model(self) -> Model | Ensemble:
        """The finished model, or else the present candidate, which is not verified."""
        if self.descent is not None:
            return self._assembly.snapshot(self.descent.candidate).to("cpu")
        if self._result is None:
            raise InputError("this module has not been fitted: hand it to Trainer.fit first")
        return self._result

    @property
    def finished(self) -> bool:
        """Whether the course has come to its verdict."""
        return self.descent is None and self._result is not None and bool(self._result.verdict)

    def conclude(self) -> Model | Ensemble:
        """End a fit that was stopped early: the present candidate is verified, as the result."""
        if (descent := self.descent) is not None:
            entry = Entry(
                stage=descent.stage.name,
                optimizer=descent.optimizer.name,
                rounds=descent.rounds,
                ending=STOPPED,
                terms=descent.terms,
                state=copy.deepcopy(descent.sde.state_dict()),
                covariance=None,  # error bars hold at an optimum only
                states=None,
            )
            entries = (*descent.candidate.entries, self.journal.record(entry))
            candidate = replace(descent.candidate, entries=entries).copy()
            candidate.sde.to(candidate.dataset.observed.device)  # Lightning ends on the CPU
            self._end_with(self._assembly.model(candidate).to("cpu"))
        return self.model()

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, SDEDataModule):
            raise InputError(
                "an SDEModule learns from Trainer.fit(module, datamodule=SDEDataModule(...))"
            )
        if stage == "validate" and not data.holdout:
            raise InputError("there is nothing to validate on: give the SDEDataModule a holdout")
        _check(self.trainer)
        self._data, self._memory = data, None

    def configure_optimizers(self) -> Optimizer:
        """Each stage brings its own. After a checkpoint, that waits for the first batch."""
        self._data.prepare_for(self.settings)
        if change := self._change():
            if self.trainer.ckpt_path or not hasattr(self, "sde"):
                raise InputError(
                    f"{change} changed since the fit was interrupted: restore that, or start a "
                    "new fit with init="
                )
            self.settings, self.journal = replace(self.settings, init=self.model()), Journal()
        if change or not hasattr(self, "sde"):
            self._begin()
        return self.descent.optimizer if self.descent else torch.optim.SGD(self.parameters(), lr=0)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._replay:
            self._catch_up()
        while self.descent is not None:
            self.descent.begin_round()
            if not self.descent.ending:
                self.trainer.strategy.optimizers = [self.descent.optimizer]
                return
            self._advance()

    def training_step(self, *_: Any) -> Tensor:
        if self.descent is None or self.descent.ending:
            return torch.zeros((), dtype=torch.float64, requires_grad=True)
        return self.descent.loss()

    def optimizer_zero_grad(self, *_: Any) -> None:
        self.sde.zero_grad()

    def optimizer_step(
        self,
        epoch: int,
        batch_idx: int,
        optimizer: Any,
        optimizer_closure: Callable[[], Any] | None = None,
    ) -> None:
        if (descent := self.descent) is not None:
            descent.guarded(lambda: optimizer.step(closure=optimizer_closure))
        if optimizer_closure and (descent is None or descent.ending):
            optimizer_closure()  # Lightning wants one evaluation that did not fail
        if descent is not None:
            descent.end_round()
            self._log_terms(descent.terms)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.descent is not None and self.descent.ending:
            self._advance()
        self.trainer.should_stop |= self.descent is None

    @torch.inference_mode(False)  # or what is cached here could take no part in a later fit
    @torch.no_grad()
    def validation_step(self, *_: Any) -> None:
        if self.trainer.sanity_checking:
            return
        data, members = self._data, self.model().members
        data.prepare_for(self.settings)
        if self._memory is None:
            dataset = Problem(data.fitted, self.settings, seed=0).dataset
            self._memory = dataset.sampling.memory if dataset.resolved else 0
        losses = [validation_loss(member, data, self._memory) for member in members]
        self.log("val_loss", sum(losses) / len(losses), prog_bar=True, batch_size=1)

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        """Make the file one of invmeas's too. Optimizers start afresh with each stage."""
        init = self.settings.init
        ours = {
            "members": [member.state() for member in self.model().members],
            "init": init and [member.state() for member in init.members],
            "journal": self.journal.entries,
            "journal_options": self._journal_options,
            "fingerprint": self.fingerprint,
        }
        contents |= checkpoint.stamped(ours) | {"optimizer_states": []}

    def on_load_checkpoint(self, contents: Mapping[str, Any]) -> None:
        if contents["init"] and self.settings.init is None:
            self.settings = replace(self.settings, init=self._restored(contents["init"]))
        self.journal, self.fingerprint = Journal(list(contents["journal"])), contents["fingerprint"]
        self._journal_options = contents["journal_options"]
        self._end_with(self._restored(contents["members"]))
        self._replay = not self.finished

    def _restored(self, states: Sequence[dict[str, Any]]) -> Model | Ensemble:
        members = [Model.from_state(state, self.settings.velocity) for state in states]
        return Ensemble(members) if len(members) > 1 else members[0]

    def _change(self) -> str | None:
        """What sets this fit apart from the one that the journal records, if anything."""
        if self.fingerprint not in (None, self._data.fingerprint()):
            return "the data have"
        before, now = self._journal_options, hyperparameters(self.settings)
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        return f"the option {changed[0]} has" if changed else None

    def _begin(self) -> None:
        """Start the course, which replays whatever stages the journal has."""
        data, settings = self._data, replace(self.settings, device=self.device)
        data.prepare_for(self.settings)
        self.fingerprint, self._journal_options = data.fingerprint(), hyperparameters(settings)
        self._assembly, self._replay = Assembly(data.fitted, settings), False
        self._steps = course(data.fitted, settings, self.journal)
        self._advance()

    def _catch_up(self) -> None:
        """The stage that was interrupted goes on from the checkpoint's weights."""
        stored = self.sde.state_dict()
        self._begin()
        if self.descent is not None and fits(stored, self.sde):
            self.sde.load_state_dict(stored)

    def _advance(self) -> None:
        """On to the next stage, or to the result."""
        try:
            self.descent = next(self._steps)  # type: ignore[arg-type]
            self.sde = self.descent.sde
        except StopIteration as end:
            self._end_with(end.value)

    def _end_with(self, result: Model | Ensemble) -> None:
        self.descent, self._steps, self._result = None, None, result
        self.sde = copy.deepcopy(result.members[0].sde).requires_grad_().to(self.device)

    def _log_terms(self, terms: Mapping[str, float]) -> None:
        """An earlier stage's term is logged as zero, or Lightning would repeat its last value."""
        if self.logs:
            self._terms = dict.fromkeys(self._terms, 0.0) | dict(terms)
            self.log_dict({f"loss/{name}": v for name, v in self._terms.items()}, batch_size=1)
            self.log("train_loss", float(sum(terms.values())), prog_bar=True, batch_size=1)


def _check(trainer: Trainer) -> None:
    """Refuse what would silently spoil a second-order step on all of the data."""
    needs = {
        "devices=1": trainer.world_size > 1,
        'accelerator="cpu" or "cuda"': trainer.strategy.root_device.type not in ("cpu", "cuda"),
        "accumulate_grad_batches=1": trainer.accumulate_grad_batches > 1,
        "no gradient_clip_val": trainer.gradient_clip_val,
        "no reduced precision": trainer.precision not in ("32-true", "64-true"),
    }
    if unmet := [need for need, violated in needs.items() if violated]:
        raise InputError(
            "each round of a fit is one step on all of the data, in double precision: give the "
            f"Trainer {' and '.join(unmet)}"
        )
