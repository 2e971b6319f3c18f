"""The search for minima, on functions whose minima are known."""

import numpy as np
import pytest

import proxymix as pxm
from benchmarks.optima import HIMMELBLAU, PROBLEMS, himmelblau, make_box, run_proxymix, run_trial

BOX = make_box(5, 2)


def compute_max_distance(points, minima):
    return np.linalg.norm(points - np.array(minima)[:, None], axis=2).min(axis=1).max()


@pytest.mark.parametrize("name", list(PROBLEMS)[:6])
def test_every_global_minimum_is_found_within_the_budget(name):
    problem = PROBLEMS[name](np.random.default_rng(0))
    outcome = run_trial(run_proxymix, problem, 0)
    assert outcome["all found"]
    assert outcome["evaluations"] <= problem.budget


@pytest.mark.parametrize(
    ("scale", "shift", "value_scale", "value_offset"),
    [([1, 1], 0, 1, 0), ([1e-8, 1e8], 0, 1e-100, 0), ([1, 1], 1e8, 1e100, 0), ([1, 1], 0, 1, 1e9)],
)
def test_minima_are_invariant_to_scale_and_shift(scale, shift, value_scale, value_offset):
    def objective(x):
        return value_scale * himmelblau((x - shift) / scale) + value_offset

    result = pxm.optima(objective, (BOX.T * scale).T + shift, max_evals=2000, rng=0)
    assert len(result.points) == 4
    assert compute_max_distance((result.points - shift) / scale, HIMMELBLAU) < 0.001
    assert list(result.values) == sorted(objective(x) for x in result.points)


@pytest.mark.parametrize(
    ("objective", "minima"),
    [
        (lambda x: x[0] - x @ x, [[-5, -5], [-5, 5], [5, -5], [5, 5]]),
        (lambda x: (x[0] - 7) ** 2 + (x[1] - x[0] / 5) ** 2, [[5, 1]]),
        (lambda x: 10 * abs(x[0] - x[1]) + abs(x[0] + x[1] - 2), [[1, 1]]),
        (lambda x: x[0] + x[1] if x @ x < 2 else np.inf, [[-1, -1]]),
        (lambda x: ((x - 1) ** 4).sum(), [[1, 1]]),
        (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [[1, 1]]),
        (lambda x: np.float32(himmelblau(x)), HIMMELBLAU),
    ],
    ids=["corners", "bound", "kink", "constraint", "quartic", "Rosenbrock", "float32"],
)
def test_irregular_minima_are_found_and_listed_once(objective, minima):
    result = pxm.optima(objective, BOX, max_evals=2000, rng=0)
    assert len(result.points) == len(minima)
    assert compute_max_distance(result.points, minima) < 0.001


def squared_log_distance(x, *locations):
    return np.square(np.log10(np.abs(x / locations))).sum()


