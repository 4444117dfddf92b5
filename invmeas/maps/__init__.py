"""Maps with a prescribed invariant density: `M = R^-1 o U o R`."""

from invmeas.maps import targets
from invmeas.maps.combined import Composition, Product
from invmeas.maps.conjugate import InvariantMap, Transport, uniform_factor
from invmeas.maps.elementary import (
    AsymmetricTriangle,
    Baker,
    Cat,
    Identity,
    Permutation,
    Sawtooth,
    Translation,
    Triangle,
)
from invmeas.maps.evenness import histogram_error
from invmeas.maps.lyapunov import lyapunov_spectrum
from invmeas.maps.rosenblatt import Rosenblatt
from invmeas.maps.ulam import invariant_masses, ulam_matrix
from invmeas.maps.uniform import UniformMap

__all__ = [
    "AsymmetricTriangle",
    "Baker",
    "Cat",
    "Composition",
    "Identity",
    "InvariantMap",
    "Permutation",
    "Product",
    "Rosenblatt",
    "Sawtooth",
    "Translation",
    "Transport",
    "Triangle",
    "UniformMap",
    "histogram_error",
    "invariant_masses",
    "lyapunov_spectrum",
    "targets",
    "ulam_matrix",
    "uniform_factor",
]
