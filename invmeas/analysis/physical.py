"""The physical questions that a model answers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invmeas.analysis import passage, relaxation, spectra, stationary
from invmeas.analysis.answer import Answer, pooled
from invmeas.analysis.fixed_points import Diagram, FixedPoint, fixed_points
from invmeas.analysis.lyapunov import lyapunov
from invmeas.analysis.system import System, driver_names
from invmeas.arrays import as_tensor, in_kind, whole_number
from invmeas.diagnostics.verifiable import Verifiable
from invmeas.errors import InputError
from invmeas.model.doubts import CLOCK_DOUBTS, explained
from invmeas.model.times import as_leads

#: A set of states: from (n, d), in the kind of the starts, to n booleans.
Test = Callable[[Any], Any]

#: The doubts that leave an answer open. Reversing time keeps rates and spectra, but not routes.
RATES = CLOCK_DOUBTS | {"current"}
ROUTES = frozenset({"current", "direction"})
MOST_EIGENVALUES = 20


class Physical(Verifiable):
    """A model or an ensemble that answers physical questions, in the user's units and time.

    `inputs` holds a driven model's inputs still, by name, and its "season" at a time. `effort`
    multiplies the work that a mesh or a simulation may take, for a smaller numerical error.
    """

    @torch.no_grad()
    def fixed_points(self, *, inputs: Any = None) -> list[FixedPoint]:
        """The states within the data's range at which the velocity vanishes."""
        self._require_slopes("fixed points")
        refusal = self._refusal("a fixed point's eigenvalues", RATES)
        return fixed_points(System.of(self.members, inputs), refusal)

    def bifurcation_diagram(
        self, along: str, values: Any, *, inputs: Mapping[str, float] | None = None
    ) -> Diagram:
        """The fixed points at these `values` of one input, while `inputs` holds any others."""
        if along not in (names := driver_names(self.members[0].sde)):
            raise InputError(f"{along!r} is none of the model's inputs, which are {names}")
        rows = [
            (value, point)
            for value in _listed(values, "values").tolist()
            for point in self.fixed_points(inputs={**(inputs or {}), along: value})
        ]
        shape = len(rows), len(self.names)
        return Diagram(
            np.array([value for value, _ in rows]),
            np.reshape([point.state for _, point in rows], shape),
            np.reshape([point.error for _, point in rows], shape),
            np.array([point.stable for _, point in rows], bool),
        )

    @torch.no_grad()
    def potential(
        self, x: Any, reference: Any = None, *, inputs: Any = None, effort: float = 1
    ) -> Answer:
        """-log of the stationary density at states (n, d), as (n,).

        With one state as `reference` it is the height above that state, such as a barrier's.
        """
        states, origin = (
            self._states(x)[0],
            None if reference is None else self._states(reference)[0],
        )
        if origin is not None and len(origin) != 1:
            raise InputError(f"reference is one state, not {len(origin)}")
        systems = self._settled("the potential", frozenset(), inputs, effort)
        return pooled([stationary.potential(each, states, origin) for each in systems]).answer(x)

    @torch.no_grad()
    def current(self, x: Any, *, inputs: Any = None, effort: float = 1) -> Answer:
        """The stationary probability current at states (n, d), as (n, d)."""
        systems = self._settled("the current", RATES | ROUTES, inputs, effort)
        return pooled([stationary.current(each, self._states(x)[0]) for each in systems]).answer(x)

    @torch.no_grad()
    def entropy_production(self, *, inputs: Any = None, effort: float = 1) -> Answer:
        """Per unit of time, in units of Boltzmann's constant. It is zero in equilibrium."""
        systems = self._settled("the entropy production", RATES, inputs, effort)
        if any(
            m.provenance.embedding or (m.sde.velocity.standardised and not m.sde.whole)
            for m in self.members
        ):
            raise InputError(
                "the entropy production depends on coordinates that were not observed, and other "
                "choices of them fit the data as well: observe them, or give Equations"
            )
        return pooled([stationary.entropy_production(each) for each in systems]).answer()

    @torch.no_grad()
    def passage_time(
        self, x: Any, target: Test, *, inputs: Any = None, effort: float = 1
    ) -> Answer:
        """The mean time from each of the states (n, d) until the path first enters `target`."""
        systems = self._systems("a passage time", RATES | ROUTES, inputs, effort)
        states, ends = self._states(x)[0], _as_set(target, "target", x)
        away = ~ends(states)
        logs = [
            passage.passage_time(each, each.standardise(states[away]), each.region(ends))
            for each in systems
        ]
        return pooled(logs).through(torch.exp).among(away, 0 * away.double()).answer(x)

    @torch.no_grad()
    def committor(
        self, x: Any, source: Test, target: Test, *, inputs: Any = None, effort: float = 1
    ) -> Answer:
        """The chance that a path from each of the states (n, d) enters `target` before `source`."""
        systems, states = self._systems("the committor", ROUTES, inputs, effort), self._states(x)[0]
        sets = _as_set(source, "source", x), _as_set(target, "target", x)
        away = ~(sets[0](states) | (arrived := sets[1](states)))
        odds = [
            passage.committor(each, each.standardise(states[away]), *map(each.region, sets))
            for each in systems
        ]
        return pooled(odds).through(torch.sigmoid).among(away, arrived.double()).answer(x)

    @torch.no_grad()
    def eigenvalues(self, k: int = 1, *, inputs: Any = None, effort: float = 1) -> Answer:
        """The generator's `k` slowest without its zero, complex, and the slowest first."""
        count = whole_number(k, "the number of eigenvalues", MOST_EIGENVALUES)
        systems = self._settled("an eigenvalue", RATES, inputs, effort)
        estimates = [relaxation.eigenvalues(each, count) for each in systems]
        return pooled(relaxation.in_one_order(estimates)).answer(pairs=True)

    @torch.no_grad()
    def lyapunov(self, *, noise: bool = False, inputs: Any = None, effort: float = 1) -> Answer:
        """All the exponents, largest first: of the flow, or of paths that share their `noise`."""
        self._require_slopes("Lyapunov exponents")
        systems = self._settled("a Lyapunov exponent", RATES, inputs, effort)
        return pooled([lyapunov(each, noise) for each in systems]).answer()

    @torch.no_grad()
    def spectrum(self, frequencies: Any, *, inputs: Any = None, effort: float = 1) -> Answer:
        """Each coordinate's one-sided power spectral density (n, d), as SciPy's `welch` gives it.

        `frequencies` count cycles per unit of time. The sensor's noise is no part of it.
        """
        systems = self._settled("the spectrum", RATES, inputs, effort)
        wanted = _listed(frequencies, "frequencies").to(systems[0].pool)
        if (wanted < 0).any():
            raise InputError(f"frequencies start at zero, and one is {float(wanted.min()):g}")
        logs = [spectra.spectrum(each, wanted) for each in systems]
        return pooled(logs).through(torch.exp).answer(frequencies)

    @torch.no_grad()
    def autocorrelation(self, lags: Any, *, inputs: Any = None, effort: float = 1) -> Answer:
        """Each coordinate's correlation (n, d) with itself so much time later."""
        systems = self._settled("the autocorrelation", RATES, inputs, effort)
        times = as_tensor(as_leads(lags, self.members[0].provenance.dated)).to(systems[0].pool)
        return pooled([spectra.autocorrelation(each, times) for each in systems]).answer(lags)

    def _refusal(self, what: str, doubts: frozenset[str]) -> str | None:
        reasons = explained(self.undetermined & doubts)
        return " ".join([f"the data cannot tell {what}.", *reasons]) if reasons else None

    def _systems(
        self, what: str, doubts: frozenset[str], inputs: Any, effort: float
    ) -> list[System]:
        if refusal := self._refusal(what, doubts):
            raise InputError(refusal)
        return System.of(self.members, inputs, effort)

    def _settled(
        self, what: str, doubts: frozenset[str], inputs: Any, effort: float
    ) -> list[System]:
        if not self.stationary:
            raise InputError(f"{what} belongs to the long run, and this model does not settle")
        return self._systems(what, doubts, inputs, effort)

    def _require_slopes(self, what: str) -> None:
        if any(member.sde.velocity.grain for member in self.members):
            raise InputError(f"a velocity that jumps has no {what}: fit a smooth one")


def _as_set(test: Test, name: str, like: Any) -> Callable[[Tensor], Tensor]:
    """The user's set, as a function of tensors."""
    advice = f"{name} must map states (n, d) to n booleans, as lambda x: x[:, 0] >= 1 does"
    if not callable(test):
        raise InputError(f"{advice}; found {test!r}")

    def inside(states: Tensor) -> Tensor:
        found = torch.as_tensor(test(in_kind(states, like)), device=states.device)
        if found.dtype != torch.bool or found.shape not in (states.shape[:1], (len(states), 1)):
            raise InputError(f"{advice}; it gave {tuple(found.shape)} of {found.dtype}")
        return found.flatten()

    return inside


def _listed(values: Any, name: str) -> Tensor:
    listed = torch.atleast_1d(as_tensor(values).detach())
    if listed.ndim != 1 or not len(listed) or not listed.isfinite().all():
        raise InputError(f"{name} must be a list of one or more finite numbers")
    return listed
