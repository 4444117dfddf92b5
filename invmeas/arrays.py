"""The boundary between users' arrays and numbers, and the float64 tensors used inside."""

import reprlib
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.errors import InputError


def as_tensor(values: Any, device: torch.device | str | None = None) -> Tensor:
    """`values` in float64. A tensor keeps its graph, and its device unless one is named."""
    if isinstance(values, Tensor) and not values.is_complex():
        return values.to(device=device, dtype=torch.float64)
    try:
        # NumPy would make floats of None, complex numbers and dates without an error.
        if values is None or np.asarray(values).dtype.kind in "cMm":
            raise TypeError
        array = np.require(values, np.float64, ["C", "W"])
    except (TypeError, ValueError):
        raise InputError(f"expected an array of real numbers, not {reprlib.repr(values)}") from None
    return torch.from_numpy(np.ma.filled(array, np.nan)).to(device)


def in_kind(result: Tensor, given: Any) -> Any:
    """`result` as a tensor on the device of `given` if that is one, else as a NumPy array."""
    if isinstance(given, Tensor):
        return result.to(given.device)
    return result.detach().cpu().numpy()


def whole_number(value: Any, name: str, most: int | None = None, *, least: int = 1) -> int:
    """`value` as an integer from `least` to `most`; `1e6` passes."""
    if not isinstance(value, Real) or value % 1 != 0 or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    number = int(value)  # type: ignore[call-overload]
    if most is not None and number > most:
        raise InputError(f"{name} is {number}, but the limit is {most}")
    return number
