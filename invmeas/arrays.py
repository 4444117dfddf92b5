"""The boundary between users' arrays and the float64 tensors used inside."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_tensor(values: Any, device: torch.device | str | None = None) -> Tensor:
    """`values` in float64. A tensor keeps its graph, and its device unless one is named."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.require(values, np.float64, ["C", "W"]))
    return values.to(device=device, dtype=torch.float64)


def in_kind(result: Tensor, given: Any) -> Any:
    """`result` as a tensor on the device of `given` if that is one, else as a NumPy array."""
    if isinstance(given, Tensor):
        return result.to(given.device)
    return result.detach().cpu().numpy()
