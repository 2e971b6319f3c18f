"""With `batch_size`, a vectorised function gets exactly that many rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from proxymix._evaluation.evaluator import Evaluator

QUICK = {"rng": 0, "tol": 0.05, "min_ess": 200}
PRIOR = [stats.uniform(-3, 6), stats.norm()]


def make_target(shapes, batch_size, prior=PRIOR, **options):
    def log_likelihood(x):
        shapes.append(x.shape)
        return -2 * (x * x).sum(axis=1), {"sum": x.sum(axis=1)}

    def gradient(x):
        shapes.append(x.shape)
        return -4 * x

    options = {"grad": gradient, "vectorized": True, "derived": ["sum"], **options}
    return pxm.Target.posterior(log_likelihood, prior, batch_size=batch_size, **options)


def test_padding_changes_neither_the_fit_nor_its_counts(tmp_path):
    expected, shapes = pxm.fit(make_target([], None), **QUICK), []
    target, checkpoint = make_target(shapes, 50), tmp_path / "run.npz"
    with ThreadPoolExecutor(3) as pool:
        for options in ({}, {"pool": pool, "checkpoint": checkpoint}, {"checkpoint": checkpoint}):
            fit = pxm.fit(target, **QUICK, **options)
            assert (fit.n_evals, fit.n_gradients) == (expected.n_evals, expected.n_gradients)
            np.testing.assert_equal(fit.draws.to_dict(), expected.draws.to_dict())
    pxm.evidence(fit.mixture, target, 70, rng=0)
    assert set(shapes) == {(50, 2)}


def test_pool_and_checkpoint_pad_only_the_last_batch(tmp_path):
    direct, sliced = [], []
    pxm.fit(make_target(direct, 50), **QUICK)
    with ThreadPoolExecutor(3) as pool:
        pxm.fit(make_target(sliced, 50), pool=pool, checkpoint=tmp_path / "run.npz", **QUICK)
    assert len(sliced) == len(direct)


def test_prior_transform_gets_full_batches():
    shapes = []
    target = make_target(shapes, 200, lambda u: shapes.append(u.shape) or u**2, dim=2, grad=None)
    Evaluator(target)(np.full((3, 2), 0.5))
    assert set(shapes) == {(200, 2)}


def test_failing_point_is_located_with_full_batches():
    sizes = set()

    def log_density(x):
        sizes.add(len(x))
        return np.array([1 / value for value in x[:, 0].tolist()])

    with pytest.raises(ZeroDivisionError) as error:
        Evaluator(pxm.Target(log_density, 1, vectorized=True, batch_size=8))(np.c_[-10.0:3])
    assert "it fails at [0.0]" in error.value.__notes__[0]
    assert sizes == {8}


def test_square_array_of_derived_values_is_rejected():
    target = pxm.Target(
        lambda x: (x[:, 0], x), 2, vectorized=True, batch_size=2, derived=["a", "b"]
    )
    with pytest.raises(pxm.TargetError, match="ambiguous"):
        Evaluator(target)(np.ones((2, 2)))


@pytest.mark.parametrize(
    ("batch_size", "vectorized"), [(0, True), (2.5, True), (10**9, True), (8, False)]
)
def test_invalid_batch_size_is_rejected(batch_size, vectorized):
    with pytest.raises(ValueError, match="`batch_size`"):
        make_target([], batch_size, vectorized=vectorized)
