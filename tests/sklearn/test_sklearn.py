"""The scikit-learn class, against scikit-learn's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture as SklearnMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import proxymix as pxm
from proxymix.sklearn import GaussianMixture, MixtureImputer
from tests.helpers.sample_tables import sample_zero_inflated

FORMS = ["full", "diag", "tied", "spherical"]
IRIS = load_iris().data
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


@pytest.mark.filterwarnings("ignore::proxymix.FitWarning")
@pytest.mark.parametrize("keywords", [{}, {"n_components": 2, "covariance_type": "diag"}])
def test_scikit_learns_checks_pass(keywords):
    results = check_estimator(GaussianMixture(**keywords), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_parameters_match_scikit_learn():
    assert GaussianMixture().get_params() == {**SklearnMixture().get_params(), "reg_covar": None}


@pytest.mark.parametrize("form", FORMS)
def test_given_start_takes_the_steps_of_scikit_learn(form):
    pilot = SklearnMixture(3, covariance_type=form, random_state=0).fit(IRIS[::3])
    start = {
        f"{name}_init": getattr(pilot, f"{name}_") for name in ("weights", "means", "precisions")
    }
    actual, expected = (
        estimator_class(
            3, covariance_type=form, reg_covar=0.01, tol=1e-5, random_state=0, **start
        ).fit(IRIS)
        for estimator_class in (GaussianMixture, SklearnMixture)
    )
    for name in [*ATTRIBUTES, "n_iter_", "converged_", "lower_bound_", "lower_bounds_"]:
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-6, strict=True)
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(actual, name)(IRIS), getattr(expected, name)(IRIS), atol=1e-6)
    assert_allclose(actual.sample(9)[0], expected.sample(9)[0], atol=1e-6)


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_each_init_params_finds_the_maximum(start):
    model = GaussianMixture(2, init_params=start, n_init=4, tol=1e-7, max_iter=500, random_state=0)
    assert model.fit(IRIS).score(IRIS) == pytest.approx(
        SklearnMixture(2, random_state=0).fit(IRIS).score(IRIS), abs=1e-5
    )


def test_tight_tolerance_is_met():
    x = pxm.targets.mixture().sample(1000, 0)
    actual, expected = (
        estimator_class(3, tol=1e-11, max_iter=999, random_state=0).fit(x)
        for estimator_class in (GaussianMixture, SklearnMixture)
    )
    assert_allclose(np.sort(actual.weights_), np.sort(expected.weights_), atol=1e-4)


def test_warm_start_continues_the_fit():
    model = GaussianMixture(3, max_iter=1, warm_start=True, init_params="k-means++", random_state=0)
    with pytest.warns(ConvergenceWarning):
        bounds = [model.fit(IRIS).lower_bound_ for _ in range(3)]
    assert bounds[0] < bounds[1] < bounds[2]


def test_weights_act_as_repeats():
    counts = 2 * np.random.default_rng(0).integers(0, 4, len(IRIS))
    weighted = GaussianMixture(3, random_state=0).fit(IRIS, sample_weight=counts)
    repeated = GaussianMixture(3, random_state=0).fit(IRIS.repeat(counts, axis=0))
    assert_allclose(weighted.covariances_, repeated.covariances_)
    assert weighted.score(IRIS, sample_weight=counts) == pytest.approx(
        repeated.score(IRIS.repeat(counts, axis=0))
    )


def test_ridge_is_absolute_only_when_it_is_passed():
    x = 1e-9 * np.arange(-2, 3)[:, None]
    assert_allclose(GaussianMixture().fit(x).covariances_, 2e-18, rtol=1e-5)
    assert_allclose(GaussianMixture(reg_covar=1e-6).fit(x).covariances_, 1e-6)


def test_single_precision_and_names_are_kept():
    frame = load_iris(as_frame=True).data.astype(np.float32)
    model = GaussianMixture(3, random_state=0).fit(frame)
    assert {getattr(model, name).dtype for name in ATTRIBUTES} == {np.dtype(np.float32)}
    assert model.mixture_.names == tuple(frame.columns)
    assert_allclose(model.mixture_.logpdf(frame), model.score_samples(frame), atol=1e-5)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_mixture_of_a_single_precision_fit_can_be_sampled(size):
    g = GaussianMixture(size, covariance_type="tied", random_state=0).fit(np.float32(IRIS)).mixture_
    assert g.weights.sum() == pytest.approx(1, abs=1e-15)
    assert_allclose(g.sample(20_000, rng=0).mean(axis=0), IRIS.mean(axis=0), atol=0.05)


def test_assigned_attributes_are_used():
    actual, expected = GaussianMixture(2).fit(IRIS), SklearnMixture(2, random_state=0).fit(IRIS)
    actual.weights_, actual.means_ = expected.weights_, expected.means_
    actual.precisions_cholesky_ = np.linalg.cholesky(expected.precisions_)
    assert_allclose(actual.score_samples(IRIS), expected.score_samples(IRIS))


def test_more_components_than_distinct_rows_is_flagged():
    x = np.repeat([[0.0, 0], [1, 0], [0, 1]], 100, axis=0)
    with pytest.warns(pxm.FitWarning, match="collapsed"):
        model = GaussianMixture(5, random_state=0).fit(x)
    masses = [model.weights_[np.isclose(model.means_, row).all(axis=1)].sum() for row in x[::100]]
    assert_allclose(masses, 1 / 3)
    assert model.weights_.min() > 0.01


def test_estimator_works_in_a_pipeline_and_a_grid_search():
    x = pxm.GaussianMixture([0.5, 0.5], [[0, 0], [9, 9]], 2 * [np.eye(2)]).sample(200, 0)
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=KFold(3)).fit(x)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}
    assert_array_equal(search.predict(x) == search.predict([[9, 9]]), x[:, 0] > 4.5)


@pytest.mark.parametrize("estimator_class", [GaussianMixture, MixtureImputer])
def test_mixture_carries_the_quality_flag(estimator_class):
    x = np.random.default_rng(0).normal(size=(100, 2))
    quality = estimator_class(1).fit(x).mixture_.quality
    assert (quality.converged, quality.flagged, quality.ess) == (True, False, 100)
    with pytest.warns(pxm.FitWarning, match="collapsed"):
        g = estimator_class(2, random_state=0).fit(np.r_[x, [[1e6, 1e6]]]).mixture_
    assert g.marginal(0).quality.flagged


def test_point_mass_gets_its_own_component_or_a_warning():
    x = sample_zero_inflated((2000, 1))
    g = GaussianMixture(3, random_state=0).fit(x).mixture_
    assert g.cdf(1e-3) - g.cdf(-1e-3) == pytest.approx(np.mean(x == 0), abs=0.005)
    assert not g.quality.flagged
    with pytest.warns(pxm.FitWarning, match="point mass"):
        GaussianMixture(3, covariance_type="tied", random_state=0).fit(x)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"precisions_init": [[[2, 1], [0, 2]]] * 2}, "symmetric"),
        ({"precisions_init": [[2, 1], [0, 2]], "covariance_type": "tied"}, "symmetric"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "positive-definite"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "positive"),
        ({"weights_init": [0.5, 0.6]}, "normalized"),
        ({"means_init": [[0, 0]]}, "shape"),
        ({"means_init": [[0, 0], [0, np.nan]]}, "NaN"),
    ],
)
@pytest.mark.parametrize("estimator_class", [GaussianMixture, SklearnMixture])
def test_invalid_start_is_rejected_as_by_scikit_learn(estimator_class, parameters, message):
    with pytest.raises(ValueError, match=message):
        estimator_class(2, **parameters).fit(IRIS[:, :2])
