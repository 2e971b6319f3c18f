"""Conversion of arrays and data frames to numeric tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from proxymix._validation.frames import read_numeric_table


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 3],
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pd.DataFrame({"a": [1, np.nan, 3]}),
    ],
)
def test_missing_value_markers_become_nan(data):
    assert_array_equal(read_numeric_table(data, "data").x, [[1], [np.nan], [3]])


def test_columns_are_selected_in_the_requested_order():
    frame = pd.DataFrame({"id": ["p", "q"], "a": [1, 2], "b": [True, False]})
    table = read_numeric_table(frame, "data", columns=["b", "a"])
    assert_array_equal(table.x, [[1, 1], [0, 2]])
    assert table.names == ("b", "a")


def test_non_string_labels_are_not_names():
    table = read_numeric_table(pd.DataFrame({"a": [1], 7: [2]}), "data")
    assert (table.labels, table.names) == (("a", 7), None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_array_is_not_copied(dtype):
    x = np.ones((3, 2), dtype)
    assert np.shares_memory(read_numeric_table(x, "data").x, x)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"a": [1], "zip": ["02139"]}), r"\['zip'\] of `data` are not numeric"),
        (pd.DataFrame({"zip": pd.Series(["02139"], dtype=object)}), "not numeric"),
        (pd.DataFrame({"group": pd.Categorical([1, 2])}), "not numeric"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "not numeric"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), r"same name: \['a'\]"),
        (pd.DataFrame(np.zeros((1, 100_000))), "limit is 10,000"),
        (pd.DataFrame(), "has shape"),
        (np.zeros((2, 3, 4)), "has shape"),
        ([[1, 2], [3]], "real numbers"),
        ([1j], "real numbers"),
        (None, "real numbers"),
    ],
)
def test_invalid_table_raises_with_the_cause(data, message):
    with pytest.raises(ValueError, match=message):
        read_numeric_table(data, "data")


def test_absent_column_is_named():
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        read_numeric_table(pd.DataFrame({"a": [1]}), "data", columns=["a", "b"])
