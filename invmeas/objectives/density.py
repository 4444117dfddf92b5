"""The distance between the data's occupation measure and the model's steady state on a mesh."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn.functional import max_pool3d, pad

from invmeas.data.dataset import Dataset
from invmeas.dynamics import SDE
from invmeas.errors import InputError
from invmeas.fokker_planck import Grid, Mesh, SteadyState, Voronoi, edge_rates
from invmeas.objectives.distances import DISTANCES
from invmeas.objectives.objective import Objective, gram

MESHES = ("box", "voronoi")
RUN_ENTRIES = 500_000  # of a Jacobian at once: more would not stay in the processor's cache


class Density(Objective):
    """`trust` times the distance from the steady state to the data's histogram.

    `cells` are those along each axis, for 1, 2 and 3 dimensions. Both measures are blurred by
    `smoothing` cells, and the model's by the sensor's noise too. `trust` is the number of samples
    that the term is worth at most: a mesh adds diffusion of its own, so beyond that it would teach
    the model its bias. In delay coordinates, where the transitions are no more exact, it is
    `delay_trust`. `teleport` is a rate at the model's own pace.
    """

    def __init__(
        self,
        sde: SDE,
        dataset: Dataset,
        *,
        cells: list[int],
        trust: float,
        smoothing: float,
        scheme: str,
        teleport: float,
        delay_trust: float | None = None,
        distance: str = "kl",
        mesh: str = "box",
    ) -> None:
        super().__init__(sde, dataset)
        self.scheme, self.teleport, self.distance = scheme, teleport, DISTANCES[distance]()
        self.gauss_newton = self.distance.gauss_newton
        count = cells[dataset.dimension - 1]
        self.mesh = _mesh(mesh, sde, dataset, count)
        carrying = self.mesh.normals.any(1)  # the other edges only diffuse
        self._faces, self._normals = self.mesh.faces[carrying], self.mesh.normals[carrying]
        self.blur = smoothing * self.mesh.bounds.diff()[:, 0] / count
        histogram = self.mesh.histogram(dataset.states, dataset.weights)
        self.target = self.mesh.blur(histogram, self.blur) if smoothing else histogram
        self.weight = min((dataset.delayed and delay_trust) or trust, len(dataset.states))
        self._last: SteadyState | None = None
        if self.gauss_newton:
            # The distances differ in scale. This makes each as curved as Kullback-Leibler's.
            metric = self.distance.curvature(self.target, self.target, self.mesh)
            self.weight /= float(metric @ self.target.square())

    @staticmethod
    def suits(dataset: Dataset, sde: SDE) -> bool:
        return dataset.dimension <= 3

    def loss(self) -> Tensor:
        return self.weight * self.distance(self.mass(), self.target, self.mesh)

    def mass(self) -> Tensor:
        """The model's steady state, as the sensor and the smoothing would show it."""
        rates = self._rates(self._speed())
        return self._seen(self._steady(rates).differentiable(rates))

    def curvature(self) -> Tensor:
        sde, mesh, speed = self.sde, self.mesh, self._speed()
        rates = self._rates(speed)
        state = self._steady(rates)
        nudge = 1e-6 * float(sde.rate)
        by_speed = state.flux(self._rates(speed + nudge) - rates) / nudge
        by_drift = mesh.gain(self._flux_slopes(by_speed), sde.drift_size)
        noise_slopes = sde.noise_slopes(lambda: state.flux(self._rates(speed)))
        by_noise = mesh.gain([noise_slopes], noise_slopes.shape[1])
        slopes = self._seen(state.displacement(sde.join(by_drift, by_noise)))
        metric = self.distance.curvature(self._seen(state.mass), self.target, mesh)
        return self.weight * gram(metric.sqrt()[:, None] * slopes)

    def _flux_slopes(self, by_speed: Tensor) -> Iterator[Tensor]:
        """The fluxes' derivatives by the drift's parameters, for one run of edges at a time."""
        normals = by_speed[: len(self._faces), None] * self._normals
        run = 1 + RUN_ENTRIES // self.sde.drift_size
        for faces, part in zip(self._faces.split(run), normals.split(run), strict=True):
            yield self.sde.pullback(faces[:, None], part[:, None, None])[:, 0]

    def _speed(self) -> Tensor:
        speed = (self.sde.drift(self._faces) * self._normals).sum(1)
        return pad(speed, (0, len(self.mesh.faces) - len(speed)))

    def _rates(self, speed: Tensor) -> Tensor:
        return edge_rates(self.mesh, speed, diffusion_on(self.sde), self.scheme)

    def _steady(self, rates: Tensor) -> SteadyState:
        """A step asks for the value, the gradient and the curvature at one point: solve it once."""
        pace = float(self.sde.rate.detach().nan_to_num(1).clamp(1e-150, 1e150))
        teleport = self.teleport * pace
        if self._last is None or not self._last.solves(rates, teleport):
            self._last = None  # first, so that its memory serves the next
            self._last = SteadyState(self.mesh, rates, teleport)
        return self._last

    def _seen(self, mass: Tensor) -> Tensor:
        width = (self.blur.square() + self.sde.sensor().detach()).sqrt()
        return self.mesh.blur(mass, width) if width.any() else mass


def diffusion_on(sde: SDE) -> Any:
    """The diffusion in the form that a mesh takes: a matrix, or a function of the state."""
    if sde.diffusion.form == "state":
        return sde.diffusion_at
    return sde.diffusion_at(sde.centre[None])


def _mesh(kind: str, sde: SDE, dataset: Dataset, cells: int) -> Mesh:
    """A box, which in three dimensions is trimmed to the data, or Voronoi cells around the data."""
    if kind not in MESHES:
        raise InputError(f"unknown mesh {kind!r}; the meshes are {', '.join(MESHES)}")
    dimension, device = dataset.dimension, dataset.states.device
    sheared = dimension > 1 and sde.diffusion.form not in ("scalar", "diagonal")
    grid = Grid(sde.layout.bounds, (cells,) * dimension, diagonals=sheared).to(device)
    occupied = grid.histogram(dataset.states) > 0
    if kind == "voronoi":
        points, count = dataset.draw(20_000).cpu(), min(grid.size, 5 * int(occupied.sum()))
        return Voronoi.from_samples(points, count, dataset.seed).to(device)
    if dimension < 3:
        return grid
    return grid.trimmed(max_pool3d(occupied.view(1, *grid.shape).double(), 3, 1, 1).flatten() > 0)
