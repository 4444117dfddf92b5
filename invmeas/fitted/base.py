"""All that a model and an ensemble offer alike."""

from invmeas.analysis.physical import Physical


class Fitted(Physical):
    """A model or an ensemble, in the user's units and time.

    Given tensors, its methods return tensors, and given anything else they return NumPy arrays.
    """
