"""The tables of `TargetFit.summary`, for periodic, multimodal and exchangeable parameters."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from proxymix._estimators.draws import list_periodic_ranges
from proxymix._target import Outputs
from tests.helpers import report_fits as fits
from tests.helpers.posteriors import fit_posterior, log_normal


def parse_rows(summary, name):
    """Return the numbers of each table row with this name."""
    lines = re.findall(rf"^{name}  +(.*)", summary, re.MULTILINE)
    return [[float(text) for text in line.replace("±", "").split()] for line in lines]


def make_exact_fit(mixture, periodic=(), **fields):
    """Return a fit whose draws are exact samples of `mixture`, wrapped on (0, 2π) if periodic."""
    is_periodic = np.isin(np.arange(mixture.dim), periodic)
    low, high = np.where(is_periodic, 0, -np.inf), np.where(is_periodic, 2 * np.pi, np.inf)
    points = mixture.sample(8000, rng=0)
    points[:, is_periodic] %= 2 * np.pi
    ranges = list_periodic_ranges(low, high, is_periodic)
    draws = pxm.Draws(points, np.full(8000, 1 / 8000), np.zeros(8000), mixture.names, ranges)
    fields = {"low": low, "high": high, "periodic": is_periodic, **fields}
    return replace(fits.fit_banana(), mixture=mixture, draws=draws, **fields)


def make_two_source_fit():
    """The sources' amplitudes, 1 and 1.5, overlap. Their frequencies, 7 and 3, do not."""
    means, covariance = [[1, 7, 1.5, 3], [1.5, 3, 1, 7]], np.diag([1, 0.01, 1, 0.01])
    mixture = pxm.GaussianMixture([0.5, 0.5], means, [covariance] * 2, ["a1", "f1", "a2", "f2"])
    return make_exact_fit(mixture, exchangeable=(((0, 1), (2, 3)),))


def test_angle_is_summarised_around_its_peak():
    summary = fits.fit_angle().summary()
    assert_allclose(parse_rows(summary, "phi")[0][:2], [0.1, fits.ANGLE_SD], atol=0.025)
    assert "Periodic: phi on (0, 6.28319)" in summary


def test_modes_line_states_what_was_searched():
    fit = replace(fits.fit_banana(), n_modes=1, searched=0.01)
    assert "1 found; searched basins down to 1% of the prior" in fit.summary()
    assert "ended the search early" in replace(fit, searched=None).summary()


def test_each_mode_is_tabulated():
    fit = fits.fit_two_modes()
    assert_allclose(parse_rows(fit.summary(), "probability"), [[0.7, 0.3]], atol=0.03)
    assert_allclose(parse_rows(fit.summary(), "a")[1], [-4, 0.5, 4, 0.5], atol=0.07)
    assert "mode 2" in fit._repr_html_()


def test_broad_component_does_not_join_modes_made_of_several_components():
    means, variances = [-6, -5, -4, 4, 5, 0], [0.3] * 5 + [30]
    mixture = pxm.GaussianMixture([0.2, 0.2, 0.2, 0.195, 0.195, 0.01], means, variances)
    summary = make_exact_fit(mixture, n_modes=2).summary()
    assert_allclose(parse_rows(summary, "probability"), [[0.605, 0.395]], atol=0.02)


def test_mode_across_periodic_boundary_is_one_mode():
    mixture = pxm.GaussianMixture([0.3, 0.3, 0.4], [0.15, 6.2, 3], [0.02] * 3, ["phi"])
    summary = make_exact_fit(mixture, periodic=[0], n_modes=2).summary()
    assert_allclose(parse_rows(summary, "probability"), [[0.6, 0.4]], atol=0.02)
    assert_allclose(parse_rows(summary, "phi")[1][::2], [0.033, 3], atol=0.02)


def test_summary_shows_six_of_many_modes():
    mixture = pxm.GaussianMixture(np.full(9, 1 / 9), 10 * np.arange(9), np.ones(9))
    summary = make_exact_fit(mixture, n_modes=9).summary()
    assert_allclose(parse_rows(summary, "probability"), np.full((1, 6), 1 / 9), atol=0.02)
    assert "the 6 most probable" in summary


def test_exchangeable_sources_are_sorted_by_best_separating_parameter(tmp_path):
    fit = make_two_source_fit()
    rows = [parse_rows(fit.summary(), name)[0][:2] for name in fit.mixture.names]
    assert_allclose(rows, [[1.5, 1], [3, 0.1], [1, 1], [7, 0.1]], atol=0.05)
    pxm.report(fit, tmp_path / "fit.html")
    for text in (fit._repr_html_(), (tmp_path / "fit.html").read_text(encoding="utf-8")):
        assert "(a1, f1), (a2, f2). The tables sort them so that f1 &lt; f2." in text


