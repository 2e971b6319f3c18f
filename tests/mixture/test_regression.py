"""Conditionals for many rows at once, against `condition` and SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import proxymix as pxm
from proxymix._mixture import Quality
from tests.helpers.random_mixtures import generators, random_mixture, scipy_log_terms

G = random_mixture(np.random.default_rng(0), 4, 3, names=["a", "b", "c", "d"])


@given(generators, st.integers(1, 3), st.integers(1, 2))
def test_each_statistic_matches_the_conditional_of_its_row(rng, inputs, outputs):
    g = random_mixture(rng, inputs + outputs)
    dims = rng.permutation(g.dim)[:inputs]
    r, x, y = g.regression(dims), 3 * rng.normal(size=(2, inputs)), rng.normal(size=(2, outputs))
    levels, rows = [1e-12, 0.4, 0.999], r.given(x)
    quantiles = r.quantile(levels, x)
    for i in range(2):
        expected = g.condition(dims, x[i])
        assert_allclose(r.mean(x)[i], expected.mean(), atol=1e-10)
        assert_allclose(r.cov(x)[i], expected.cov(), atol=1e-10)
        assert_allclose(r.logpdf(y, x)[i], expected.logpdf(y[i : i + 1])[0])
        assert_allclose(rows.weights[:, i], expected.weights)
        assert_allclose(rows.means[:, :, i], expected.means, atol=1e-10)
        assert_allclose(rows.residuals.covariances, expected.covariances)
        for j in range(outputs):
            assert_allclose(r.cdf(y, x)[i, j], expected.marginal(j).cdf(y[i, j]))
            assert_allclose(expected.marginal(j).cdf(quantiles[:, i, j]), levels)


def test_logpdf_matches_scipy_across_blocks():
    points = G.sample(40_000, 0)
    joint, inputs = (
        scipy_log_terms(G, points),
        scipy_log_terms(G.marginal([2, 0]), points[:, [2, 0]]),
    )
    actual = G.regression([2, 0]).logpdf(points[:, [1, 3]], points[:, [2, 0]])
    assert_allclose(actual, logsumexp(joint, axis=0) - logsumexp(inputs, axis=0), atol=1e-9)


def test_samples_complete_the_joint_distribution():
    x = G.marginal(["a", "b"]).sample(40_000, 1)
    points = np.hstack([x, G.regression(["a", "b"]).sample(x, 2)])
    for direction in np.random.default_rng(3).normal(size=(4, 4)):
        assert stats.kstest(points @ direction, G.affine(direction).cdf).pvalue > 0.001


def test_regression_is_invariant_to_scale_and_shift():
    scales, x = np.array([1e-8, 1e8, 1, 1e5]), G.sample(5000, 0)[:, :2]
    transformed = G.affine(np.diag(scales), 1e8 * scales).regression([0, 1])
    r, transformed_x = G.regression([0, 1]), (x + 1e8) * scales[:2]
    assert_allclose(transformed.mean(transformed_x) / scales[2:] - 1e8, r.mean(x), atol=1e-5)
    assert_allclose(
        transformed.cov(transformed_x) / np.outer(scales[2:], scales[2:]), r.cov(x), atol=1e-5
    )


def test_result_shapes_follow_input_shapes():
    r, x = G.regression("a"), np.linspace(-1, 1, 5)
    assert r.mean(x).shape == r.sample(x).shape == r.quantile(0.5, x).shape == (5, 3)
    assert r.mean(0.5).shape == r.sample(0.5).shape == r.quantile(0.5, 0.5).shape == (3,)
    assert r.logpdf(np.zeros(3), x).shape == r.logpdf(np.zeros((5, 3)), 0.5).shape == (5,)
    assert isinstance(r.logpdf(np.zeros(3), 0.5), float)
    assert r.cov([]).shape == (0, 3, 3)
    assert r.sample([]).shape == r.quantile(0.5, []).shape == (0, 3)
    r = G.marginal(["a", "b"]).regression("a")
    assert_allclose(r.logpdf(x, x[:, None]), r.logpdf(x[:, None], x))


def test_data_frame_is_matched_by_name():
    points = G.sample(5, 0)
    frame = pd.DataFrame(points, columns=G.names)[["d", "b", "a", "c"]]
    r = G.regression(["c", "a"])
    assert (r.input_names, r.output_names) == (("c", "a"), ("b", "d"))
    assert_allclose(r.logpdf(frame, frame), r.logpdf(points[:, [1, 3]], points[:, [2, 0]]))


def test_fitted_mixture_warns_in_its_extreme_tail():
    fitted = pxm.GaussianMixture.from_components(
        G.components, None, Quality("samples", True, False)
    )
    with pytest.warns(pxm.PriorConflictWarning, match="Row 1 of `X`"):
        means = fitted.regression(0).mean([0, 500])
    assert_allclose(means[1], G.condition(0, 500).mean())


INVALID_CALLS = {
    "every coordinate": lambda: G.regression([0, 1, 2, 3]),
    r"`X` has shape \(5, 3\)": lambda: G.regression([0, 1]).mean(np.zeros((5, 3))),
    "`X` contains NaN": lambda: G.regression(0).mean([np.nan]),
    "`X` contains an infinite": lambda: G.regression(0).mean([np.inf]),
    "overflows; check the units": lambda: G.regression(0).mean([1e200]),
    "`Y` has 2 rows and `X` has 3": lambda: G.regression(0).logpdf(np.zeros((2, 3)), [1, 2, 3]),
    "strictly between": lambda: G.regression(0).quantile(95, [0]),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_with_the_cause(message):
    with pytest.raises(ValueError, match=message):
        INVALID_CALLS[message]()
