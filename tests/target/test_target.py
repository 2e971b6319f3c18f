import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import proxymix as pxm
from proxymix._evaluation.evaluator import Evaluator
from proxymix._target import is_user_exception

POINTS = np.linspace(-3, 3, 7)[:, None]
NAMED = {"a": stats.norm(1, 2), "b": stats.gamma(3)}


def return_zero(x):
    return 0.0


def evaluate_points(function, vectorized=False, prior=None):
    target = pxm.Target.posterior(function, prior or [stats.uniform(-5, 10)], vectorized=vectorized)
    return Evaluator(target)(POINTS)


@pytest.mark.parametrize(
    "keywords",
    [
        {"dim": 2},
        {"bounds": [(0, 1), (None, None)]},
        {"start": [1, 2]},
        {"start": np.ones((3, 2))},
        {"names": ["a", "b"]},
    ],
)
def test_dimension_is_inferred(keywords):
    assert pxm.Target(return_zero, **keywords).dim == 2


def test_bounds_intersect_prior_support():
    target = pxm.Target.posterior(return_zero, NAMED, bounds={"b": (-1, 4)}, periodic="b")
    assert_array_equal([target.low, target.high], [[-np.inf, 0], [np.inf, 4]])
    assert target.periodic.tolist() == [False, True]
    rows = [[0, 1], [0, 0], [0, 4], [np.inf, 1], [np.nan, 1]]
    assert target.holds(rows).tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    "start",
    [[[1, 2], [3, 4]], [{"b": 2, "a": 1}, {"a": 3, "b": 4}], {"b": [2, 4], "a": [1, 3]}],
)
def test_starting_points_in_order_or_by_name(start):
    assert pxm.Target.posterior(return_zero, NAMED, start=start).start.tolist() == [[1, 2], [3, 4]]


def test_starting_points_in_one_dimension():
    assert pxm.Target(return_zero, 1, start=[1, 2, 3]).start.shape == (3, 1)
    assert pxm.Target(return_zero, start=0.5).start.shape == (1, 1)
    assert pxm.Target(return_zero, 1).start.shape == (0, 1)


def test_wrap_moves_only_periodic_coordinates_strictly_inside():
    target = pxm.Target(return_zero, bounds=[(-1, 2), (0, 1)], periodic=[0])
    wrapped = target.wrap([[2.5, 7], [-7.5, 0.5], [2, 0.5], [np.nextafter(-1, -2), 0.5]])
    assert_allclose(wrapped[:3], [[-0.5, 7], [1.5, 0.5], [-1, 0.5]])
    assert target.holds(wrapped[1:]).all()


def test_target_is_frozen_and_owns_its_arrays():
    start = np.ones((1, 2))
    target = pxm.Target(return_zero, start=start)
    start[:] = 5
    assert target.start.tolist() == [[1, 1]]
    with pytest.raises(AttributeError):
        target.log_z = 1
    with pytest.raises(ValueError, match="read-only"):
        target.low[0] = 1


def test_target_survives_pickling():
    target = pxm.Target.posterior(len, NAMED)
    x = np.ones((1, 2))
    assert Evaluator(pickle.loads(pickle.dumps(target)))(x) == Evaluator(target)(x)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "pass `dim`"),
        ({"dim": 0}, "`dim`"),
        ({"dim": 2.5}, "`dim`"),
        ({"dim": 10**9}, "`dim` is 1,000,000,000, and the limit is 10,000"),
        ({"dim": 3, "bounds": [(0, 1)] * 2}, "`dim` has 3, `bounds` has 2"),
        ({"bounds": [(1, 0)]}, "low < high"),
        ({"bounds": [(0, np.nan)]}, "low < high"),
        ({"bounds": [(0, 1, 2)]}, "`bounds` must be"),
        ({"bounds": [(0, 1), (0,)]}, "`bounds` must be"),
        ({"bounds": {"a": (0, 1)}}, "pass `names`"),
        ({"names": ["a", "a"]}, "distinct"),
        ({"bounds": [(0, 1)], "start": [1]}, "strictly between"),
        ({"start": [np.nan]}, "`start`"),
        ({"start": [[1, 2], [3]]}, "`start`"),
        ({"names": ["a", "b"], "start": {"a": 1}}, r"lacks \['b'\]"),
        ({"dim": 1, "periodic": [0]}, "finite bounds"),
        ({"bounds": [(0, 1)], "periodic": [1]}, "indices below 1"),
        ({"names": ["a"], "periodic": ["z"]}, "the names are"),
        ({"dim": 1, "log_z": np.nan}, "`log_z`"),
    ],
)
def test_invalid_argument_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        pxm.Target(return_zero, **keywords)


