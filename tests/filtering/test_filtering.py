"""The filter and the end-of-sample test, against reference values and the operators."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from proxymix.filtering import Linear, end_of_sample_test, filter_series
from tests.helpers.random_mixtures import generators, random_covariance, random_mixture

PRIOR = pxm.GaussianMixture([1], [0], [2], names=["level"])
DYNAMICS, SENSOR = Linear(0.9, 0.3, 0.1), Linear(1, 0.5)
OUTLIERS = Linear(1, pxm.GaussianMixture([0.9, 0.1], [0, 0], [0.5, 9]))
Y = [0.5, -0.2, 1.1, 0.7, 1.4, 4]


@pytest.mark.parametrize(
    ("measurement", "expected", "size"),
    [
        (SENSOR, (2.53376144, 0.2508225995, -11.21215354), 1),
        (OUTLIERS, (1.702318181, 0.8152179814, -10.64059469), 64),
    ],
)
def test_filter_matches_reference_values(measurement, expected, size):
    result = filter_series(PRIOR, Y, DYNAMICS, measurement)
    actual = result.means[-1, 0], result.sds[-1, 0] ** 2, result.log_likelihood
    assert_allclose(actual, expected, rtol=1e-9)
    assert (result.mixture().n_components, result.mixture().names) == (size, ("level",))


@given(generators, st.integers(1, 3), st.integers(1, 2))
def test_time_varying_model_with_missing_values_matches_operators(rng, dim, m):
    transitions = [
        (rng.normal(size=(dim, dim)), random_mixture(rng, dim, 2), 0.3) for _ in range(4)
    ]
    measurements = [(rng.normal(size=(m, dim)), random_mixture(rng, m, 2), -0.2) for _ in range(4)]
    prior, y = random_mixture(rng, dim), rng.normal(size=(2, 4, m))
    y[rng.random(y.shape) < 0.3] = np.nan
    model = [Linear(*transition) for transition in transitions], lambda t: Linear(*measurements[t])
    batch, single = filter_series(prior, y, *model, 3), filter_series(prior, y[1], *model, 3)
    g, log_likelihood = prior, 0.0
    for t, ((A, Q, b), (C, R, d)) in enumerate(zip(transitions, measurements, strict=True)):
        g, observed = g.affine(A, b, Q), np.flatnonzero(~np.isnan(y[1, t]))
        if len(observed):
            update = g.observe(C[observed], y[1, t, observed], R.marginal(observed), d)
            g, log_likelihood = update.mixture, log_likelihood + update.log_z
        g = g.reduce(3)
        assert_allclose([single.means[t], batch.means[1, t]], [g.mean()] * 2, atol=1e-9)
        assert_allclose([single.covariances[t], batch.covariances[1, t]], [g.cov()] * 2, atol=1e-9)
    assert_allclose([single.log_likelihood, batch.log_likelihood[1]], log_likelihood, atol=1e-9)
    assert_allclose(batch.mixture(series=1).logpdf(g.means), g.logpdf(g.means))


def test_likelihood_equals_joint_normal_density():
    rng = np.random.default_rng(0)
    A, C, Q = 0.5 * rng.normal(size=(3, 3)), rng.normal(size=3), np.diag([1.0, 0, 0])
    state, y = [random_covariance(rng, 3)], rng.normal(size=30)
    for _ in y:
        state.append(A @ state[-1] @ A.T + Q)
    joint = 0.4 * np.eye(30)
    for s, t in zip(*np.triu_indices(30), strict=True):
        joint[t, s] += C @ np.linalg.matrix_power(A, t - s) @ state[s + 1] @ C
    prior = pxm.GaussianMixture([1], [np.zeros(3)], state[:1])
    expected = stats.multivariate_normal(cov=joint + np.tril(joint, -1).T).logpdf(y)
    assert_allclose(filter_series(prior, y, Linear(A, Q), Linear(C, 0.4)).log_likelihood, expected)


def test_noiseless_observations_give_autoregression_likelihood():
    result = filter_series(PRIOR, Y, DYNAMICS, Linear(1, None))
    expected = stats.norm.logpdf(Y[1:], 0.9 * np.array(Y[:-1]) + 0.1, 0.3**0.5)
    assert_allclose(result.log_densities[1:], expected)
    assert_allclose(result.means[:, 0], Y)
    with pytest.raises(ValueError, match="no density"):
        result.mixture()
    forecast = filter_series(PRIOR, [*Y, np.nan], DYNAMICS, Linear(1, None)).mixture()
    assert_allclose([forecast.mean().item(), forecast.cov().item()], [3.7, 0.3])


def test_batch_matches_separate_series():
    y = 3 * np.random.default_rng(0).normal(size=(1101, 6, 1))
    batch = filter_series(PRIOR, y, DYNAMICS, OUTLIERS, 16)
    for i in 0, 551, 1100:
        assert_allclose(batch.means[i], filter_series(PRIOR, y[i], DYNAMICS, OUTLIERS, 16).means)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_filter_is_invariant_to_scale_and_shift(scale):
    def run_filter(unit, origin):
        noise = pxm.GaussianMixture([0.9, 0.1], [0, 0], [unit**2, 25 * unit**2])
        prior = pxm.GaussianMixture([1], [origin], [unit**2])
        y = origin + unit * np.array(Y)
        return filter_series(prior, y, Linear(1, unit**2), Linear(1, noise), 4)

    reference, rescaled = run_filter(1, 0), run_filter(scale, 1e8 * scale)
    assert_allclose(rescaled.means / scale - 1e8, reference.means, atol=1e-6)
    assert_allclose(rescaled.sds / scale, reference.sds, rtol=1e-6)


def test_diffuse_prior_gives_least_squares_fit():
    prior = pxm.GaussianMixture([1], [[0, 0]], [1e16 * np.eye(2)])
    result = filter_series(prior, Y, Linear([[1, 1], [0, 1]], 0), Linear([1, 0], 1))
    assert_allclose(result.means[-1], np.polyfit(np.arange(-5, 1), Y, 1)[::-1], rtol=1e-6)


@pytest.mark.parametrize("series", [1, 2])
def test_state_variance_underflow_keeps_likelihood(series):
    result = filter_series(PRIOR, np.ones((series, 400, 1)), Linear(0.1, 0), OUTLIERS, 2)
    assert_allclose(
        result.log_densities[:, -1], np.log(stats.norm.pdf(1, 0, [0.5**0.5, 3]) @ [0.9, 0.1])
    )


def test_filter_resumes_from_last_mixture_and_forecasts():
    first = filter_series(PRIOR, Y[:4], DYNAMICS, OUTLIERS, 4)
    rest = filter_series(first.mixture(), [*Y[4:], np.nan], DYNAMICS, OUTLIERS, 4)
    assert_allclose(rest.means[:2], filter_series(PRIOR, Y, DYNAMICS, OUTLIERS, 4).means[4:])
    assert_allclose(rest.means[2], 0.9 * rest.means[1] + 0.1)


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 2],
        np.ma.masked_equal([1, -999, 2], -999),
        pd.Series([1, pd.NA, 2]),
        pd.DataFrame({"y": pd.array([1, None, 2], dtype="Int64")}),
    ],
)
def test_missing_value_markers_are_equivalent(y):
    expected = filter_series(PRIOR, [1, np.nan, 2], DYNAMICS, SENSOR).means
    assert_allclose(filter_series(PRIOR, y, DYNAMICS, SENSOR).means, expected)


def test_extreme_observation_is_used_with_warning():
    with pytest.warns(pxm.PriorConflictWarning, match="at step 1 is"):
        result = filter_series(PRIOR, [0, -9999], DYNAMICS, OUTLIERS, 2)
    assert result.means[1, 0] < -500


def test_end_of_sample_matches_reference_values():
    known = end_of_sample_test(PRIOR, Y, DYNAMICS, SENSOR, method="chi2")
    assert_allclose([known.statistic, known.p_value], [8.627810986, 0.003310691661], rtol=1e-9)
    assert end_of_sample_test(PRIOR, Y, DYNAMICS, SENSOR, method="andrews").p_value == 1 / 6


@pytest.mark.parametrize(("method", "sd"), [("chi2", 1), ("f", 3), ("andrews", 3)])
def test_end_of_sample_has_nominal_size_for_vector_observations(method, sd):
    y = sd * np.random.default_rng(0).normal(size=(3000, 104, 2)) + 5
    model = Linear(0, 0), Linear([[0], [0]], 1, 5)
    p_values = end_of_sample_test(PRIOR, y, *model, window=3, method=method).p_value
    assert 0.035 < np.mean(p_values <= 0.05) < 0.07


INVALID_CALLS = {
    "pass `max_components`": lambda: filter_series(PRIOR, np.ones(2000), DYNAMICS, OUTLIERS),
    "limit is 500,000,000": lambda: filter_series(PRIOR, np.ones(50), DYNAMICS, OUTLIERS, 10**12),
    "`max_components` must be": lambda: filter_series(PRIOR, Y, DYNAMICS, SENSOR, 0),
    "covariance of full rank": lambda: filter_series(PRIOR, Y, OUTLIERS, Linear(1, 0), 2),
    "step 1 has no finite": lambda: filter_series(PRIOR, Y, Linear(1, 0), Linear(1, 0)),
    "step 0 has no finite": lambda: filter_series(PRIOR, [1e200], DYNAMICS, SENSOR),
    "a batch has shape": lambda: filter_series(PRIOR, np.ones((3, 50)), DYNAMICS, SENSOR),
    "at least one observation": lambda: filter_series(PRIOR, [], DYNAMICS, SENSOR),
    "use NaN": lambda: filter_series(PRIOR, [np.inf], DYNAMICS, SENSOR),
    "`prior` has dimension 1": lambda: filter_series(PRIOR, Y, Linear(np.eye(2), 1), SENSOR),
    "has 2 steps, but `y` has 6": lambda: filter_series(PRIOR, Y, [DYNAMICS] * 2, SENSOR),
    "must be a `Linear`": lambda: filter_series(PRIOR, Y, (0.9, 0.3), SENSOR),
    "expected a GaussianMixture": lambda: filter_series(0.0, Y, DYNAMICS, SENSOR),
    "one `Linear` for each step": lambda: Linear(np.ones((6, 1, 1)), 1),
    "negative variance": lambda: Linear(1, -1),
    "pass the index `series`": lambda: filter_series(
        PRIOR, np.ones((2, 3, 1)), DYNAMICS, SENSOR
    ).mixture(),
    "one component each": lambda: end_of_sample_test(PRIOR, Y, DYNAMICS, OUTLIERS),
    "requires a complete series": lambda: end_of_sample_test(
        PRIOR, [1, np.nan, 2], DYNAMICS, SENSOR
    ),
    "at most 3": lambda: end_of_sample_test(PRIOR, Y, DYNAMICS, SENSOR, window=4, method="andrews"),
    "`method` must be one of": lambda: end_of_sample_test(PRIOR, Y, DYNAMICS, SENSOR, method="t"),
    "`n_estimated` must be less": lambda: end_of_sample_test(
        PRIOR, Y, DYNAMICS, SENSOR, n_estimated=5
    ),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_arguments_raise(message):
    with pytest.raises((ValueError, TypeError), match=message):
        INVALID_CALLS[message]()
