"""Which columns of a table are signals, and which tell the time."""

from typing import Any

import pandas as pd


def unpack_frame(frame: Any, stamps: Any, labels: Any, notes: list[str]) -> tuple[Any, Any, Any]:
    frame = pd.DataFrame(frame)
    if stamps is None and isinstance(frame.index, pd.DatetimeIndex):
        stamps = frame.index
    return frame.to_numpy(float), stamps, tuple(map(str, frame.columns))
