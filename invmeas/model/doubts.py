"""What data can leave undetermined, in plain words and with what would settle it."""

from collections.abc import Container

DOUBTS = {
    "time_scale": (
        "The time scale is undetermined: the same motion at any speed has this distribution, so "
        "the model runs on a clock of its own. Timestamps close enough to be correlated, or a "
        "known diffusion, would settle it."
    ),
    "direction": (
        "The direction is undetermined: the motion played backwards has the same distribution. "
        "Timestamps, however slow or uneven, would settle it."
    ),
    "alias": (
        "The rate and direction are ambiguous: evenly spaced samples cannot tell this motion from "
        "one that makes extra turns between them, and the slowest was taken. A rough period= or "
        "uneven sampling would settle it."
    ),
    "current": (
        "Flows along the density's contours are undetermined, as they leave it unchanged. "
        "Timestamps, known components or a velocity with fewer terms would settle them."
    ),
}
#: With any of these, no rate may be stated in the user's time.
CLOCK_DOUBTS = frozenset({"time_scale", "alias"})


def explained(undetermined: Container[str]) -> list[str]:
    """The sentences for these doubts."""
    return [text for name, text in DOUBTS.items() if name in undetermined]
