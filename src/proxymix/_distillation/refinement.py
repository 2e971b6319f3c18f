"""Final optimisation of a mixture g against the target f, with the surrogate as control variate."""

import numpy as np

from proxymix._distillation.surrogate import Surrogate
from proxymix._em import compute_sufficient_statistics
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._numerics.qmc import sample_sobol
from proxymix._utils.types import Floats

# All empirical. The forward KL:
MIN_TOTAL_RESIDUAL = 0.003  # below it, the surrogate needs no correction
MIN_RELIABLE_SHRINKAGE, RELIABLE_STEPS, UNRELIABLE_STEPS = 0.3, 8, 2
MAX_FORWARD_RATIO, MAX_SINGLE_COMPONENT_RATIO = 2, 100
MIN_FORWARD_STEPS = 2
MAX_FORWARD_WORK = 1.5e7  # further steps × points × components × (dim + 2)
# The reverse KL:
MIN_SAMPLE_COUNT, SAMPLES_PER_MEAN_ENTRY, MAX_SAMPLE_FLOATS = 2**14, 100, 2**19
REVERSE_STEPS, LEARNING_RATE, MAX_REVERSE_RATIO = 80, 0.4, 1.5
MIN_INSIDE_FRACTION = 0.2
MAX_LOG_RESIDUAL, MIN_LOG_RATIO, MAX_LOG_WEIGHT = 5, -100, -3  # limit one sample's influence


def minimize_forward_kl(g: Components, x: Floats, surrogate: Surrogate) -> Components:
    """Run EM for KL(f‖g) on the surrogate's samples x and its signed residual weights.

    The residual weights are shrunk when their ESS is small for the number of parameters.
    """
    history, residuals = surrogate.history, surrogate.compute_residual_weights()
    if np.abs(residuals).sum() < MIN_TOTAL_RESIDUAL:
        return g
    n_params = g.size * count_component_parameters(g.dim)
    shrinkage = history.ess / (history.ess + 2 * n_params)
    is_used = (np.abs(residuals) > 1e-3 / len(residuals)) & np.isfinite(g.logpdf(history.x))
    points = np.concatenate([x, history.x[is_used]])
    weights = np.concatenate([np.full(len(x), 1 / len(x)), shrinkage * residuals[is_used]])
    n_steps = RELIABLE_STEPS if shrinkage > MIN_RELIABLE_SHRINKAGE else UNRELIABLE_STEPS
    step_work = len(points) * g.size * (g.dim + 2)
    n_steps = min(n_steps, MIN_FORWARD_STEPS + int(MAX_FORWARD_WORK / step_work))
    max_ratio = MAX_FORWARD_RATIO
    if g.size == 1:
        n_steps, max_ratio = 1, MAX_SINGLE_COMPONENT_RATIO
    for _ in range(n_steps):
        g = _take_step(g, points, weights, g.weights, max_ratio)
    return g


def minimize_reverse_kl(
    g: Components, surrogate: Surrogate, rng: np.random.Generator
) -> Components:
    """Run natural-gradient descent on KL(g‖f), with g truncated to the bounds (Arenz et al. 2018).

    The gradient is the covariance under g of log(f/g) and the score of g. Samples from g give the
    part for log(t/g), where t is the surrogate, and the history gives the part for log(f/t).
    """
    history = surrogate.history
    n = max(MIN_SAMPLE_COUNT, SAMPLES_PER_MEAN_ENTRY * g.size * g.dim)
    uniforms = sample_sobol(min(n, MAX_SAMPLE_FLOATS // g.dim), g.dim + 2, rng)
    residuals = history.log_f - history.pooled_log_z - surrogate.logpdf(history.x)
    residuals = np.nan_to_num(residuals).clip(-MAX_LOG_RESIDUAL, MAX_LOG_RESIDUAL)
    for _ in range(REVERSE_STEPS):
        x = g.map_from_uniform(uniforms)
        x = x[surrogate.contains(x)]
        if len(x) < MIN_INSIDE_FRACTION * len(uniforms):
            break
        log_ratios = surrogate.logpdf(x) - g.logpdf(x)
        log_ratios = np.maximum(log_ratios - np.median(log_ratios), MIN_LOG_RATIO)
        sample_terms = (log_ratios - log_ratios.mean()) / len(x)
        log_weights = np.minimum(g.logpdf(history.x) - history.log_q, MAX_LOG_WEIGHT)
        weights = np.exp(log_weights) * len(uniforms) / len(x)
        history_terms = weights * (residuals - np.average(residuals, weights=weights + linalg.TINY))
        rate = LEARNING_RATE / max(1.0, np.abs(sample_terms).sum())
        points, terms = (
            np.concatenate([x, history.x]),
            np.concatenate([sample_terms, history_terms]),
        )
        g = _take_step(g, points, rate * terms, 0.0, MAX_REVERSE_RATIO)
    return g


def _take_step(
    g: Components, x: Floats, signed_weights: Floats, baseline: Floats | float, max_ratio: float
) -> Components:
    """Add the sufficient statistics of x to those of g, less `baseline` times each component's own.

    With `baseline` equal to g's weights this is an EM step, and with 0 a natural-gradient step.
    Negative weights can make the result invalid, so no weight or variance changes by more than a
    factor `max_ratio`.
    """
    statistics = compute_sufficient_statistics(g, x, signed_weights)
    weights = g.weights + (statistics.mass - baseline)
    weights = weights.clip(g.weights / max_ratio, g.weights * max_ratio)
    shifts = linalg.matvec(g.inverse_factors, statistics.first) / weights[:, None]
    shifts /= np.maximum(np.linalg.norm(shifts, axis=1, keepdims=True) / (max_ratio - 1), 1)
    excess = statistics.second - statistics.mass[:, None, None] * g.covariances
    changes = g.inverse_factors @ excess @ g.inverse_factors.mT / weights[:, None, None]
    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(changes - shifts[:, None] * shifts[..., None]))
    factors = g.factors @ axes * np.sqrt((1 + eigenvalues).clip(1 / max_ratio, max_ratio))[:, None]
    means = g.means + linalg.matvec(g.factors, shifts)
    return Components(weights / weights.sum(), means, linalg.triangularise(factors))
