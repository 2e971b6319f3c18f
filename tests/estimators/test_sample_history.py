"""The estimator of log Z, with fixed proposals and a standard normal target."""

import numpy as np
import pytest
from scipy import stats

from proxymix._estimators.sample_history import MAX_BATCHES, Batch, SampleHistory
from tests.helpers.posteriors import log_normal

LOG_Z, RUN_COUNT = 3.0, 400


def log_target(x):
    return LOG_Z + log_normal(x[:, 0], 0, 1)


def make_normal_sampler(mean, sd, low=-np.inf):
    """Return a function that draws a batch from a normal, and rejects the samples below `low`."""

    def logpdf(x):
        return log_normal(x[:, 0], mean, sd)

    def sample_batch(size, rng):
        x = rng.normal(mean, sd, (size, 1))
        x = x[x[:, 0] > low]
        return Batch(logpdf, len(x), len(x), size), x

    return sample_batch


def make_history(samplers, rng, size=300, log_f=log_target):
    (batch, x), *others = (sample_batch(size, rng) for sample_batch in samplers)
    history = SampleHistory.from_batch(batch, x, log_f(x))
    for batch, x in others:
        history = history.add(batch, x, log_f(x))
    return history


WIDE, SHIFTED, NARROW = (make_normal_sampler(*each) for each in [(0, 3), (0.7, 1.3), (1, 0.3)])
TRUNCATED = make_normal_sampler(-0.3, 1.2, low=0)


@pytest.mark.parametrize(
    ("samplers", "log_z"),
    [
        ([WIDE], LOG_Z),
        ([NARROW, WIDE, SHIFTED], LOG_Z),
        ([WIDE, SHIFTED, SHIFTED], LOG_Z),
        ([TRUNCATED], LOG_Z - np.log(2)),
        ([make_normal_sampler(1, 3, low=0), TRUNCATED, TRUNCATED], LOG_Z - np.log(2)),
    ],
    ids=["single", "three proposals", "repeated", "truncated", "truncated and repeated"],
)
def test_estimate_is_unbiased_and_its_error_is_calibrated(samplers, log_z):
    rng = np.random.default_rng(0)
    estimates, errors = np.array([make_history(samplers, rng).estimate for _ in range(RUN_COUNT)]).T
    ratios = np.exp(estimates - log_z)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)
    assert np.mean(np.abs(estimates - log_z) < 2 * errors) > 0.91  # 95%, less 4 standard errors
    assert 0.85 < np.median(errors) / estimates.std() < 1.4


def test_error_covers_mass_that_only_earlier_batch_reached():
    def log_two_modes(x):
        return np.logaddexp(log_normal(x[:, 0], 0, 1), log_normal(x[:, 0], 12, 1) - np.log(4))

    rng, samplers = np.random.default_rng(0), [make_normal_sampler(6, 8), SHIFTED]
    history = make_history(samplers, rng, 4000, log_two_modes)
    log_z, se = history.estimate
    assert history.uncovered_mass == pytest.approx(0.2, abs=0.04)
    assert abs(log_z - np.log(1.25)) < 2 * se


def test_weights_follow_balance_heuristic():
    history = make_history([WIDE, NARROW, NARROW], np.random.default_rng(0))
    x = history.x[:, 0]
    ratios = stats.norm.pdf(x) / (300 * stats.norm.pdf(x, 0, 3) + 600 * stats.norm.pdf(x, 1, 0.3))
    assert history.sizes.tolist() == [300, 600]
    np.testing.assert_allclose(history.weights, ratios / ratios.sum())
    assert history.pooled_log_z == pytest.approx(LOG_Z + np.log(ratios.sum()))


def test_history_beyond_batch_limit_keeps_first_and_latest_batches():
    samplers = [make_normal_sampler(index, 1) for index in range(MAX_BATCHES + 2)]
    history = make_history(samplers, np.random.default_rng(0))
    means = np.array([0, *range(3, MAX_BATCHES + 2)])
    np.testing.assert_allclose(history.x.reshape(MAX_BATCHES, -1).mean(axis=1), means, atol=0.3)
    np.testing.assert_allclose(
        history.log_densities, stats.norm.logpdf(history.x.T, means[:, None])
    )


def test_batch_without_mass_gives_infinite_error():
    def log_half_normal(x):
        return np.where(x[:, 0] > 0, log_target(x), -np.inf)

    samplers = [WIDE, make_normal_sampler(-20, 1)]
    with np.errstate(all="ignore"):
        log_z, se = make_history(samplers, np.random.default_rng(0), 300, log_half_normal).estimate
    assert np.isfinite(log_z)
    assert se == np.inf


def test_hold_out_takes_test_set_from_last_batch_only():
    history = make_history([WIDE, SHIFTED], np.random.default_rng(0), size=2000)
    training, test = history.hold_out()
    np.testing.assert_array_equal(np.vstack([training.x, test.x]), history.x)
    assert [batch.logpdf for batch in test.batches] == [history.batches[-1].logpdf]


def test_change_of_variables_keeps_weights_and_estimate():
    history = make_history([WIDE, SHIFTED], np.random.default_rng(0))
    mapped = history.map_to(np.exp(history.x), history.x[:, 0])
    np.testing.assert_allclose(mapped.log_f, LOG_Z + stats.lognorm.logpdf(mapped.x[:, 0], 1))
    np.testing.assert_allclose(mapped.weights, history.weights)
    assert mapped.estimate == pytest.approx(history.estimate)
