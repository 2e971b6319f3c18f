"""Interventions, counterfactuals and contrasts on a known mixture."""

import numpy as np
import pytest

import proxymix as pxm
from proxymix.causal import contrast, counterfactual, intervene

G = pxm.GaussianMixture(
    [0.55, 0.45],
    [[1, 0.3, 0], [3, 0.7, 1]],
    [
        [[2, 0.3, 0.5], [0.3, 0.25, 0.05], [0.5, 0.05, 1]],
        [[1.5, 0.4, -0.3], [0.4, 0.2, 0], [-0.3, 0, 0.8]],
    ],
    names=["y", "t", "x"],
)
UNIT = {"y": 1.8, "t": 0, "x": 0.4}


def test_intervention_differs_from_conditioning():
    result = intervene(G, {"t": 1}, {"x": 0.4})
    assert result.mixture.names == ("y",)
    assert result.mixture.mean() == pytest.approx([2.781365978])
    assert G.condition(["t", "x"], [1, 0.4]).mean() == pytest.approx([3.15467887])
    assert result.assumption.startswith("Latent confounder")


def test_intervention_recovers_structural_equation():
    # Class c has t ~ N(2c, 1) and y = 5c + 0.5 t + N(0, 1).
    g = pxm.GaussianMixture([0.3, 0.7], [[0, 0], [6, 2]], [[[1.25, 0.5], [0.5, 1]]] * 2)
    result = intervene(g, {1: 3.0}).mixture
    assert result.mean() == pytest.approx([5 * 0.7 + 1.5])
    assert result.cov()[0] == pytest.approx([1 + 25 * 0.3 * 0.7])


def test_counterfactual_matches_reference_values():
    result = counterfactual(G, UNIT, {"t": 1}, "y")
    assert result.atoms == pytest.approx([2.911111111, 3.8])
    assert (result.mean(), result.var()) == pytest.approx((3.27203878, 0.1905558125))
    assert result.sf(3) == pytest.approx((3.27203878 - 2.911111111) / (3.8 - 2.911111111))
    assert "residual" in result.assumption


def test_counterfactual_at_observed_treatment_equals_observed_outcome():
    assert counterfactual(G, UNIT, {"t": 0}, "y").atoms == pytest.approx([1.8, 1.8])


def test_counterfactual_marginalizes_unobserved_coordinates():
    result = counterfactual(G, {"t": 0, "y": 1.8}, {"t": 1}, "y")
    assert result.atoms == pytest.approx([1.8 + 0.3 / 0.25, 1.8 + 0.4 / 0.2])


def test_contrast_matches_reference_values_under_each_assumption():
    ignorable = contrast(G, "y", "t", (0, 1), [0.4])
    assert ignorable.value == pytest.approx([2.07364758])
    assert np.sqrt(ignorable.within_variance / 500) == pytest.approx([0.09116851164])
    assert ignorable.coverage == pytest.approx([0.6376281516])
    confounded = contrast(G, "y", "t", (0, 1), [0.4], assume="latent_confounder")
    assert confounded.value == pytest.approx([1.503769856])
    assert ignorable.assumption != confounded.assumption


def test_treatment_constant_within_components_warns():
    split = pxm.GaussianMixture([0.5, 0.5], [[0, 0], [2, 1]], [np.diag([1, 1e-8])] * 2)
    with pytest.warns(pxm.FitWarning, match="fit_uplift"):
        intervene(split, {1: 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: intervene(G, {"t": 1}, {"t": 0}), "share none"),
        (lambda: intervene(G, {"t": 1}, {"x": 0, "y": 0}), "leave one free"),
        (lambda: intervene(G, {}), "must set"),
        (lambda: intervene(G, {"dose": 1}), "`do`: the mixture has no coordinate 'dose'"),
        (lambda: intervene(G, {"t": np.nan}), "`do` contains NaN"),
        (lambda: intervene(G, [1.0]), "must map"),
        (lambda: counterfactual(G, {"y": 1}, {"t": 1}, "y"), "`observed` must contain"),
        (lambda: counterfactual(G, UNIT, {"y": 1}, "y"), "other than the outcome"),
        (lambda: contrast(G, "y", "t", (0, 1), [0.4], assume="nothing"), "`assume`"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
