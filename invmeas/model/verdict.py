"""How a model's simulation compares with the data that it was fitted to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """Each gap beside the most that passes, which allows for the data's own sampling noise."""

    distribution_gap: float  # mean gap between quantiles, in standard deviations
    distribution_limit: float
    correlation_gap: float | None  # mean gap between autocorrelations; None without a clock
    correlation_limit: float

    @property
    def excess(self) -> float:
        """The worst gap over its limit."""
        correlation = (self.correlation_gap or 0) / self.correlation_limit
        return max(self.distribution_gap / self.distribution_limit, correlation)

    @property
    def passed(self) -> bool:
        return self.excess <= 1

    @property
    def failed(self) -> bool:
        return not self.passed

    @property
    def loses_paths(self) -> bool:
        return self.distribution_gap > 3 * self.distribution_limit

    def __str__(self) -> str:
        gaps = f"quantiles differ by {self.distribution_gap:.3f} sd"
        gaps += f" (limit {self.distribution_limit:.2f})"
        if self.correlation_gap is not None:
            gaps += f", autocorrelations by {self.correlation_gap:.3f}"
            gaps += f" (limit {self.correlation_limit:.2f})"
        if self.passed:
            return f"The model simulates like the data: {gaps}."
        return f"FAILED: the model does not simulate like the data: {gaps}."
