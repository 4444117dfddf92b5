"""What a model's summary says about how it was fitted."""

from invmeas.objectives import Dataset
from invmeas.training.finishing import Candidate
from invmeas.training.settings import Settings

OBJECTIVE_WORDS = {
    "density": "the Fokker-Planck steady state",
    "stationarity": "mesh-free stationarity",
    "draws": "the stationarity of untimed or distant rows",
    "attraction": "a pull towards the data",
    "transitions": "the transitions between samples",
}


def remarks(best: Candidate, dataset: Dataset, settings: Settings) -> list[str]:
    terms, optimizer = best.entry["terms"], best.entry["optimizer"]
    used = ", ".join(OBJECTIVE_WORDS.get(name, name) for name in terms if name != "prior")
    where = "" if "density" in terms else f"without a mesh in {dataset.dimension} coordinates, "
    notes = [f"Fitted {where}by {optimizer} on {used}."]
    if best.misfit:
        error = f"roughly {best.misfit:.0%}" if best.misfit < 1 else "much of its size"
        notes.append(
            f"The data reject this polynomial, whose field errs by {error}; "
            "try a higher degree or a network."
        )
    if dataset.timed and not best.clocked:
        notes.append("The samples are too far apart to predict each other; their times are unused.")
    if settings.sensor_noise is None and not best.clocked:
        notes.append(
            "Any sensor noise counts as diffusion here; give sensor_noise= if it is known."
        )
    return notes
