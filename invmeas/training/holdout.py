"""Scores of a model on the ends of the records, which it was not fitted to."""

from collections.abc import Sequence
from dataclasses import replace

from invmeas.data import Observations
from invmeas.diagnostics.holdout import with_holdout
from invmeas.errors import InputError
from invmeas.fitted import Fitted
from invmeas.model import Member
from invmeas.model.skill import Skill, skill_on
from invmeas.training.datamodule import SDEDataModule
from invmeas.training.scoring import Trial, energy_score
from invmeas.training.settings import Settings


def validation_loss(member: Member, data: SDEDataModule, memory: int) -> float:
    """The CRPS of forecasts of the held-out ends, or without times their energy score."""
    whole, heads = data.whole.series, data.fitted.series
    if data.whole.spacing is None:
        return energy_score(member, [r[len(h) :] for r, h in zip(whole, heads, strict=True)])
    since = [0.0 if head.times is None else head.times[-1] for head in heads]
    return float(Trial.of(whole, memory, since).errors(member).nanmean())


def require_times(data: SDEDataModule, settings: Settings) -> None:
    """Refuse, before the fit, a holdout that no forecast could score."""
    data.prepare_for(settings)
    if data.holdout and data.whole.spacing is None:
        raise InputError("holdout scores forecasts, which need times: give them, or holdout=0")


def score_holdout(
    model: Fitted, whole: Observations, holdout: float, leads: Sequence[int] | None = None
) -> Skill | None:
    """The skill of the model's forecasts, which is also added to its summary and its verdict.

    Where there can be none, the summary says why.
    """
    skill = None
    try:
        skill = skill_on(model, whole.series, holdout, leads)
        note = str(skill)
    except InputError as error:
        note = f"The last {holdout:.0%} was held out, but cannot be scored: {error}."
    for member in model.members:
        about = member.provenance
        verdict = about.verdict and skill and with_holdout(about.verdict, skill)
        member.provenance = replace(
            about, notes=(*about.notes, note), verdict=verdict or about.verdict
        )
    return skill
