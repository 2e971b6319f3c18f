"""Trial components at the worst covered samples, shaped by the curvature of log f there.

Such a sample is often all that is known of a thin branch of the posterior. EM cannot learn a
branch's direction from one point, but the Hessian gives it. Trial components get a fixed fraction
of the next batch, after which `selection.py` judges them like any other.
"""

from collections.abc import Iterator

import numpy as np

from proxymix._importance_sampling.student_mixture import ScoreSpace, StudentMixture
from proxymix._importance_sampling.training_sample import TrainingSample
from proxymix._numerics import linalg
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._utils.types import Floats, LogDensity

# All empirical; check changes with benchmarks/trust.py.
MIN_TRIAL_COUNT, MAX_TRIAL_COUNT = 3, 20
MIN_RATIO = 2.5  # of the target to the proposal
DIFFERENCE_STEP = 0.3  # in standard deviations of the component that dominates at the sample
MAX_WIDTH = 0.8  # in standard deviations of the prior
MAX_GROWTH = 6.0  # of a width, relative to the component that dominates at the sample
MAX_NEWTON_STEP = 1.5  # in standard deviations of both the old and the new component
AXIS_END, SHRINKAGE_EXPONENT, MIN_SHRINKAGE = 1.5, 0.3, 0.25
MAX_BRANCH_LENGTH, BRANCH_DIVISOR = 8, 5
MIN_BRANCH_LOG_RATIO, MIN_LOG_MASS = 2.0, -9.0


def propose_by_curvature(
    current: StudentMixture,
    sample: TrainingSample,
    log_f: LogDensity,
    log_g: LogDensity,
    n_evals: float,
    rng: np.random.Generator,
) -> Iterator[StudentMixture]:
    """Yield all the trial components so far, as they extend along the branches.

    The next component of a branch starts at that end of an axis of the last one where f² / g, the
    integrand of the weights' variance, is highest. The branch ends when that stops increasing.

    Args:
        log_f: The normalised target; `log_g` is the last proposal.
        n_evals: Roughly the evaluations for the first component of all the branches.
    """
    space, dim = current.space, sample.x.shape[1]
    rows = np.argsort(-sample.weights * sample.ratios**2 / rng.exponential(size=len(sample.x)))
    count = int(
        np.clip(n_evals // count_component_parameters(dim), MIN_TRIAL_COUNT, MAX_TRIAL_COUNT)
    )
    rows = rows[sample.ratios[rows] > MIN_RATIO][:count]
    if not len(rows):
        return
    starts, trials = current.make_children(space.map_points(sample.x[rows])), []
    for _ in range(MAX_BRANCH_LENGTH):
        means, factors = _fit_quadratic(starts, log_f)
        offsets = AXIS_END * np.vstack([np.zeros(dim), np.eye(dim), -np.eye(dim)])
        y = means[:, None] + offsets @ factors.mT
        x, log_jacobian = _map_to_target(space, y)
        values = log_f(x).reshape(y.shape[:2])
        log_ratios, values = values - log_g(x).reshape(values.shape), values + log_jacobian
        decreases = (values[:, :1] - values[:, 1:]).reshape(-1, 2, dim).min(axis=1)
        shrinkage = (AXIS_END**2 / 2 / np.fmax(decreases, AXIS_END**2 / 2)) ** SHRINKAGE_EXPONENT
        factors = factors * np.maximum(shrinkage, MIN_SHRINKAGE)[:, None]
        log_masses = values[:, 0] + np.linalg.slogdet(factors)[1] + dim / 2 * np.log(2 * np.pi)
        trials.append((means, linalg.to_covariance(factors)))
        all_means, covariances = map(np.concatenate, zip(*trials, strict=True))
        yield StudentMixture(
            space, np.full(len(all_means), 1 / len(all_means)), all_means, covariances
        )
        scores = np.nan_to_num(values + log_ratios, nan=-np.inf)
        ends, indices = scores.argmax(axis=1), np.arange(len(y))
        is_open = (
            (ends > 0)
            & (log_ratios[indices, ends] > MIN_BRANCH_LOG_RATIO)
            & (log_masses > MIN_LOG_MASS)
        )
        rows = np.flatnonzero(is_open)
        rows = rows[np.argsort(-scores[rows, ends[rows]])][: max(count // BRANCH_DIVISOR, 2)]
        if not len(rows):
            return
        starts = StudentMixture(space, np.ones(len(rows)), y[rows, ends[rows]], trials[-1][1][rows])


def _fit_quadratic(g: StudentMixture, log_f: LogDensity) -> tuple[Floats, Floats]:
    """Return the means and covariance factors of Gaussians that match log f near those of `g`."""
    gradients, precisions = _differentiate(g, log_f)
    eigenvalues, axes = np.linalg.eigh(precisions)
    directions = g.factors @ axes
    widths = np.minimum(np.abs(eigenvalues) ** -0.5, MAX_WIDTH / np.linalg.norm(directions, axis=1))
    widths = np.minimum(widths, MAX_GROWTH)
    steps = (linalg.matvec(axes.mT, gradients) * widths).clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
    steps *= np.minimum(1, MAX_NEWTON_STEP / widths)
    factors = directions * widths[:, None]
    return g.means + linalg.matvec(factors, steps), factors


def _map_to_target(space: ScoreSpace, y: Floats) -> tuple[Floats, Floats]:
    """Return the points (k m, dim) at y (k, m, dim), and the log Jacobians (k, m)."""
    x, log_jacobian = space.scores.inverse(y.reshape(-1, y.shape[2]).T, ~space.box.periodic)
    return space.box.wrap(x), log_jacobian.reshape(y.shape[:2])


def _differentiate(g: StudentMixture, log_f: LogDensity) -> tuple[Floats, Floats]:
    """Return the gradient and the negated Hessian of log f at each mean, in whitened coordinates.

    The cross differences are one-sided, which takes a quarter of the evaluations of central ones.
    Where log f is not finite, the result is that of the component itself.
    """
    count, dim = g.means.shape
    (i, j), identity = np.triu_indices(dim, 1), np.eye(dim)
    stencil = np.vstack([np.zeros(dim), identity, -identity, identity[i] + identity[j]])
    y = g.means[:, None] + DIFFERENCE_STEP * stencil @ g.factors.mT
    x, log_jacobian = _map_to_target(g.space, y)
    values = log_f(x).reshape(count, -1) + log_jacobian
    forward, backward, cross = np.split(values[:, 1:] - values[:, :1], [dim, 2 * dim], axis=1)
    precisions = -(forward + backward)[..., None] * identity
    precisions[:, i, j] = precisions[:, j, i] = forward[:, i] + forward[:, j] - cross
    is_finite = np.isfinite(precisions).all(axis=(1, 2))
    gradients = np.where(is_finite[:, None], (forward - backward) / (2 * DIFFERENCE_STEP), 0.0)
    return gradients, np.where(is_finite[:, None, None], precisions / DIFFERENCE_STEP**2, identity)
