"""The extended Kalman filter and its smoother, over many windows at once.

The model is linearised about an anchor at each row, and the filter follows the state's deviation
from the anchors. Anchors that are the filter's own estimates make it the usual extended filter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from invmeas.dynamics import SDE
from invmeas.dynamics.base import central_differences
from invmeas.filtering.flow import Flow
from invmeas.filtering.windows import Windows

# The variance that the integrator's own error is allowed, and a flexible velocity's too. Trusting
# exact data further only narrows the valleys that the optimizer has to follow.
FLOOR, FLEXIBLE_FLOOR = 1e-6, 5e-5
ROUNDING = 1e-6  # the share of a variance that covers the single precision of the paths
# The variance that a hidden state gains at least in the model's unit of time. With none, the filter
# would come to trust its own linearisation more than any observation.
LEAST_SPREADING = 1e-5
DOUBLINGS = 9  # of a gap, which make the long run of a linear model
UNSEEN = 1e12  # the sensor's variance for a missing entry


@dataclass(frozen=True, eq=False)
class Linearised:
    """x_k = defect_k + F_k x_(k-1) + N(0, Q_k) and residual_k = H_k x_k + N(0, R_k).

    The rows k come first, then the windows. At a break, F is zero and Q is the prior's covariance.
    """

    defects: Tensor  # (L + 1, W, d, 1)
    transitions: Tensor  # F, (L + 1, W, d, d)
    process: Tensor  # Q, (L + 1, W, d, d)
    residuals: Tensor  # (L + 1, W, m, 1)
    sensor: Tensor  # R, (L + 1, W, m, m)
    readings: Tensor | None  # H, (L + 1, W, m, d); None reads the first m coordinates

    @staticmethod
    def of(sde: SDE, windows: Windows, flow: Flow, ends: Tensor) -> "Linearised":
        """About the anchors of `flow`, whose paths lead to `ends` at the present parameters."""

        def by_row(after_gaps: Tensor, at_breaks: Tensor | float) -> Tensor:
            padded = torch.cat([after_gaps[:, :1], after_gaps], 1)
            return padded.where(linked, at_breaks).transpose(0, 1).contiguous()

        linked, space, points = (
            windows.linked[..., None, None],
            sde.space,
            windows.points(flow.anchors),
        )
        identity = torch.eye(space.dimension, dtype=ends.dtype, device=ends.device)
        expected, readings = sde.observe(points.flatten(0, 1)).view_as(windows.observed), None
        seen = windows.observed.isfinite()
        observed = windows.observed.where(seen, expected.detach())
        if sde.velocity.observing:
            residuals = observed - expected
            slopes = central_differences(sde.observe, points.flatten(0, 1), space.dimension)
            readings = slopes.unflatten(0, points.shape[:2]).transpose(0, 1)
        else:
            residuals = space.difference(observed, expected)
        variances = sde.sensor() + (FLEXIBLE_FLOOR if sde.velocity.flexible else FLOOR)
        defects = space.difference(ends, flow.anchors[:, 1:])[..., None]
        process = flow.spreading(sde) * (1 + ROUNDING * identity)
        if not (sde.whole or sde.velocity.affine):
            slack = LEAST_SPREADING * float(sde.rate.detach()) * windows.gaps
            slack = slack if windows.slack is None else slack + windows.slack
            process = process + slack[..., None, None] * identity
        moves = defects, flow.transitions, process
        mean, covariance = torch.zeros_like(identity[:, :1]), windows.prior
        covariance = covariance if isinstance(covariance, Tensor) else covariance * identity
        if has_gaussian_law(sde) and not sde.whole:
            usual = (windows.gaps - windows.gaps.mean()).abs().where(windows.gaps > 0, torch.inf)
            mean, covariance = _long_run(*(term.flatten(0, 1)[usual.argmin()] for term in moves))
        return Linearised(
            by_row(moves[0], mean),
            by_row(moves[1], 0.0),
            by_row(moves[2], covariance),
            residuals.transpose(0, 1)[..., None],
            variances.where(seen.transpose(0, 1), UNSEEN).diag_embed(),
            readings,
        )

    @staticmethod
    def joined(parts: Sequence["Linearised"]) -> "Linearised":
        """The windows of all, side by side."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Linearised))
        return Linearised(*(None if c[0] is None else torch.cat(c, 1) for c in columns))  # type: ignore[arg-type]

    def rows(self) -> list[tuple[Tensor, ...]]:
        """The terms of each row, as `step` takes them."""
        terms, absent = (getattr(self, f.name) for f in fields(self)), [None] * len(self.defects)
        return list(
            zip(*(absent if term is None else term.unbind() for term in terms), strict=True)
        )

    def read(self, columns: Tensor) -> Tensor:
        """H times `columns` (L + 1, W, d, any)."""
        if self.readings is None:
            return columns[..., : self.residuals.shape[2], :]
        return self.readings.to(columns) @ columns


