"""A model's polynomials in the user's units, about the origin that gives them the fewest terms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from invmeas.dynamics import SDE, StateSpace
from invmeas.dynamics.terms import Terms, recentring

FAR = 10.0  # standard deviations from zero, beyond which powers about zero would cancel
ROUNDING = 1e-11  # a coefficient, as a share of what was summed to give it

Powers = tuple[int, ...]  # of each feature, in one monomial
Origin = tuple[float, ...]  # of each feature, in the user's units


@dataclass(frozen=True, eq=False)
class Features:
    """What a polynomial reads: the state and the drivers, and each angle's cosine and sine."""

    names: tuple[str, ...]
    centre: Tensor
    scale: Tensor

    @staticmethod
    def of(space: StateSpace) -> "Features":
        names = [*space.layout.names, *space.layout.drivers]
        centre, scale = space.centres.tolist(), space.scales.tolist()
        for axis in space.angles:
            phase = _shifted(names[axis], centre[axis])
            if scale[axis] != 1:
                phase = f"{1 / scale[axis]:.15g} {phase}"
            names[axis], centre[axis], scale[axis] = f"cos({phase})", 0.0, 1.0
            names, centre, scale = [*names, f"sin({phase})"], [*centre, 0.0], [*scale, 1.0]
        return Features(tuple(names), *torch.tensor([centre, scale], dtype=torch.float64))

    def origins(self) -> list[list[float]]:
        """For each feature, zero unless the data lie far from it, and round numbers near them."""
        choices = []
        for centre, scale in zip(self.centre.tolist(), self.scale.tolist(), strict=True):
            digits = -math.floor(math.log10(scale))
            near = [round(centre, n) for n in (digits - 1, digits)]
            near = [value for value in near if abs(value - centre) < scale < abs(centre)]
            choices.append(list(dict.fromkeys([0.0] * (abs(centre) <= FAR * scale) + near)))
        return choices

    def about(self, origin: Origin, powers: Tensor) -> Tensor:
        """The matrix from standardised coefficients to those of (feature - origin) / scale."""
        return recentring(powers, (self.centre.new_tensor(origin) - self.centre) / self.scale)

    def expanded(self, terms: Terms, origin: Origin) -> dict[tuple[int, Powers], Tensor]:
        """Each polynomial's coefficients of powers of (feature - origin), unless they are zero."""
        matrix, present = self.present(terms, origin)
        powers = terms.powers.cpu()
        values = matrix @ terms.coefficients.cpu() / (self.scale**powers).prod(1, keepdim=True)
        places = present.T.nonzero().tolist()
        return {
            (column, tuple(powers[row].tolist())): values[row, column] for column, row in places
        }

    @torch.no_grad()
    def present(self, terms: Terms, origin: Origin) -> tuple[Tensor, Tensor]:
        """The matrix `about` the origin, and the mask of the terms that are not zero there."""
        matrix, coefficients = self.about(origin, terms.powers.cpu()), terms.coefficients.cpu()
        rounding = ROUNDING * matrix.abs().sum(1, keepdim=True) * coefficients.abs().amax(0)
        return matrix, (matrix @ coefficients).abs() > rounding

    def monomial(self, powers: Powers, origin: Origin) -> str:
        """Such as "(x - 7)^2 y", and empty for the constant."""
        bases = map(_shifted, self.names, origin)
        factors = zip(bases, powers, strict=True)
        return " ".join(f"{base}^{p}" if p > 1 else base for base, p in factors if p)


def best_origin(choices: Sequence[Sequence[float]], cost: Callable[[Origin], float]) -> Origin:
    """From each feature's first choice, change one feature at a time while that lowers `cost`."""
    best = tuple(options[0] for options in choices)
    costs: dict[Origin, float] = {}
    while True:
        changed = [
            (*best[:axis], value, *best[axis + 1 :])
            for axis, options in enumerate(choices)
            for value in options
        ]
        if set(changed) == {best}:
            return best
        costs |= {origin: cost(origin) for origin in set(changed) - costs.keys()}
        if (found := min([best, *changed], key=costs.__getitem__)) == best:
            return best
        best = found


def drift_terms(sde: SDE) -> Terms | None:
    """The learned components in the user's units, as polynomials in the standardised features."""
    if (terms := sde.velocity.terms()) is None:
        return None
    return Terms(terms.powers, terms.coefficients * sde.rate * sde.space.scale[sde.learned])


def noise_terms(sde: SDE) -> Terms:
    """The same for the diagonal of D, apart from the axes that have formulas."""
    powers, levels = sde.diffusion.terms()
    root = sde.diffusion.root() * sde.space.scale[:, None]
    return Terms(powers, levels * root.square().sum(1) * (1 if sde.diffusion.given else sde.rate))


def sparsest_origin(sdes: Sequence[SDE]) -> Origin:
    """The origin about which these SDEs' polynomials have the fewest terms in all."""
    features = [Features.of(sde.space) for sde in sdes]
    polynomials = [
        (each, terms)
        for each, sde in zip(features, sdes, strict=True)
        for terms in (drift_terms(sde), noise_terms(sde))
        if terms is not None
    ]
    choices = [
        list(dict.fromkeys(value for options in of_feature for value in options))
        for of_feature in zip(*(each.origins() for each in features), strict=True)
    ]
    return best_origin(
        choices,
        lambda origin: sum(
            int(each.present(terms, origin)[1].sum()) for each, terms in polynomials
        ),
    )


def _shifted(name: str, offset: float) -> str:
    return f"({name} {'-' if offset > 0 else '+'} {abs(offset):.15g})" if offset else name
