"""The content of the file that `report` writes. tests/extras has its behaviour in a browser."""

import html
import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from tests.helpers import report_fits as fits


@pytest.fixture
def render_report(tmp_path):
    def render(fit, **options):
        pxm.report(fit, tmp_path / "fit.html", **options)
        return (tmp_path / "fit.html").read_text(encoding="utf-8")

    return render


def parse_data(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def parse_table(page, section="parameters"):
    """Return the numbers in each row of a section's table, by the row's name."""
    body = re.search(rf'id="{section}".*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1]
    rows = [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in body.split("</tr>")[:-1]]
    return {
        html.unescape(name): [float(text) for cell in cells for text in cell.split(" ± ")]
        for name, *cells in rows
    }


def decode_dots(axis):
    low, high = axis["range"]
    return low + (high - low) * np.divide(axis["dots"], 1000)


def test_page_has_status_evidence_and_parameters(render_report):
    page = render_report(fits.fit_banana())
    assert "passed their checks" in page
    assert re.search(r"log Z +(.*)", fits.fit_banana().summary())[1] in page
    assert_allclose(parse_table(page)[fits.MARKUP_NAMES[0]], [0, 1, -1.96, 1.96], atol=0.15)
    assert 'id="modes"' not in page


def test_doubts_replace_positive_status(render_report):
    fit = fits.fit_with_exhausted_budget()
    page = html.unescape(re.sub("</?code>", "`", render_report(fit)))
    assert "Do not rely" in page
    assert "passed their checks" not in page
    assert all(doubt in page for doubt in fit.doubts)


def test_status_warns_of_poor_mixture_despite_good_evidence(render_report):
    page = render_report(pxm.fit(pxm.targets.donut(), 1, rng=0))
    assert "poor approximation" in page
    assert "follows the target closely" not in page


@pytest.mark.parametrize("make_fit", [fits.fit_angle, fits.fit_with_outputs, fits.fit_table])
def test_loaded_fit_gives_same_page(make_fit, render_report, tmp_path):
    pxm.save(make_fit(), tmp_path / "fit.npz")
    loaded, original = render_report(pxm.load(tmp_path / "fit.npz")), render_report(make_fit())
    assert parse_table(loaded) == parse_table(original)
    assert parse_data(loaded)["mixture"] == parse_data(original)["mixture"]


def test_names_and_title_are_escaped(render_report):
    page = render_report(fits.fit_banana(), title="<b>Mine</b>")
    assert not any(text in page for text in (*fits.MARKUP_NAMES, "<b>Mine"))
    assert tuple(axis["name"] for axis in parse_data(page)["views"]["mixture"]) == fits.MARKUP_NAMES


def test_plotted_draws_follow_target_within_bounds(render_report):
    (axis,) = parse_data(render_report(fits.fit_truncated_exponential()))["views"]["mixture"]
    cdf, edges = stats.truncexpon(1).cdf, np.linspace(0, 1, len(axis["histogram"]) + 1)
    assert axis["range"] == [0, 1]
    assert_allclose(np.cumsum(axis["histogram"]), cdf(edges[1:]), atol=0.03)
    assert stats.kstest(decode_dots(axis), cdf).statistic < 0.05


def test_angle_is_tabulated_and_plotted_around_its_peak(render_report):
    page = render_report(fits.fit_angle())
    assert_allclose(parse_table(page)["phi"][:2], [0.1, fits.ANGLE_SD], atol=0.025)
    dots = decode_dots(parse_data(page)["views"]["mixture"][0])
    assert stats.kstest(dots, stats.vonmises(8, 0.1).cdf).statistic < 0.05


def test_each_mode_has_its_position_and_probability(render_report):
    page = render_report(fits.fit_two_modes())
    table = parse_table(page, "modes")
    assert_allclose(table["probability"], [0.7, 0.3], atol=0.03)
    assert_allclose([table["a"], table["b"]], [[-4, 0.5, 4, 0.5], [0, 0.5, 2, 0.5]], atol=0.07)
    assert not re.search(r"± 0\.0+\b", page)


def test_outputs_get_their_own_axes(render_report):
    page = render_report(fits.fit_with_outputs())
    views = parse_data(page)["views"]
    assert list(parse_table(page)) == ["mu", "tau", "zero"]
    assert [axis["name"] for axis in views["draws"]] == ["mu", "tau", "zero"]
    for axis, name, median in [(views["mixture"][1], "log(tau)", 0), (views["draws"][1], "tau", 1)]:
        assert axis["name"] == name
        assert np.median(decode_dots(axis)) == pytest.approx(median, abs=0.1)


def test_derived_values_and_information_gain_are_shown(render_report):
    fit = fits.fit_two_modes().add_derived({"total": lambda p: p[:, 0] + p[:, 1]})
    assert parse_data(render_report(fit))["views"]["draws"][-1]["name"] == "total"
    target = pxm.Target.posterior(lambda x: -2 * x[:, 0] ** 2, [stats.norm()], vectorized=True)
    gain = re.search(r"Information gain</dt><dd>(\S+) nats", render_report(pxm.fit(target, rng=0)))
    assert float(gain[1]) == pytest.approx((np.log(5) - 0.8) / 2, abs=0.03)


def test_page_has_no_rows_by_default(render_report):
    page = render_report(fits.fit_table())
    assert not {"dots", "histogram"} & parse_data(page)["views"]["mixture"][0].keys()
    assert "contains rows" not in page
    assert "contains rows" in render_report(fits.fit_table(), samples=fits.make_table())


def test_component_fitted_to_one_row_is_omitted_by_default(render_report):
    mixture = pxm.GaussianMixture([0.99, 0.01], [0, 987654.0], [1, 1e-6])
    page = render_report(fits.make_sample_fit(mixture, n=100))
    assert "98765" not in page
    assert "omits 1 of the components" in page
    assert "987654" in render_report(fits.make_sample_fit(mixture, n=100), samples=[0, 987654.0])


def test_samples_are_matched_by_name(render_report):
    fit, table = fits.fit_table(), fits.make_table()
    page = render_report(fit, samples=table)
    assert page == render_report(fit, samples=table[["huge", "tiny", "offset"]])
    assert all(sum(axis["histogram"]) > 0.99 for axis in parse_data(page)["views"]["mixture"])
    assert parse_table(page)["huge"][1] == pytest.approx(table["huge"].std(), rel=0.01)


def test_samples_of_weighted_fit_are_plotted_with_its_weights(render_report, tmp_path):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=2000)})
    weights = np.exp(table.x)
    fit, expected = pxm.fit(table, 1, weights=weights), np.average(table.x, weights=weights)
    pxm.save(fit, tmp_path / "fit.json")
    loaded = pxm.load(tmp_path / "fit.json")
    for page in (
        render_report(fit, samples=table),
        render_report(fit, samples=table.sort_values("x")),
        render_report(loaded, samples=table, weights=weights),
    ):
        (axis,) = parse_data(page)["views"]["mixture"]
        assert decode_dots(axis).mean() == pytest.approx(expected, abs=0.05)
    for unmatched_fit, samples in [(loaded, table), (fit, table[:100])]:
        with pytest.raises(ValueError, match="pass them as `weights`"):
            render_report(unmatched_fit, samples=samples)


