"""Results as data frames, and as tables in a notebook."""

import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import proxymix as pxm
from proxymix import export, models, plots
from proxymix._target_fit.summary import format_html_summary

MARKUP = "</table><b>&amp;"
G = pxm.GaussianMixture([0.25, 0.75], [[0, 5], [2, 7]], [np.diag([1, 4.0])] * 2, [MARKUP, "weight"])


@pytest.fixture(scope="module")
def fit():
    return pxm.fit(pxm.Target(G.logpdf, names=G.names, vectorized=True), 2, rng=0)


@pytest.fixture(scope="module")
def sample_fit():
    return pxm.fit(pd.DataFrame(G.sample(300, rng=0), columns=G.names), 1, rng=0)


def cells(html):
    return [[cell.text for cell in row] for row in ElementTree.XML(f"<p>{html}</p>").iter("tr")]


def test_a_mixture_shows_its_components_with_names_as_text():
    assert cells(G._repr_html_()) == [
        [None, "weight", MARKUP, "weight"],
        ["0", "0.25", "0.00 ± 1.00", "5.00 ± 2.00"],
        ["1", "0.75", "2.00 ± 1.00", "7.00 ± 2.00"],
    ]


def test_a_table_keeps_its_digits_in_any_units():
    g = pxm.GaussianMixture([1], [[3e-12, 1e9 + 0.5]], [np.diag([1e-24, 0.01])])
    assert cells(g._repr_html_())[1][2:] == ["3.00e-12 ± 1.00e-12", "1000000000.500 ± 0.100"]


def test_a_large_mixture_shows_a_part_and_says_so():
    g = pxm.GaussianMixture(np.full(50, 0.02), np.zeros((50, 30)), [np.eye(30)] * 50)
    assert np.shape(cells(g._repr_html_())) == (21, 10)
    assert "the first 20 × 8" in g._repr_html_()


def test_fits_show_their_facts_doubts_and_parameters(fit, sample_fit):
    for result, html in (fit, format_html_summary), (sample_fit, pxm.SampleFit._repr_html_):
        rows = cells(html(replace(result, doubts=("a < b",))))
        assert ["Warning", "a < b"] in rows
        assert any(MARKUP in row for row in rows)
        assert all(text in result.summary() for text in rows[0])


def test_a_comparison_shows_the_best_model_first(fit):
    better = replace(fit.evidence, log_z=5.0)
    rows = cells(pxm.compare({"a": fit, MARKUP: better})._repr_html_())
    assert [row[0] for row in rows] == ["model", MARKUP, "a"]


def test_a_frame_has_draws_of_equal_weight(fit):
    frame = export.to_frame(fit, rng=0)
    assert (len(frame), tuple(frame.columns)) == (np.ceil(fit.draws.ess), G.names)
    np.testing.assert_allclose(frame.mean(), G.mean(), atol=0.15)
    np.testing.assert_allclose(frame.cov(), G.cov(), atol=0.4)
    assert export.to_frame(fit.draws, 5, rng=1).equals(export.to_frame(fit, 5, rng=1))


def test_a_weighted_frame_never_overwrites_a_parameter(fit):
    with pytest.raises(ValueError, match="another name"):
        export.to_weighted_frame(fit)
    frame = export.to_weighted_frame(fit, "w")
    np.testing.assert_allclose(frame["w"] @ frame[list(G.names)], G.mean(), atol=0.15)


def test_tables_of_components_and_of_fits(fit, sample_fit):
    table = export.component_table(G)
    assert table.loc[1, ["weight", "mean(weight)", "sd(weight)"]].tolist() == [0.75, 7, 2]
    table = export.fit_table({"target": fit, "samples": sample_fit})
    assert table["n_components"].tolist() == [2, 1]
    assert table.loc["target", "log_z"] == fit.evidence.log_z
    assert table.loc["samples", "bic"] == sample_fit.bic
    assert np.isnan(table.loc["samples", "log_z"])


def test_what_has_no_draws_is_refused(sample_fit):
    with pytest.raises(TypeError, match="SampleFit, which has no weighted draws"):
        export.to_frame(sample_fit)


@pytest.mark.parametrize(
    ("function", "module", "extra"),
    [
        (export.to_arviz, "arviz", "arviz"),
        (export.to_getdist, "getdist", "getdist"),
        (models.from_pymc, "pymc", "pymc"),
        (models.from_numpyro, "numpyro", "numpyro"),
        (plots.trace, "matplotlib.pyplot", "plots"),
    ],
)
def test_a_missing_library_names_its_extra(fit, monkeypatch, function, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install 'proxymix\[{extra}\]'"):
        function(fit)
