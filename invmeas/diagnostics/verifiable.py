"""A model's verdict."""

from typing import Any

from invmeas.diagnostics.judgement import Judgement
from invmeas.model import Verdict
from invmeas.model.estimated import Estimated
from invmeas.model.history import as_histories, timed_histories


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

    def verify(self, samples: Any, times: Any = None, *, inputs: Any = None) -> Verdict:
        """The verdict on other data, which take any form that `fit` does and are not cleaned.

        Without times, rows of several columns are unordered draws. One column, or columns that
        the model embeds in delays, are taken to be at the fitted data's spacing.
        """
        about = self.members[0].provenance
        if about.spacing and (about.embedding or len(about.channels) == 1):
            records = timed_histories(self.members[0], samples, times, inputs)
        else:
            records = as_histories(self.members[0], samples, times, inputs)
        verdicts = []
        for member in self.members:
            judgement = Judgement.of(member, records)
            verdicts.append(judgement.verdict(member, judgement.survey(member)))
        return _worst(verdicts)


def _worst(verdicts: list[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (verdict.failed, verdict.excess))
