"""The reference results of the benchmark problems, against independent calculations."""

import numpy as np
import pytest
from scipy import special, stats

from benchmarks import problems
from benchmarks.problems import multimodal

WITH_DRAWS = [name for name in problems.NAMES if not name.startswith(("logistic", "plane"))]


def sample_prior(problem, log2_n):
    cube = stats.qmc.Sobol(problem.dim, rng=0).random_base2(log2_n)
    return np.column_stack([p.ppf(u) for p, u in zip(problem.prior, cube.T, strict=True)])


@pytest.mark.parametrize("name", WITH_DRAWS)
def test_draws_have_reference_moments(name):
    problem = problems.get_problem(name)
    x = problem.draw(40_000, np.random.default_rng(0))
    assert x.shape == (40_000, problem.dim)
    assert np.all(np.abs(x.mean(axis=0) - problem.mean) < 0.025 * problem.sd)
    np.testing.assert_allclose(x.std(axis=0), problem.sd, rtol=0.05)


@pytest.mark.parametrize("name", WITH_DRAWS)
def test_draws_satisfy_stein_identity(name):
    """The derivative of log p along x − mean averages −dim, away from the bounds."""
    problem = problems.get_problem(name)
    x = problem.draw(10_000, np.random.default_rng(0))
    low, high = np.transpose([p.support() for p in problem.prior])

    def compute_field(x):  # vanishes at the bounds
        taper = np.tanh((x - low) / problem.sd) * np.tanh((high - x) / problem.sd)
        return 1e-6 * (x - problem.mean) * taper

    step = compute_field(x)
    divergence = ((compute_field(x + 1e-6 * problem.sd) - step) / (1e-6 * problem.sd)).sum(axis=1)
    terms = problem.log_posterior(x + step) - problem.log_posterior(x) + divergence
    assert abs(terms.mean()) < 4 * stats.sem(terms)


@pytest.mark.parametrize(
    ("name", "log_z", "tolerance"),
    [("eggbox2", 235.856, 1e-3), ("bod", -16.208155, 1e-4), ("eight_schools", -31.311347, 1e-5)],
)
def test_evidence_matches_reference_values(name, log_z, tolerance):
    assert problems.get_problem(name).log_z == pytest.approx(log_z, abs=tolerance)


@pytest.mark.parametrize(
    "problem",
    [
        lambda: problems.synthetic.make_banana(2, 1.0),
        lambda: problems.synthetic.make_shells(3, [-3.5, 3.5], 2, 0.2, 7),
        lambda: problems.synthetic.make_gaussians(2, [3, 1], 3, 0.3, seed=0),
        lambda: problems.synthetic.make_funnel(2, 1.0),
        lambda: problems.synthetic.make_loggamma(2),
        lambda: problems.synthetic.make_rosenbrock(2),
        lambda: problems.synthetic.make_student(2, 4),
        lambda: problems.get_problem("eight_schools"),
        lambda: problems.make_logistic(2),
    ],
)
def test_evidence_and_mean_match_prior_average(problem):
    problem = problem()
    x = sample_prior(problem, 18)
    values = problem.log_likelihood(x)
    assert special.logsumexp(values) - np.log(len(x)) == pytest.approx(problem.log_z, abs=0.01)
    assert np.all(np.abs(special.softmax(values) @ x - problem.mean) < 0.02 * problem.sd)


def test_logistic_gradient_matches_differences():
    problem = problems.get_problem("logistic6")
    x, step = problem.mean + problem.sd, 1e-5 * np.eye(6)
    differences = (problem.log_likelihood(x + step) - problem.log_likelihood(x - step)) / 2e-5
    np.testing.assert_allclose(problem.grad(x[None])[0], differences, rtol=1e-6)


def list_low_dimensional_seeds(max_dim, n):
    return [seed for seed in range(200) if multimodal.get_dim(seed) <= max_dim][:n]


@pytest.mark.parametrize("seed", list_low_dimensional_seeds(2, 5))
def test_generated_references_match_prior_average(seed):
    problem = multimodal.make_problem(seed)
    x = sample_prior(problem, 18)
    terms = problem.log_terms(x)
    masses = np.exp(terms - problem.log_z).mean(axis=0)
    weights = special.softmax(special.logsumexp(terms, axis=1))
    np.testing.assert_allclose(masses, problem.masses, rtol=0.03)
    np.testing.assert_allclose(problem.estimate_masses(x, weights), problem.masses, rtol=0.03)
    np.testing.assert_allclose(np.bincount(terms.argmax(axis=1)) / len(x), problem.basins, rtol=0.1)
    assert np.all(np.abs(weights @ x - problem.mean) < 0.03 * problem.sd)


@pytest.mark.parametrize("seed", range(8))
def test_generated_evidence_matches_importance_sampling(seed):
    """The proposal has a Student t on each basin's exact draws, and on each half of them."""
    problem, rng = multimodal.make_problem(seed), np.random.default_rng(seed)
    low, high = np.transpose([p.support() for p in problem.prior])
    u = (problem.draw(20_000, rng) - low) / (high - low)
    dominant = problem.log_terms(low + (high - low) * u).argmax(axis=1)
    subsets = []
    for subset in (u[dominant == k] for k in range(len(problem.masses))):
        widest = subset[:, subset.std(axis=0).argmax()]
        subsets += [subset, subset[widest > widest.mean()], subset[widest < widest.mean()]]
    proposals = [
        stats.multivariate_t(c.mean(axis=0), np.cov(c.T), 8) for c in subsets if len(c) > 100
    ]
    v = np.concatenate([proposal.rvs(1000, random_state=rng) for proposal in proposals])
    log_q = special.logsumexp(
        [proposal.logpdf(v) for proposal in proposals], axis=0, b=1 / len(proposals)
    )
    log_p = problem.log_posterior(low + (high - low) * v) + np.log(high - low).sum()
    ratios = np.exp(log_p - log_q)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.2
    assert np.all(np.abs(low + (high - low) * u.mean(axis=0) - problem.mean) < 0.05 * problem.sd)


def test_generated_target_is_within_band_and_reproducible():
    seed = list_low_dimensional_seeds(3, 1)[0]
    for band in [(0.01, 1), (0.001, 0.01)]:
        first, second = multimodal.make_problem(seed, band), multimodal.make_problem(seed, band)
        assert band[0] <= first.basins.min() < band[1]
        assert first.masses.min() >= 0.05
        assert first.dim == multimodal.get_dim(seed)
        assert (first.log_z, first.description) == (second.log_z, second.description)


def test_infeasible_band_raises():
    with pytest.raises(ValueError, match="band"):
        multimodal.make_problem(0, (0.3, 1))