@pytest.mark.parametrize(
    ("function", "expected_mean", "note"),
    [
        (lambda x: np.exp(x[:, ::-1] / 7), np.e, "sort them so that f1 < f2"),
        (lambda x: np.cos(x), (np.cos(1) + np.cos(1.5)) / 2 / np.e**0.5, "cannot be sorted"),
    ],
)
def test_outputs_are_sorted_if_monotonic_in_coordinates(function, expected_mean, note):
    fit = make_two_source_fit()
    outputs = fit.draws.map_to_outputs(Outputs(function, ("p", "q", "r", "s")))
    summary = replace(fit, draws=outputs, unmapped=fit.draws).summary()
    assert parse_rows(summary, "p")[0][0] == pytest.approx(expected_mean, abs=0.03)
    assert note in summary


def test_undetected_source_does_not_mix_detected_ones():
    means = [[3, 2, 7, 2, 5, 2]]  # the position and the amplitude of three sources
    mixture = pxm.GaussianMixture([1.0], means, [np.diag([0.01, 0.5, 0.01, 0.5, 3, 0.5]) ** 2])
    summary = make_exact_fit(mixture, exchangeable=(((0, 1), (2, 3), (4, 5)),)).summary()
    rows = np.array([parse_rows(summary, name)[0][:2] for name in ("x0", "x2", "x4")])
    assert_allclose(rows[[0, 2]], [[3, 0.01], [7, 0.01]], atol=0.002)
    assert_allclose(rows[1], [5, 3], atol=0.15)
    assert "match them to typical values" in summary


def make_normal_fit(means, sds, names):
    return make_exact_fit(pxm.GaussianMixture([1], [means], [np.diag(np.square(sds))], names))


@pytest.mark.parametrize(("level", "header"), [(0.68, "16% +84%"), (0.997, "0.15% +99.85%")])
def test_summary_has_intervals_at_given_level(level, header):
    summary = make_normal_fit([3], [2], ["a"]).summary(level=level)
    assert re.search(header, summary)
    assert_allclose(parse_rows(summary, "a")[0][2:], stats.norm(3, 2).interval(level), atol=0.6)


@pytest.mark.parametrize("method", ["summary", "to_latex"])
def test_percentage_as_level_is_rejected(method):
    with pytest.raises(ValueError, match="`level` must lie between 0 and 1"):
        getattr(fits.fit_banana(), method)(level=68)


def test_derived_statistics_omit_values_that_are_not_finite():
    functions = {
        "half": lambda p: np.where(p["a"] > 0, p["a"], np.nan),
        "none": lambda p: p["a"] * np.inf,
    }
    fit = make_normal_fit([0], [1], ["a"]).add_derived(functions)
    summary = fit.summary()
    assert_allclose(parse_rows(summary, "half")[0][:2], [0.798, 0.603], atol=0.03)
    assert re.search(r"half is not finite for (49|50)\S*% of the weight", summary)
    assert r"none & -- \\" in fit.to_latex()


def test_later_fits_keep_added_columns():
    fit = fits.fit_two_modes().add_derived({"sum": lambda p: p["a"] + p["b"]})
    for later in fit.resize(2), fit.refine(min_ess=2500):
        assert_allclose(later.draws["sum"], later.draws.points.sum(axis=1))


@pytest.mark.parametrize("n_components", [None, 1])
def test_mode_frame_has_probability_evidence_and_moments(n_components):
    fit = fits.fit_two_modes().resize(n_components).add_derived({"c": lambda p: 2 * p["a"]})
    modes = fit.modes
    assert_allclose(modes["probability"], [0.7, 0.3], atol=0.01)
    assert_allclose(modes["log_z"], np.log([0.7, 0.3]), atol=0.03)
    assert_allclose(modes[["mean(a)", "mean(b)", "mean(c)"]], [[-4, 0, -8], [4, 2, 8]], atol=0.05)
    assert_allclose(modes[["sd(a)", "sd(c)"]], [[0.5, 1]] * 2, atol=0.05)


@pytest.mark.parametrize("make_fit", [fits.fit_banana, fits.fit_angle, fits.fit_eight_schools])
def test_unimodal_fit_has_one_row(make_fit):
    fit = make_fit()
    assert fit.modes[["probability", "log_z"]].to_numpy().tolist() == [[1, fit.evidence.log_z]]


def test_information_gain_matches_closed_form():
    fit = fit_posterior(lambda x: log_normal(x, 1, 0.1).sum(axis=1) + 1e6, [stats.norm(0, 2)] * 3)
    variance = 1 / (1 / 0.01 + 1 / 4)
    expected = 3 * ((variance + (variance / 0.01) ** 2) / 4 - 1 + np.log(4 / variance)) / 2
    assert fit.information_gain == pytest.approx(expected, abs=0.04)
    assert fits.fit_banana().information_gain is None
