"""The fit of one component to few evaluations, by regression on their values of log f.

Without evaluations to spare for third derivatives, the layers are found by trying triangular flows
in the target's own coordinates.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._flows.component import FlowComponent
from proxymix._flows.fit import try_start
from proxymix._flows.gauss_newton import CandidateFit, minimize_loss
from proxymix._flows.layers import (
    AffineLayer,
    QuadraticShift,
    ScaleCoupling,
    SinhArcsinh,
    make_identity_layers,
)
from proxymix._flows.loss import TrainingSet
from proxymix._flows.moment_matching import init_from_moments
from proxymix._numerics import linalg
from proxymix._numerics.bijector import make_unconstraining_bijector
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Ints

# All empirical; check changes with benchmarks/budget.py. A low power converges from further away,
# and a higher one weights the points more as the integral does.
SEARCH_POWER, FINAL_POWER_RANGE = 0.15, (0.4, 0.8)
POINTS_PER_PARAMETER = 10  # at which the final power would be 1
MIN_DENSITY_QUANTILE = 0.2  # of log Q; limits the weight of the points in the proposals' tails
TRIAL_STEPS, FULL_STEPS, FINALIST_COUNT = 6, 20, 2
KL_TOLERANCE, MAX_ACCEPTED_SCORE = 1e-3, 4e-3
MAX_LOG_UNSAMPLED_MASS = 0.5  # a component's mass over its estimate from the points


def fit_by_regression(
    current: FlowComponent, gaussian: FlowComponent, history: SampleHistory
) -> FlowComponent:
    """Return the best of `current`, refitted, and of new flows that start from `gaussian`."""
    training_set = _make_training_set(history, SEARCH_POWER)

    def extend(start: FlowComponent) -> CandidateFit:
        return try_start(CandidateFit(start, training_set), start, KL_TOLERANCE, FULL_STEPS)

    finalists = [extend(current)]
    if not finalists[0].score < MAX_ACCEPTED_SCORE:
        trials = sorted(_try_structures(gaussian, training_set), key=lambda each: each.score)
        finalists += [extend(each.component) for each in trials[:FINALIST_COUNT]]
    extended = [each.component for each in finalists]
    power = len(history.x) / (POINTS_PER_PARAMETER * gaussian.n_params)
    final_set = _make_training_set(history, float(np.clip(power, *FINAL_POWER_RANGE)))
    fits = [CandidateFit(current, final_set), *_fit_briefly(extended, final_set)]
    return min(fits, key=lambda fit: fit.score + _penalize_unsampled(fit, history)).component


def _make_training_set(history: SampleHistory, power: float) -> TrainingSet:
    """Return all the points where f is positive. Even the far ones inform a low `power`."""
    rows = history.log_f > -np.inf
    log_f, log_q, n = history.log_f[rows], history.log_q[rows], int(rows.sum())
    log_q = np.maximum(log_q, np.quantile(log_q, MIN_DENSITY_QUANTILE))
    log_q += logsumexp(power * (log_f - log_q)) / power
    masses = np.exp(power * (log_f - log_q))
    no_others = np.full(n, -np.inf)
    return TrainingSet(history.x[rows], log_f, log_q, no_others, np.ones(n), masses, masses, power)


def _penalize_unsampled(fit: CandidateFit, history: SampleHistory) -> float:
    """Return a penalty for mass far from all the points, which the loss cannot see."""
    log_sampled = float(logsumexp(fit.component.log_values(history.x) - history.log_q))
    return max(fit.component.log_mass_inside - log_sampled - MAX_LOG_UNSAMPLED_MASS, 0.0) ** 2


def _try_structures(gaussian: FlowComponent, training_set: TrainingSet) -> Iterator[CandidateFit]:
    """Yield a short fit of each triangular flow, for each choice of unconstrained coordinates."""
    fits: dict[bytes, list[CandidateFit]] = defaultdict(list)
    for start in _make_gaussians(gaussian, training_set):
        fits[start.bijector.unconstrained.tobytes()] += _fit_briefly([start], training_set)
    for candidates in filter(None, fits.values()):
        yield (best := min(candidates, key=lambda fit: fit.score))
        yield from _fit_briefly(_make_triangular_flows(best.component), training_set)


def _fit_briefly(
    starts: Iterable[FlowComponent], training_set: TrainingSet
) -> Iterator[CandidateFit]:
    for start in starts:
        with suppress(np.linalg.LinAlgError):  # a start that becomes singular is discarded
            yield minimize_loss(CandidateFit(start, training_set), TRIAL_STEPS)


def _make_gaussians(gaussian: FlowComponent, training_set: TrainingSet) -> Iterator[FlowComponent]:
    """Yield `gaussian`, and the moments of the points with the bounds near them removed.

    If any bound is near, the moments with all the bounds removed follow.
    """
    yield gaussian
    x, masses = training_set.x, normalize_log_weights(training_set.log_f - training_set.log_q)
    if matched := init_from_moments(x, masses, gaussian.bijector, gaussian.log_mass, None):
        yield matched
        if matched.bijector.unconstrained.any():
            bijector = make_unconstraining_bijector(x, gaussian.bijector.box)
            mean, covariance = weighted_moments(bijector.forward(x)[0].T, training_set.masses)
            factor = linalg.jittered_cholesky(covariance * training_set.power)
            yield FlowComponent.gaussian(bijector, mean, factor, gaussian.log_mass)


def _make_triangular_flows(gaussian: FlowComponent) -> Iterator[FlowComponent]:
    """Yield flows that equal `gaussian`, with links whose weights are zero.

    In most, one coordinate shifts and scales all the others, as a noise level or a rate does. In
    two, each coordinate shifts all those after it, or all those before it.
    """
    dim = gaussian.dim
    identity, children, first = make_identity_layers(), np.arange(1, dim), np.zeros(1, np.intp)
    parents = first.repeat(dim - 1)
    layers = (
        QuadraticShift(children, parents, np.zeros((1, dim - 1))),
        ScaleCoupling(children, parents, np.zeros((2, dim - 1))),
        SinhArcsinh(first, np.zeros((3, 1))),
    )
    for shift in range(dim) if dim > 1 else ():
        order = np.roll(np.arange(dim), shift)
        yield replace(gaussian, affine=_triangularize(gaussian.affine, order), layers=layers)
    children, parents = np.tril_indices(dim, -1)
    layers = (QuadraticShift(children, parents, np.zeros((1, len(parents)))), *identity[1:])
    for order in (np.arange(dim), np.arange(dim)[::-1]) if dim > 2 else ():
        yield replace(gaussian, affine=_triangularize(gaussian.affine, order), layers=layers)


def _triangularize(affine: AffineLayer, order: Ints) -> AffineLayer:
    """Return the rotation of `affine` whose axis i depends only on coordinates order[:i + 1]."""
    whitening = linalg.invert_lower(linalg.triangularise(affine.cov_factor[order]))
    return AffineLayer(affine.centre, whitening[:, np.argsort(order)])
