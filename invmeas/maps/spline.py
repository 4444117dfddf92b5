"""A distribution function of one variable, tabulated so that it inverts in closed form.

On each panel, with `t` the position across it and `a`, `b` the densities at its ends over its mean
density, the share of the panel's mass below `t` is Gregory and Delbourgo's rational quadratic

    (t^2 + a t (1 - t)) / (1 + (a + b - 2) t (1 - t))

It is monotone and fourth-order accurate, and inverting it takes one square root. So the two
directions agree to rounding, at the same cost whatever the distribution.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from invmeas.errors import InputError, SolveError
from invmeas.maps.cells import check_masses
from invmeas.maps.cumulative import CumulativeTable
from invmeas.maps.points import RESOLUTION, PointMap, nudge

_TOLERANCE = 1e-13  # in the distribution function
_ACCEPTABLE = 1e-6  # where noise in the density or the spacing of floats stops refinement
_NEGLIGIBLE = 1e-20  # a share of the mass
_OCTAVES = 960  # in panels narrower than 2 to minus this, the density at a pole overflows
_MOST_PANELS = 2**17
_REACH, _PROBES = 40, 2048  # octaves searched for distant peaks, and probes in each
_MOST_PEAKS = 256  # on each side
_SPLIT = 0.45  # off centre, as a symmetric panel's error vanishes in the middle
_STEEPEST = 8.0  # the most by which a density at a panel's end differs from its mean, as a factor
_NODES, _WEIGHTS = map(torch.from_numpy, np.polynomial.legendre.leggauss(6))


@dataclass(frozen=True)
class Law:
    """What is known of a distribution on the line. Its functions take and give `(n,)` tensors."""

    density: PointMap  # need not be normalised
    low: float
    high: float
    landmarks: Tensor  # points where the mass is, so that no narrow peak is missed
    cdf: PointMap | None = None

    def mass(self, left: Tensor, right: Tensor) -> Tensor:
        """The mass of each panel, by Gauss-Legendre quadrature where there is no `cdf`."""
        if self.cdf is None:
            return self._quadrature(left, right)
        return (self.cdf(right) - self.cdf(left)).clamp(min=0)

    def exact_mass(self, left: Tensor, right: Tensor) -> Tensor:
        """`mass`, with the digits that a difference of two nearly equal levels loses."""
        mass = self.mass(left, right)
        if self.cdf is None:
            return mass
        summed = self._quadrature(left, right)
        return torch.where((summed - mass).abs() <= _TOLERANCE * self.cdf(right), summed, mass)

    def _quadrature(self, left: Tensor, right: Tensor) -> Tensor:
        nodes = torch.lerp(left[:, None], right[:, None], (_NODES + 1) / 2)
        values = self.density(nodes.flatten()).reshape(nodes.shape)
        # In the last panels before a pole or an edge, nodes round onto it.
        values = values.masked_fill(values.isposinf() | (nodes == self.low), 0)
        values = values.masked_fill(nodes == self.high, 0)
        if self.cdf is None and not (values >= 0).all():
            check_masses(values, "the density's values")
        return values @ _WEIGHTS * (right - left) / 2

    def end_slopes(self, left: Tensor, right: Tensor, mass: Tensor) -> Tensor:
        """`(2, n)`: `a` and `b`, limited so that the spline's slope stays finite and positive."""
        ends = torch.stack([self.density(left), self.density(right)])
        return (ends * (right - left) / mass).nan_to_num(nan=1.0).clamp(1 / _STEEPEST, _STEEPEST)


def _share(t: Tensor | float, a: Tensor, b: Tensor) -> Tensor:
    bulge = t * (1 - t)
    return (t * t + a * bulge) / (1 + (a + b - 2) * bulge)


