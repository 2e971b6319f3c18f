"""The options and results of `fit`, on targets with a known evidence and known moments."""

import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import proxymix as pxm
from benchmarks import problems
from benchmarks.problems import multimodal


@pytest.fixture(scope="module")
def banana():
    return pxm.fit(pxm.targets.banana(), rng=0)


def evaluate_banana_grid():
    """Return a grid over the banana, its log-density there, and the area of a cell."""
    x = np.stack(np.meshgrid(np.arange(-6, 6, 0.05), np.arange(-6, 22, 0.05)), -1).reshape(-1, 2)
    return x, stats.norm.logpdf([x[:, 0], x[:, 1] - (x[:, 0] ** 2 - 1) / 2]).sum(axis=0), 0.05**2


def compute_true_kl(g):
    x, log_f, cell_area = evaluate_banana_grid()
    return cell_area * np.exp(log_f) @ (log_f - g.logpdf(x))


def make_target(problem, **keywords):
    periodic = problem.periodic or None
    return pxm.Target.posterior(
        problem.log_likelihood, problem.prior, periodic=periodic, vectorized=True, **keywords
    )


def record_batches(target):
    """Return a copy of `target`, and the list to which it appends each batch."""
    batches = []

    def log_density(x):
        batches.append(x.copy())
        return target.function(x)

    return pxm.Target(log_density, target.dim, vectorized=True), batches


def log_one_observation(x):
    return stats.norm.logpdf(1.5, x[:, 0], 0.5)


def test_banana_fit_is_accurate_within_evaluation_limit(banana):
    assert banana.converged
    assert banana.n_evals < 3300
    assert compute_true_kl(banana.mixture) < 0.004
    assert abs(banana.kl.forward - compute_true_kl(banana.mixture)) < 3 * banana.kl.forward_se
    assert abs(banana.evidence.log_z) < 3 * banana.evidence.se
    assert banana.evidence.ess >= 2000
    assert banana.n_modes == 1


def test_kl_does_not_increase_with_component_count(banana):
    fits = [banana.resize(size) for size in range(1, 9)]
    kls = [compute_true_kl(fit.mixture) for fit in fits]
    assert [fit.mixture.n_components for fit in fits] == list(range(1, 9))
    assert kls[0] == pytest.approx(0.202733, abs=0.001)
    assert kls[3] < 0.0101
    assert np.diff(kls).max() < 0.0005
    assert {(fit.evidence, fit.n_evals) for fit in fits} == {(banana.evidence, banana.n_evals)}


def test_reported_divergences_match_quadrature(banana):
    fit = banana.resize(1)
    x, log_f, cell_area = evaluate_banana_grid()
    log_g = fit.mixture.logpdf(x)
    assert fit.kl.forward == pytest.approx(compute_true_kl(fit.mixture), abs=3 * fit.kl.forward_se)
    reverse = cell_area * np.exp(log_g) @ (log_g - log_f)
    assert fit.kl.reverse == pytest.approx(reverse, abs=3 * fit.kl.reverse_se)
    hellinger = 1 - cell_area * np.exp((log_f + log_g) / 2).sum()
    assert fit.kl.hellinger == pytest.approx(hellinger, abs=3 * fit.kl.hellinger_se)


def test_reverse_objective_minimizes_reverse_kl():
    fit = pxm.fit(pxm.targets.banana(), 1, objective="reverse", rng=0)
    np.testing.assert_allclose(fit.mixture.mean(), [0, -0.190983], atol=0.01)
    np.testing.assert_allclose(fit.mixture.cov(), np.diag([0.618034, 1]), atol=0.01)
    assert fit.kl.reverse == pytest.approx(0.145114, abs=3 * fit.kl.reverse_se)


def test_refine_repeats_no_evaluation():
    target, batches = record_batches(pxm.targets.banana())
    first = pxm.fit(target, rng=0)
    earlier = {row.tobytes() for batch in batches for row in batch}
    assert first.n_evals == sum(map(len, batches))
    batches.clear()
    second = first.refine(tol=0.0005)
    assert second.n_evals == first.n_evals + sum(map(len, batches))
    assert not earlier & {row.tobytes() for batch in batches for row in batch}
    assert abs(second.evidence.log_z) < 3 * second.evidence.se <= 0.0015
    assert second.trace[: len(first.trace)] == first.trace


@pytest.mark.parametrize("name", ["banana2", "bod", "eight_schools", "modes10"])
@pytest.mark.parametrize("budget", [100, 250, 600])
def test_small_budget_is_respected_and_flagged(name, budget):
    with pytest.warns(pxm.ProxymixWarning):
        fit = pxm.fit(make_target(problems.get_problem(name)), 2, max_evals=budget, rng=0)
    assert fit.n_evals <= budget
    assert not fit.converged
    assert fit.mixture.quality.flagged
    assert np.isfinite([fit.evidence.log_z, fit.kl.forward, fit.kl.forward_se]).all()
    assert "refine" in fit.summary()


