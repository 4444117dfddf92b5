import math
from itertools import product

import pytest
import torch
from planted import model_of, move, normal, sde_of
from torch.distributions import MultivariateNormal

from invmeas import Equations, Polynomial
from invmeas.dynamics import flatten
from invmeas.training.evidence import Choice, Gaussian
from invmeas.training.identifiability import inseparable
from invmeas.training.sparsity import Pruning


def regression(design, observed, variance=10.0):
    """The posterior and the prior of least squares with unit noise."""
    prior = variance * torch.eye(design.shape[1], dtype=torch.float64)
    covariance = (design.T @ design + prior.inverse()).inverse()
    return Gaussian(covariance @ design.T @ observed, covariance), Gaussian(0 * prior[0], prior)


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_has_the_largest_marginal_likelihood_of_all_subsets(seed):
    design = normal(40, 6, seed=seed) + 2 * normal(40, 1, seed=9)
    observed = design[:, 0] - 0.7 * design[:, 2] + normal(40, seed=seed + 20)

    def evidence(kept):
        columns = design[:, list(kept)]
        law = MultivariateNormal(0 * observed, torch.eye(40) + 10 * columns @ columns.T)
        return float(law.log_prob(observed)) - sum(kept)

    sums, costs = torch.zeros(6, dtype=torch.long), torch.ones(6, dtype=torch.float64)
    choice = Choice(*regression(design, observed), sums, costs).improve()
    best = max(filter(any, product([False, True], repeat=6)), key=evidence)
    assert tuple(choice.kept.tolist()) == best
    assert choice.log_evidence == pytest.approx(evidence(best) - evidence([True] * 6))
    refitted, _ = regression(design[:, choice.kept], observed)
    torch.testing.assert_close(vars(choice.posterior[choice.kept]), vars(refitted))


def test_a_doubtful_term_widens_the_errors_by_its_probability():
    mean, variances = torch.tensor([[5.0, 0.25], [0.01, 0.01]], dtype=torch.float64)
    twice = torch.eye(2, dtype=torch.float64).repeat(2, 1)
    laws = (
        Gaussian(mean, variances.diag()).mapped(twice),
        Gaussian(0 * mean, 100 * variances.diag()),
    )
    choice = Choice(*laws, torch.zeros(2, dtype=torch.long), 0 * mean + 1).improve()
    odds = math.exp(2.5**2 / 2 - 1) / 10
    assert choice.kept.tolist() == [True, False]
    assert float(choice.scatter()[1, 1]) == pytest.approx(
        odds / (1 + odds) * (0.25**2 + 0.01), 1e-5
    )


def chosen(field, centre, scale, seed):
    """A cubic regressed on noisy values of the `field`, with the errors of its choice alone."""
    sde = sde_of(Polynomial(3), centre, scale, names=("x", "y")).requires_grad_(False)
    points = normal(2000, 2, seed=seed)
    observed = torch.stack(field(*sde.space.restore(points).T), 1) / sde.space.scale
    observed += normal(2000, 2, seed=seed + 50)
    laws = [regression(sde.velocity.monomials(points), column)[0] for column in observed.T]
    vector = flatten(sde)
    vector[sde.blocks["velocity"]] = torch.stack([law.mean for law in laws], 1).flatten()
    matrix = torch.kron(laws[0].matrix.contiguous(), torch.eye(2))
    pruning = Pruning(move(sde, vector), sde.blocks.embed(matrix, "velocity"))
    sde = pruning.lean()
    sde.velocity.confinement = None
    return model_of(sde, covariance=pruning.doubt())


def terms_of(model):
    return {name for name in model.parameters if name.startswith("d")}


@pytest.mark.parametrize("seed", range(3))
def test_the_model_keeps_just_the_terms_of_the_law_in_the_users_coordinates(seed):
    model = chosen(lambda x, y: (x - x * y, x * x * y - 3 * y), (2.1, 3.3), (0.7, 0.9), seed)
    assert terms_of(model) == {"dx/dt: x", "dx/dt: x y", "dy/dt: y", "dy/dt: x^2 y"}


def test_the_origin_moves_to_the_data_where_the_law_is_simpler_about_it():
    model = chosen(lambda x, y: (x - 7 - (x - 7) ** 3, x - 7 - y), (7.1, 0.2), (0.9, 1), 0)
    assert terms_of(model) == {"dx/dt: (x - 7)", "dx/dt: (x - 7)^3", "dy/dt: (x - 7)", "dy/dt: y"}
    # The root is known as well as a shift of x is: by the mean square of the field's slope.
    x = 7.1 + 0.9 * normal(2000, 2)[:, 0] - 7
    slopes = torch.stack([(1 - 3 * x**2) / 0.9, torch.ones_like(x)])
    error = slopes.square().sum() ** -0.5
    assert error < model.velocity_spread([7, 0])[0] < 4 * error


def test_constants_that_only_act_together_are_named():
    law = Equations(["a*b*x - (c + d + e)*x^3 + f + 0*g"], dict.fromkeys("abcdefg", 1.5))
    sde = sde_of(law, (0,), (1,))
    slopes = sde.blocks.spread(sde.slopes(normal(1000, 1))[:, 0], "log_rate", "velocity")
    covariance = (slopes.T @ slopes + torch.eye(len(sde.blocks)) / 100).inverse()
    assert inseparable(sde, covariance) == [["a", "b"], ["c", "d", "e"], ["g"]]
