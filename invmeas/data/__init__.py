"""Recordings to datasets: times, gaps, cleaning, delay embedding."""

from invmeas.data.embedding import Embedding
from invmeas.data.inputs import Records, as_records
from invmeas.data.observations import Observations, prepare
from invmeas.data.rhythm import dominant_period
from invmeas.data.series import Series
from invmeas.io.recording import Recording

__all__ = [
    "Embedding",
    "Observations",
    "Recording",
    "Records",
    "Series",
    "as_records",
    "dominant_period",
    "prepare",
]
