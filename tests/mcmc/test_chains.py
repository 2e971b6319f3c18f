"""The evidence from MCMC draws, against closed forms."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

import proxymix as pxm
from benchmarks import bridge, problems

COUNTS = np.array([2, 0, 3, 1])
RATE_LOG_Z = np.log(2**3 * special.gamma(9) / special.gamma(3) / 6**9 / 12)
RATE = pxm.Target.posterior(
    lambda p: stats.poisson.logpmf(COUNTS, p["rate"][:, None]).sum(axis=1),
    {"rate": stats.gamma(3, scale=1 / 2)},
    vectorized=True,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def rates(rng):
    return rng.gamma(9, 1 / 6, 2000)


def compute_log_joint(rate):
    likelihood = stats.poisson.logpmf(COUNTS, rate[:, None]).sum(axis=1)
    return likelihood + stats.gamma.logpdf(rate, 3, scale=1 / 2)


def make_log_rate_target(jacobian=True):
    return pxm.Target(
        lambda u: compute_log_joint(np.exp(u[:, 0])) + jacobian * u[:, 0],
        names=["log(rate)"],
        vectorized=True,
    )


def make_normal_target(dim, **options):
    return pxm.Target(lambda x: -np.square(x).sum(axis=1) / 2, dim, vectorized=True, **options)


def sample_autoregressive_chains(rng, chains, steps, dim, coefficient):
    """Stationary AR(1) chains of a standard normal."""
    noise = rng.standard_normal((chains, steps, dim))
    noise[:, 1:] *= np.sqrt(1 - coefficient**2)
    return signal.lfilter([1], [1, -coefficient], noise, axis=1)


def assert_log_z_close(result, log_z, max_se=0.02):
    assert abs(result.log_z - log_z) <= 3 * result.se + 0.001
    assert result.se < max_se
    assert not result.flagged


def test_constants_dropped_from_stored_values_do_not_affect_log_z(rng):
    theta = rng.beta(9, 16, 2000)
    draws = pd.DataFrame({"lp__": 9 * np.log(theta) + 16 * np.log1p(-theta), "theta": theta})
    target = pxm.Target.posterior(
        lambda p: stats.binom.logpmf(7, 20, p["theta"]),
        {"theta": stats.beta(2, 3)},
        vectorized=True,
    )
    result = pxm.evidence_from_draws(draws, target, rng=rng)
    assert_log_z_close(result, stats.betabinom.logpmf(7, 20, 2, 3))


def test_log_z_is_invariant_to_reparameterization(rates):
    assert_log_z_close(pxm.evidence_from_draws(rates, RATE, rng=0), RATE_LOG_Z)
    assert_log_z_close(
        pxm.evidence_from_draws(np.log(rates), make_log_rate_target(), rng=0), RATE_LOG_Z
    )


def test_missing_jacobian_is_flagged_without_stored_values(rates):
    with pytest.warns(pxm.FitWarning, match="differs from `target`"):
        assert pxm.evidence_from_draws(np.log(rates), make_log_rate_target(False), rng=0).flagged


@pytest.mark.parametrize("fault", ["sign", "order", "jacobian"])
def test_stored_log_densities_that_disagree_are_flagged(rates, fault):
    correct = compute_log_joint(rates) + np.log(rates)
    stored = {"sign": -correct, "order": correct[::-1], "jacobian": compute_log_joint(rates)}[fault]
    with pytest.warns(pxm.FitWarning, match="stored with the draws"):
        result = pxm.evidence_from_draws(
            np.log(rates), make_log_rate_target(), log_density=stored, rng=0
        )
    assert result.flagged


@pytest.mark.parametrize(("repeats", "set_count"), [(1, 15), (10, 3)])
def test_standard_error_allows_for_autocorrelation(rng, repeats, set_count):
    scores = []
    for _ in range(set_count):
        chains = sample_autoregressive_chains(rng, 4, 5000, 5, 0.98).repeat(repeats, axis=1)
        result = pxm.evidence_from_draws(chains, make_normal_target(5), rng=rng)
        scores.append((result.log_z - 2.5 * np.log(2 * np.pi)) / result.se)
    low, high = stats.chi2.interval(0.999, set_count)
    assert low < np.sum(np.square(scores)) < high


def test_interleaved_walkers_and_shuffled_duplicates_count_as_correlated(rng):
    walkers = (
        sample_autoregressive_chains(rng, 32, 1000, 10, 0.98).transpose(1, 0, 2).reshape(-1, 10)
    )
    resampled = rng.permutation(rng.standard_normal((300, 10)).repeat(20, axis=0))
    for draws in (walkers, resampled):
        assert_log_z_close(
            pxm.evidence_from_draws(draws, make_normal_target(10), rng=rng), 5 * np.log(2 * np.pi)
        )


def test_standard_error_allows_for_unvisited_tails(rng):
    def log_density(x):
        return -(x[:, 0] ** 2 + ((x[:, 1] - x[:, 0] ** 2) / 0.3) ** 2) / 2

    steps = [np.zeros((24, 2))]
    for _ in range(2500):
        current, proposed = steps[-1], steps[-1] + 0.6 * rng.standard_normal((24, 2))
        accepted = np.log(rng.random(24)) < log_density(proposed) - log_density(current)
        steps.append(np.where(accepted[:, None], proposed, current))
    target = pxm.Target(log_density, 2, vectorized=True)
    for chains in np.split(np.stack(steps[200:], axis=1), 6):
        with warnings.catch_warnings(action="ignore", category=pxm.FitWarning):
            result = pxm.evidence_from_draws(chains, target, n=1000, rng=rng)
        assert result.flagged or abs(result.log_z - np.log(2 * np.pi * 0.3)) < 3 * result.se


def test_chains_with_wrong_mode_weights_are_flagged(rng):
    truth = pxm.GaussianMixture([0.9, 0.1], [-10, 10], [1, 1])
    chains = rng.standard_normal((4, 500)) + np.array([[-10], [10], [-10], [10]])
    with pytest.warns(pxm.FitWarning):
        result = pxm.evidence_from_draws(
            chains, pxm.Target(truth.logpdf, 1, vectorized=True), rng=0
        )
    assert result.flagged


def test_log_z_is_accurate_in_200_correlated_dimensions(rng):
    covariance = 0.9 ** np.abs(np.subtract.outer(*2 * [np.arange(200)]))
    truth = stats.multivariate_normal(np.ones(200), covariance)
    target = pxm.Target(lambda x: truth.logpdf(x) + 7, 200, vectorized=True)
    assert_log_z_close(
        pxm.evidence_from_draws(truth.rvs(4000, rng), target, rng=rng), 7, max_se=0.1
    )


def test_cross_fitting_leaves_no_bias(rng):
    """Even a contribution to the column scales would bias log Z by about dim / ESS."""
    chain_sets = [sample_autoregressive_chains(rng, 4, 250, 100, 0.8) for _ in range(4)]
    result = [
        pxm.evidence_from_draws(chains, make_normal_target(100), rng=rng) for chains in chain_sets
    ]
    assert abs(sum((each.log_z - 50 * np.log(2 * np.pi)) / each.se for each in result)) < 3 * 4**0.5


@pytest.mark.parametrize("name", ["donut2", "modes10"])
def test_error_is_under_half_that_of_gaussian_bridge(name, rng):
    problem = problems.get_problem(name)
    runs = pd.DataFrame(bridge.measure_errors(problem, seed) for seed in range(2))
    budget = runs["evaluations"].max()
    baselines = [
        bridge.estimate_by_gaussian_bridge(
            problem, problem.draw(bridge.DRAW_COUNT, rng), budget, rng
        )
        for _ in range(16)  # they are cheap, and two would not determine their error
    ]
    assert (runs["error"].abs() < 3 * runs["se"] + 0.001).all()
    assert np.mean(runs["error"] ** 2) < np.mean(np.subtract(baselines, problem.log_z) ** 2) / 4


def test_log_z_is_equivariant_to_scales_and_constants(rng):
    draws, scale = rng.standard_normal((600, 3)), np.array([1e-12, 1.0, 1e9])
    plain = pxm.evidence_from_draws(draws, make_normal_target(3), rng=1)
    target = pxm.Target(lambda x: -1e6 - np.square(x / scale).sum(axis=1) / 2, 3, vectorized=True)
    scaled = pxm.evidence_from_draws(draws * scale, target, rng=1)
    assert scaled.log_z - plain.log_z == pytest.approx(np.log(scale).sum() - 1e6, abs=1e-6)
    assert scaled.se == pytest.approx(plain.se, rel=1e-3)


def test_periodic_bounded_and_rounded_draws_give_log_z(rng):
    angles, waits = rng.vonmises(0.05, 2, 2000) % (2 * np.pi), rng.exponential(size=2000).round(3)
    waits[0] = 0
    target = pxm.Target(
        lambda x: 2 * np.cos(x[:, 0] - 0.05) - x[:, 1],
        bounds=[(0, 2 * np.pi), (0, None)],
        periodic=0,
        vectorized=True,
    )
    result = pxm.evidence_from_draws(np.c_[angles, waits], target, rng=rng)
    assert_log_z_close(result, np.log(2 * np.pi * special.i0(2)))


def test_named_draws_are_matched_by_name(rng):
    x = rng.standard_normal((300, 3)) * [1, 2, 3]
    names = ["mu", "theta[0]", "theta[1]"]
    target = pxm.Target(lambda x: -np.square(x / [1, 2, 3]).sum() / 2, names=names)
    frame = pd.DataFrame(x, columns=names).iloc[:, ::-1].assign(remark="fine")
    arrays = {"theta": x[:, 1:], "extra": x**2, "mu": x[:, 0]}
    expected = pxm.evidence_from_draws(x, target, n=500, rng=0)
    for draws in (x.reshape(3, 100, 3), frame, arrays, SimpleNamespace(posterior=arrays)):
        assert pxm.evidence_from_draws(draws, target, n=500, rng=0) == expected


def test_pool_gives_identical_result(rates):
    with ThreadPoolExecutor(2) as pool:
        result = pxm.evidence_from_draws(rates[:300], RATE, rng=0, pool=pool)
    assert result == pxm.evidence_from_draws(rates[:300], RATE, rng=0)


def test_checkpoint_reproduces_result_without_seed(rng, tmp_path):
    draws, path = rng.standard_normal((300, 1)), tmp_path / "run.npz"
    target = make_normal_target(1)
    first = pxm.evidence_from_draws(draws, target, rng=0, checkpoint=path)
    assert path.exists()
    assert pxm.evidence_from_draws(draws, target, checkpoint=path) == first


def test_prior_warning_flags_result(rates):
    target = make_log_rate_target()
    object.__setattr__(target, "prior_warnings", ("The prior integrates to 2.",))
    with pytest.warns(pxm.FitWarning, match="integrates to 2"):
        assert pxm.evidence_from_draws(np.log(rates), target, rng=0).flagged


def test_excessive_sample_count_is_refused(rates):
    with pytest.raises(ValueError, match=r"`n` is 1,000,000,000,000, and the limit"):
        pxm.evidence_from_draws(rates, RATE, n=10**12)


def test_draws_on_the_scale_of_a_targets_outputs_are_refused(rates):
    target = make_log_rate_target().with_outputs(np.exp, ["rate"])
    for draws in (rates, {"rate": rates}):
        with pytest.raises(ValueError, match="on the target's own coordinates"):
            pxm.evidence_from_draws(draws, target, rng=0)
    assert_log_z_close(pxm.evidence_from_draws(np.log(rates), target, rng=0), RATE_LOG_Z)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda x: x.T, r"shape \(2, 300\), expected \(n, 2\)"),
        (lambda x: x[:50].repeat(9, axis=0), "50 distinct rows"),
        (lambda x: np.where(x > 2, np.nan, x), "NaN"),
        (lambda x: x * [1, 0], r"columns \[1\] of `draws` are constant"),
        (lambda x: x[:, [0, 0]], "linearly dependent"),
        (lambda x: 10 * x, "outside the target's bounds"),
        (lambda x: {"a": x[:, 0], "c": x[:, 1]}, r"lacks the target's \['b'\]"),
    ],
)
def test_unusable_draws_are_refused(rng, corrupt, message):
    target = make_normal_target(2, names=["a", "b"], bounds={"b": (-9, 9)})
    with pytest.raises(ValueError, match=message):
        pxm.evidence_from_draws(corrupt(rng.standard_normal((300, 2))), target)


def test_mixture_of_draws_leads_fit_to_narrow_mode(rng):
    target = pxm.Target.posterior(
        lambda x: np.logaddexp(0, np.log(9) + stats.norm.logpdf(x[:, 0], 0.6173, 1e-7)),
        [stats.uniform()],
        vectorized=True,
    )
    start = pxm.fit(rng.normal(0.6173, 1e-7, 500), rng=rng)
    assert_log_z_close(pxm.fit(target, proposal=start, rng=rng).evidence, np.log(10))
