"""A model's verdict."""

from invmeas.model import Verdict
from invmeas.model.estimated import Estimated


class Verifiable(Estimated):
    """A model or an ensemble that can be compared with data."""

    @property
    def verdict(self) -> Verdict | None:
        """On the fitted data, or None if the fit was cut short. An ensemble's is its worst."""
        verdicts = [m.provenance.verdict for m in self.members if m.provenance.verdict]
        return _worst(verdicts) if len(verdicts) == len(self.members) else None

    @property
    def verified(self) -> bool:
        """Whether the fit finished, and its verdict passed."""
        return bool(self.verdict and self.verdict.passed)

    @property
    def stationary(self) -> bool:
        """Whether the records had settled, so that they show the model's long-run behaviour."""
        return all(member.provenance.stationary for member in self.members)


def _worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (verdict.failed, verdict.excess))
