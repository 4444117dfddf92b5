"""The ways in which a command ends early, each as one message and an exit status."""

import signal
import sys
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from invmeas.errors import InputError, InvmeasError

FAILED, MISTAKE, UNVERIFIED = 1, 2, 3
ERROR_FILE = "error.txt"  # why a sweep's job failed


class Unverified(InvmeasError):
    """A fit wrote its results, but its model does not simulate like the data."""

    def __init__(self, message: str, excess: float) -> None:
        super().__init__(message)
        self.excess = excess  # of its verdict


class Interrupted(BaseException):
    """A signal asked the command to stop. No `except Exception` on the way may swallow that."""

    def __init__(self, number: int, advice: str = "") -> None:
        super().__init__(number, advice)
        self.number, self.advice = number, advice


@dataclass(frozen=True)
class Failure:
    message: str
    status: int


def explain(error: BaseException, folder: Path | None = None) -> Failure | None:
    """The message and status for an error, or None for a bug, which deserves its traceback.

    `folder` is the one being written to, as a failed write does not name its file.
    """
    from hydra.errors import HydraException, OverrideParseException
    from omegaconf.errors import OmegaConfBaseException
    from yaml.error import YAMLError

    match error:
        case KeyboardInterrupt():
            return explain(Interrupted(signal.SIGINT))
        case Interrupted(number=number, advice=advice):
            return Failure(f"stopped by {signal.Signals(number).name}{advice}", 128 + number)
        case Unverified():
            return Failure(str(error), UNVERIFIED)
        case InputError() | YAMLError():
            return Failure(str(error), MISTAKE)
        case OmegaConfBaseException():
            return Failure(f"{error.full_key}: {str(error).splitlines()[0]}", MISTAKE)
        case OverrideParseException():
            advice = "blanks, signs and accents need two pairs of quotes: \"key='a (b)'\""
            return Failure(f"cannot read {error.override}; {advice}", MISTAKE)
        case HydraException():
            text = str(error) or str(error.__cause__)
            text = text.split("Config search path:")[0].split("\nTo append to your config")[0]
            return Failure(text.strip(), MISTAKE)
        case OSError(strerror=str(cause)) if error.filename or folder:
            return Failure(f"{error.filename or folder}: {cause}", FAILED)
        case InvmeasError() | OSError() | MemoryError():
            return Failure(str(error) or "out of memory", FAILED)
        case RuntimeError() if type(error).__name__ == "OutOfMemoryError":  # PyTorch's, on a GPU
            return Failure(f"out of memory: {str(error).splitlines()[0]}", FAILED)
    return None


def report(error: BaseException, command: str, folder: Path | None = None) -> int:
    """Print why a command failed, and return its exit status."""
    if (failure := explain(error, folder)) is None:
        raise error
    print(f"invmeas {command}: {failure.message}", file=sys.stderr)
    return failure.status


def record_job_failure(error: BaseException, folder: Path) -> None:
    """Report the failure of a sweep's job, and leave its cause for the sweep's summary."""
    failure = explain(error, folder)
    if failure is None:
        traceback.print_exception(error)
    message = failure.message if failure else f"{type(error).__name__}: {error}"
    print(f"job {folder.name}: {message}", file=sys.stderr)
    (folder / ERROR_FILE).write_text(message + "\n", encoding="utf-8")


def interrupt(number: int, _frame: object) -> NoReturn:
    """A signal handler that unwinds the stack, so that a launcher stops its workers."""
    raise Interrupted(number)


def quiet_thread_hook(details: threading.ExceptHookArgs) -> None:
    """Hide a thread's OSError, since TensorBoard's writer raises it again in the main thread."""
    if not isinstance(details.exc_value, OSError):
        threading.__excepthook__(details)
