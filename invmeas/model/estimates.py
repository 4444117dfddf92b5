"""What a fit has estimated, by name and in the user's units, with the covariance of it all."""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from invmeas.dynamics import SDE
from invmeas.model.member import Member
from invmeas.model.terms import Features, Powers, drift_terms, noise_terms, sparsest_origin


class Key(NamedTuple):
    """A constant, or with `powers` one coefficient of the polynomial that `label` names."""

    label: str
    powers: Powers | None = None


class Estimates:
    """Of one member, or the mean over several. A term that a member has dropped counts as zero."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.features = members, Features.of(members[0].sde.space)
        self.origin = sparsest_origin([member.sde for member in members])
        self.varying = any(member.sde.varying for member in members)
        self.own = [{k: float(v) for k, v in self._of(m.sde).items()} for m in members]
        self.keys = list(dict.fromkeys(key for own in self.own for key in own))
        labels = list(dict.fromkeys(key.label for key in self.keys))
        self.keys.sort(key=lambda key: (labels.index(key.label), _graded(key.powers or ())))

    @cached_property
    def values(self) -> dict[Key, float]:
        return dict(zip(self.keys, self._table.mean(0).tolist(), strict=True))

    @cached_property
    def errors(self) -> dict[Key, float]:
        """Standard errors, and NaN where the fit gave none."""
        return dict(zip(self.keys, self.covariance.diagonal().sqrt().tolist(), strict=True))

    @cached_property
    def covariance(self) -> Tensor:
        """A member's own, or that between the members, with no variance below the mean of theirs.

        Members that were fitted to the same samples agree more closely than those warrant.
        """
        own = torch.stack([self._own_covariance(member) for member in self.members])
        if len(own) == 1:
            return own[0]
        between = self._table.T.cov().view_as(own[0])
        lacking = own.diagonal(0, 1, 2).nanmean(0) - between.diagonal()
        return between + lacking.nan_to_num(0).clamp(min=0).diag()

    def name(self, key: Key) -> str:
        if key.powers is None:
            return key.label
        return f"{key.label}: {self.features.monomial(key.powers, self.origin) or 1}"

    @cached_property
    def _table(self) -> Tensor:
        """(members, keys). Where only some members have a label at all, the rest get their mean."""
        rows = []
        for own in self.own:
            labels = {key.label for key in own}
            rows.append([own.get(k, 0.0 if k.label in labels else torch.nan) for k in self.keys])
        table = torch.tensor(rows, dtype=torch.float64)
        return table.where(table.isfinite(), table.nanmean(0))

    def _own_covariance(self, member: Member) -> Tensor:
        """J C J^T, for the slopes J of the estimates by the member's parameters."""
        if member.covariance is None or not self.keys:
            return torch.full((len(self.keys),) * 2, torch.nan, dtype=torch.float64)
        sde = copy.deepcopy(member.sde).requires_grad_(True)
        with torch.enable_grad():
            found, zero = self._of(sde), 0 * sde.log_rate[0].cpu()
            values = torch.stack([found.get(key, zero).cpu() + zero for key in self.keys])
            slopes = torch.stack([sde.gradient(value, again=True) for value in values]).cpu()
        return slopes @ member.covariance @ slopes.T

    def _of(self, sde: SDE) -> dict[Key, Tensor]:
        """Functions of the SDE's parameters. What the user gave is no estimate."""
        names, features = sde.layout.names, Features.of(sde.space)
        found = {Key(name): value for name, value in sde.velocity.values().items()}
        if (terms := drift_terms(sde)) is not None:
            for (column, powers), value in features.expanded(terms, self.origin).items():
                found[Key(drift_label(names[sde.learned[column]]), powers)] = value
        if not sde.diffusion.given:
            for (axis, powers), value in features.expanded(noise_terms(sde), self.origin).items():
                found[Key(noise_label(names[axis]), powers if self.varying else None)] = value
            found |= self._between_axes(sde)
        if not sde.sensor.given:
            variances = (sde.sensor() * sde.sensor.scale.square())[: sde.sensor.channels]
            for name, variance in zip(sde.layout.columns, variances, strict=False):
                found[Key(f"sensor_noise[{name}]")] = variance.sqrt() if variance else variance
        return found

    def _between_axes(self, sde: SDE) -> dict[Key, Tensor]:
        """D off its diagonal. Where D varies, only its correlations are constants."""
        root, names = sde.diffusion.root(), sde.layout.names
        pairs = [(i, j) for i, j in combinations(range(len(root)), 2) if root[i] @ root[j] != 0]
        if self.varying:
            label, root = "correlation", root / root.norm(dim=1, keepdim=True).clamp(min=1e-150)
        else:
            label, root = "D", root * sde.space.scale[:, None] * sde.rate.sqrt()
        return {Key(f"{label}[{names[i]}, {names[j]}]"): root[i] @ root[j] for i, j in pairs}


def drift_label(name: str) -> str:
    return f"d{name}/dt"


def noise_label(name: str) -> str:
    return f"D[{name}]"


def _graded(powers: Powers) -> tuple[int, ...]:
    """Sorts monomials from the lowest degree."""
    return sum(powers), *(-power for power in powers)