@pytest.mark.parametrize("name", ["banana2", "student5", "logistic6"])
def test_600_evaluations_suffice_for_smooth_posterior(name):
    problem = problems.get_problem(name)
    with pytest.warns(pxm.FitWarning):
        evidence = pxm.fit(make_target(problem), 1, max_evals=600, rng=0).evidence
    assert abs(evidence.log_z - problem.log_z) < min(0.05, 3 * evidence.se)


@pytest.mark.parametrize(
    "name",
    ["bod", "donut2", "eggbox2", "student5", "eight_schools", "funnel10", "loggamma10", "banana20"],
)
def test_fit_matches_benchmark_evidence_and_moments(name):
    problem = problems.get_problem(name)
    fit = pxm.fit(make_target(problem), rng=0)
    assert fit.converged
    assert abs(fit.evidence.log_z - problem.log_z) < 3 * fit.evidence.se + 0.001
    for summary in fit.draws, fit.mixture:
        assert (np.abs(summary.mean() - problem.mean) < 0.15 * problem.sd).all()
        np.testing.assert_allclose(np.sqrt(summary.cov().diagonal()), problem.sd, rtol=0.15)


@pytest.mark.parametrize("seed", range(8))
def test_each_mode_of_random_target_gets_its_mass(seed):
    problem = multimodal.make_problem(seed)
    fit = pxm.fit(make_target(problem), 1, rng=seed)
    masses = problem.estimate_masses(fit.draws.points, fit.draws.weights)
    np.testing.assert_allclose(masses, problem.masses, rtol=0.25)
    assert abs(fit.evidence.log_z - problem.log_z) < 4 * fit.evidence.se + 0.01


def test_gradient_replaces_finite_differences():
    problem = problems.make_logistic(12)
    without = pxm.fit(make_target(problem), 1, rng=0)
    fit = pxm.fit(make_target(problem, grad=problem.grad), 1, rng=0)
    assert fit.n_gradients > 0
    assert fit.trace[0].n_evals < 0.8 * without.trace[0].n_evals
    assert abs(fit.evidence.log_z - problem.log_z) < 3 * fit.evidence.se + 0.003


def test_fit_is_equivariant_under_scale_and_shift():
    scale, shift = np.array([1e-8, 1e8]), np.array([1e-4, -3e9])
    log_banana = pxm.targets.banana().function
    transformed = pxm.Target(lambda x: log_banana((x - shift) / scale), 2, vectorized=True)
    fit = pxm.fit(transformed, rng=0)
    assert abs(fit.evidence.log_z) < 3 * fit.evidence.se + 0.001
    assert compute_true_kl(fit.mixture.affine(np.diag(1 / scale), -shift / scale)) < 0.005


def test_earlier_fit_serves_as_prior():
    first = pxm.fit(
        pxm.Target.posterior(log_one_observation, [stats.norm(0, 2)], vectorized=True), rng=0
    )
    second = pxm.fit(pxm.Target.posterior(log_one_observation, first, vectorized=True), rng=1)
    joint_log_z = stats.multivariate_normal([0, 0], 4 + 0.25 * np.eye(2)).logpdf([1.5, 1.5])
    assert first.draws.points.shape[1] == 1
    assert first.evidence.log_z + second.evidence.log_z == pytest.approx(joint_log_z, abs=0.01)


@pytest.mark.parametrize(
    "proposal",
    [
        pxm.GaussianMixture([1.0], [[7.0, 7.0]], [1e-4 * np.eye(2)]),
        stats.multivariate_t([7.0, 7.0], 1e-4 * np.eye(2), df=5),
    ],
)
def test_proposal_locates_narrow_mode(proposal):
    def log_likelihood(x):
        wide, narrow = stats.norm.logpdf(x).sum(axis=1), stats.norm.logpdf(x, 7, 0.002).sum(axis=1)
        return np.logaddexp(wide, narrow)

    target = pxm.Target.posterior(log_likelihood, [stats.uniform(-10, 20)] * 2, vectorized=True)
    fit = pxm.fit(target, proposal=proposal, rng=0)
    assert fit.evidence.log_z == pytest.approx(np.log(2 / 400), abs=0.01)
    assert fit.n_modes == 2


def test_mass_outside_the_bounds_is_reported():
    target = pxm.Target(lambda x: -x[:, 0], bounds=[(0, None)], vectorized=True)
    fit = pxm.fit(target, 1, rng=0)
    assert fit.outside == pytest.approx(fit.mixture.cdf([0.0])[0], abs=0.002)
    assert fit.outside == pytest.approx(stats.norm.cdf(-1), abs=0.02)
    assert pxm.fit(target, rng=0).outside < 0.02
    assert fit.draws.points.min() > 0


