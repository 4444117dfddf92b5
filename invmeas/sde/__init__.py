"""The path integrator, and the built-in systems that it runs."""

from invmeas.sde.integrate import Field, advance, integrate, march, normal_like, steps_for

__all__ = ["Field", "advance", "integrate", "march", "normal_like", "steps_for"]