@dataclass(frozen=True, eq=False)
class Filtered:
    """The filter's account of each row, with the rows first and then the windows."""

    deviations: Tensor  # (L + 1, W, d, 1): of the state's estimate from the anchor
    covariances: Tensor  # (L + 1, W, d, d) of that estimate
    innovations: Tensor  # (L + 1, W, m, 1): the observation, less its prediction
    spreads: Tensor  # (L + 1, W, m, m): their covariances
    precisions: Tensor  # the inverses of those
    gains: Tensor  # (L + 1, W, d, m)

    @property
    def distances(self) -> Tensor:
        """The innovations' squared Mahalanobis lengths, (L + 1, W)."""
        return (self.innovations * self.precisions * self.innovations.mT).sum((-2, -1))

    @property
    def log_determinants(self) -> Tensor:
        """Of the innovations' covariances, over the entries that are not missing: (L + 1, W)."""
        unseen = (self.spreads.diagonal(dim1=-2, dim2=-1) >= UNSEEN).sum(-1)
        scalar = self.spreads.shape[-1] == 1
        total = self.spreads[..., 0, 0].abs().log() if scalar else self.spreads.slogdet().logabsdet
        return total - unseen * total.new_tensor(UNSEEN).log()

    def states(self, anchors: Tensor) -> Tensor:
        """The estimates (W, L + 1, d), each given the rows up to its own."""
        return anchors + self.deviations[..., 0].transpose(0, 1)

    def remainders(self, model: Linearised) -> Tensor:
        """I - K H, which is what an update leaves of the prediction: (L + 1, W, d, d)."""
        identity = torch.eye(self.gains.shape[2]).to(self.gains)
        return identity - self.gains @ model.read(identity.expand_as(self.covariances))


def has_gaussian_law(sde: SDE) -> bool:
    """Whether the SDE is linear and undriven, so that its own long-run law can be the prior."""
    return sde.velocity.affine and not (sde.known or sde.layout.drivers)


def _long_run(defect: Tensor, transition: Tensor, process: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the covariance that many such gaps make of a standard normal state.

    Unlike the stationary law they exist for any drift, and make an unstable one unlikely.
    """
    for _ in range(DOUBLINGS):
        defect = defect + transition @ defect
        process = process + transition @ process @ transition.T
        transition = transition @ transition
    return defect, process + transition @ transition.T


def step(
    deviation: Tensor,
    covariance: Tensor,
    defect: Tensor,
    transition: Tensor,
    process: Tensor,
    residual: Tensor,
    sensor: Tensor,
    reading: Tensor | None,
) -> tuple[Tensor, ...]:
    """Predict across one gap, and update on the row after it. Gives the fields of `Filtered`."""
    deviation = defect.baddbmm(transition, deviation)
    covariance = process.baddbmm(transition.bmm(covariance), transition.mT)
    if reading is None:
        seen = residual.shape[1]
        cross, expected = covariance[:, :seen], deviation[:, :seen]
        spread = cross[..., :seen] + sensor
    else:
        cross, expected = reading.bmm(covariance), reading.bmm(deviation)
        spread = sensor.baddbmm(cross, reading.mT)
    precision = spread.reciprocal() if spread.shape[1] == 1 else torch.linalg.inv_ex(spread).inverse
    innovation, gain = residual - expected, cross.mT.bmm(precision)
    deviation = deviation.baddbmm(gain, innovation)
    covariance = covariance.baddbmm(gain, cross, alpha=-1)
    return deviation, (covariance + covariance.mT) / 2, innovation, spread, precision, gain


def kalman(model: Linearised) -> Filtered:
    """Filter each window. After a break, the filter starts afresh."""
    account = [(model.defects[0], model.process[0])]
    for terms in model.rows():
        account.append(step(*account[-1][:2], *terms))  # type: ignore[arg-type]
    return Filtered(*(torch.stack(column) for column in zip(*account[1:], strict=True)))


def smoothed(model: Linearised, filtered: Filtered, anchors: Tensor) -> Tensor:
    """The states (W, L + 1, d), given the whole window (Bryson and Frazier)."""
    surprises, carried = _backward_terms(model, filtered)
    pulls = [torch.zeros_like(filtered.deviations[0])]
    for surprise, back in zip((surprises @ filtered.innovations)[1:].flip(0), carried, strict=True):
        pulls.append(surprise.baddbmm(back, pulls[-1]))
    shifts = filtered.covariances @ torch.stack(pulls[::-1])
    return filtered.states(anchors) + shifts[..., 0].transpose(0, 1)


def smoothed_covariances(model: Linearised, filtered: Filtered) -> Tensor:
    """The covariances (W, L + 1, d, d) of those states."""
    surprises, carried = _backward_terms(model, filtered)
    gains = [torch.zeros_like(filtered.covariances[0])]
    for gained, back in zip(
        (surprises @ model.read(model.transitions))[1:].flip(0), carried, strict=True
    ):
        gains.append(gained.baddbmm(back @ gains[-1], back.mT))
    covariances = filtered.covariances
    return (covariances - covariances @ torch.stack(gains[::-1]) @ covariances).transpose(0, 1)


def _backward_terms(model: Linearised, filtered: Filtered) -> tuple[Tensor, Tensor]:
    """(H F)^T S^-1 for each row, and ((I - K H) F)^T from the last row back to the second."""
    surprises = model.read(model.transitions).mT @ filtered.precisions
    return surprises, (filtered.remainders(model) @ model.transitions).mT[1:].flip(0)