def test_tail_probabilities_come_from_the_draws():
    def log_density(x):
        return 12 * special.log_expit(x[:, 0]) + special.log_expit(-x[:, 0])

    def compute_density(x):
        return np.exp(log_density(np.array([[x]])))[0]

    expected = (
        integrate.quad(compute_density, -20, 0.3)[0] / integrate.quad(compute_density, -20, 60)[0]
    )
    fit = pxm.fit(pxm.Target(log_density, 1, vectorized=True), 1, min_ess=20_000, rng=0)
    value, se = fit.draws.expectation(lambda x: x[:, 0] < 0.3)
    assert abs(value - expected) < 3 * se < expected
    assert fit.mixture.cdf([0.3])[0] > 5 * expected
    assert fit.draws.expectation(lambda x: x[:, 0] < -1e9) == (0.0, 1 / fit.draws.ess)


def test_ensemble_interval_covers_functional(banana):
    interval = banana.resize(1).ensemble(100, rng=0).interval(lambda g: g.cov()[1, 1], level=0.99)
    assert interval.low < 1.5 < interval.high < interval.low + 0.5


def test_resampled_draws_are_shuffled():
    g = pxm.GaussianMixture([0.5, 0.5], [[-10.0], [10.0]], [[[1.0]], [[1.0]]])
    target = pxm.Target(g.logpdf, bounds=[(-20, 20)], vectorized=True)
    draws = pxm.fit(target, rng=0).draws.resample(10_000, rng=0)
    counts = (draws > 0).reshape(50, 200).sum(axis=1)
    assert 70 <= counts.min() <= counts.max() <= 130


def test_wrong_declared_log_z_warns():
    target = pxm.Target(lambda x: -x @ x / 2, 2, log_z=0)
    with pytest.warns(pxm.FitWarning, match="declares log Z = 0"):
        assert pxm.fit(target, rng=0).evidence.log_z == pytest.approx(np.log(2 * np.pi), abs=0.005)


def test_saved_and_pickled_fits_round_trip(banana, tmp_path):
    pxm.save(banana, tmp_path / "fit.json")
    for copy in pxm.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(banana)):
        assert copy.summary() == banana.summary()
        assert (copy.trace, copy.sizes, copy.kl) == (banana.trace, banana.sizes, banana.kl)
        np.testing.assert_array_equal(copy.draws.points, banana.draws.points)
        with pytest.raises(ValueError, match="no longer has its target"):
            copy.refine(tol=0.001)


def test_progress_is_shown_only_when_requested(capsys):
    pxm.fit(pxm.targets.banana(), 1, rng=0)
    assert not capsys.readouterr().err
    pxm.fit(pxm.targets.banana(), 1, rng=0, progress=True)
    assert "evaluations" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": 0}, "`tol`"),
        ({"max_evals": 10}, "`max_evals`"),
        ({"search": 2}, "`search`"),
        ({"n_components": 0}, "`n_components`"),
        ({"objective": "both"}, "`objective`"),
        ({"proposal": stats.multivariate_normal(np.zeros(3))}, "3 coordinates"),
        ({"weights": [1.0]}, "no option `weights`"),
    ],
)
def test_invalid_option_is_named_in_error(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pxm.fit(pxm.targets.banana(), **options)


def test_plain_function_raises_with_target_hint():
    with pytest.raises(TypeError, match=r"Target\(function, dim\)"):
        pxm.fit(lambda x: 0.0)


def test_gaussian_posterior_is_recovered():
    fit = pxm.fit(
        pxm.Target.posterior(log_one_observation, [stats.norm(0, 2)], vectorized=True), rng=0
    )
    assert fit.evidence.log_z == pytest.approx(stats.norm.logpdf(1.5, 0, np.sqrt(4.25)), abs=0.002)
    assert fit.mixture.n_components == 1
    np.testing.assert_allclose(fit.mixture.mean(), 1.5 * 4 / 4.25, rtol=0.002)
    np.testing.assert_allclose(fit.mixture.cov(), 1 / 4.25, rtol=0.004)


def test_reverse_objective_selects_one_mode():
    g = pxm.GaussianMixture([0.5, 0.5], [[-5.0], [5.0]], [[[1.0]], [[1.0]]])
    fit = pxm.fit(pxm.Target(g.logpdf, 1, vectorized=True), 1, objective="reverse", rng=0)
    assert abs(fit.mixture.mean()[0]) == pytest.approx(5, abs=0.05)
    assert fit.kl.reverse == pytest.approx(np.log(2), abs=0.03)
