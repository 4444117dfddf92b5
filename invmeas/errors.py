"""The exceptions that invmeas raises on purpose. The command prints them without a traceback."""


class InvmeasError(Exception):
    """Base class. The message names the cause and what would settle it."""


class InputError(InvmeasError, ValueError):
    """A file, an array or an option cannot be used as given."""


class SolveError(InvmeasError, ArithmeticError):
    """A computation failed its own check, so its result is withheld."""
