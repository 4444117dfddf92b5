"""A model's verdict."""

from invmeas.model.estimated import Estimated


class Verifiable(Estimated):
    """A model or an ensemble that can be compared with data."""

    @property
    def verified(self) -> bool:
        """Whether the fit finished, and its simulation agreed with the data."""
        return all(m.provenance.verdict and m.provenance.verdict.passed for m in self.members)
