"""Rows of totals and means are rejected, and ordinary data are not."""

import numpy as np
import pandas as pd
import pytest

from proxymix._io.summary_rows import find_summary_row
from tests.helpers.sample_files import assert_moments, fit_files, format_columns

DATA = np.random.default_rng(0).normal(5, 1, size=(30, 2)).round(2)
NUMBERED = [f"p{i}" for i in range(30)]
NAMES = [a + b for a in "abcde" for b in "uvwxyz"]
TOTAL, MEAN, SD = DATA.sum(axis=0), DATA.mean(axis=0), DATA.std(axis=0, ddof=1)


def format_table(labels, rows):
    columns = (
        [np.round(np.vstack(rows), 3)] if labels is None else [labels, np.vstack(rows).round(3)]
    )
    return "id," * (labels is not None) + "a,b\n" + format_columns(*columns, separator=",")


@pytest.mark.parametrize(
    ("labels", "rows", "line"),
    [
        (None, [DATA, TOTAL], 32),
        (None, [DATA, MEAN, SD], 32),
        (None, [DATA, SD], 32),
        (None, [TOTAL, DATA], 2),
        (None, [DATA, TOTAL, DATA[::-1] + 1], 32),
        (None, [DATA, [TOTAL[0], np.nan]], 32),
        ([*NAMES, "合計"], [DATA, TOTAL], 32),
        ([*NAMES, "Mean", "n"], [DATA, [1, 2], [30, 30]], 32),
        ([*NAMES, "National average"], [DATA, MEAN.round(1)], 32),
        ([*NUMBERED, "Moyenne", "Écart type"], [DATA, MEAN.round(2), SD.round(1)], 32),
        (["A"] * 30 + ["A gesamt"] + ["B"] * 30, [DATA, 1.02 * TOTAL, DATA + 1], 32),
    ],
)
def test_summary_row_is_rejected_with_its_line(tmp_path, labels, rows, line):
    assert f"line {line} holds the total, mean or SD" in fit_files(
        tmp_path, format_table(labels, rows)
    )


def test_summary_row_is_rejected_in_chosen_columns_unless_all_rows(tmp_path):
    content = format_table([*NUMBERED, "Mean"], [DATA, MEAN])
    assert "line 32 holds" in fit_files(tmp_path, content, "--columns", "a")
    assert_moments(fit_files(tmp_path, content, "--all-rows"), np.vstack([DATA, MEAN.round(3)]))


def test_group_or_name_with_a_summary_word_is_data(tmp_path):
    assert_moments(fit_files(tmp_path, format_table([*NAMES[1:], "Total Energies"], [DATA])), DATA)
    assert_moments(fit_files(tmp_path, format_table(["mean", "mode"] * 15, [DATA])), DATA)


@pytest.mark.parametrize(
    "values",
    [
        2.0 ** np.arange(-3, 12)[:, None],
        np.array([[-1, -1], [-1, 1], [1, -1], [1, 1], [0, 0], [0, 0.0]]),
        np.vstack([np.random.default_rng(0).integers(1, 6, (50, 30)), np.full(30, 3.0)]),
        np.vstack([np.tile(DATA[0], (10, 1)), DATA]),
    ],
    ids=["doubling series", "centre point", "neutral answers", "repeated rows"],
)
def test_designed_data_are_no_summary(values):
    assert find_summary_row(values, None) is None


def test_false_positives_are_rare():
    rng = np.random.default_rng(0)
    generators = [
        lambda shape: rng.normal(5, 1, shape).round(2),
        lambda shape: rng.lognormal(0, 3, shape).round(1),
        lambda shape: rng.standard_cauchy(shape),
        lambda shape: rng.poisson(0.7, shape).astype(float),
        lambda shape: rng.normal(10 * rng.integers(3, size=(shape[0], 1)), 0.1, shape).round(2),
    ]
    n_positives = 0
    for generate in generators:
        for shape in [(n, dim) for n in (6, 30, 300) for dim in (1, 2, 10)] * 10:
            labels = pd.Series(rng.choice(["north", "south", "east"], shape[0]))
            n_positives += find_summary_row(generate(shape), labels) is not None
    assert n_positives <= 2  # of 450 tables
