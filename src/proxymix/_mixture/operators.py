"""The closed forms of the mixture's operators, on validated arrays.

An operator on two mixtures returns one component per pair, with the second index varying fastest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from proxymix._numerics import kalman, linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import logsumexp
from proxymix._utils.exceptions import PriorConflictWarning, warn
from proxymix._utils.types import Floats, Ints

CONFLICT_P_VALUE = 1e-100
"""An observation with a lower p-value, about 21 standard deviations, conflicts with its prior."""

_MAX_PAIR_FLOATS = 10**8  # 800 MB of joint covariance roots.


class Posterior(NamedTuple):
    """Components after Bayes' rule, and the prior predictive statistics of the observation."""

    components: Components
    log_z: float
    """The log-density of the observation."""
    p_value: float
    """The probability of a Mahalanobis distance from its component at least as large."""


def marginal(g: Components, kept: Ints) -> Components:
    """Return the distribution of the coordinates `kept`."""
    result = Components(g.weights, g.means[:, kept], linalg.triangularise(g.factors[:, kept]))
    return result.with_cached(
        log_weights=g.log_weights, covariances=g.covariances[:, kept[:, None], kept]
    )


def condition(g: Components, known: Ints, free: Ints, values: Floats) -> Posterior:
    """Return the distribution of the coordinates `free`, given that `known` equal `values`."""
    conditional = kalman.condition_on_coordinates(g.means, g.factors, known, free)
    return apply_bayes_rule(g.log_weights, conditional, values)


def affine(g: Components, matrix: Floats, offset: Floats, noise: Components) -> Components:
    """Return the distribution of A x + b + e."""
    log_weights = _compute_pair_log_weights(g, noise)
    roots = linalg.concatenate_factors((matrix @ g.factors)[:, None], noise.factors)
    if not linalg.has_full_rank(roots):
        raise ValueError(
            "A x + b has no density, because a row of `A` is zero or a combination of the "
            "others; drop that row, or add `noise`."
        )
    means = (g.means @ matrix.T + offset)[:, None] + noise.means
    return _flatten(log_weights, means, linalg.triangularise(roots))


def observe(g: Components, matrix: Floats, y: Floats, noise: Components) -> Posterior:
    """Return the distribution of x given y = A x + e."""
    if not linalg.has_full_rank(noise.factors):
        raise ValueError(
            "`noise` must be positive definite, or the posterior has no density; for "
            "coordinates that are known exactly, use `condition`."
        )
    log_weights = _compute_pair_log_weights(g, noise)
    conditional = kalman.condition_on_observation(
        g.means[:, None], g.factors[:, None], matrix, noise.means, noise.factors
    )
    return apply_bayes_rule(log_weights, conditional, y)


def product(g: Components, h: Components) -> Posterior:
    """Return the normalised product: x from `g`, given that x − x′ = 0 for x′ from `h`."""
    return observe(g, np.eye(g.dim), np.zeros(g.dim), _negate(h))


def subtract(g: Components, h: Components) -> Components:
    """Return the distribution of x − x′, for independent x from `g` and x′ from `h`."""
    return affine(g, np.eye(g.dim), np.zeros(g.dim), _negate(h))


def join_independent(g: Components, h: Components) -> Components:
    """Return the joint distribution of independent samples from `g` and `h`."""
    identity = np.eye(g.dim + h.dim)
    first, second = identity[:, : g.dim], identity[:, g.dim :]
    embedded = Components.from_log_weights(h.log_weights, h.means @ second.T, second @ h.factors)
    return affine(g, first, np.zeros(len(identity)), embedded)


def average(parts: Sequence[Components], weights: Floats) -> Components:
    """Return Σ weights[i] parts[i], after normalising `weights`."""
    with np.errstate(divide="ignore"):
        log_weights = np.log(weights) - logsumexp(np.log(weights))
    return Components.from_log_weights(
        np.concatenate([s + part.log_weights for s, part in zip(log_weights, parts, strict=True)]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.factors for part in parts]),
    ).with_cached(covariances=np.concatenate([part.covariances for part in parts]))


def apply_bayes_rule(log_weights: Floats, conditional: kalman.Conditional, y: Floats) -> Posterior:
    """Reweight the components by the likelihood of `y`, and condition each on it."""
    with np.errstate(over="ignore", invalid="ignore"):
        means, log_densities, distances = conditional.condition(y)
    log_terms = log_weights + log_densities
    max_log_term = log_terms.max()
    if not np.isfinite(max_log_term):
        raise ValueError(f"The log-density of {y} overflows to -inf; check the units.")
    log_terms -= max_log_term
    log_total = logsumexp(log_terms.ravel())
    p_value = (np.exp(log_weights) * chdtrc(len(y), distances)).sum()
    components = _flatten(log_terms - log_total, means, conditional.factor)
    return Posterior(components, float(max_log_term + log_total), float(p_value))


def warn_of_conflict(posterior: Posterior, argument: str) -> None:
    """Warn if the observation named `argument` has a p-value below `CONFLICT_P_VALUE`."""
    if posterior.p_value < CONFLICT_P_VALUE:
        warn(
            f"{argument} conflicts with the prior: it lies far outside every component "
            f"(log-density {posterior.log_z:.6g}). The update is exact, but it depends on the "
            "mixture's extreme tail; check the values and their units.",
            PriorConflictWarning,
        )


def _negate(g: Components) -> Components:
    return Components.from_log_weights(g.log_weights, -g.means, g.factors)


def _compute_pair_log_weights(g: Components, h: Components) -> Floats:
    max_pairs = _MAX_PAIR_FLOATS // (g.dim + h.dim) ** 2
    if g.size * h.size > max_pairs:
        raise ValueError(
            f"The result would have {g.size:,} × {h.size:,} components, and the limit in this "
            f"dimension is {max_pairs:,}; `reduce` the mixtures first."
        )
    return g.log_weights[:, None] + h.log_weights


def _flatten(log_weights: Floats, means: Floats, factors: Floats) -> Components:
    dim = means.shape[-1]
    return Components.from_log_weights(
        log_weights.ravel(), means.reshape(-1, dim), factors.reshape(-1, dim, dim)
    )
