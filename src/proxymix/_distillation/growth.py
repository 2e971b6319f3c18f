"""Greedy growth of a Gaussian mixture on samples from the surrogate."""

import math
from itertools import cycle, islice

import numpy as np

from proxymix._distillation.surrogate import Surrogate
from proxymix._em.data import Dataset
from proxymix._em.model import CovarianceModel
from proxymix._em.solver import run_em
from proxymix._em.splitting import split_components
from proxymix._estimators.sample_history import SampleHistory
from proxymix._importance_sampling.settings import MAX_COMPONENTS
from proxymix._mixture.reduction import reduce_components
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._numerics.moments import weighted_moments
from proxymix._utils.types import Floats

# All empirical. The size:
KL_TOLERANCE_PER_DIM = 0.0012
PENALTY_PER_PARAMETER = 2e-5  # KL
MIN_GAIN_DIVISOR = 3  # a step that gains less than its penalty divided by this is reverted
# With such a KL and fewer components than the surrogate has, a small gain is not convergence:
# a component may still span several modes.
MIN_SPANNING_KL = 0.3
MAX_GAIN_FRACTION, GAIN_DECAY = 0.6, 0.7  # a step's expected gain, from the KL and the last gain
MIN_DOUBLING_KL = 0.03  # below it, a step adds half as many components
MAX_INCREMENTAL_SIZE = 12  # a requested size up to this grows by one component per step
# The samples:
MIN_SAMPLE_COUNT, MAX_SAMPLE_FLOATS = 2048, 2**21
MIN_UNIVARIATE_SAMPLE_COUNT = 8192  # they cost little, and halve the density's error at a bound
MIN_REUSED_FRACTION = 0.7  # of the required count, for the previous samples to be reused
INCREMENTAL_SAMPLES_PER_PARAMETER = 150
HIGH_DIM = 7  # from here, fewer samples and EM steps are used
SAMPLES_PER_PARAMETER_BY_DIM = ((HIGH_DIM, (5, 30)), (4, (26, 30)), (0, (26, 100)))  # ranges

# EM:
RELATIVE_RIDGE = 1e-4  # of the smallest conditional variance
FINAL_EM_TOLERANCE, FINAL_EM_STEPS = 1e-6, 150
RELATIVE_EM_TOLERANCE = 0.03  # of the KL
UNDERSAMPLED_SHRINKAGE = 0.7
# Above this many components × samples, each step takes a part of the samples. It gains nearly as
# much as a step on all of them.
MAX_BATCH_WORK, CHUNK_COUNT, CHUNK_STEPS = 3e5, 5, 15
MAX_SPLIT_SAMPLES_PER_DIM = 40  # for each component
# The defensive component:
MIN_OUTLIER_LOG_RATIO = 15.0  # log(f/g)
MIN_OUTLIER_KL = 0.003
MAX_DEFENSIVE_WEIGHT = 0.5


