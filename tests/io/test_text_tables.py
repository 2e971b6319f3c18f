"""`proxymix fit` on text tables."""

import bz2
import gzip
import lzma
from functools import partial

import numpy as np
import pandas as pd
import pytest

from tests.helpers.sample_files import COUNTS, X, assert_moments, fit_files, format_columns

ROWS = format_columns(X, separator=",")
TABLE = "a,b\n" + ROWS
EUROPEAN = TABLE.replace(",", ";").replace(".", ",")
LABELLED = "id,a,b\n" + "".join(f"p,{a},{b}\n" for a, b in X)


@pytest.fixture
def fit(tmp_path):
    return partial(fit_files, tmp_path)


DIALECTS = {
    "plain": TABLE,
    "tabs": TABLE.replace(",", "\t"),
    "aligned": TABLE.replace(",", "    "),
    "spaces after commas": TABLE.replace(",", ", "),
    "windows": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": TABLE.replace("\n", "\r"),
    "unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "separator hint": "sep=;\n" + TABLE.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("2200", "2.200"),
    "thousands spaces": EUROPEAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
    "thousands commas": TABLE.replace("1234.5", '"1,234.5"'),
    "minus sign": TABLE.replace("-", "\N{MINUS SIGN}"),
    "title": "Field trial,\n,\n" + TABLE,
    "comments": "# Source: a trial\n" + TABLE.replace("\n2200", "\n# resumed\n\n2200"),
    "header in a comment": "# " + TABLE,
    "empty rows and columns": TABLE.replace("\n", ",\n") + ",,\n,,\n",
    "row labels": pd.DataFrame(X, columns=["a", "b"]).to_csv(),
    "row labels without a heading": "a,b\n"
    + "".join(f'"{i}",{a},{b}\n' for i, (a, b) in enumerate(X, 1)),
    "a row in a comment": TABLE + "#1,2\n",
    "a labelled row in a comment": LABELLED + "# q,1,2\n",
    "a label in quotes": LABELLED.replace("p,", '"#12",', 1),
    "text row labels without a heading": '"a" "b"\n'
    + format_columns([f'"r{i}"' for i in range(5)], X),
    "quoted row numbers without a heading": "a,b\n"
    + format_columns([f'"{i}"' for i in COUNTS.cumsum()], X, separator=","),
    "an empty column": "a,b,c\n" + ROWS.replace("\n", ",\n"),
    "fortran": "a b\n" + "".join(f"{a:.6E} {b:.6E}\n" for a, b in X).replace("E", "D"),
    "percent": "a,b\n" + ROWS.replace("\n", "%\n"),
    "quotes": "".join(f'"{a}","{b}"\n' for a, b in [("a", "b"), *X]),
    "remarks that end in a line break": "a,b,remark\n" + ROWS.replace("\n", ',"fine\n"\n'),
    "remarks": "a,b,remark\n" + ROWS.replace("\n", ',"fine,\nreally"\n'),
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=DIALECTS)
def test_dialects_give_the_same_fit(fit, content):
    result = fit(content)
    assert result["names"] == ["a", "b"]
    assert_moments(result)


@pytest.mark.parametrize("content", [ROWS, "0,1\n" + ROWS, "2019,2020\n" + ROWS])
def test_numeric_first_line_is_told_from_a_header(fit, content):
    assert_moments(fit(content))


def test_years_are_a_header_only_above_other_values(fit):
    result = fit("site,2019,2020\n" + format_columns(["p"] * 5, COUNTS, COUNTS**2, separator=","))
    assert result["names"] == ["2019", "2020"]
    assert_moments(result, np.c_[COUNTS, COUNTS**2])
    years = np.c_[1900 + COUNTS, 1950 + COUNTS**2]
    result = fit(format_columns(years))
    assert_moments(result, years)
    assert "No header was found, so line 1 is a row" in result["notes"]


def test_counters_and_sentinels_get_a_note(fit):
    x = np.random.default_rng(0).uniform(0, 99, size=(20, 2))
    x[3] = -999, 99
    content = "day a b\n" + format_columns(45292 + np.arange(20), x)
    counter, code = fit(content)["notes"].splitlines()
    assert "'day' looks like an index or a date" in counter
    assert "'a' has -999, far from" in code
    assert fit(content, "--columns", "day,b")["notes"] == ""
    assert "'Date' looks like" in fit("Date\n" + format_columns(45292 + x[:, 1].round()))["notes"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_names_keep_their_accents(fit, encoding):
    assert fit(("Größe,µ\n" + ROWS).encode(encoding))["names"] == ["Größe", "µ"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (b"PK\3\4\0\0", "not a text table"),
        ("a,a\n" + ROWS, "two columns called 'a'"),
        ("a,b\nkg,m\n" + ROWS, "line 2, column 'a': 'kg' is not a number"),
        (TABLE + "#DIV/0!,1\n", "line 7, column 'a': '#DIV/0!'"),
        ("about 5,0.5\n" + ROWS, "line 1, column 0: 'about 5'"),
        (TABLE + "1,inf\n", "line 7, column 'b': inf is not finite"),
        (TABLE + "12\n", "line 7 has 1 cells, expected 2"),
        (TABLE + "12,3,5\n", "line 7 has 3 cells"),
        (LABELLED + "#12,1,2\n", "line 7 could be a comment, or the row '#12'"),
        ("a,b\n" + ROWS.replace("\n", " cm\n"), "column 'b': '-0.25 cm' is not a number"),
        ("a,b\n1.5,20%\n2.5,0.3\n", "line 3, column 'b': '0.3' has no % sign"),
        ("a,b\nx,y\nu,v\n", "is text, like all its column"),
        ("x\ty\n2.921\t39\n559\t75\n1.268\t32\n", "line 2, column 'x': '2.921' could have"),
        ("x\n" + "1.268\n" * 150 + "559\n", "pass `--decimal .` or `--decimal ,`"),
        ("a;b\n1.234;5\n2.500;7\n", "pass `--decimal .` or `--decimal ,`"),
        ("a\n1,5\n2,25\n", "pass `--decimal ,`"),
    ],
)
def test_invalid_table_is_rejected_with_line_and_column(fit, content, message):
    error = fit(content)
    assert error.startswith("proxymix: error: table.csv")
    assert message in error


