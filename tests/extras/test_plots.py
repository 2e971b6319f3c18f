"""The content of the plots, read back from their axes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import integrate, stats

import proxymix as pxm
from proxymix import plots
from tests.helpers import report_fits as fits

COVARIANCES = [[[1, 0.5, 0], [0.5, 2, 0], [0, 0, 1]], np.diag([0.25, 1, 4])]
G = pxm.GaussianMixture([0.3, 0.7], [[0, 0, 1], [3, 1, -1]], COVARIANCES, names=["a", "b", "c"])


@pytest.fixture(autouse=True)
def render_figures():
    """Draw every figure that a test made, so that rendering errors are raised."""
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    target = pxm.Target(G.logpdf, names=G.names, log_z=0, vectorized=True)
    return pxm.fit(target.with_outputs(lambda x: np.exp(x[:, :2]), ["A", "B"]), 2, rng=0)


def test_marginal_draws_density_and_components_on_given_axes():
    ax = Figure().subplots()
    assert plots.marginal(G, "c", ax=ax) is ax
    assert not plt.get_fignums()
    total, *terms = (line.get_ydata() for line in ax.lines)
    x = ax.lines[0].get_xdata()
    np.testing.assert_allclose(terms, [0.3 * stats.norm.pdf(x, 1), 0.7 * stats.norm.pdf(x, -1, 2)])
    np.testing.assert_allclose(total, np.sum(terms, axis=0))
    assert ax.get_xlabel() == "c"


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_marginal_resolves_narrow_peak_in_any_units(unit):
    g = pxm.GaussianMixture([0.8, 0.2], [0, 1.2345 * unit], np.square([unit, 1e-4 * unit]))
    assert plots.marginal(g).lines[0].get_ydata().max() > 0.99 * g.pdf(g.means[1, 0])


def test_marginal_shows_weighted_draws_in_mixture_coordinates(fit):
    ax = plots.marginal(fit, "a")
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(
        np.cumsum(heights * np.diff(edges)), G.marginal("a").cdf(edges[1:]), atol=0.03
    )
    assert integrate.trapezoid(*ax.lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.01)
    assert plots.contours(fit.draws).get_xlabel() == "A"


def test_contours_and_ellipses_enclose_stated_probability():
    g = G.marginal(["b", "a"])
    ax, x = plots.contours(G, ["b", "a"]), g.sample(4000, rng=1)
    [lines] = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    inside = [path.contains_points(x).mean() for path in lines.get_paths()]
    np.testing.assert_allclose(inside, [0.99, 0.95, 0.8, 0.5], atol=0.03)
    for line, mean, covariance in zip(ax.lines, g.means, g.covariances, strict=True):
        offsets = line.get_xydata() - mean
        squares = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1)
        np.testing.assert_allclose(stats.chi2.cdf(squares, 2), 0.95)


def test_corner_aligns_panels_and_reads_samples_by_name():
    samples = pd.DataFrame(G.sample(50, rng=0), columns=G.names)[["c", "a", "b"]]
    axes = plots.corner(G, samples=samples)
    assert [ax.get_xlabel() for ax in axes[-1]] == ["a", "b", "c"]
    assert [ax.get_ylabel() for ax in axes[:, 0]] == ["", "b", "c"]
    assert not axes[0, 1].get_visible()
    assert axes[0, 0].get_xlim() == axes[2, 0].get_xlim()
    assert axes[1, 1].get_xlim() == axes[1, 0].get_ylim()
    plotted = np.sort(axes[2, 0].collections[0].get_offsets(), axis=0)
    np.testing.assert_array_equal(plotted, np.sort(samples[["a", "c"]], axis=0))


def fit_exponential_without_bounds():
    def log_density(x):
        return np.where((x[:, 0] > 0) & (x[:, 0] < 1), -x[:, 0], -np.inf)

    return pxm.fit(pxm.Target(log_density, start=[0.5], vectorized=True), 16, rng=0)


@pytest.mark.parametrize(
    "make_fit", [fits.fit_truncated_exponential, fit_exponential_without_bounds]
)
def test_corner_shows_true_density_at_sharp_edge(make_fit):
    x, density = plots.corner(make_fit())[0, 0].lines[0].get_data()
    np.testing.assert_allclose(x[[0, -1]], [0, 1], atol=0.01)
    np.testing.assert_allclose(density, stats.truncexpon.pdf(x, 1), rtol=0.08)


def test_boundary_correction_keeps_narrow_peak():
    def compute_density(x):
        return 0.92 + 0.08 * stats.norm.pdf(x, 0.5, 0.005)

    target = pxm.Target(
        lambda x: np.log(compute_density(x[:, 0])), bounds=[(0, 1)], start=[0.5], vectorized=True
    )
    peak = plots.marginal(pxm.fit(target, rng=0)).lines[0].get_ydata().max()
    assert peak == pytest.approx(compute_density(0.5), rel=0.15)


def test_angle_is_plotted_as_one_peak():
    axes = plots.corner(fits.fit_angle())
    x, density = axes[0, 0].lines[0].get_data()
    np.testing.assert_allclose(density, stats.vonmises.pdf(x, 8, 0.1), atol=0.07)
    for ax in (axes[1, 0], plots.marginal(fits.fit_angle().draws)):
        np.testing.assert_allclose(ax.get_xlim(), [0.1 - 1.4, 0.1 + 1.4], atol=0.4)


def test_names_are_not_parsed_as_mathtext():
    mixture = G.rename([r"$\nosuch$", "$x$", "cost in $ per $"])
    result = pxm.filter_series(mixture, [0], pxm.Linear(np.eye(3), 1), pxm.Linear([[1, 1, 0]], 1))
    assert plots.marginal(mixture).get_xlabel() == mixture.names[0]
    assert plots.filtered(result).get_ylabel() == mixture.names[0]
    assert not plots.corner(mixture)[1, 0].yaxis.label.get_parse_math()


def test_trace_ends_at_evidence(fit):
    ax = plots.trace(fit)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(fit.evidence.log_z)
    assert ax.lines[-1].get_ydata() == [0, 0]


def test_weight_tail_starts_at_largest_weight_with_reference_slope(fit):
    weights, reference = (line.get_xydata() for line in plots.weight_tail(fit).lines)
    n = len(fit.draws)
    np.testing.assert_allclose(weights[0], [n * fit.draws.weights.max(), 1 / n])
    run, rise = np.diff(np.log(reference), axis=0)[0]
    assert rise / run == pytest.approx(-2)


def test_filtered_selects_series_from_batch():
    y = np.random.default_rng(0).normal(size=(2, 6, 1))
    y[1, 3] = np.nan
    result = pxm.filter_series(G, y, pxm.Linear(np.eye(3), 1), pxm.Linear([[1, 1, 0]], 1))
    ax = plots.filtered(result, "b", y=y[1], series=1)
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), result.means[1, :, 1])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((result.means + 1.96 * result.sds)[1, :, 1].max(), rel=1e-4)
    with pytest.raises(ValueError, match="`series`"):
        plots.filtered(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.contours(G, "a"), "shows 2 of the coordinates"),
        (lambda: plots.marginal(np.zeros(3)), "`source` must be"),
        (lambda: plots.trace(G), "`fit` must be"),
        (lambda: plots.corner(G, axes=Figure().subplots(2, 2)), r"expected \(3, 3\)"),
        (lambda: plots.corner(pxm.GaussianMixture([1], [[0] * 13], [np.eye(13)])), "`dims`"),
    ],
)
def test_errors_name_invalid_argument(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def get_truth_lines(ax):
    """Return the positions of the vertical and of the horizontal lines."""
    lines = [line.get_xydata() for line in ax.lines if line.get_linestyle() == "--"]
    return [[xy[0, j] for xy in lines if xy[0, j] == xy[1, j]] for j in (0, 1)]


def test_corner_marks_truths_and_extends_axes_to_them():
    axes = plots.corner(G, ["c", "a", "b"], truths={"a": 40, "c": -1})
    assert get_truth_lines(axes[1, 0]) == [[-1], [40]]
    assert get_truth_lines(axes[2, 1]) == [[40], []]
    assert get_truth_lines(axes[2, 2]) == [[], []]
    assert min(axes[1, 0].get_ylim()[1], axes[1, 1].get_xlim()[1]) > 40
    with pytest.raises(ValueError, match=r"`truths` has \['d'\]"):
        plots.corner(G, truths={"d": 0})


def test_truth_of_angle_is_wrapped_into_displayed_period():
    axes = plots.corner(fits.fit_angle(), truths=[6.2, None])
    assert get_truth_lines(axes[1, 0]) == [[pytest.approx(6.2 - 2 * np.pi)], []]


def test_corner_shows_derived_values_without_mixture(fit):
    derived = fit.add_derived({"D": lambda p: np.where(p["A"] > 1, np.log(p["A"]), np.nan)})
    axes = plots.corner(derived, truths={"D": 3})
    assert [ax.get_xlabel() for ax in axes[-1]] == ["a", "b", "c", "D"]
    a, d = axes[3, 0].collections[0].get_offsets().T
    np.testing.assert_allclose(a, d, atol=1e-12)
    assert any(isinstance(each, ContourSet) for each in axes[1, 0].collections)