def grow_mixture(
    surrogate: Surrogate, size: int | None, rng: np.random.Generator, max_size: int = MAX_COMPONENTS
) -> tuple[list[Components], Floats]:
    """Return mixtures of increasing size, and the samples to which the last was fitted.

    Growth ends at `size`. If that is None, it ends when a step is expected to gain less than the
    penalty for its parameters.
    """
    moments = surrogate.match_moments()
    initial_size = min(math.ceil(moments.size * surrogate.distinct_fraction), max(max_size // 2, 1))
    g = reduce_components(moments, size or initial_size)
    is_incremental = size is not None and size <= MAX_INCREMENTAL_SIZE
    validation = surrogate.sample_training_points(MIN_SAMPLE_COUNT, rng)
    mean_log_t, x, kl = surrogate.logpdf(validation).mean(), validation[:0], math.inf
    path: list[Components] = []
    while True:
        sample_count = _compute_sample_count(g, kl, is_incremental)
        if len(x) < MIN_REUSED_FRACTION * sample_count:
            x = np.vstack([surrogate.sample_training_points(sample_count - len(x), rng), x])
        g = _refit_mixture(g, x, kl, is_final=is_incremental and g.size == size)
        previous_kl, kl = kl, float(mean_log_t - g.logpdf(validation).mean())
        gain = previous_kl - kl
        spans_modes = g.size < moments.size and kl > MIN_SPANNING_KL
        may_stop = not size and not spans_modes
        if may_stop and path and gain < _penalize(g.size - path[-1].size, g.dim) / MIN_GAIN_DIVISOR:
            return path, x
        path.append(g)
        step = 1 if is_incremental else _choose_step(g.size, kl)
        step = min(step, (size or max_size) - g.size)
        if not step or (may_stop and _has_converged(g, step, kl, gain)):
            return path, x
        split_count = max(MAX_SPLIT_SAMPLES_PER_DIM * (g.dim + 1) * g.size, 4 * MIN_SAMPLE_COUNT)
        g = split_components(g, x[:split_count], step)


def _choose_step(size: int, kl: float) -> int:
    """Return the number of components to add. Size 3, which suits a parabola, is not skipped."""
    return size if kl > MIN_DOUBLING_KL and size != 2 else math.ceil(size / 2)


def _has_converged(g: Components, step: int, kl: float, last_gain: float) -> bool:
    expected_gain = min(MAX_GAIN_FRACTION * kl, GAIN_DECAY * last_gain if g.size > 3 else math.inf)
    return kl < KL_TOLERANCE_PER_DIM * g.dim or expected_gain < _penalize(step, g.dim)


def _penalize(n_components: int, dim: int) -> float:
    return PENALTY_PER_PARAMETER * n_components * count_component_parameters(dim)


def _compute_sample_count(g: Components, kl: float, is_incremental: bool) -> int:
    """Return the n at which overfitting, about n_params / 2n, is a fifth of `kl`, within limits."""
    if is_incremental:
        per_parameter, min_count = float(INCREMENTAL_SAMPLES_PER_PARAMETER), 4 * MIN_SAMPLE_COUNT
    else:
        limits = next(each for min_dim, each in SAMPLES_PER_PARAMETER_BY_DIM if g.dim >= min_dim)
        per_parameter = float(np.clip(2.5 / max(kl, 1e-3), *limits))
        min_count = MIN_UNIVARIATE_SAMPLE_COUNT if g.dim == 1 else MIN_SAMPLE_COUNT
    count = max(per_parameter * g.size * count_component_parameters(g.dim), min_count)
    return int(min(count, MAX_SAMPLE_FLOATS / g.dim))


def _refit_mixture(g: Components, x: Floats, kl: float, is_final: bool) -> Components:
    """Run EM on x. A component with too few samples keeps its previous covariance, shrunk."""
    centre, scale = x.mean(axis=0), x.std(axis=0) + linalg.TINY
    start = Components(g.weights, (g.means - centre) / scale, g.factors / scale[:, None])
    min_variances = (1 / (start.inverse_factors**2).sum(axis=1)).min(axis=0)
    data = Dataset((x - centre) / scale)
    model = CovarianceModel("full", RELATIVE_RIDGE * min_variances)
    if g.size == 1:
        fitted = run_em(start, data, model, max_iter=1).components
    elif is_final:
        fitted = run_em(start, data, model, FINAL_EM_TOLERANCE, FINAL_EM_STEPS).components
    elif g.size * len(x) > MAX_BATCH_WORK:
        fitted = start
        chunks = [Dataset(each).to_float32() for each in np.array_split(data.x, CHUNK_COUNT)]
        for chunk in islice(cycle(chunks), CHUNK_STEPS):
            fitted = model.run_m_step(fitted, chunk.compute_statistics(fitted))
    else:
        tolerance = RELATIVE_EM_TOLERANCE * min(max(kl, 2e-3), 0.1 if g.dim < HIGH_DIM else 1.0)
        max_steps = 12 if g.size < 64 or g.dim < HIGH_DIM else 6
        fitted = run_em(start, data.to_float32(), model, tolerance, max_steps).components
    is_undersampled = (fitted.weights * len(x) < 2 * g.dim + 2)[:, None, None]
    factors = np.where(
        is_undersampled, UNDERSAMPLED_SHRINKAGE * g.factors, scale[:, None] * fitted.factors
    )
    weights = np.maximum(fitted.weights, 1e-12)
    return Components(weights / weights.sum(), centre + scale * fitted.means, factors)


def add_defensive_component(g: Components, history: SampleHistory) -> Components:
    """Add a broad component over the samples far from g, if they contribute enough to the KL.

    A plateau or a minor mode may be negligible in log Z and have no flow component. Minimising the
    forward KL would still widen a narrow Gaussian to cover it.
    """
    log_ratios = history.log_f - history.pooled_log_z - g.logpdf(history.x)
    is_outlier = (log_ratios > MIN_OUTLIER_LOG_RATIO) & (history.weights > 0)
    x, weights = history.x[is_outlier], history.weights[is_outlier]
    if not weights @ log_ratios[is_outlier] > MIN_OUTLIER_KL:
        return g
    # A few samples may hold all the weight, so temper it, and be no narrower than g's components.
    mean, covariance = weighted_moments(x, weights**0.25)
    mixture_mean = g.weights @ g.means
    outlier_moments = np.square(x - mixture_mean).T @ weights / weights.sum()
    variances = 0.1 * outlier_moments + g.weights @ linalg.diagonal(g.covariances)
    factor = linalg.jittered_cholesky(covariance + np.diag(variances))
    # The weight is reduced so that the component adds no more variance than the outliers have.
    component_moments = np.square(mean - mixture_mean) + covariance.diagonal() + variances
    reduction = min((outlier_moments / component_moments).mean(), 1)
    weight = min(weights.sum() * reduction, MAX_DEFENSIVE_WEIGHT)
    return Components(
        np.append(g.weights * (1 - weight), weight),
        np.vstack([g.means, mean]),
        np.concatenate([g.factors, factor[None]]),
    )
