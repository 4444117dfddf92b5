"""What a model remembers of its data and its fit."""

from dataclasses import asdict, dataclass
from typing import Any

from invmeas.data import Embedding
from invmeas.model.verdict import Verdict


@dataclass(frozen=True)
class Provenance:
    """Its fields are keys of the checkpoint format."""

    channels: tuple[str, ...]  # the observed columns, which are the state's first coordinates
    embedding: Embedding | None
    samples: int
    spacing: float | None  # the data's median time step
    dated: bool  # time is in days
    undetermined: tuple[str, ...]
    verdict: Verdict | None  # None while the fit is unfinished
    period: float | None  # of the simulated oscillation, on the model's clock
    notes: tuple[str, ...]
    stages: tuple[tuple[str, str], ...] = ()  # the name of each that made it, and how it ended
    stationary: bool = True  # the records had settled into their long-run distribution
    ranges: tuple[tuple[float, float], ...] = ()  # of each input in the fitted data
    guessed_bounds: bool = False  # the walls were read from the data, and not given
    stamped: bool = True  # the data came with times, and were not just counted from zero

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Provenance":
        embedding, verdict = state["embedding"], state["verdict"]
        parts: dict[str, Any] = {
            "embedding": embedding and Embedding(**embedding),
            "verdict": verdict and Verdict.from_state(verdict),
        }
        return Provenance(**state | parts)
