from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import torch
from planted import (
    FAILED,
    SPIRAL,
    VELOCITIES,
    model_of,
    normal,
    relaxation,
    sde_of,
    shaken,
    spiral,
)
from scipy import stats
from scipy.linalg import solve_continuous_lyapunov

from invmeas import Ensemble, Equations, Grid, InputError, Polynomial, load, stationary_density


class TestVelocity:
    def test_it_is_in_the_users_units(self):
        model = relaxation(sensor_noise=0.3)
        assert model.velocity([8, 10, 13]) == pytest.approx([1, 0, -1.5])
        assert model.diffusion == pytest.approx(np.array([[2]]))
        assert model.sensor_noise == pytest.approx([0.3])
        assert model.parameters == {"k": 0.5}

    @pytest.mark.parametrize("shape", [(), (1,), (4,), (4, 1), (3, 4, 1), (0, 1)], ids=str)
    def test_one_coordinate_keeps_any_shape(self, shape):
        assert relaxation().velocity(np.full(shape, 9)).shape == shape

    def test_tensors_are_answered_in_kind_and_differentiably(self):
        point = torch.ones(2, requires_grad=True)
        slopes = torch.autograd.functional.jacobian(model_of(spiral()).velocity, point)
        torch.testing.assert_close(slopes, SPIRAL.float())

    def test_a_data_frames_columns_go_by_name(self):
        frame = pd.DataFrame({"note": ["a"], "x1": [1.0], "x0": [0.0]})
        assert model_of(spiral()).velocity(frame)[0] == pytest.approx(SPIRAL[:, 1].numpy())

    def test_masked_values_are_gaps(self):
        states = np.ma.masked_array([8, 13], mask=[False, True])
        assert relaxation().velocity(states) == pytest.approx([1, np.nan], nan_ok=True)

    @pytest.mark.parametrize(
        "states",
        [None, "high", [[1], [2, 3]], np.array([1j]), torch.tensor([1j]), np.datetime64("2024")],
        ids=["none", "text", "ragged", "complex array", "complex tensor", "date"],
    )
    def test_what_is_not_real_numbers_is_refused(self, states):
        with pytest.raises(InputError, match="real numbers"):
            relaxation().velocity(states)

    def test_transposed_states_are_refused(self):
        with pytest.raises(InputError, match=r"2 coordinates.*\(2, 5\)"):
            model_of(spiral()).velocity(np.zeros((2, 5)))


class TestSimulate:
    def test_paths_follow_the_transition_law(self):
        times = np.array([5, 5.3, 7, 20])
        paths = relaxation().simulate(np.full(20_000, 14), times, seed=0)
        memory = np.exp(-0.5 * (times - 5))
        assert paths.mean(1) == pytest.approx(10 + 4 * memory, abs=0.05)
        assert paths.std(1) == pytest.approx(2 * np.sqrt(1 - memory**2), rel=0.02)

    def test_without_noise_it_solves_the_ode(self):
        start, times = torch.tensor([1.0, 2.0]), torch.linspace(0, 4, 5)
        path = model_of(spiral()).simulate(start, times, noise=False)
        exact = torch.matrix_exp(times[:, None, None] * SPIRAL).float() @ start
        torch.testing.assert_close(path, exact, atol=1e-3, rtol=0)

    @pytest.mark.parametrize("shape", [(), (1,), (3,), (3, 1), (2, 3, 1)], ids=str)
    def test_the_shape_is_times_then_start(self, shape):
        assert relaxation().simulate(np.full(shape, 9), range(4)).shape == (4, *shape)

    def test_a_seed_fixes_the_path_and_no_seed_varies_it(self):
        model, before = relaxation(), torch.get_rng_state()
        ends = [model.simulate(9, [0, 1], seed=seed)[-1] for seed in (1, 1, 2, None, None)]
        assert ends[0] == ends[1]
        assert len(set(ends)) == 4
        assert torch.equal(before, torch.get_rng_state())

    @pytest.mark.parametrize(
        "times",
        [
            np.array(["2024-02-28T00", "2024-03-01T12"], "M8[ns]"),
            ["2024-02-28 00:00", "2024-03-01 12:00"],
            np.array([0, 60], "m8[h]"),
            [timedelta(0), timedelta(hours=60)],
        ],
    )
    def test_dates_and_durations_count_in_days(self, times):
        end = relaxation(dated=True).simulate(14, times, noise=False)[-1]
        assert end == pytest.approx(10 + 4 * np.exp(-0.5 * 2.5), abs=1e-3)
        with pytest.raises(InputError, match="plain numbers"):
            relaxation().simulate(14, times)

    @pytest.mark.parametrize("distance", [10, 1e3, 1e12])
    def test_paths_from_far_outside_come_back(self, distance):
        cycle = Equations(["y", "mu*(1 - x^2)*y - x"], {"mu": 1})
        model = model_of(sde_of(cycle, diffusion=0.02))
        paths = model.simulate(distance * normal(20, 2).numpy(), np.arange(61), seed=0)
        assert np.abs(paths[-1]).max() < 4

    def test_an_explosive_field_stays_bounded(self):
        model = model_of(shaken(sde_of(Polynomial(3)), 0.3), pool=normal(500, 2))
        assert np.abs(model.simulate(model.sample(20, seed=0), [0, 3], seed=0)).max() < 20

    @pytest.mark.parametrize(
        ("start", "times", "cause"),
        [
            (9, [1, 0], "never decrease"),
            (9, [], "one or more"),
            (9, 50, r"try \[0, 50\]"),
            (9, [0, np.inf], "finite"),
            (9, [0, 1e15], "check their unit"),
            (np.nan, [0, 1], "finite"),
            ([], [0, 1], "at least one"),
        ],
    )
    def test_mistakes_are_named(self, start, times, cause):
        with pytest.raises(InputError, match=cause):
            relaxation().simulate(start, times)


