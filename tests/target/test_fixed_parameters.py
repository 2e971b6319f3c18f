"""Numbers in a prior, and the replacement of a prior."""

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from proxymix._evaluation.evaluator import Evaluator

QUICK = {"rng": 0, "tol": 0.02, "min_ess": 200}
PRIOR = {"a": stats.norm(), "shift": 2, "b": stats.uniform(-5, 10)}
LOG_Z = stats.norm(0, np.sqrt(2)).logpdf(2) + np.log(0.1)


def log_likelihood(a, shift, b):
    return -((a - shift) ** 2) / 2 - b**2 / 2 - np.log(2 * np.pi)


@pytest.mark.parametrize("vectorized", [False, True])
def test_dict_prior_passes_fixed_value_by_name(vectorized):
    target = pxm.Target.posterior(lambda p: log_likelihood(**p), PRIOR, vectorized=vectorized)
    fit = pxm.fit(target.with_outputs(lambda p: p["a"] - p["shift"], ["residual"]), **QUICK)
    assert fit.evidence.log_z == pytest.approx(LOG_Z, abs=0.06)
    assert fit.mixture.names == ("a", "b")
    assert fit.draws["shift"].tolist() == [2] * len(fit.draws)
    np.testing.assert_array_equal(fit.draws["residual"], fit.mixture_draws["a"] - 2)


def test_list_prior_gives_later_functions_the_likelihood_indices(tmp_path):
    target = pxm.Target.posterior(lambda x: log_likelihood(*x), list(PRIOR.values()))
    pxm.save(pxm.fit(target, **QUICK), tmp_path / "fit.json")
    draws = pxm.load(tmp_path / "fit.json").draws
    assert draws.names == ("x0", "x2")
    recomputed = draws.add_derived({"value": lambda x: log_likelihood(*x.T)})["value"]
    np.testing.assert_allclose(recomputed, draws.log_likelihood, atol=1e-12)
    outputs = target.with_outputs(lambda x: x[:, 1:], ["shift", "b"]).outputs
    assert outputs(np.array([[0.0, 1.0]])).tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": {"b": (0, 3)}, "start": {"a": 1, "b": 2}, "periodic": "b"},
        {"bounds": [(None, None), (0, 9), (0, 3)], "start": [1, 2, 2], "periodic": [2], "dim": 3},
        {"bounds": [(None, None), (0, 3)], "start": [1, 2], "periodic": [-1], "dim": 2},
        {
            "bounds": {"shift": (2, 2.5), "b": (0, 3)},
            "start": [{"a": 1, "shift": 2, "b": 2}],
            "periodic": [False, False, True],
        },
    ],
)
def test_options_may_include_or_omit_fixed_parameters(options):
    target = pxm.Target.posterior(len, PRIOR, **options)
    assert repr(target) == "Target.posterior(a: (-inf, inf), b: (0, 3) periodic)"
    assert target.start.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "gradient",
    [
        lambda p: {"a": p["shift"], "b": 5.0},
        lambda p: {"a": 2.0, "shift": np.nan, "b": 5.0},
        lambda p: [2.0, 9.0, 5.0],
        lambda p: [2.0, 5.0],
    ],
)
def test_gradient_may_include_or_omit_fixed_parameters(gradient):
    evaluator = Evaluator(pxm.Target.posterior(len, PRIOR, grad=gradient))
    assert evaluator.gradient(np.array([[0.0, 1.0]])).tolist() == [[2, 5]]


def test_error_shows_the_fixed_value():
    with pytest.raises(pxm.TargetError, match=r"{'a': 0\.0, 'shift': 2, 'b': 1\.0}"):
        Evaluator(pxm.Target.posterior(lambda p: np.nan, PRIOR))(np.array([[0.0, 1.0]]))


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        ({"a": 1.0}, {}, "only fixed numbers"),
        (PRIOR | {"shift": np.nan}, {}, "must be finite"),
        (PRIOR, {"bounds": {"shift": (3, 4)}}, "fixes 'shift' at 2, outside"),
        (PRIOR, {"derived": ["shift"]}, "also name other columns"),
        ([stats.norm(), 1.0], {"names": ["a"]}, "`prior` has 2, `names` has 1"),
    ],
)
def test_invalid_fixed_parameter_is_rejected(prior, options, message):
    with pytest.raises(ValueError, match=message):
        pxm.Target.posterior(len, prior, **options)


def test_with_prior_keeps_the_options_and_the_omitted_entries():
    target = pxm.Target.posterior(
        lambda p: log_likelihood(**p), PRIOR, bounds={"b": (0, None)}, start=[[1, 1], [1, 4]]
    ).with_outputs(lambda p: p["shift"] * p["b"], ["scaled"])
    other = target.with_prior({"b": stats.uniform(-2, 4), "shift": 3})
    assert repr(other) == "Target.posterior(a: (-inf, inf), b: (0, 2))"
    assert other.start.tolist() == [[1, 1]]
    assert other.outputs(other.start).tolist() == [[3]]
    expected = log_likelihood(1, 3, 1) + stats.norm.logpdf(1) + np.log(0.5)
    assert Evaluator(other)(other.start) == pytest.approx([expected])
    with pytest.raises(ValueError, match="same names"):
        target.with_prior({"c": stats.norm()})
