"""Estimated treatment effects, against the true effects of simulated studies."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import proxymix as pxm
from benchmarks.uplift import (
    make_study,
    simulate_conversion,
    simulate_hidden_class,
    simulate_quadratic,
    simulate_skewed,
    simulate_step,
)
from proxymix.causal import fit_uplift


@cache
def fit_simulated_study(process, assume="ignorability"):
    data, expected = process(np.random.default_rng(0))
    return fit_uplift(data, "y", "t", assume=assume, rng=0), data, expected


def compute_rmse(estimate, expected):
    return np.sqrt(np.mean((estimate.value - expected) ** 2))


def is_within_3_se(estimate, expected):
    return np.all(np.abs(estimate.value - expected) < 3 * estimate.se)


@pytest.mark.parametrize(
    ("process", "assume", "max_rmse"),
    [
        (simulate_quadratic, "ignorability", 0.25),
        (simulate_step, "ignorability", 0.35),
        (simulate_skewed, "ignorability", 0.35),
        (simulate_conversion, "ignorability", 0.08),
        (simulate_hidden_class, "latent_confounder", 0.25),
    ],
)
def test_effects_are_accurate_and_intervals_cover(process, assume, max_rmse):
    model, data, expected = fit_simulated_study(process, assume)
    effect, average = model.effect(data), model.average_effect()
    low, high = effect.interval()
    assert compute_rmse(effect, expected) < max_rmse
    assert np.mean((low < expected) & (expected < high)) > 0.85
    assert np.median(effect.se) < 1.5 * max_rmse
    assert is_within_3_se(average, expected.mean())
    assert effect.assumption == average.assumption == model.assumption
    assert model.assumption in model.summary()


def test_effect_much_larger_than_noise_is_accurate():
    data, expected = simulate_quadratic(np.random.default_rng(1))
    data["y"] -= 1000 * data["t"]
    assert compute_rmse(fit_uplift(data, "y", "t", rng=0).effect(data), expected - 1000) < 0.25


def test_outcome_linear_in_heavy_tailed_covariate_is_accurate():
    rng = np.random.default_rng(0)
    x = np.c_[rng.lognormal(0, 1.2, 2000), rng.normal(size=2000)]
    t, expected = rng.random(2000) < 0.5, 0.5 * x[:, 0]
    data = make_study(x, t, x[:, 0] + expected * t + rng.normal(size=2000))
    model = fit_uplift(data, "y", "t", rng=0)
    assert compute_rmse(model.effect(data), expected) < 0.25
    assert is_within_3_se(model.average_effect(), expected.mean())


def test_effects_are_invariant_to_units_and_arm_labels():
    model, data, _ = fit_simulated_study(simulate_quadratic)
    rescaled = data.assign(
        y=data["y"] * 1e-8,
        x1=data["x1"] * 1e8 + 1e12,
        t=np.where(data["t"], "drug", "placebo"),
    )
    scaled = fit_uplift(rescaled, "y", "t", arms=("placebo", "drug"), rng=0).effect(rescaled)
    assert scaled.value * 1e8 == pytest.approx(model.effect(data).value, abs=1e-5)
    assert scaled.se * 1e8 == pytest.approx(model.effect(data).se, abs=1e-5)


def test_collinear_indicators_with_interaction_are_fitted():
    rng = np.random.default_rng(0)
    x = np.c_[np.eye(3)[rng.integers(3, size=1500)], rng.random(1500) < 0.5]
    t, expected = rng.random(1500) < 0.3 + 0.4 * x[:, 0], 2 * x[:, 0] * x[:, 3]
    data = make_study(x, t, x[:, 1] + expected * t + rng.normal(0, 0.5, 1500))
    assert compute_rmse(fit_uplift(data, "y", "t", rng=0).effect(data), expected) < 0.15


def test_predict_matches_potential_outcomes():
    model, _, _ = fit_simulated_study(simulate_quadratic)
    assert is_within_3_se(model.predict([[0, 0], [1, 1]], False), [0, 1.5])
    assert is_within_3_se(model.predict([[0, 0], [1, 1]], True), [1, 3.5])
    model, data, _ = fit_simulated_study(simulate_conversion)
    probabilities = model.predict(data, True).value
    assert 0 <= probabilities.min() < probabilities.max() <= 1


def test_decide_treats_where_gain_is_positive():
    model, _, _ = fit_simulated_study(simulate_quadratic)
    units = pd.DataFrame({"x2": 0.0, "x1": [-1, 0.5, 1.5]})
    decisions = model.decide(units, value=2, cost=3)
    assert is_within_3_se(decisions.gain, [-3, 0, 2])
    assert decisions.treat[[0, 2]].tolist() == [False, True]
    assert decisions.flip_probability[[0, 2]].max() < 0.01 < decisions.flip_probability[1]
    assert model.decide(units, value=-1, cost=[-1, 0, -9]).treat.tolist() == [True, False, True]


def test_policy_values_match_closed_form():
    model, data, _ = fit_simulated_study(simulate_quadratic)
    assert is_within_3_se(model.policy_value("none", 2, 2), 1)
    assert is_within_3_se(model.policy_value("all", 2, 2), 1)
    assert is_within_3_se(model.policy_value("optimal", 2, 2), 1 + 2 * norm.pdf(0))
    assert is_within_3_se(model.policy_value(data["x1"] < 0, 2, 2), 1 - 2 * norm.pdf(0))


def test_optimal_policy_value_is_unbiased_on_noise():
    rng = np.random.default_rng(0)
    data = make_study(rng.normal(size=(1000, 12)), rng.random(1000) < 0.5, rng.normal(size=1000))
    assert is_within_3_se(fit_uplift(data, "y", "t", rng=0).policy_value(), 0)


def test_propensity_is_accurate_and_extrapolation_is_unsupported():
    model, data, _ = fit_simulated_study(simulate_quadratic)
    expected = 1 / (1 + np.exp(0.5 - 0.5 * data["x1"]))
    assert np.abs(model.overlap(data).propensity - expected).mean() < 0.05
    assert model.effect([[0, 0], [0, 9]]).supported.tolist() == [True, False]


def test_rows_without_overlap_are_flagged_and_excluded():
    data, _ = simulate_quadratic(np.random.default_rng(0))
    data.loc[:249, ["x1", "t"]] = data[:250].assign(x1=data["x1"] + 8, t=True)[["x1", "t"]]
    with pytest.warns(pxm.FitWarning, match="other arm"):
        model = fit_uplift(data, "y", "t", rng=0)
    assert not model.overlap(data[:250]).supported.any()
    assert 250 <= model.average_effect().n_left_out < 300
    assert is_within_3_se(model.average_effect(), 1)


def test_confounding_gap_equals_bias_from_ignoring_class():
    model, _, _ = fit_simulated_study(simulate_hidden_class, "latent_confounder")
    # At the midpoint, the high class is 3/4 of the treated and 1/4 of the controls: 3.75 − 1.5.
    assert is_within_3_se(model.confounding_gap([[1.25, 0.5], [-1.5, -0.5]]), [2.25, 0.004])


def test_retrospective_effect_infers_class_from_outcome():
    model, _, _ = fit_simulated_study(simulate_hidden_class, "latent_confounder")
    units = pd.DataFrame({"y": [0.5, 4.5], "t": False, "x1": 1.25, "x2": 0.5})
    assert is_within_3_se(model.retrospective_effect(units), [1, 2])


def test_segment_effects_match_their_covariate_means():
    model, _, _ = fit_simulated_study(simulate_quadratic)
    segments = model.segments(3, rng=0)
    assert segments["share"].sum() == pytest.approx(1, abs=0.01)
    assert (np.abs(segments["effect"] - 1 - segments["mean x1"]) < 3 * segments["se"]).all()
    assert segments.attrs["assumption"] == model.assumption


def test_latent_confounder_without_clusters_warns():
    data, _ = simulate_quadratic(np.random.default_rng(0), 300)
    with pytest.warns(pxm.FitWarning, match="no clusters"):
        fit_uplift(data, "y", "t", assume="latent_confounder", rng=0)


@pytest.mark.parametrize(
    ("modify", "options", "message"),
    [
        (lambda d: d.to_numpy(), {}, "data frame"),
        (lambda d: d.set_axis(range(4), axis=1), {}, "must be strings"),
        (lambda d: d.drop(columns="y"), {}, "lacks the columns..'y'"),
        (lambda d: d.assign(x1=d["x1"].shift()), {}, "'x1' has missing"),
        (lambda d: d.assign(x1="a"), {}, "get_dummies"),
        (lambda d: d.assign(x1=1), {}, "'x1' is constant"),
        (lambda d: d.assign(t=d["x1"]), {}, "two levels"),
        (lambda d: d.assign(t=np.where(d["t"], "a", "b")), {}, "the control first"),
        (lambda d: d, {"arms": (0, 2)}, "`arms`"),
        (lambda d: d, {"covariates": ["x1", "t"]}, "`covariates`"),
        (lambda d: d[:30], {}, "more rows"),
        (lambda d: d.assign(x2=d["t"]), {}, "do not overlap"),
        (lambda d: d.assign(y=d["y"] > 0), {"assume": "latent_confounder"}, "continuous outcome"),
    ],
)
def test_invalid_data_raises(modify, options, message):
    data = modify(simulate_quadratic(np.random.default_rng(0), 200)[0])
    with pytest.raises((ValueError, TypeError), match=message):
        fit_uplift(data, "y", "t", rng=0, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict([0, 0], 2), "`arm`"),
        (lambda m: m.effect(pd.DataFrame({"x1": [0]})), "lacks the columns"),
        (lambda m: m.effect([0, 0]).interval(95), "`level`"),
        (lambda m: m.decide([0, 0], cost=[1, 2]), "`cost`"),
        (lambda m: m.segments(10**9), "limit is 100"),
        (lambda m: m.policy_value("best"), "`policy`"),
        (lambda m: m.policy_value(np.full(1000, 0.5)), "`policy`"),
        (lambda m: m.confounding_gap([0, 0]), "latent_confounder"),
    ],
)
def test_invalid_method_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_simulated_study(simulate_quadratic)[0])
