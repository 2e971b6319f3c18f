"""Shapes, names, immutability, the quality record and errors."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import proxymix as pxm
from proxymix._mixture import GaussianMixture, Quality
from tests.helpers.random_mixtures import random_mixture

G = random_mixture(np.random.default_rng(0), 3, 2, names=["a", "b", "c"])
UNIVARIATE = GaussianMixture([0.3, 0.7], [-1, 2], [0.25, 1.44])
EYE = np.eye(3)


def with_quality(g, quality):
    return GaussianMixture.from_components(g.components, g.names, quality)


def test_result_shapes_follow_input_shapes():
    assert G.logpdf(np.zeros((5, 3))).shape == UNIVARIATE.logpdf(np.zeros(5)).shape == (5,)
    assert (
        UNIVARIATE.cdf(np.zeros((5, 1))).shape == UNIVARIATE.quantile(np.full(5, 0.1)).shape == (5,)
    )
    assert G.pdf(np.zeros((4, 5, 3))).shape == (4, 5)
    assert isinstance(G.logpdf([0, 0, 0]), float)
    assert UNIVARIATE.sample(5, rng=0).shape == (5, 1)
    assert G.logpdf(G.sample(0)).shape == UNIVARIATE.quantile([]).shape == (0,)


def test_infinite_points_have_zero_density():
    assert_array_equal(G.logpdf([[np.inf, -np.inf, 0], [1e200, 1e200, 0]]), -np.inf)
    assert_array_equal(UNIVARIATE.cdf([-np.inf, np.inf]), [0, 1])


def test_equal_seeds_give_equal_samples():
    assert_array_equal(G.sample(4, rng=1), G.sample(4, rng=np.random.default_rng(1)))


@pytest.mark.parametrize("g", [G, G.marginal("a"), copy.deepcopy(G), pickle.loads(pickle.dumps(G))])
def test_mixtures_are_immutable(g):
    for array in g.weights, g.log_weights, g.means, g.covariances, g.components.factors:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(AttributeError):
        g.names = None


def test_constructor_copies_its_arrays():
    means = np.zeros((1, 3))
    g = GaussianMixture([1], means, [EYE])
    means += 1
    assert_array_equal(g.means, 0)


def test_canonical_order_is_by_weight_then_distance_from_the_origin():
    g = GaussianMixture([0.25, 0.25, 0.5], [1, -2, 0], [1, 2, 3]).canonical()
    assert_array_equal(g.means.ravel(), [0, -2, 1])
    assert_array_equal(g.covariances.ravel(), [3, 2, 1])


def test_names_follow_the_coordinates():
    assert G.marginal(["c", 0]).names == ("c", "a")
    assert G.condition("b", 0).names == ("a", "c")
    assert G.observe([1, 1, 1], 0, 1).mixture.names == G.names
    assert G.affine(EYE).names is None
    assert_array_equal(G.marginal("c").means, G.marginal(-1).means)


def test_named_mixtures_and_data_frames_are_matched_by_name():
    shuffled, x = G.marginal(["c", "a", "b"]), G.sample(5, rng=0)
    assert_allclose(G.product(shuffled).log_z, G.product(G).log_z)
    assert_allclose(G.convolve(shuffled).mean(), 2 * G.mean())
    assert_allclose(pxm.mix([G, shuffled]).logpdf(x), G.logpdf(x))
    assert_allclose(shuffled.logpdf(pd.DataFrame(x, columns=G.names)), G.logpdf(x))


def test_data_frame_row_is_matched_by_name():
    (point,) = G.sample(1, rng=0)
    row = pd.Series(point, index=G.names)[["c", "a", "b"]]
    normals = map(stats.multivariate_normal, G.means, G.covariances, strict=True)
    assert_allclose(G.pdf(row), G.weights @ [normal.pdf(point) for normal in normals])
    expected = G.condition([0, 2], point[[0, 2]]).mean()
    assert_allclose(G.condition(["a", "c"], row).mean(), expected)
    assert_allclose(G.regression(["a", "c"]).mean(row), expected)
    with pytest.raises(ValueError, match=r"lacks the labels \['a'\]"):
        G.logpdf(row.rename({"a": "z"}))


def test_labelled_series_is_many_points_in_one_dimension():
    univariate = G.marginal("a")
    assert_allclose(univariate.cdf(pd.Series({"a": 0.0, "z": 1.0})), univariate.cdf([0, 1]))


def test_convolve_matches_disjoint_names_by_position():
    total = G.marginal("a").convolve(G.marginal("b"))
    assert total.names is None
    assert_allclose(total.mean(), G.mean()[:2].sum())


def test_operators_propagate_quality():
    g = with_quality(G, Quality("density", converged=True, flagged=False, kl=0.01))
    result = g.condition("a", 0).affine(np.eye(2)).marginal(0).canonical().quality
    assert result == Quality(
        "density", True, False, kl=0.01, provenance=("condition", "affine", "marginal")
    )
    assert G.marginal(0).quality is None


@pytest.mark.parametrize(
    "combine",
    [
        lambda g, h: g.product(h).mixture,
        lambda g, h: g.convolve(h),
        lambda g, h: g.affine(EYE, noise=h),
        lambda g, h: g.observe(EYE, np.zeros(3), h).mixture,
        lambda g, h: pxm.mix([G, g, h]),
    ],
)
def test_combining_keeps_the_worst_quality(combine):
    g = with_quality(G, Quality("density", True, False, ess=100.0, kl=0.01, kl_se=0.2))
    h = with_quality(G, Quality("samples", False, True, ess=900.0, kl=0.5, outside=0.1))
    worst = combine(g, h).quality
    assert worst == combine(h, g).quality
    assert worst == Quality("density+samples", False, True, 100.0, 0.5, 0.2, 0.1, worst.provenance)


def test_conditioning_a_fit_in_its_extreme_tail_warns():
    with pytest.warns(pxm.PriorConflictWarning, match="`values`"):
        with_quality(G, Quality("density", True, False)).condition("a", 1000)


LARGE = GaussianMixture(np.full(10_000, 1e-4), np.zeros(10_000), np.ones(10_000))
INVALID_CALLS = {
    "`weights` sum to 0.9": lambda: GaussianMixture([0.5, 0.4], [0, 1], [1, 1]),
    "`weights` must be positive": lambda: GaussianMixture([1.5, -0.5], [0, 1], [1, 1]),
    "`weights` contains NaN": lambda: GaussianMixture([np.nan], [0], [1]),
    "`means` has shape": lambda: GaussianMixture([1], [0, 0], [np.eye(2)]),
    "`means` must be an array of real": lambda: GaussianMixture([1], [1j], [1]),
    "`covariances` has shape": lambda: GaussianMixture([1], [[0, 0]], [EYE]),
    "`covariances` contains an infinite": lambda: GaussianMixture([1], [0], [np.inf]),
    r"`covariances\[1\]` is not positive": lambda: GaussianMixture([0.5, 0.5], [0, 1], [1, 0]),
    "must be symmetric": lambda: GaussianMixture([1], [[0, 0, 0]], [1e-20 * np.tri(3)]),
    "`names` must be 3 different": lambda: G.rename(["a", "a", "b"]),
    r"\(5, 2\), but its points must have dimension 3": lambda: G.logpdf(np.zeros((5, 2))),
    "`x` contains NaN": lambda: G.logpdf([0, 0, np.nan]),
    "lacks the columns": lambda: G.logpdf(pd.DataFrame({"a": [0], "b": [0], "z": [0]})),
    "`n` must be a whole number": lambda: G.sample(2.5),
    "limit is 166,666,666 in dimension 3": lambda: G.sample(10**12),
    "limit is 500,000,000 in dimension 1": lambda: UNIVARIATE.sample(np.int64(2**62)),
    "take a `marginal` first": lambda: G.cdf(0),
    "strictly between": lambda: UNIVARIATE.quantile([0.5, 1]),
    "no coordinate 'z'": lambda: G.marginal("z"),
    "indices run from 0 to 2": lambda: G.marginal([3]),
    "none twice": lambda: G.marginal(["a", 0]),
    "must hold indices or names": lambda: G.marginal([True, False]),
    "has no order": lambda: G.marginal({"a", "b"}),
    "leave one free": lambda: G.condition([0, 1, 2], [0, 0, 0]),
    "`values` has shape": lambda: G.condition([0, 1], [0]),
    "`A` has shape": lambda: G.affine([[1, 1]]),
    "`b` has shape": lambda: G.affine(EYE, [1, 1]),
    "has no density, because": lambda: G.affine([[0.1, 0.2, 0.3], [0.3, 0.6, 0.9]]),
    "`noise` has shape": lambda: G.affine(EYE, noise=[1, 1]),
    "`noise` has dimension 1": lambda: G.affine(EYE, noise=UNIVARIATE),
    "negative variance": lambda: G.affine(EYE, noise=[1, 1, -1e-30]),
    "use `condition`": lambda: G.observe([1, 0, 0], 0, 0),
    "`y` contains NaN": lambda: G.observe([1, 0, 0], np.nan, 1),
    "check the units": lambda: G.observe([1, 0, 0], 1e200, 1),
    "dimensions 3 and 1 differ": lambda: G.product(UNIVARIATE),
    "`rename` one mixture": lambda: G.marginal("a").product(G.marginal("b")),
    "take its `.mixture`": lambda: G.convolve(G.product(G)),
    "`mixtures` is empty": lambda: pxm.mix([]),
    "`weights` has shape": lambda: pxm.mix([G, G], [1]),
    "limit in this dimension is 25,000,000": lambda: LARGE.convolve(LARGE),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_with_the_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        INVALID_CALLS[message]()
