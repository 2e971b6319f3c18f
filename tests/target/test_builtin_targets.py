import numpy as np
import pytest
from numpy.testing import assert_allclose

from proxymix import targets

CORRELATED = {"mean": [1, 0], "cov": [[1, 0.6], [0.6, 2]]}


@pytest.mark.parametrize(
    "target",
    [
        targets.banana(),
        targets.donut(),
        targets.donut(0.3, 1),
        targets.mixture(),
        targets.epanechnikov(2, [1, -1], [2, 0.5]),
        targets.maxent(**CORRELATED),
        targets.maxent(bounds=[(0, 1), (2, 5)]),
        targets.maxent(**CORRELATED, bounds=[(0, None), (-1, 1)]),
    ],
    ids=repr,
)
def test_density_is_normalised_and_samples_follow_it(target):
    low, high = np.maximum(target.low, -8), np.minimum(target.high, [8, 22])
    u, w = np.polynomial.legendre.leggauss(250)
    x = low + (high - low) * (np.stack(np.meshgrid(u, u), axis=-1).reshape(-1, 2) + 1) / 2
    mass = np.outer(w, w).ravel() * np.prod(high - low) / 4 * np.exp(target.logpdf(x))
    assert np.log(mass.sum()) == pytest.approx(target.log_z, abs=1e-4)

    def compute_features(points):
        return np.column_stack([points, points**2, points.prod(axis=1), np.cos(points)])

    sampled = compute_features(target.sample(20_000, rng=0))
    assert (
        abs(sampled.mean(axis=0) - mass @ compute_features(x))
        < 4 * sampled.std(axis=0) / 20_000**0.5
    ).all()


def test_logpdf_matches_reference():
    assert_allclose(targets.banana().logpdf([1.5, 0.2]), -3.053189566)
    assert_allclose(targets.donut().logpdf([[0, 2.5]]), -2.979959162)
    assert_allclose(np.exp(targets.epanechnikov().logpdf([0, 0.5, 1])), [0.75, 0.5625, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: targets.donut(width=0), "`width`"),
        (lambda: targets.epanechnikov(half_width=-1), "`half_width`"),
        (lambda: targets.epanechnikov(3, [0, 1]), "`centre`"),
        (lambda: targets.maxent(bounds=[(0, None)]), "finite `bounds`"),
        (lambda: targets.maxent(mean=[0]), "`cov`"),
        (lambda: targets.banana().logpdf(np.ones((2, 3))), r"\(n, 2\)"),
        (lambda: targets.banana().sample(-1), "`n`"),
        (lambda: targets.banana().sample(10**12), "limit is 250,000,000"),
        (lambda: targets.epanechnikov(10**9), "`dim` is 1,000,000,000, and the limit is 10,000"),
    ],
)
def test_invalid_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