class TestStationaryMeasure:
    def test_samples_are_distinct_and_follow_the_law(self):
        samples = relaxation().sample(10_000, seed=0)
        assert samples.shape == (10_000, 1)
        assert len(np.unique(samples)) == 10_000
        assert stats.kstest(samples[:, 0], stats.norm(10, 2).cdf).statistic < 0.02

    def test_counts_and_seeds_are_whole_numbers(self):
        assert relaxation().sample(0).shape == (0, 1)
        with pytest.raises(InputError, match="whole number"):
            relaxation().sample(2.5)
        with pytest.raises(InputError, match="seed must be a whole number"):
            relaxation().sample(1e1, seed=0.5)

    @pytest.mark.parametrize("grid", [None, Grid([(-2, 22)], [300])], ids=["default", "given"])
    def test_a_mixing_models_density_is_the_closed_form_whatever_its_pool(self, grid):
        density = relaxation(pool=normal(50, 1) + 1).density(grid)
        exact = stats.norm(10, 2).pdf(density.grid.centres[:, 0]) * density.grid.widths.item()
        assert np.abs(density.mass - exact).sum() < 2e-3

    def test_a_rotating_density_is_the_closed_form(self):
        density = model_of(spiral()).density(Grid([(-5, 5), (-5, 5)], (60, 50)))
        exact = (-density.grid.centres.square().sum(1) / 2).softmax(0).view(60, 50).numpy()
        assert np.abs(density.mass - exact).sum() < 0.01

    def test_a_singular_diffusion_has_a_density(self):
        forcing = np.outer([0.9, -0.3718], [0.9, -0.3718])
        sde = sde_of(Equations(["-a*x - y", "x - a*y"], {"a": 0.5}), diffusion=forcing)
        density = model_of(sde).density(Grid([(-5, 5), (-5, 5)], (100, 100)))
        found = np.cov(density.grid.centres.T.numpy(), aweights=density.mass.ravel(), ddof=0)
        # With no diffusion along an axis, upwinding adds |v| h / 2, and so 0.1 to each variance.
        assert found == pytest.approx(solve_continuous_lyapunov(SPIRAL, -2 * forcing), abs=0.13)

    def test_any_diffusion_that_depends_on_the_state_has_a_density(self):
        sde = shaken(sde_of(Polynomial(1), (0, 0, 0), (1, 1, 1), diffusion="state"), 2.0)
        assert model_of(sde).density(Grid([(-3, 3)] * 3, [6] * 3)).mass.sum() == pytest.approx(1)

    def test_basins_that_never_exchange_mass_keep_the_datas_weights(self):
        tilted = sde_of(Equations(["x - x^3 + tilt"], {"tilt": 0.05}), (0,), (1,), diffusion=0.01)
        pool = 0.07 * normal(1000, 1) + torch.where(torch.arange(1000) < 700, -1, 1)[:, None]
        model = model_of(tilted, pool)
        density = model.density()
        assert density.mass[:500].sum() == pytest.approx(0.7, abs=0.01)
        assert (model.sample(1000, seed=0) < 0).mean() == pytest.approx(0.7, abs=0.01)

    def test_restarts_from_a_source_are_differentiable(self):
        grid, source = Grid([(-2, 2)], [6]), [0, 0, 3, 1, 0, 0]
        rate = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(
            lambda k: stationary_density(grid, lambda x: -k * x, 0.5, "central", 0.3, source), rate
        )

    @pytest.mark.parametrize(
        ("grid", "cause"),
        [
            (Grid([(0, 1), (0, 1)], (3, 3)), "over level"),
            (50, "Grid"),
            (Grid([(90, 99)], [5]), "Widen"),
        ],
    )
    def test_unsuitable_grids_are_refused(self, grid, cause):
        with pytest.raises(InputError, match=cause):
            relaxation().density(grid)


