"""How a model's simulation compares with some data: passed, failed or inconclusive."""

from dataclasses import dataclass, field
from typing import Any

#: What each check compares, and how its gap is written.
SUBJECTS = {
    "distribution": ("quantiles", "{:.2f} sd"),
    "spread": ("spreads", "{:.0%}"),
    "modes": ("histograms", "{:.0%} of their mass"),
    "correlation": ("lagged correlations", "{:.2f}"),
    "spectrum": ("frequencies", "{:.0%}"),
    "shape": ("delay plots", "{:.0%} of their mass"),
    "waiting": ("waiting times between wells", "{:.0%}"),
    "predictability": ("predictable shares of the next sample", "{:.2f}"),
    "calibration": ("errors of short forecasts and their stated size", "{:.0%}"),
    "coverage": ("coverage of short forecasts and their nominal 90%", "{:.0%}"),
    "trajectories": ("records and paths from their own starts", "{:.2f} sd"),
    "paths": ("shares of paths that stall or escape", "{:.0%}"),
    "parts": ("parts of the record", "{:.2f}"),
    "holdout": ("held-out errors of the model and of the best baseline", "{:.0%}"),
}
HEADLINES = ("distribution", "correlation", "trajectories")  # the figures that a pass quotes


@dataclass(frozen=True)
class Curve:
    """A statistic of the `data` beside the `model`'s, whose own records scatter by `error`."""

    title: str
    axis: str  # what `places` are
    places: tuple[float, ...] | tuple[str, ...]
    data: tuple[float, ...]
    model: tuple[float, ...]
    error: tuple[float, ...]  # one standard deviation


@dataclass(frozen=True)
class Check:
    """One equivalence test, of the `gap` between a statistic of the data and the model's.

    A model that is wrong by just the `tolerance` would seldom show a gap below `low`, and hardly
    ever one above `high`. Between the two, the data cannot tell. A check that is not `required`
    looks for one kind of fault, so its `low` also lets through any gap that chance could give.
    """

    name: str
    gap: float
    tolerance: float
    low: float
    high: float
    required: bool = True
    curve: Curve | None = field(default=None, repr=False)  # where the gap is widest

    @property
    def excess(self) -> float:
        """The gap with its allowance for sampling noise, over the tolerance. Up to 1 passes."""
        return max(0.0, 1 + (self.gap - self.low) / self.tolerance)

    @property
    def passed(self) -> bool:
        return self.excess <= 1

    @property
    def failed(self) -> bool:
        return self.gap > self.high

    @property
    def outcome(self) -> str:
        return "failed" if self.failed else "passed" if self.passed else "inconclusive"

    def __str__(self) -> str:
        subject, unit = SUBJECTS[self.name]
        number = unit.split()[0].format
        limits = f"tolerance {number(self.tolerance)}"
        if self.outcome == "inconclusive" and self.low <= 0:
            limits += ", which is within the sampling noise"
        elif self.outcome == "inconclusive":
            limits += f"; with these data, a pass needs {number(self.low)}"
        return f"the {subject} differ by {unit.format(self.gap)} ({limits})"


@dataclass(frozen=True)
class Verdict:
    """The `checks`, and `remarks` on the likely cause of a fault and on what to try."""

    checks: tuple[Check, ...]
    remarks: tuple[str, ...] = ()
    blames_data: bool = False  # no other start of the fit would mend what it found

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def gap(self, name: str) -> float | None:
        """That of the check `name`, or None if it did not apply."""
        return next((check.gap for check in self.checks if check.name == name), None)

    @property
    def passed(self) -> bool:
        """Whether the data show agreement within every tolerance."""
        return all(check.passed for check in self.checks)

    @property
    def failed(self) -> bool:
        """Whether they show disagreement beyond one."""
        return any(check.failed for check in self.checks)

    @property
    def outcome(self) -> str:
        """One of "passed", "failed" and "inconclusive"."""
        return "failed" if self.failed else "passed" if self.passed else "inconclusive"

    @property
    def excess(self) -> float:
        """The worst of the checks'. Lower is better, and up to 1 passes."""
        return max(check.excess for check in self.checks)

    @property
    def loses_paths(self) -> bool:
        """Whether the model's paths end up where the data do not go."""
        return any(c.failed for c in self.checks if c.name in ("paths", "distribution"))

    def __str__(self) -> str:
        ranked = sorted(self.checks, key=lambda check: -check.excess)
        if self.failed:
            opening = "FAILED: the model does not simulate like the data"
            quoted = [check for check in ranked if check.failed]
        elif self.passed:
            opening = "The model simulates like the data"
            quoted = [check for check in self.checks if check.name in HEADLINES] or ranked
        else:
            opening = "INCONCLUSIVE: the data are too few to show agreement or disagreement"
            quoted = [check for check in ranked if not check.passed]
        return " ".join([f"{opening}: {', and '.join(map(str, quoted[:2]))}.", *self.remarks])

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Verdict":
        checks = (
            Check(**check | {"curve": check["curve"] and Curve(**check["curve"])})
            for check in state["checks"]
        )
        parts: dict[str, Any] = {"checks": tuple(checks)}
        return Verdict(**state | parts)
