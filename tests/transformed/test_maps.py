import math

import numpy as np
import pytest
from scipy import stats

from proxymix._transformed.map_selection import rank_maps
from proxymix._transformed.maps import CoordinateMap

MAPS = [
    CoordinateMap(location=3.0, scale=2.0),
    CoordinateMap(low=0.0, margin=1e6, location=-1.4e7, scale=1e6),
    CoordinateMap(high=2.0, margin=0.5, shapes=(1.0, 1000.0)),
    CoordinateMap(-1.0, 3.0, margin=1e6, scale=1e6, location=1.0, shapes=(2.0, 5.0)),
    CoordinateMap(-1e10, 1e10, margin=0.1, shapes=(0.06, 0.06)),
    CoordinateMap(shapes=(1.5, 4.0), heavy_tails=True),
]


def choose_map(values, weights=None, bounds=None):
    return rank_maps(values, np.ones(len(values)) if weights is None else weights, bounds)[0].map


def compute_logpdf(coordinate_map, x):
    z, log_jacobian = coordinate_map.forward(x)
    return stats.norm.logpdf(z) + log_jacobian


@pytest.mark.parametrize("coordinate_map", MAPS)
def test_inverse_and_jacobian_agree_with_forward(coordinate_map):
    z, step = np.linspace(-9, 9, 101) + 0.01, 1e-3
    x = coordinate_map.inverse(z)
    mapped, log_jacobian = coordinate_map.forward(x)
    np.testing.assert_allclose(mapped, z, atol=1e-5)
    slopes = (coordinate_map.inverse(z + step) - coordinate_map.inverse(z - step)) / (2 * step)
    np.testing.assert_allclose(log_jacobian, -np.log(slopes), atol=2e-3)


@pytest.mark.parametrize("coordinate_map", MAPS)
def test_bounds_map_to_infinity_and_inverse_stays_inside(coordinate_map):
    bounds = np.array([coordinate_map.low, coordinate_map.high])
    assert coordinate_map.forward(bounds)[0].tolist() == [-math.inf, math.inf]
    x = coordinate_map.inverse(np.array([-math.inf, -1e9, 1e9, math.inf]))
    assert ((x > bounds[0]) & (x < bounds[1])).all()


def test_heavy_tailed_map_reproduces_student_t():
    x = np.array([-1e4, -100, -1, 0.3, 100])
    student = CoordinateMap(shapes=(1.5, 1.5), heavy_tails=True)
    np.testing.assert_allclose(compute_logpdf(student, x), stats.t(3).logpdf(x), atol=0.01)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(5, 1e-8),
        stats.lognorm(1.5, scale=1e8),
        stats.gamma(0.5),
        stats.halfnorm(),
        stats.beta(0.5, 3),
        stats.uniform(),
        stats.laplace(),
        stats.loggamma(1),
        stats.t(3),
        stats.cauchy(),
        stats.pareto(2),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_chosen_map_makes_distribution_normal(distribution):
    training, held_out = distribution.rvs((2, 5000), random_state=0)
    chosen = choose_map(training, bounds=distribution.support())
    assert np.mean(distribution.logpdf(held_out) - compute_logpdf(chosen, held_out)) < 0.003


def test_bounds_are_inferred_only_where_they_improve_fit():
    rng = np.random.default_rng(0)
    assert choose_map(rng.normal(100, 1, 1000)).is_affine
    assert choose_map(rng.lognormal(size=1000)).low == 0
    assert choose_map(rng.beta(1, 2, 1000)).high == 1


def test_weights_change_distribution():
    x = np.random.default_rng(0).normal(0, 2, 20_000)
    weights = stats.norm(1, 0.5).pdf(x) / stats.norm(0, 2).pdf(x)
    chosen = choose_map(x, weights * weights.sum() / (weights @ weights))
    assert chosen.is_affine
    assert (chosen.location, chosen.scale) == pytest.approx((1, 0.5), abs=0.02)


@pytest.mark.parametrize("values", [[2.0], [0.0] * 50, [0.0] * 40 + [1.0] * 10, [3.0] * 50])
def test_degenerate_column_gets_finite_map(values):
    chosen = choose_map(np.array(values))
    assert chosen.shapes is None
    assert np.isfinite(chosen.forward(np.array(values))).all()
