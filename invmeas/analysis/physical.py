"""The physical questions that a model answers."""

from invmeas.diagnostics.verifiable import Verifiable


class Physical(Verifiable):
    """A model or an ensemble that answers physical questions."""