def test_page_counts_rows_with_missing_values_in_fitted_columns(render_report):
    fit, table = fits.fit_table(), fits.make_table()
    page = render_report(fit, samples=table)
    assert page == render_report(fit, samples=table.assign(site="north", unused=np.nan))
    assert "without the 1 with a" in page
    assert "should agree" not in page
    assert "should agree" in render_report(fit, samples=table.dropna())


def test_other_fit_types_show_their_summary(render_report):
    fit = SimpleNamespace(mixture=fits.TWO_MODES, doubts=(), summary=lambda: "a < b")
    assert "a &lt; b" in render_report(fit)


def test_page_of_large_fit_is_under_one_megabyte(render_report):
    assert len(render_report(fits.make_large_fit()).encode()) < 1_000_000


def test_errors_name_invalid_argument(render_report):
    with pytest.raises(TypeError, match=r"`fit` must be the result of a fit, not GaussianMixture"):
        render_report(fits.TWO_MODES)
    with pytest.raises(ValueError, match="omit `samples`"):
        render_report(fits.fit_banana(), samples=np.zeros((5, 2)))
    with pytest.raises(ValueError, match="`samples`"):
        render_report(fits.fit_table(), samples=np.zeros((5, 2)))
    with pytest.raises(ValueError, match="`weights`"):
        render_report(fits.fit_table(), samples=np.zeros((5, 3)), weights=[1, 2])
    with pytest.raises(ValueError, match="no complete row"):
        render_report(fits.fit_table(), samples=np.full((5, 3), np.nan))
    huge = pxm.GaussianMixture(np.full(400, 1 / 400), np.zeros((400, 100)), [np.eye(100)] * 400)
    with pytest.raises(ValueError, match="a page holds up to"):
        render_report(fits.make_sample_fit(huge))
