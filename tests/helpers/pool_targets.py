"""A small problem for the tests of pools and checkpoints."""

import numpy as np
from scipy import stats

import proxymix as pxm
from proxymix._evaluation.options import ExecutionOptions

QUICK = {"min_ess": 300, "tol": 0.05, "search": 0.05, "n_components": 1}


class CallCounter:
    """Counts calls, and raises `error` at call number `fail_at`."""

    def __init__(self, fail_at=None, error=KeyboardInterrupt):
        self.calls, self._fail_at, self._error = 0, fail_at, error

    def __call__(self):
        self.calls += 1
        if self.calls == self._fail_at:
            raise self._error


def make_banana_target(on_call=lambda: None, centre=1.0, prior=None, **options):
    """Return a curved posterior whose likelihood is a closure that first runs `on_call`."""

    def log_likelihood(x):
        on_call()
        a, b = x.T
        return -0.5 * (a - centre) * (a - centre) - 2 * (b - a * a / 4) * (b - a * a / 4)

    return pxm.Target.posterior(log_likelihood, prior or [stats.uniform(-5, 15)] * 2, **options)


def evaluate_points(target, points, pool=None, checkpoint=None):
    """Evaluate as a fit does, in one batch."""
    options = ExecutionOptions(pool, checkpoint, progress=False)
    with options.open(target, len(points), None) as (evaluator, _):
        return evaluator(np.asarray(points, dtype=float))


def assert_identical_fits(fit, other):
    assert (fit.evidence, fit.n_evals, fit.kl) == (other.evidence, other.n_evals, other.kl)
    assert np.array_equal(fit.draws.points, other.draws.points)
    assert np.array_equal(fit.draws.weights, other.draws.weights)
    assert np.array_equal(fit.mixture.covariances, other.mixture.covariances)