class TestEnsemble:
    RATES = (0.4, 0.5, 0.9)

    @pytest.fixture
    def ensemble(self):
        return Ensemble([relaxation(k) for k in self.RATES])

    def test_the_velocity_has_the_members_mean_and_spread(self, ensemble):
        spread = np.std(self.RATES, ddof=1)
        assert ensemble.velocity(9) == pytest.approx(0.6)
        assert ensemble.parameters == pytest.approx({"k": 0.6})
        assert ensemble.velocity_spread(9) == pytest.approx(spread)
        expected = stats.t(2, 0.6, spread * np.sqrt(4 / 3)).interval(0.8)
        assert ensemble.velocity_interval(9, 0.8) == pytest.approx(expected)
        assert ensemble.velocity_interval(torch.ones(3))[0].dtype == torch.float32

    def test_paths_are_shared_among_the_members(self, ensemble):
        ends = ensemble.simulate(np.full(6, 11), [0, 1], noise=False)[-1]
        assert -np.log(ends - 10) == pytest.approx(np.repeat(self.RATES, 2), abs=1e-3)
        assert ensemble.simulate(11, [0, 1]).shape == (2,)
        assert ensemble.sample(2).shape == (2, 1)

    def test_the_summary_opens_with_the_verdict(self, ensemble):
        assert ensemble.summary().startswith("Every member of this ensemble of 3 simulates like")
        mixed = Ensemble([relaxation(), relaxation(verdict=FAILED)])
        assert not mixed.verified
        assert mixed.summary().startswith("FAILED: in this ensemble of 2, 1 member did not")

    def test_members_may_differ_in_their_velocity_and_their_doubts(self, tmp_path):
        network = model_of(sde_of(VELOCITIES["mlp"]()), undetermined=("current",))
        Ensemble([model_of(spiral()), model_of(spiral()), network]).save(tmp_path / "mixed.ckpt")
        mixed, point = load(tmp_path / "mixed.ckpt"), np.array([1.0, 0.0])
        mean = (2 * SPIRAL[:, 0].numpy() + network.velocity(point)) / 3
        assert mixed.velocity(point) == pytest.approx(mean)
        assert mixed.forecast([point], [0]).mean[0] == pytest.approx(point, abs=0.01)
        assert "A polynomial of degree 1: 2 members." in mixed.summary()
        assert mixed.summary().count("Flows along the density's contours") == 1

    def test_ensembles_join_into_one(self, ensemble):
        joined = Ensemble(part for part in (ensemble, relaxation(1.0)))
        assert [member.parameters["k"] for member in joined.members] == [*self.RATES, 1]

    @pytest.mark.parametrize(
        ("members", "cause"),
        [
            ([relaxation(), model_of(spiral())], "same coordinates"),
            ([relaxation(), relaxation(dated=True)], "days"),
            ([], "one or more fitted models"),
            (["model.ckpt"], "one or more fitted models"),
        ],
    )
    def test_members_that_do_not_go_together_are_refused(self, members, cause):
        with pytest.raises(InputError, match=cause):
            Ensemble(members)


def test_no_period_is_stated_unless_the_data_fixed_the_clock():
    assert "period of 6.25" in relaxation(period=6.25).summary()
    unclocked = relaxation(period=6.25, undetermined=("time_scale",))
    assert unclocked.period is None
    assert "6.25" not in unclocked.summary()
    assert "time scale is undetermined" in unclocked.summary()
