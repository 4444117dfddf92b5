"""What held-out forecasts add to a verdict."""

from dataclasses import replace

from invmeas.model import Check, Verdict
from invmeas.model.skill import Skill

SHORTFALL = 0.2  # the tolerance on the share by which a baseline's CRPS is exceeded
NOTABLE = 0.05  # and the share that is worth saying
CLEAR = 2.0  # standard errors


def with_holdout(verdict: Verdict, skill: Skill) -> Verdict:
    """A clear loss to the best baseline is said, and one beyond the tolerance fails."""
    share, error = skill.shortfall()
    if not share - CLEAR * error > NOTABLE:
        return verdict
    limit = SHORTFALL + CLEAR * error
    check = Check("holdout", share, SHORTFALL, limit, limit, required=False)
    remark = (
        f"On the held-out end its forecasts lose to the {skill.rival}, by {share:.0%} in CRPS: the "
        "end may differ from the rest, or the model may be too flexible for these data."
    )
    return replace(verdict, checks=(*verdict.checks, check), remarks=(*verdict.remarks, remark))
