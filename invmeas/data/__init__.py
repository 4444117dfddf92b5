"""Files to recordings to states: reading, gaps, delay embedding."""

from typing import TYPE_CHECKING, Any

from invmeas.data.embedding import Embedding
from invmeas.data.inputs import Records, as_records
from invmeas.data.observations import Observations, prepare
from invmeas.data.rhythm import dominant_period
from invmeas.data.series import Recording, Series

if TYPE_CHECKING:
    from invmeas.data.reading import read

__all__ = [
    "Embedding",
    "Observations",
    "Recording",
    "Records",
    "Series",
    "as_records",
    "dominant_period",
    "prepare",
    "read",
]


def __getattr__(name: str) -> Any:
    """`read` needs pandas, which is too slow to import whenever a checkpoint loads."""
    if name != "read":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from invmeas.data.reading import read

    return read