@pytest.mark.parametrize(
    ("content", "mark", "mean"),
    [
        ("a\n1,5\n2,25\n", ",", 1.875),
        ("a;\n1.234;\n2.500;\n", ",", 1867),
        ("a\tb\n2.921\t1\n559\t3\n600\t4\n", ",", 1360),
        ("a;\n1.2;\n2;\n", ".", 1.6),
    ],
)
def test_the_decimal_mark_can_be_given(fit, content, mark, mean):
    assert fit(content, "--decimal", mark)["mean"][0] == pytest.approx(mean)


def test_a_text_column_is_named_whether_left_out_or_chosen(fit):
    content = "a,b,site\n" + ROWS.replace("\n", ",north\n")
    assert "'site' holds text" in fit(content)["notes"]
    assert "column 'site': 'north' is text" in fit(content, "--columns", "a,site")
    assert "no column 'c'; it has 'a', 'b', 'site'" in fit(content, "--columns", "c")
    assert_moments(fit(content, "--columns", "B", "a"), X[:, ::-1])


@pytest.mark.parametrize("mark", ["n/a", ".", "NAN", "None"])
def test_missing_cells_are_counted_and_their_rows_kept(fit, mark):
    result = fit(TABLE + f"100,{mark}\n200,\n")
    assert result["mean"][0] == pytest.approx(np.mean([*X[:, 0], 100, 200]), rel=1e-3)
    assert "missing at random: 2" in result["notes"]


def test_a_column_weights_a_plain_table_only_on_request(fit):
    content = "a,b,weight\n" + format_columns(X, COUNTS, separator=",")
    assert "pass `--weights weight`" in fit(content)["notes"]
    assert_moments(fit(content, "--weights", "weight"), weights=COUNTS)
    assert "line 7, column 'weight'" in fit(content + "1,2,-1\n", "--weights", "weight")


def test_three_decimals_without_integers_are_fractions(fit):
    x = np.array([[1.234, 5], [2.5, 7], [3.125, 4], [170.001, 9]])
    assert_moments(fit("a\tb\n" + "".join(f"{a:.3f}\t{b:.0f}\n" for a, b in x)), x)


def test_tiny_values_in_fixed_notation_keep_their_digits(fit):
    result = fit("a,b\n" + "".join(f"{a * 1e-24:.32f},{b}\n" for a, b in X))
    assert result["mean"][0] * 1e24 == pytest.approx(X[:, 0].mean())


def test_text_that_starts_late_is_left_out(fit):
    x = np.random.default_rng(0).normal(size=(150, 1))
    result = fit("note,a\n" + format_columns([""] * 120 + ["ok"] * 30, x, separator=","))
    assert_moments(result, x)
    assert "'note' holds text" in result["notes"]


def test_empty_column_is_named_whether_left_out_or_chosen(fit):
    content = DIALECTS["an empty column"]
    assert "'c' has no values, and was left out" in fit(content)["notes"]
    assert "column 'c' has no values; choose" in fit(content, "--columns", "a,c")


def test_invalid_cell_outside_the_chosen_columns_is_ignored(fit):
    content = "a,b,c\n" + format_columns(X, ["1", "2", "about 3", "4", "5"], separator=",")
    assert_moments(fit(content, "--columns", "a,b"))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_table_is_read_unless_truncated(fit, suffix, module):
    name, data = f"table.csv.{suffix}", module.compress(EUROPEAN.encode("utf-16"))
    assert_moments(fit({name: data}, name))
    assert f"{name} is damaged" in fit({name: data[:-20]}, name)


def test_zipped_table_is_read(fit, tmp_path):
    pd.DataFrame(X, columns=["a", "b"]).to_csv(tmp_path / "table.zip", index=False)
    assert_moments(fit({}, "table.zip"))


@pytest.mark.parametrize(("last_cell", "value"), [("1,25", 1.25), ("1.000,5", 1000.5), ("7", 7.0)])
def test_decimal_commas_are_read_whatever_follows_the_sampled_lines(fit, last_cell, value):
    values = np.arange(300) % 17 / 8
    rows = [f'"{x}";{i % 7}'.replace(".", ",") for i, x in enumerate(values)]
    content = "\n".join(["a;b", *rows, f"{last_cell};1"])
    assert fit(content)["mean"][0] == pytest.approx((values.sum() + value) / 301)
