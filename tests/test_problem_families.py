"""The reference values of the simulated problem families, against independent calculations."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from benchmarks import trust
from benchmarks.problems import applications, planets, quadrature, simulation
from benchmarks.problems.families import FAMILIES


def compute_dense_log_marginal(data, basis):
    return stats.multivariate_normal.logpdf(data, cov=np.eye(len(data)) + basis.T @ basis)


def test_log_marginal_matches_dense_normal():
    data, *basis = np.random.default_rng(0).normal(size=(4, 7))
    expected = compute_dense_log_marginal(data, np.array(basis))
    assert quadrature.compute_log_marginal(data, *basis) == pytest.approx(expected)


@pytest.mark.parametrize(("source_count", "vector_count"), [(2, 2), (3, 1)])
def test_source_integral_matches_enumeration(source_count, vector_count):
    rng = np.random.default_rng(0)
    data, background = rng.normal(size=(2, 7))
    templates = rng.normal(size=(vector_count, 4, 7))
    values = [
        compute_dense_log_marginal(data, np.vstack([background, *templates[:, cells]]))
        for cells in itertools.product(range(4), repeat=source_count)
    ]
    log_z = quadrature.integrate_sources(data, background, templates, source_count)
    assert log_z == pytest.approx(special.logsumexp(values) - np.log(len(values)))


def test_adaptive_and_sampled_integrals_match_narrow_normal():
    mode = stats.multivariate_normal([0.3, -1], 1e-4 * np.array([[1, 0.8], [0.8, 1]]))
    log_z = quadrature.integrate_adaptively(mode.logpdf, [stats.norm()] * 2, [60, 60], 5)
    assert log_z == pytest.approx(
        stats.multivariate_normal.logpdf(mode.mean, cov=mode.cov + np.eye(2)), abs=1e-5
    )
    rng = np.random.default_rng(0)
    log_z, se = quadrature.integrate_mode(mode.logpdf, mode.mean + 0.02, np.full(2, 0.02), rng)
    assert abs(log_z) < 4 * se < 0.005


def test_bingham_series_matches_kummer_function():
    slopes = np.array([0.01, 1, 200])
    values = applications.compute_log_bingham_mean(np.array([3.0, 3, 1, 1, 1]), slopes)
    assert_allclose(values, slopes + np.log(special.hyp1f1(1, 2.5, 2 * slopes)))


def test_orbit_basis_matches_true_anomaly():
    anomaly, eccentricity = np.linspace(-3, 3, 50), np.array([[0], [0.5], [0.99]])
    times = 5 + (anomaly - eccentricity * np.sin(anomaly)) / (2 * np.pi)
    stretch = np.sqrt((1 + eccentricity) / (1 - eccentricity))
    true_anomaly = 2 * np.arctan(stretch * np.tan(anomaly / 2))
    expected = [np.cos(true_anomaly) + eccentricity, -np.sin(true_anomaly)]
    assert_allclose(planets.compute_orbit_basis(times, 1, eccentricity, 0), expected, atol=1e-9)


def test_shuffle_keeps_each_parameter_with_its_prior():
    prior = [stats.norm(index) for index in range(5)]
    problem = simulation.make_problem(prior, lambda x: x @ 10 ** np.arange(5), 0, periodic=[2])
    shuffled = simulation.shuffle_parameters(problem, 0)
    means = np.array([[marginal.mean() for marginal in shuffled.prior]])
    assert means.tolist() != [[0, 1, 2, 3, 4]]
    assert shuffled.log_likelihood(means) == 43210
    assert means[0, shuffled.periodic] == 2


@pytest.mark.parametrize("name", FAMILIES)
def test_family_has_finite_likelihood_over_its_prior(name):
    problem, rng = FAMILIES[name](0), np.random.default_rng(0)
    x = np.column_stack([marginal.rvs(50, random_state=rng) for marginal in problem.prior])
    values = problem.log_likelihood(x)
    assert values.shape == (50,)
    assert np.isfinite([*values, problem.log_z]).all()
    assert problem.log_z_se < 0.005


def test_trust_row_counts_outcomes_and_excludes_unfinished_errors():
    columns = {
        "outcome": ["right", "wrong", "unfinished"],
        "error": [0.0, -1.0, np.nan],
        "covered": [True, False, False],
    }
    results = pd.DataFrame(columns).assign(evaluations=1000, cpu=0.3, likelihood_cpu=0.1)
    expected = "name 1 1 0 1 1,000 200 50% -0.5000 ± 0.5000"
    assert " ".join(trust.format_row("name", results).split()) == expected
