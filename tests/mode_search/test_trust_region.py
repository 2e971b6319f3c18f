"""The quadratic regression, and the search that uses it."""

import numpy as np
from scipy import stats

from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._mode_search.quadratic_model import fit_quadratic
from proxymix._mode_search.trust_region import EvaluatedPoints, search_by_trust_region
from proxymix._numerics.bounds import Box


def test_regression_recovers_an_exact_quadratic():
    rng = np.random.default_rng(0)
    z, gradient, root = rng.normal(size=(30, 4)), rng.normal(size=4), rng.normal(size=(4, 4))
    model = fit_quadratic(z, z @ gradient - np.square(z @ root).sum(axis=1) / 2, 1.0)
    np.testing.assert_allclose(model.gradient, gradient, atol=1e-5)
    np.testing.assert_allclose(model.curvature, root @ root.T, atol=1e-5)


def test_search_finds_an_ill_conditioned_gaussian_in_few_evaluations():
    axes = stats.ortho_group.rvs(6, random_state=0) * np.geomspace(1e-3, 0.3, 6)
    normal, box = stats.multivariate_normal(np.linspace(-1, 1, 6), axes @ axes.T), Box.unbounded(6)
    domain = SearchDomain(box, np.zeros(6), np.ones(6), box)
    objective = Objective(domain, lambda x: np.atleast_1d(normal.logpdf(x)))
    points = EvaluatedPoints(objective, np.zeros((1, 6)), objective(np.zeros((1, 6))))
    *_, laplace = search_by_trust_region(points, np.full(6, 0.1), np.random.default_rng(0))
    assert abs(laplace.log_mass) < 0.2
    assert len(points.x) < 3 * 28  # 28 values determine a quadratic
