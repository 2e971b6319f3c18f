"""An interval for an expectation under the target that includes the mixture's own error.

Split a function into u + p, where p is its projection on the moments that EM matches. For the
target f and the mixture g,

    |E_f u − E_g u| ≤ √(2 min(KL(f‖g), 1)) · √(E_f u² + E_g u²),

by the Cauchy-Schwarz inequality, as the triangular discrimination is at most 2 min(KL, 1). The
mixture is not an exact fixed point of EM, so the draws estimate E_f p − E_g p too.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from proxymix._estimators.draws import Draws
from proxymix._mixture.reduction import reduce_components
from proxymix._numerics.bounds import Box
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import normalize_log_weights
from proxymix._sample_fit import Interval
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import as_vector, check_level

if TYPE_CHECKING:
    from proxymix._target_fit.result import TargetFit

SAMPLE_COUNT = 2**15  # The sampling error is then a quarter of that of 2,000 effective draws.
MAX_FEATURES, PROJECTION_SAMPLE_COUNT = 400, 2**13  # The projection then takes about 0.3 s.


def bound_expectation(
    fit: "TargetFit", function: Callable[[Any], ArrayLike], level: float, rng: Seed | None
) -> Interval:
    """Return the expectation under the mixture within the bounds, and limits for the target's."""
    check_level(level)
    if fit.unmapped is not None:
        raise ValueError(
            "The mixture of this fit is on other coordinates than its draws; use "
            "`draws.expectation`."
        )
    generator, draws = np.random.default_rng(rng), fit.draws
    training = _sample_mixture(fit, PROJECTION_SAMPLE_COUNT, generator)
    samples = _sample_mixture(fit, SAMPLE_COUNT, generator)

    def evaluate(source: Draws) -> Floats:
        values = np.asarray(function(source.to_named_points()), dtype=float)
        return as_vector(values, len(source), "function(points)")

    compute_features = _make_feature_map(fit.mixture.components)
    coefficients = np.linalg.lstsq(compute_features(training.points), evaluate(training))[0]
    f_values, g_values = evaluate(replace(draws, derived={})), evaluate(samples)
    f_projection = compute_features(draws.points) @ coefficients
    g_projection = compute_features(samples.points) @ coefficients
    f_residuals, g_residuals = f_values - f_projection, g_values - g_projection

    score = ndtri((1 + level) / 2)
    kl = min(fit.kl.forward + score * fit.kl.forward_se, 1.0)
    # As in `Draws.expectation`, an event that no point shows may have probability 1 / ESS.
    is_unresolved = not np.ptp(np.concatenate([f_values, g_values])) and f_values[0] in (0, 1)
    second_moments = draws.weights @ f_residuals**2 + samples.weights @ g_residuals**2
    mismatch = draws.weights @ f_projection - samples.weights @ g_projection
    se = math.hypot(_estimate_se(draws, f_projection), _estimate_se(samples, g_residuals))
    se = max(se, is_unresolved / draws.ess)
    half_width = math.sqrt(2 * kl * second_moments) + abs(mismatch) + score * se
    value = samples.weights @ g_values
    return Interval(value, value - half_width, value + half_width, level)


def _sample_mixture(fit: "TargetFit", n: int, rng: np.random.Generator) -> Draws:
    """Return the samples within the bounds. That restriction only lowers the KL divergence."""
    x = fit.mixture.components.map_from_uniform(sample_sobol(n, fit.mixture.dim + 2, rng))
    x = x[Box(fit.low, fit.high, fit.periodic).contains(x)]
    weights, zeros = np.full(len(x), 1 / len(x)), np.zeros(len(x))
    return replace(
        fit.draws, points=x, weights=weights, log_density=zeros, log_likelihood=None, derived={}
    )


def _make_feature_map(mixture: Components) -> Callable[[Floats], Floats]:
    """Return a map from points (n, dim) to each responsibility times 1, x and x xᵀ.

    To stay within `MAX_FEATURES`, components are merged, and then the products are omitted.
    """
    size = MAX_FEATURES // count_component_parameters(mixture.dim)
    g, overall = reduce_components(mixture, max(size, 1)), reduce_components(mixture, 1)
    rows, columns = (index[: None if size else g.dim + 1] for index in np.triu_indices(g.dim + 1))

    def compute_features(x: Floats) -> Floats:
        whitened = (x - overall.means[0]) @ overall.inverse_factors[0].T
        powers = np.column_stack([np.ones(len(x)), whitened])
        responsibilities = normalize_log_weights(g.log_terms(x)).T
        monomials = powers[:, rows] * powers[:, columns]
        products: Floats = responsibilities[:, :, None] * monomials[:, None]
        return products.reshape(len(x), -1)

    return compute_features


def _estimate_se(draws: Draws, values: Floats) -> float:
    return float(np.linalg.norm(draws.weights * (values - draws.weights @ values)))
