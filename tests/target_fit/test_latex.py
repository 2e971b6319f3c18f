"""The LaTeX table of a fit."""

import re
from dataclasses import replace

import pytest

from proxymix._target_fit.latex import escape_text, format_interval
from tests.helpers import report_fits as fits


@pytest.mark.parametrize(
    ("quantiles", "expected"),
    [
        ((0.30123, 0.31234, 0.32567), r"$0.312^{+0.013}_{-0.011}$"),
        ((0.9003, 1.0, 1.2), r"$1.00^{+0.20}_{-0.10}$"),
        ((2459000.12399, 2459000.12499, 2459000.12622), r"$2459000.1250^{+0.0012}_{-0.0010}$"),
        ((2.071e-9, 2.1e-9, 2.131e-9), r"$2.100^{+0.031}_{-0.029} \times 10^{-9}$"),
        ((1.1e30, 2.34e30, 4.5e30), r"$2.3^{+2.2}_{-1.2} \times 10^{30}$"),
        ((11111.1, 12345.6, 14000.2), r"$12300^{+1700}_{-1200}$"),
        ((-1.2, -0.001, 1.3), r"$0.0^{+1.3}_{-1.2}$"),
        ((2.0, 2.0, 3.0), r"$2^{+1}_{-0}$"),
        ((3e-9, 3e-9, 3e-9), r"$3 \times 10^{-9}$"),
    ],
)
def test_interval_is_rounded_at_second_digit_of_smaller_error(quantiles, expected):
    assert format_interval(*quantiles) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("log_10 & 5%\n$x$", r"log\_10 \& 5\% \$x\$"),
        (r"\input{a}", r"\textbackslash{}input\{a\}"),
        ("[Fe/H]", "{}[Fe/H]"),
        ("Ω^2", r"$\Omega$\textasciicircum{}2"),
    ],
)
def test_name_stays_text(name, expected):
    assert escape_text(name) == expected


@pytest.mark.parametrize(("level", "expected_error"), [(0.68, 0.994), (0.95, 1.96)])
def test_table_has_median_and_errors_at_given_level(level, expected_error):
    table = fits.fit_with_outputs().to_latex(level)
    numbers = re.search(r"^mu & \$(.+)\^\{(.+)\}_\{(.+)\}\$ \\\\$", table, re.MULTILINE).groups()
    expected = [0, expected_error, -expected_error]
    rounding_error, sampling_error = 0.05, 0.06
    assert list(map(float, numbers)) == pytest.approx(expected, abs=rounding_error + sampling_error)
    assert rf"Median and {round(100 * level)}\% interval" in table
    assert r"$\ln Z$ & $1.8" in table


def test_warnings_are_comments():
    table = replace(fits.fit_banana(), doubts=("First line.\nSecond line.",)).to_latex()
    assert table.startswith("% Warning: First line. Second line.\n\\begin{tabular}")