@pytest.mark.parametrize("vectorized", [False, True])
def test_only_interior_points_are_evaluated_and_counted(vectorized):
    arguments = []

    def function(x):
        arguments.append(x.ravel().tolist())
        return x[..., 0]

    evaluator = Evaluator(pxm.Target(function, bounds=[(0, 1)], vectorized=vectorized))
    outside = np.array([[0], [1], [2], [np.nan], [-np.inf]])
    assert (evaluator(outside) == -np.inf).all()
    assert evaluator(np.empty((0, 1))).shape == (0,)
    assert evaluator(np.vstack([outside, [0.5]]))[-1] == 0.5
    assert (arguments, evaluator.n_evals) == ([[0.5]], 1)


def test_function_is_not_called_in_a_gap_of_the_prior():
    gapped = stats.rv_histogram(([1, 0, 1], [-3, -1, 1, 3]), density=True)
    values = evaluate_points(lambda x: 0.0 if abs(x[0]) >= 1 else np.nan, prior=[gapped])
    assert_allclose(np.exp(values[[1, 3, 5]]), [0.25, 0, 0.25])


def overwrite_argument(x):
    x -= 1.5
    return x[..., 0] + 1.5


def make_buffer_reusing_function(buffer):
    def function(x):
        buffer[:] = x[..., 0]
        return buffer

    return function


@pytest.mark.parametrize(
    ("function", "vectorized"),
    [
        (lambda x: float(x[0]), False),
        (lambda x: int(x[0]), False),
        (lambda x: np.float32(x[0]), False),
        (lambda x: np.array(x[0]), False),
        (lambda x: x, False),
        (overwrite_argument, False),
        (make_buffer_reusing_function(np.empty(1)), False),
        (lambda x: x[:, 0], True),
        (lambda x: x, True),
        (lambda x: list(x[:, 0]), True),
        (overwrite_argument, True),
        (make_buffer_reusing_function(np.empty(7)), True),
    ],
)
def test_equivalent_return_types_and_mutation_give_same_values(function, vectorized):
    assert_array_equal(evaluate_points(function, vectorized), np.arange(-3, 4) - np.log(10))
    assert POINTS[0] == -3


@pytest.mark.parametrize(
    ("function", "vectorized", "message"),
    [
        (lambda x: np.zeros(2), False, r"shape \(2,\) at \[-3.0\], expected one real number"),
        (lambda x: None, False, "returned None"),
        (lambda x: "1.0", False, "returned '1.0'"),
        (lambda x: 1j, False, "returned 1j"),
        (lambda x: (0.0, [1, 2]), False, "expected one real number"),
        (lambda x: x - x.T, True, r"shape \(7, 7\) for 7 points, expected shape \(7,\)"),
        (lambda x: 1.0, True, r"1.0 for 7 points, expected shape \(7,\)"),
        (lambda x: None, True, "returned None"),
        (lambda x: np.nan if x[0] < -2 else 0.0, False, r"NaN at \[-3.0\].*-inf"),
        (lambda x: np.where(x > 2, np.inf, 0), True, r"\+inf at \[3.0\].*-inf"),
        (np.ma.log, True, r"NaN at \[-3.0\]"),
    ],
)
def test_invalid_result_raises_target_error(function, vectorized, message):
    with pytest.raises(pxm.TargetError, match=message) as caught:
        evaluate_points(function, vectorized)
    assert not is_user_exception(caught.value)


@pytest.mark.parametrize("vectorized", [False, True])
def test_user_exception_keeps_type_and_gains_point(vectorized):
    def raise_at_one(p):
        if np.any(p["x"] == 1):
            raise KeyError("no table")
        return p["x"]

    with pytest.raises(KeyError, match=r"at \{'x': 1.0\}") as caught:
        evaluate_points(raise_at_one, vectorized, {"x": stats.norm()})
    assert is_user_exception(caught.value)
    assert caught.traceback[-1].name == "raise_at_one"


def test_function_runs_under_error_state_of_caller():
    with np.errstate(divide="raise"):
        evaluator = Evaluator(pxm.Target(np.log, 1))
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError):
        evaluator(np.zeros((1, 1)))


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    "grad", [lambda p: {"b": p["a"], "a": p["b"]}, lambda p: np.transpose([p["b"], p["a"]])]
)
def test_gradient_adds_the_prior(grad, vectorized):
    target = pxm.Target.posterior(return_zero, NAMED, grad=grad, vectorized=vectorized)
    evaluator = Evaluator(target)
    x = np.array([[0.5, 2], [-3, 1e-9], [4, 30], [0, -1]])
    a, b = x[:3].T
    gradients = evaluator.gradient(x)
    assert_allclose(gradients[:3].T, [b - (a - 1) / 4, a + 2 / b - 1], rtol=1e-6)
    assert gradients[3].tolist() == [0, 0]
    assert (evaluator.n_gradients, evaluator.n_evals) == (3, 0)


@pytest.mark.parametrize(
    ("grad", "message"), [(lambda x: 1.0, r"shape \(2,\)"), (lambda x: [0, np.nan], "NaN at")]
)
def test_invalid_gradient_raises_target_error(grad, message):
    with pytest.raises(pxm.TargetError, match=message):
        Evaluator(pxm.Target(return_zero, 2, grad=grad)).gradient(np.ones((1, 2)))
