"""Entropies and divergences of mixtures, in nats, on validated arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit

from proxymix._mixture import operators
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Ints, Seed
from proxymix._validation.arrays import check_sample_count

DEFAULT_N_SAMPLES = 2**15
"""The default sample count of an estimate."""

# All empirical.
_N_REPLICATES = 32  # Independent scrambles, whose variance gives the standard error.
_MIN_SAMPLES_PER_COMPONENT = 16
_BLOCK_SIZE = 2**18  # Covariance entries of the pairs of components that are held at once.
_TAIL_FRACTION = 0.25  # Of the proposal's mass, in Student t components.


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo estimate `value` and its standard error `se`, which is zero if it is exact."""

    value: float
    se: float

    def __float__(self) -> float:
        return self.value


def estimate_entropy(g: Components, n: int, rng: Seed | None) -> Estimate:
    """Estimate H(x) = H(x, label) − H(label | x). Only the last term, ≤ log k, is sampled."""
    label_term = _estimate_expectation(g, lambda x: _compute_label_entropy(g, x), n, rng)
    return Estimate(compute_entropy_bound(g) - label_term.value, label_term.se)


def compute_entropy_bound(g: Components) -> float:
    """Return H(x, label) = Σ wₖ (½ log det(2πe Σₖ) − log wₖ)."""
    within = g.weights @ g.log_dets + g.dim * math.log(2 * math.pi * math.e) / 2
    return float(within + entr(g.weights).sum())


def estimate_mutual_information(
    g: Components, a: Ints, b: Ints, n: int, rng: Seed | None
) -> Estimate:
    """Estimate H(a) + H(b) − H(a, b), each as in `estimate_entropy`, from the same samples."""
    first, second, joint = (operators.marginal(g, kept) for kept in (a, b, np.concatenate([a, b])))

    def integrand(x: Floats) -> Floats:
        x_a, x_b = x[:, : len(a)], x[:, len(a) :]
        marginal_sum = _compute_label_entropy(first, x_a) + _compute_label_entropy(second, x_b)
        return marginal_sum - _compute_label_entropy(joint, x)

    label_term = _estimate_expectation(joint, integrand, n, rng)
    bounds = (
        compute_entropy_bound(first) + compute_entropy_bound(second) - compute_entropy_bound(joint)
    )
    return Estimate(max(bounds - label_term.value, 0.0), label_term.se)


def estimate_kl(a: Components, b: Components, n: int, rng: Seed | None) -> Estimate:
    """Estimate ∫ a log(a/b) − a + b, whose integrand is non-negative, and zero where a = b."""
    if a.size == b.size == 1:
        return Estimate(compute_variational_kl(a, b), 0.0)
    return _estimate_from_log_ratio(a, b, lambda r: 2 * (r * expit(r) - np.tanh(r / 2)), n, rng)


def estimate_squared_hellinger(a: Components, b: Components, n: int, rng: Seed | None) -> Estimate:
    """Estimate ½ ∫ (√a − √b)²."""
    return _estimate_from_log_ratio(a, b, lambda r: np.tanh(r / 2) * np.tanh(r / 4), n, rng)


def compute_variational_kl(a: Components, b: Components) -> float:
    """Return Σᵢ wᵢ log(Σⱼ wⱼ exp(−KL(aᵢ‖aⱼ)) / Σⱼ vⱼ exp(−KL(aᵢ‖bⱼ)))."""
    own, other = (logsumexp(g.log_weights[:, None] - _compute_pairwise_kl(a, g)) for g in (a, b))
    return float(a.weights @ (own - other))


def compute_log_overlap(a: Components, b: Components) -> float:
    """Return log ∫ a b, the log-density at zero of the difference of independent samples."""
    n_blocks = 1 + a.size * b.size * a.dim**2 // _BLOCK_SIZE
    blocks = np.array_split(np.flatnonzero(b.log_weights > -np.inf), n_blocks)
    differences = (operators.subtract(a, b.take(block)) for block in blocks if len(block))
    return float(logsumexp(np.array([g.logpdf(np.zeros((1, a.dim)))[0] for g in differences])))


def compute_cauchy_schwarz(a: Components, b: Components) -> float:
    """Return ½ log ∫a² + ½ log ∫b² − log ∫ a b."""
    log_norms = compute_log_overlap(a, a) + compute_log_overlap(b, b)
    return max(log_norms / 2 - compute_log_overlap(a, b), 0.0)


def compute_cauchy_schwarz_information(g: Components, a: Ints, b: Ints) -> float:
    """Return the Cauchy-Schwarz divergence of a joint distribution from its marginals' product."""
    first, second, joint = (operators.marginal(g, kept) for kept in (a, b, np.concatenate([a, b])))
    log_norms = sum(compute_log_overlap(part, part) for part in (first, second, joint))
    independent = operators.join_independent(first, second)
    return max(log_norms / 2 - compute_log_overlap(joint, independent), 0.0)


def _compute_pairwise_kl(a: Components, b: Components) -> Floats:
    """Return KL(aᵢ‖bⱼ) at [j, i]."""
    traces = [np.square(inverse @ a.factors).sum(axis=(1, 2)) for inverse in b.inverse_factors]
    half_quadratic = (b.squared_distances(a.means) + np.array(traces) - a.dim) / 2
    return np.asarray(half_quadratic + b.log_dets[:, None] - a.log_dets).clip(min=0.0)


def _compute_label_entropy(g: Components, x: Floats) -> Floats:
    """Return the entropy of the responsibilities at each point."""
    return np.asarray(entr(normalize_log_weights(g.log_terms(x))).sum(axis=0))


def _estimate_from_log_ratio(
    a: Components, b: Components, function: Callable[[Floats], Floats], n: int, rng: Seed | None
) -> Estimate:
    """Estimate the expectation of `function`(log(a/b)) under (a + b) / 2."""
    average = operators.average([a, b], np.ones(2))
    return _estimate_expectation(average, lambda x: function(a.logpdf(x) - b.logpdf(x)), n, rng)


def _estimate_expectation(
    g: Components, function: Callable[[Floats], Floats], n: int, rng: Seed | None
) -> Estimate:
    """Estimate the expectation of `function` under `g` by randomised quasi-Monte Carlo.

    The importance sampling proposal has more equal weights and heavier tails than `g`, so that it
    covers low-weight components and the regions between components.
    """
    n = max(check_sample_count(n, g.dim, _N_REPLICATES), _MIN_SAMPLES_PER_COMPONENT * g.size)
    generator = np.random.default_rng(rng)
    proposal = Components((g.weights + 1 / g.size) / 2, g.means, g.factors)
    sums, masses = np.empty((2, _N_REPLICATES))
    for replicate in range(_N_REPLICATES):
        u = sample_sobol(n // _N_REPLICATES, g.dim + 2, generator)
        x = proposal.map_from_uniform(u, _TAIL_FRACTION)
        weights = np.exp(g.logpdf(x) - proposal.logpdf(x, _TAIL_FRACTION))
        sums[replicate], masses[replicate] = weights @ function(x), weights.sum()
    value = sums.sum() / masses.sum()
    se = np.std(sums - value * masses, ddof=1) * math.sqrt(_N_REPLICATES) / masses.sum()
    return Estimate(float(value), float(se))
