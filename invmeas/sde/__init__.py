"""The path integrator, and the built-in systems that it runs."""

from invmeas.sde.integrate import (
    Field,
    advance,
    by_columns,
    integrate,
    march,
    normal_like,
    steps_for,
)

__all__ = ["Field", "advance", "by_columns", "integrate", "march", "normal_like", "steps_for"]
