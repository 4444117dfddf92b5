"""The Fokker-Planck equation as a Markov chain on a mesh: rates, steady state and evolution."""

from invmeas.fokker_planck.density import evolve_density, generator, stationary_density
from invmeas.fokker_planck.grid import Grid, TrimmedGrid
from invmeas.fokker_planck.mesh import Mesh
from invmeas.fokker_planck.rates import SCHEMES, edge_rates
from invmeas.fokker_planck.steady import SteadyState, steady_state
from invmeas.fokker_planck.voronoi import Voronoi

__all__ = [
    "SCHEMES",
    "Grid",
    "Mesh",
    "SteadyState",
    "TrimmedGrid",
    "Voronoi",
    "edge_rates",
    "evolve_density",
    "generator",
    "stationary_density",
    "steady_state",
]
