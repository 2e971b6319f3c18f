"""Pandas arguments are aligned by label, or rejected. Ordered arrays give the expected values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from proxymix.causal import fit_uplift
from proxymix.filtering import Linear
from proxymix.imputation import pool

NAMES, SENSORS = ["a", "b"], ["near", "far"]
MEAN, COV = pd.Series([1.0, -2.0], NAMES), pd.DataFrame([[1, 0.3], [0.3, 4]], NAMES, NAMES)
G = pxm.GaussianMixture([1], [MEAN.to_numpy()], [COV.to_numpy()], NAMES)
A = pd.DataFrame([[1.0, 2.0], [-3.0, 0.5]], SENSORS, NAMES)
Y, B, NOISE = (pd.Series(v, SENSORS) for v in ([0.5, -1.0], [1.0, 3.0], [0.1, 2.0]))


def reverse_labels(labelled):
    return labelled.iloc[::-1, ::-1] if labelled.ndim == 2 else labelled.iloc[::-1]


@pytest.fixture
def weighted_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=NAMES)
    return frame, np.exp(frame.a)


@pytest.mark.parametrize(
    "noise",
    [
        reverse_labels(NOISE),
        pd.DataFrame(np.diag(NOISE), SENSORS, SENSORS).iloc[::-1],
        pxm.GaussianMixture([1], [[0, 0]], [np.diag(NOISE)[::-1, ::-1]], SENSORS[::-1]),
    ],
    ids=["series", "frame", "mixture"],
)
def test_affine_map_is_aligned_by_label(noise):
    mean, covariance = A @ MEAN + B, A @ COV @ A.T + np.diag(NOISE)
    transformed = G.affine(A[NAMES[::-1]], reverse_labels(B), noise)
    assert_allclose(transformed.mean(), mean)
    assert_allclose(transformed.cov(), covariance)
    update = G.observe(A[NAMES[::-1]], reverse_labels(Y), noise, reverse_labels(B))
    assert update.log_z == pytest.approx(stats.multivariate_normal(mean, covariance).logpdf(Y))


def test_coefficient_row_and_direct_observation_are_aligned_by_name():
    assert G.affine(pd.Series({"b": 1, "a": 0})).mean() == pytest.approx(-2)
    posterior = G.observe(np.eye(2), pd.Series({"b": -1.0, "a": 2.0}), 1e-12).mixture
    assert_allclose(posterior.mean(), [2, -1], atol=1e-9)


def test_mixture_parameters_are_aligned_by_label():
    for g in (
        pxm.match_moments(MEAN, reverse_labels(COV), 2),
        pxm.GaussianMixture([1], [MEAN], [reverse_labels(COV)]),
        pxm.GaussianMixture([1], reverse_labels(MEAN).to_frame().T, [reverse_labels(COV)], NAMES),
    ):
        assert_allclose(g.mean(), MEAN)
        assert_allclose(g.cov(), COV)
    g = pxm.GaussianMixture(pd.Series({"b": 0.25, "a": 0.75}), MEAN, pd.Series({"b": 4, "a": 1}))
    assert_allclose([g.weights, g.covariances.ravel()], [[0.75, 0.25], [1, 4]])


def test_weights_are_aligned_to_rows(weighted_frame):
    frame, weights = weighted_frame
    mean, ordered = np.average(frame, axis=0, weights=weights), frame.sort_values("b")
    g = pxm.fit(ordered, 1, weights=weights).mixture
    assert_allclose(g.mean(), mean)
    assert_allclose(pxm.fit(pxm.KDE(ordered, weights=weights), 1, rng=0).mixture.mean(), mean)
    limits = pxm.bootstrap(g, ordered, weights, rng=0).interval(lambda h: h.mean())
    assert_allclose((limits.low + limits.high) / 2, mean, atol=0.05)


def test_scales_are_aligned_to_columns(weighted_frame):
    frame, scales = weighted_frame[0], pd.Series({"b": 2.0, "a": 0.1})
    assert_allclose(pxm.KDE(frame, scales).bandwidth, [0.1, 2])
    critical = pxm.phase_scan(frame, scale=[0.1, 2]).critical_temperature
    assert pxm.phase_scan(frame, scale=scales).critical_temperature == critical


def test_regression_outputs_are_aligned_to_inputs(weighted_frame):
    frame = weighted_frame[0]
    conditional = stats.norm(-2 + 0.3 * (frame.a - 1), np.sqrt(4 - 0.09))
    actual = G.regression("a").logpdf(frame.b.sort_values(), frame[["a"]])
    assert_allclose(actual, conditional.logpdf(frame.b))


def test_policies_and_costs_are_aligned_to_rows():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=300), rng.integers(2, size=300)
    data = pd.DataFrame({"x": x, "t": t, "y": x * t + rng.normal(size=300)})
    ordered, cost = data.sort_values("y"), data.x.abs()
    uplift, by_position = fit_uplift(ordered, "y", "t", rng=0), ordered.x.to_numpy()
    expected = uplift.policy_value(by_position > 0, cost=np.abs(by_position)).value
    assert uplift.policy_value(data.x > 0, cost=cost).value == expected
    treat = uplift.effect(ordered).value > np.abs(by_position)
    assert (uplift.decide(ordered, cost=cost).treat == treat).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: G.affine(pd.Series({"a": 1, "const": 2})),
        lambda: G.observe(A, MEAN, 1.0),
        lambda: G.observe(A.to_numpy(), reverse_labels(MEAN), 1.0),
        lambda: pxm.fit(A, 1, weights=MEAN.abs()),
        lambda: pxm.fit(pd.concat([A, A]), 1, weights=reverse_labels(pd.concat([B, B]))),
        lambda: pool([MEAN, MEAN + 1], [NOISE, NOISE]),
        lambda: pxm.filter_series(G, [[0, 0]], Linear(reverse_labels(COV), 1), Linear(A, 1)),
        lambda: pxm.filter_series(G, reverse_labels(A.T), Linear(COV, 1), Linear(A, 1)),
    ],
)
def test_mismatched_labels_are_rejected(call):
    with pytest.raises(ValueError, match="by position"):
        call()
