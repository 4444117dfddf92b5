"""The Lightning module, which takes a fit through its whole course."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from invmeas.dynamics import SDE, VELOCITIES, Velocity
from invmeas.dynamics.catalogue import kind_of
from invmeas.errors import InputError
from invmeas.fitted import Ensemble, Model
from invmeas.model import checkpoint
from invmeas.training.assembly import Assembly
from invmeas.training.course import course
from invmeas.training.datamodule import SDEDataModule
from invmeas.training.descent import Descent, Steps
from invmeas.training.holdout import validation_loss
from invmeas.training.journal import Journal, fits
from invmeas.training.settings import Settings


class SDEModule(LightningModule):
    """Learns dX = v(X) dt + sqrt(2 D) dW from an `SDEDataModule`, with the options of `fit`.

    One batch is one round of the optimizer. `sde` is the candidate that is being fitted, and
    `descent` its present stage, so both change as the fit goes on. The module logs `train_loss`,
    each term as `loss/NAME`, and `val_loss` if data are held out. It stops the trainer once the
    fit is finished, and `model()` gives the result.
    """

    sde: SDE

    def __init__(self, velocity: nn.Module | None = None, **options: Any) -> None:
        super().__init__()
        self.settings, self.journal = Settings(velocity=velocity, **options), Journal()
        self.save_hyperparameters(self.settings.plain())
        self.descent: Descent | None = None
        self.fingerprint: str | None = None  # of the data that the journal's stages were fitted to
        self._steps: Steps[Model | Ensemble] | None = None
        self._result: Model | Ensemble | None = None

    def model(self) -> Model | Ensemble:
        """The finished model, or else the present candidate, which is not verified."""
        if self.descent is not None:
            return self._assembly.snapshot(self.descent.candidate).to("cpu")
        if self._result is None:
            raise InputError("this module has not been fitted: hand it to Trainer.fit first")
        return self._result

    @property
    def finished(self) -> bool:
        return self._steps is not None and self.descent is None

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, SDEDataModule):
            raise InputError(
                "an SDEModule learns from Trainer.fit(module, datamodule=SDEDataModule(...))"
            )
        if self.trainer.world_size > 1:
            raise InputError("a fit runs on one device: give the Trainer devices=1")
        self._data = data

    def configure_optimizers(self) -> Optimizer:
        """Each stage brings its own. After a checkpoint, that waits for the first batch."""
        if self._steps is None and not hasattr(self, "sde"):
            self._begin()
        return self.descent.optimizer if self.descent else torch.optim.SGD(self.parameters(), lr=0)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._steps is None:
            self._begin()
        while self.descent is not None:
            self.descent.begin_round()
            if not self.descent.ending:
                self.trainer.strategy.optimizers = [self.descent.optimizer]
                return
            self._advance()

    def training_step(self, *_: Any) -> Tensor | None:
        return self.descent.loss() if self.descent else None

    def optimizer_step(
        self,
        epoch: int,
        batch_idx: int,
        optimizer: Any,
        optimizer_closure: Callable[[], Any] | None = None,
    ) -> None:
        if self.descent is None:
            torch.optim.SGD(self.parameters(), lr=0).step(optimizer_closure)
        else:
            self.descent.guarded(lambda: optimizer.step(closure=optimizer_closure))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (descent := self.descent) is not None:
            descent.end_round()
            if self.trainer.loggers or self.trainer.callbacks:  # type: ignore[attr-defined]
                terms = {f"loss/{name}": value for name, value in descent.terms.items()}
                self.log_dict(terms | {"train_loss": sum(terms.values())}, batch_size=1)
            if descent.ending:
                self._advance()
        self.trainer.should_stop |= self.finished

    def validation_step(self, *_: Any) -> None:
        if self._steps is None and self._result is None:
            return
        self._data.prepare_for(self.settings)
        member, dataset = self.model().members[0], getattr(self, "_dataset", None)
        memory = dataset.sampling.memory if dataset and dataset.resolved else 0
        self.log("val_loss", validation_loss(member, self._data, memory), batch_size=1)

    def on_save_checkpoint(self, contents: dict[str, Any]) -> None:
        """Make the file one of invmeas's too. Optimizers start afresh with each stage."""
        asked = self.settings.velocity
        kind = kind_of(asked) if isinstance(asked, Velocity) else None
        ours = {
            "members": [member.state() for member in self.model().members],
            "journal": self.journal.entries,
            "fingerprint": self.fingerprint,
            "velocity": kind and {"kind": kind, "options": asked.options()},  # type: ignore[union-attr,operator]
        }
        contents |= checkpoint.stamped(ours) | {"optimizer_states": []}

    def on_load_checkpoint(self, contents: Mapping[str, Any]) -> None:
        if self.settings.velocity is None and (asked := contents["velocity"]):
            velocity = VELOCITIES[asked["kind"]](**asked["options"])
            self.settings = replace(self.settings, velocity=velocity)
        members = [Model.from_state(state, self.settings.velocity) for state in contents["members"]]
        self._result = Ensemble(members) if len(members) > 1 else members[0]
        self.journal, self.fingerprint = Journal(list(contents["journal"])), contents["fingerprint"]
        self.descent = self._steps = None
        self.sde = Model.from_state(
            contents["members"][0], self.settings.velocity
        ).sde.requires_grad_()

    def _begin(self) -> None:
        """Replay the journal's stages. An interrupted one goes on from a checkpoint's weights."""
        data, stored = self._data, self.sde.state_dict() if hasattr(self, "sde") else {}
        data.prepare_for(self.settings)
        if self.fingerprint not in (None, data.fingerprint()):
            raise InputError(
                "the data have changed since the fit was interrupted: restore them, or start a "
                "new fit with init="
            )
        settings = replace(self.settings, device=self.device)
        self.fingerprint, self._assembly = data.fingerprint(), Assembly(data.fitted, settings)
        self._steps = course(data.fitted, settings, self.journal)
        self._advance()
        if self.descent is not None and fits(stored, self.sde):
            self.sde.load_state_dict(stored)

    def _advance(self) -> None:
        """On to the next stage, or to the result."""
        try:
            self.descent = next(self._steps)  # type: ignore[arg-type]
            self.sde, self._dataset = self.descent.sde, self.descent.candidate.dataset
        except StopIteration as end:
            self.descent, self._result = None, end.value
            self.sde = copy.deepcopy(end.value.members[0].sde).requires_grad_().to(self.device)
