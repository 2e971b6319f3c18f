"""Columns of draws by name: coordinates, derived values and fixed parameters."""

import pickle

import numpy as np
import pytest

import proxymix as pxm
from proxymix._estimators.draws import Draws

POINTS = np.array([[1.0, 10.0], [2.0, 20.0], [4.0, 40.0]])


@pytest.fixture
def draws():
    return Draws(
        POINTS.copy(),
        np.array([0.5, 0.25, 0.25]),
        np.array([-1.0, -2.0, -3.0]),
        ("a", "b"),
        log_likelihood=np.array([-4.0, -5.0, -6.0]),
        derived={"age": np.array([7.0, 8.0, 9.0])},
        fixed={"w": -1.0},
    )


def test_getitem_returns_read_only_columns(draws):
    columns = {name: draws[name].tolist() for name in draws.to_dict()}
    assert columns == {"a": [1, 2, 4], "b": [10, 20, 40], "age": [7, 8, 9], "w": [-1] * 3}
    assert not any(column.flags.writeable for column in draws.to_dict().values())
    with pytest.raises(KeyError, match=r"no column 'c'; the names are \['a', 'b', 'age', 'w'\]"):
        draws["c"]


@pytest.mark.parametrize(
    "function",
    [
        lambda p: p["a"],
        lambda p: p[:, 0],
        lambda p: p.T[0],
        lambda p: p @ [1, 0],
        lambda p: p.sum(axis=1) / 11,
        lambda p: -p["w"] * p.get("a"),
        lambda p: (lambda a, b, age, w: b / 10)(**p),
        lambda p: np.array([row[0] for row in p]),
    ],
)
def test_expectation_accepts_names_and_indices(draws, function):
    assert draws.expectation(function)[0] == pytest.approx(2.0)


def test_add_derived_passes_earlier_columns_and_copies(draws):
    def double_in_place(p):
        column = p["a"]
        column *= 2
        return column

    result = draws.add_derived(
        {"twice": double_in_place, "large": lambda p: p["twice"] > p["age"] - 2}
    )
    assert result["twice"].tolist() == [2, 4, 8]
    assert result["large"].tolist() == [0, 0, 1]
    assert "twice" not in draws
    assert result["a"].tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("functions", "error", "message"),
    [
        ({"w": lambda p: p["a"]}, ValueError, "already have a column 'w'"),
        ({"c": lambda p: p}, ValueError, r"'c' returned shape \(3, 2\)"),
        ({"c": 1.0}, TypeError, "dict of functions"),
        (len, TypeError, "dict of functions"),
    ],
)
def test_add_derived_rejects_invalid_functions(draws, functions, error, message):
    with pytest.raises(error, match=message):
        draws.add_derived(functions)


def test_take_and_stack_derived_keep_rows_aligned(draws):
    subset = draws.take(np.array([2, 1]))
    assert subset.log_likelihood.tolist() == [-6, -5]
    assert subset.stack_derived().names == ("a", "b", "age")
    assert subset.stack_derived().mean().tolist() == [3, 30, 8.5]


@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_columns_survive_save_and_pickle(draws, tmp_path, suffix):
    draws = draws.add_derived({"type": lambda p: np.where(p["a"] > 1, np.nan, np.inf)})
    pxm.save(draws, tmp_path / f"draws{suffix}")
    for copy in (pxm.load(tmp_path / f"draws{suffix}"), pickle.loads(pickle.dumps(draws))):
        np.testing.assert_equal(copy.to_dict(), draws.to_dict())
        np.testing.assert_equal(copy.log_likelihood, draws.log_likelihood)