def _position(share: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The inverse of `_share`, as the root of its quadratic that does not cancel."""
    linear = a - share * (a + b - 2)
    return 2 * share / (linear + (linear**2 + 4 * (1 - linear) * share).sqrt())


def _unresolved(left: Tensor, right: Tensor) -> Tensor:
    """Which panels are too narrow to split in float64."""
    return right - left <= 2.0**-_OCTAVES + 4 * RESOLUTION * right.abs()


def _first_knots(law: Law) -> Tensor:
    """The landmarks, and knots in geometric series towards both ends of the support."""
    centre = law.landmarks.median()
    spread = law.landmarks.max() - law.landmarks.min()
    outwards = spread * 2 ** torch.arange(-64, 64, 1 / 32, dtype=torch.float64)
    inwards = spread * 2 ** -torch.arange(_OCTAVES, dtype=torch.float64)
    edges = torch.tensor([law.low, law.high], dtype=torch.float64)
    series = [centre - outwards, centre + outwards, law.low + inwards, law.high - inwards]
    if law.cdf is None:
        far = spread * 2 ** torch.arange(-1, _REACH, 1 / _PROBES, dtype=torch.float64)
        series += [_around_peaks(law, centre + side * far) for side in (-1, 1)]
    knots = torch.cat([law.landmarks, edges, *series]).clamp(law.low, law.high)
    return knots[knots.isfinite()].unique()


def _around_peaks(law: Law, probes: Tensor) -> Tensor:
    """Knots that close in on the heaviest local maxima of the density among the probes."""
    probes = probes[(law.low < probes) & (probes < law.high)]
    if len(probes) < 3:
        return probes
    values, spacing = law.density(probes).nan_to_num(0, 0), probes.diff().abs()
    peaks = ((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])).nonzero().flatten() + 1
    peaks = peaks[(values[peaks] * spacing[peaks]).argsort(descending=True)[:_MOST_PEAKS]]
    steps = 2 ** torch.arange(-4, 10, 1 / 4, dtype=torch.float64)
    return (probes[peaks, None] + spacing[peaks, None] * torch.cat([-steps, steps])).flatten()


def _trim_tails(law: Law, knots: Tensor) -> Tensor:
    """Drop the knots beyond all mass, where formulas overflow to NaN."""
    density = law.density(knots).abs()
    masses = torch.minimum(density[:-1], density[1:]) * knots.diff()  # a pole's value misleads
    panels = masses.isfinite().nonzero().flatten()
    masses = masses[panels] if len(panels) else masses
    check_masses(masses, "the density's values (narrow the bounds if they miss a peak)")
    open_ends = torch.tensor([law.low, law.high]).isinf()
    if (masses[[0, -1]][open_ends] > _ACCEPTABLE * masses.max()).any():
        raise InputError(
            "the density does not decay towards infinity; give from_density finite bounds"
        )
    first, last = panels[masses > _NEGLIGIBLE * masses.max()][[0, -1]].tolist()
    # One panel more at each open end, where the mass fades out.
    start = max(first - 1, 0) if open_ends[0] else 0
    return knots[start : last + 3] if open_ends[1] else knots[start:]


def _refine(law: Law, knots: Tensor) -> Tensor:
    """Split each panel until the spline predicts the mass below the split."""
    left, right = knots[:-1], knots[1:]
    total = 0.0
    while len(left):
        split, mass = torch.lerp(left, right, _SPLIT), law.mass(left, right)
        total = max(total, mass.sum().item())  # it grows as a narrow peak is resolved
        predicted = mass * _share(
            (split - left) / (right - left), *law.end_slopes(left, right, mass)
        )
        error = (predicted - law.mass(left, split)).abs() / total
        rough = (error > _TOLERANCE) & ~_unresolved(left, right)
        if len(knots) > _MOST_PANELS:
            if (error[rough] > _ACCEPTABLE).any():
                raise SolveError(
                    f"the density is too rough to tabulate (error {error.max():.1e} with "
                    f"{len(knots)} panels); average it over cells and use from_cells"
                )
            break
        split = split[rough]
        knots = torch.cat([knots, split])
        left, right = torch.cat([left[rough], split]), torch.cat([split, right[rough]])
    return knots.sort().values


class Spline(nn.Module):
    """The distribution function of `law` and its inverse, on `(n, 1)` points."""

    knots: Tensor
    masses: Tensor
    slopes: Tensor

    @torch.no_grad()
    def __init__(self, law: Law):
        super().__init__()
        knots = _refine(law, _trim_tails(law, _first_knots(law)))
        left, right = knots[:-1], knots[1:]
        masses = law.exact_mass(left, right)
        check_masses(masses, "the density's values")
        if law.cdf is None and masses[_unresolved(left, right)].sum() > _ACCEPTABLE * masses.sum():
            raise SolveError(
                "the density has a pole too strong to integrate in float64; "
                "give a distribution that has a cdf"
            )
        self.table = CumulativeTable(masses[None])
        self.register_buffer("knots", knots)
        # The table's levels are rounded, and their differences are no use in a narrow panel.
        self.register_buffer("masses", masses / masses.sum())
        self.register_buffer("slopes", law.end_slopes(left, right, masses))

    def forward(self, x: Tensor) -> Tensor:
        x = x[:, 0].clamp(self.knots[0], self.knots[-1])
        panel = torch.bucketize(x.detach(), self.knots[1:-1], right=True)
        left, right = self.knots[panel], self.knots[panel + 1]
        share = _share((x - left) / (right - left), *self.slopes[:, panel])
        lower, upper = self.table.span(panel)
        return nudge(lower + self.masses[panel] * share, lower, upper)[:, None]

    def inverse(self, z: Tensor) -> Tensor:
        level = nudge(z[:, 0], 0, 1 - RESOLUTION)
        panel = self.table.find(0, level)
        share = nudge((level - self.table.levels[panel]) / self.masses[panel], 0, 1)
        t = nudge(_position(share, *self.slopes[:, panel]), 0, 1)
        return torch.lerp(self.knots[panel], self.knots[panel + 1], t)[:, None]
