"""The prior on a velocity's parameters."""

from dataclasses import dataclass, replace

from torch import Tensor

from invmeas.objectives.objective import Objective


@dataclass(eq=False, kw_only=True)
class Prior(Objective):
    """The velocity's own prior, and with `gauge` a spring that holds its speed.

    The spring costs nothing, as the rate is free. Without it the parameters would drift along the
    scaling that no density can see.
    """

    gauge: float = 1e3

    is_prior = True

    def setup(self) -> None:
        sde, points = self.sde, self.dataset.draw(500)
        standardised = sde.velocity.standardised
        self.points = sde.space.features(points) if standardised else sde.space.restore(points)
        # A velocity in the user's units carries its own rate, and is tied only if that is held.
        tied = standardised or not sde.log_rate.requires_grad
        self.spring = self.gauge if tied and not sde.keeps_known_rate else 0.0
        self.rest = self._log_speed().detach()

    def plain(self) -> Objective:
        return replace(self, gauge=0.0)

    def loss(self) -> Tensor:
        spring = self.spring * (self._log_speed() - self.rest) ** 2 / 2 if self.spring else 0.0
        return self.sde.velocity.penalty() + spring

    def curvature(self) -> Tensor:
        velocity = self.sde.velocity
        matrix = velocity.precision().diag()
        if self.spring:
            field = velocity(self.points)
            slope = velocity.pullback(self.points[None], field[None, None] / field.square().sum())
            matrix += self.spring * slope[0].T @ slope[0]
        return self.sde.blocks.embed(matrix, "velocity")

    def _log_speed(self) -> Tensor:
        return self.sde.velocity(self.points).square().mean().log() / 2
