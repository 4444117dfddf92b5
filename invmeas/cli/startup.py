"""A quick start, by means that only a process of the command's own may use."""

import gc
import inspect
import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

#: Importing Lightning imports these, at the cost of PyTorch twice over, for next to nothing.
UNUSED: dict[str, dict[str, Any]] = {
    "torch._dynamo": {
        "OptimizedModule": type("OptimizedModule", (), {}),  # for an isinstance
        "disable": lambda function, *_, **__: function,  # hides it from a compiler
    },
    "scipy.signal": {"hamming": None},  # which torchmetrics makes sure of
}


@cache
def module_of(command: str) -> ModuleType:
    """PyTorch and Lightning make many lasting objects, which the collector need never search."""
    gc.disable()
    try:
        if command == "fit":
            _import_lightning()
        return import_module(f"invmeas.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()


def _import_lightning() -> None:
    """With stand-ins for the `UNUSED` modules. Whoever imports one later gets the real one."""
    from torch.optim import Optimizer

    absent = UNUSED.keys() - sys.modules.keys()
    for name in absent:
        vars(sys.modules.setdefault(name, ModuleType(name))).update(UNUSED[name])
    try:
        import_module("lightning.pytorch")
    except (ImportError, AttributeError):  # a release that wants more is imported the slow way
        absent |= {name for name in sys.modules if name.split(".")[0] == "lightning"}
    finally:
        for name in absent:
            del sys.modules[name]
    # Its wrapper would import the compiler, only to hide this method from it.
    Optimizer.add_param_group = inspect.unwrap(Optimizer.add_param_group)  # type: ignore[method-assign]