@pytest.mark.parametrize(
    ("objective", "bounds", "minimum"),
    [
        (lambda x: squared_log_distance(x, 1e-10), [(1e-12, 1)], [1e-10]),
        (lambda x: squared_log_distance(x, 1e-30), [(-1, 0)], [-1e-30]),
        (lambda x: squared_log_distance(x, 1e-10, 1e-3, 0.3), [(1e-12, 1)] * 3, [1e-10, 1e-3, 0.3]),
        (lambda x: squared_log_distance(x, 10), [(1e-3, 1e12)], [10]),
        (lambda x: x[0] + 1e-20 / x[0], [(1e-12, 1)], [1e-10]),
        (lambda x: (x[0] / 1e-10 - 1) ** 2, [(1e-12, 1)], [1e-10]),
        (
            lambda x: min(squared_log_distance(x, 1e-10), squared_log_distance(x, 0.1) + 0.5),
            [(1e-12, 1)],
            [1e-10],
        ),
        (lambda x: abs(x[0] - 1e-9) ** 0.1, [(-1, 2)], [1e-9]),
    ],
    ids=["low", "high", "several", "wide", "shallow", "steep", "two minima", "inside"],
)
def test_minima_at_scales_far_below_the_box_are_found(objective, bounds, minimum):
    result = pxm.optima(objective, bounds, rng=0)
    assert result.converged
    assert result.points[0] == pytest.approx(minimum, rel=1e-4, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_global_minimum_is_found_among_many_on_a_log_scale(seed):
    def objective(x):
        z = np.log10(x) + np.array([8.2, 6.4])
        return (z * z - 3 * np.cos(2 * np.pi * z)).sum()

    result = pxm.optima(objective, [(1e-12, 1)] * 2, rng=seed)
    assert result.converged
    assert np.log10(result.points[0]) == pytest.approx([-8.2, -6.4], abs=1e-4)


@pytest.mark.parametrize(
    ("objective", "bounds"),
    [
        (lambda x: (x[0] - 1e-5) ** 2 + (x[1] - 0.3) ** 2, [(0, 1)] * 2),
        (lambda x: squared_log_distance(x, 1e-30), [(-1, 0)]),
    ],
)
def test_log_scale_search_lists_a_single_minimum_once(objective, bounds):
    assert len(pxm.optima(objective, bounds, max_evals=2000, rng=0).points) == 1


def test_variance_near_a_bound_matches_laplace():
    result = pxm.optima(lambda x: squared_log_distance(x, 1e-10), [(1e-12, 1)], rng=0)
    curvature = 2 / (1e-10 * np.log(10)) ** 2
    assert result.mixture.cov().item() * curvature == pytest.approx(result.temperature, rel=1e-3)


def test_constant_objective_has_one_minimum():
    assert pxm.optima(lambda x: 3, BOX, max_evals=500, rng=0).values.tolist() == [3]


def test_mixture_matches_laplace_approximation():
    hessians = np.array([[[4, 1], [1, 2]], [[9, 0], [0, 1]]])
    centres, min_values = np.array([[-3, 0], [3, 1]]), np.array([0, 0.2])

    def objective(x):
        return min(min_values + np.einsum("ki,kij,kj->k", x - centres, hessians, x - centres) / 2)

    result = pxm.optima(objective, BOX, max_evals=1000, rng=0)
    masses = np.exp(-min_values / result.temperature) / np.sqrt(np.linalg.det(hessians))
    assert result.mixture.means == pytest.approx(centres, abs=1e-6)
    assert result.mixture.weights == pytest.approx(masses / masses.sum(), rel=1e-4)
    covariances = result.temperature * np.linalg.inv(hessians)
    assert result.mixture.covariances == pytest.approx(covariances, abs=1e-4)


@pytest.mark.filterwarnings("ignore:No local search from the best point")
@pytest.mark.parametrize("budget", [20, 21, 57, 130, 333, 701])
def test_calls_stay_within_the_bounds_and_the_budget(budget):
    evaluated = []

    def objective(x):
        evaluated.extend(x.copy())
        values = np.log(x[:, 0]) + np.sin(9 * x[:, 1])
        x[:] = np.nan
        return values

    result = pxm.optima(objective, [(0, 1), (0, 2)], max_evals=budget, vectorized=True, rng=0)
    assert len(evaluated) == result.n_evals <= budget
    assert ((np.array(evaluated) > 0) & (np.array(evaluated) < [1, 2])).all()


def test_unrefined_best_point_is_flagged():
    with pytest.warns(pxm.FitWarning, match="max_evals"):
        result = pxm.optima(himmelblau, BOX, max_evals=20, rng=0)
    assert not result.converged
    assert result.values[0] == himmelblau(result.points[0])


def test_seeded_result_is_reproducible_and_round_trips(tmp_path):
    pxm.save(pxm.optima(himmelblau, BOX, max_evals=800, rng=3), tmp_path / "optima.json")
    repeated = pxm.optima(
        lambda x: [*map(himmelblau, x)], BOX, max_evals=800, vectorized=True, rng=3
    )
    assert np.array_equal(pxm.load(tmp_path / "optima.json").points, repeated.points)


@pytest.mark.parametrize(
    ("objective", "bounds", "budget", "message"),
    [
        (3, BOX, None, "`objective` must be a function"),
        (lambda x: np.nan if x[0] > 0 else 1, BOX, None, "returned NaN at .*np.inf"),
        (lambda x: -np.inf, BOX, None, "returned -inf"),
        (lambda x: np.inf, BOX, 300, "infinite at all"),
        (lambda x: x, BOX, None, "`objective` returned shape.*value to minimise"),
        (himmelblau, None, None, "finite"),
        (himmelblau, {"x": (0, 1), "y": (0, 1)}, None, "list a finite"),
        (himmelblau, [(0, None), (0, 1)], None, "finite"),
        (himmelblau, [(1, 0), (0, 1)], None, "low < high"),
        (himmelblau, make_box(1, 51), None, "limit is 50"),
        (himmelblau, BOX, 5, "`max_evals`"),
    ],
)
def test_invalid_argument_is_named(objective, bounds, budget, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pxm.optima(objective, bounds, max_evals=budget, rng=0)
