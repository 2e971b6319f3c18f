"""Derived values and log-likelihoods equal the user's function at every reported draw."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm
from proxymix._evaluation.evaluator import Evaluator

PRIOR = {"a": stats.norm(), "b": stats.norm()}
QUICK = {"rng": 0, "tol": 0.05, "min_ess": 200}
NAMES = ["first", "product"]


def compute_log_likelihood(p):
    return -2 * (p["a"] - 0.5) ** 2 - (p["b"] - p["a"]) ** 2


def return_dict(p):
    return compute_log_likelihood(p), {"product": p["a"] * p["b"], "first": p["a"], "unlisted": "x"}


def return_list(p):
    return compute_log_likelihood(p), [p["a"], p["a"] * p["b"]]


def return_rows(p):
    return compute_log_likelihood(p), np.array(return_list(p)[1])


def return_columns(p):
    return compute_log_likelihood(p), return_rows(p)[1].T


def assert_derived_match(draws, log_likelihood=compute_log_likelihood):
    np.testing.assert_array_equal(draws["first"], draws["a"])
    np.testing.assert_array_equal(draws["product"], draws["a"] * draws["b"])
    np.testing.assert_allclose(draws.log_likelihood, log_likelihood(draws), atol=1e-10)


def make_target(function=return_dict, prior=PRIOR, **options):
    return pxm.Target.posterior(function, prior, derived=NAMES, **options)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("function", [return_dict, return_list, return_rows, return_columns])
@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_every_form_of_result_gives_the_same_table(function, vectorized, row_count):
    x = np.array([[1.0, 2.0], [3.0, 5.0], [-1.0, 7.0]])[:row_count]
    evaluator = Evaluator(make_target(function, vectorized=vectorized))
    evaluator(x)
    assert evaluator.derived.get_values(x).tolist() == [[1, 2], [3, 15], [-1, -7]][:row_count]


def test_derived_values_survive_refine_resize_and_save(tmp_path):
    calls = []
    fit = pxm.fit(make_target(lambda p: calls.append(p) or return_dict(p)), **QUICK)
    refined = fit.refine(min_ess=2000)
    pxm.save(refined.resize(2), tmp_path / "fit.npz")
    assert len(calls) == refined.n_evals > fit.n_evals
    for each in (fit, refined, pxm.load(tmp_path / "fit.npz")):
        assert_derived_match(each.draws)
    assert fit.draws.names == fit.mixture.names == ("a", "b")


def test_plain_target_keeps_derived_values_and_has_no_likelihood():
    target = pxm.Target(lambda x: (-x @ x / 2, x @ x), 2, derived=["r2"])
    draws = pxm.fit(target, **QUICK).draws
    np.testing.assert_allclose(draws["r2"], -2 * draws.log_density, atol=1e-12)
    assert draws.log_likelihood is None


def test_asymmetric_derived_values_follow_relabelled_draws():
    def compute_symmetric(p):
        means = np.array([p["a"], p["b"]])
        return np.logaddexp(
            *(-50 * ((means.T - pair) ** 2).sum(axis=-1) for pair in ([-1, 1], [1, -1]))
        )

    target = make_target(lambda p: (compute_symmetric(p), return_list(p)[1]), vectorized=True)
    fit = pxm.fit(target, **QUICK)
    assert fit.exchangeable
    assert_derived_match(fit.draws, compute_symmetric)


def test_derived_values_follow_wrapped_angles():
    def compute_periodic(p):
        return 5 * np.cos(p["a"]) - p["b"] ** 2

    prior = {"a": stats.uniform(0, 2 * np.pi), "b": stats.norm()}
    target = make_target(lambda p: (compute_periodic(p), return_list(p)[1]), prior, periodic="a")
    assert_derived_match(pxm.fit(target, **QUICK).draws, compute_periodic)


@pytest.mark.filterwarnings("ignore:`prior` could not be inverted")
@pytest.mark.parametrize("map_second", [np.exp, lambda u: np.round(u, 3)])
def test_derived_values_and_outputs_follow_prior_transform(map_second):
    def transform(u):
        return {"a": special.ndtri(u[:, 0]), "b": map_second(special.ndtri(u[:, 1]) / 5)}

    target = make_target(prior=transform, dim=2, vectorized=True)
    target = target.with_outputs(lambda p: {"b": p["b"], "a": p[:, 0]}, ["a", "b"])
    assert_derived_match(pxm.fit(target, **QUICK).draws)


@pytest.mark.parametrize("result", [-np.inf, (-np.inf, {}), (-np.inf, None), (-np.inf, [])])
def test_zero_likelihood_needs_no_derived_values(result):
    evaluator = Evaluator(make_target(lambda p: return_dict(p) if p["a"] > 0 else result))
    x = np.array([[-1.0, 2.0], [3.0, 5.0]])
    assert np.isfinite(evaluator(x)).tolist() == [False, True]
    np.testing.assert_equal(evaluator.derived.get_values(x), [[np.nan, np.nan], [3, 15]])


def test_pools_give_the_same_derived_values():
    def log_likelihood(p):
        return -((p["a"] - p["b"]) ** 2), {"first": p["a"], "product": p["a"] * p["b"] * p["k"]}

    target = make_target(log_likelihood, {**PRIOR, "k": 1})
    expected = pxm.fit(target, **QUICK).draws.to_dict()
    with ThreadPoolExecutor(2) as threads:
        for pool in (threads, 1):
            np.testing.assert_equal(pxm.fit(target, pool=pool, **QUICK).draws.to_dict(), expected)


def test_resumed_fit_recomputes_only_the_checked_points(tmp_path):
    calls, limit = [], [700]

    def log_likelihood(p):
        if len(calls) == limit[0]:
            raise RuntimeError("interrupted")
        calls.append(p)
        value, derived = return_dict(p)
        return value, derived | {"call": len(calls), "undefined": np.nan}

    target = pxm.Target.posterior(log_likelihood, PRIOR, derived=[*NAMES, "call", "undefined"])
    with pytest.raises(RuntimeError, match="interrupted"):
        pxm.fit(target, checkpoint=tmp_path / "run.npz", rng=0)
    limit[0] = -1
    fit = pxm.fit(target, checkpoint=tmp_path / "run.npz", rng=0)
    assert_derived_match(fit.draws)
    assert np.isnan(fit.draws["undefined"]).all()
    assert (fit.draws["call"] <= 700).sum() > 100


def test_checkpoint_with_other_derived_or_fixed_values_is_refused(tmp_path):
    options = {"checkpoint": tmp_path / "run.npz", **QUICK}
    prior = {**PRIOR, "unused": 1.0}
    pxm.fit(make_target(return_list, prior), **options)
    rescaled = make_target(lambda p: (return_list(p)[0], [p["a"], p["a"] * p["b"] * 1.001]), prior)
    for target, message in [
        (rescaled, "derived value 'product'"),
        (pxm.Target.posterior(compute_log_likelihood, prior), "names in `derived`"),
        (make_target(return_list, prior | {"unused": 2.0}), "fixed parameters"),
    ]:
        with pytest.raises(ValueError, match=message):
            pxm.fit(target, **options)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (compute_log_likelihood, "no derived values"),
        (lambda p: (p["a"], {"first": p["a"]}), r"without \['product'\]"),
        (lambda p: (p["a"], [p["a"]] * 3), "the derived values"),
        (lambda p: (p["a"], [p["a"], "text"]), "'text' as the derived value 'product'"),
        (lambda p: (p["a"], [np.ones(7), p["a"]]), r"shape \(7,\) as the derived value 'first'"),
        (lambda p: (p["a"] * np.nan, [1.0, 1.0]), "returned NaN"),
    ],
)
def test_invalid_result_is_rejected(function, message, vectorized):
    with pytest.raises(pxm.TargetError, match=message):
        Evaluator(make_target(function, vectorized=vectorized))(np.ones((4, 2)))


def test_undeclared_derived_values_are_explained():
    with pytest.raises(pxm.TargetError, match="list their names in `derived`"):
        Evaluator(pxm.Target.posterior(return_dict, PRIOR))(np.ones((1, 2)))


@pytest.mark.parametrize("derived", [["a"], ["c", "c"], [1]])
def test_invalid_derived_names_are_rejected(derived):
    with pytest.raises(ValueError, match="`derived`"):
        pxm.Target.posterior(return_dict, PRIOR, derived=derived)
