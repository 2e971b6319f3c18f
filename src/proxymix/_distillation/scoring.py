"""Divergences between a mixture g and the target f, from existing evaluations."""

from dataclasses import dataclass

import numpy as np

from proxymix._distillation.surrogate import Surrogate
from proxymix._estimators import Divergence
from proxymix._estimators.sample_history import SampleHistory
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import logsumexp
from proxymix._utils.types import Floats

# All empirical.
SAMPLE_COUNT = 4096
MAX_LOG_SURROGATE_MASS = 0.1  # a larger estimate is noise, as the true value is at most 0
MIN_SUPPORTED_FRACTION = 0.1  # of g's mass inside the bounds
MAX_VERIFIED_LOG_RATIO = 4.0  # where log(g/t) is larger, no evaluation has verified t


@dataclass(frozen=True, eq=False)
class DivergenceEstimator:
    """Estimates from samples to which no mixture was fitted.

    Each divergence is an integral of some φ(f, g). The integral of φ(t, g), for the surrogate t,
    needs no evaluations of f. The held-out samples estimate only the small difference.

    Attributes:
        x: New samples from the surrogate, with its log-density `log_t`.
        held_out_log_f: The normalised log f at `held_out.x`.
    """

    surrogate: Surrogate
    x: Floats
    log_t: Floats
    held_out: SampleHistory
    held_out_log_t: Floats
    held_out_log_f: Floats

    @classmethod
    def from_samples(
        cls, surrogate: Surrogate, held_out: SampleHistory, rng: np.random.Generator
    ) -> DivergenceEstimator:
        x, held_out_log_t = surrogate.sample(SAMPLE_COUNT, rng), surrogate.logpdf(held_out.x)
        log_mass = float(logsumexp(held_out_log_t - held_out.log_q))
        log_z = held_out.pooled_log_z - min(log_mass, MAX_LOG_SURROGATE_MASS)
        return cls(
            surrogate, x, surrogate.logpdf(x), held_out, held_out_log_t, held_out.log_f - log_z
        )

    def estimate_forward_kl(self, g: Components) -> float:
        """Return KL(f‖g) without an error, at less cost than `estimate_divergences`."""
        log_g, log_q = g.logpdf(self.held_out.x), self.held_out.log_q
        direct = _compute_forward_terms(self.held_out_log_f, log_g, log_q).sum()
        control = _compute_forward_terms(self.held_out_log_t, log_g, log_q).sum()
        controlled = direct + (self.log_t - g.logpdf(self.x)).mean() - control
        return float(controlled if controlled > 0 else direct)

    def estimate_divergences(
        self, g: Components, rng: np.random.Generator
    ) -> tuple[Divergence, float]:
        """Return the divergences, and the fraction of g's mass where the target is zero."""
        g_samples = g.map_from_uniform(sample_sobol(SAMPLE_COUNT, g.dim + 2, rng))
        g_samples = g_samples[self.surrogate.contains(g_samples)]
        out_of_bounds = 1 - len(g_samples) / SAMPLE_COUNT
        log_t = np.concatenate([self.log_t, self.surrogate.logpdf(g_samples)])
        log_g = g.logpdf(np.concatenate([self.x, g_samples]))
        log_rate_t, log_rate_g = log_t + np.log(len(self.x)), log_g + np.log(SAMPLE_COUNT)
        log_q = np.logaddexp(log_rate_t, log_rate_g)
        surrogate_terms = _compute_terms(log_t, log_g, log_q)
        unverified = surrogate_terms[1, log_g - log_t > MAX_VERIFIED_LOG_RATIO].sum()

        log_g, log_q = g.logpdf(self.held_out.x), self.held_out.log_q
        direct_terms = _compute_terms(self.held_out_log_f, log_g, log_q)
        residual_terms = direct_terms - _compute_terms(self.held_out_log_t, log_g, log_q)
        forward, reverse, hellinger = surrogate_terms.sum(axis=1) + residual_terms.sum(axis=1)
        forward_se, reverse_se, hellinger_se = np.sqrt(
            _estimate_sum_variance(surrogate_terms) + _estimate_sum_variance(residual_terms)
        )
        if not forward > forward_se:  # the surrogate's far tails can dominate the variance
            forward = direct_terms[0].sum()
            forward_se = np.sqrt(_estimate_sum_variance(direct_terms[0]))

        excluded = np.exp(log_g - log_q)[self.held_out_log_f == -np.inf].sum()
        supported = max(1 - out_of_bounds - excluded, MIN_SUPPORTED_FRACTION * (1 - out_of_bounds))
        divergence = Divergence(
            forward=max(float(forward + out_of_bounds), 0.0),
            forward_se=float(forward_se),
            reverse=max(float((reverse - 1 + supported) / supported - np.log(supported)), 0.0),
            reverse_se=float(np.hypot(reverse_se, unverified / 3) / supported),
            hellinger=float(np.clip(hellinger + out_of_bounds / 2, 0, 1)),
            hellinger_se=float(hellinger_se),
        )
        return divergence, float(1 - supported)


def _estimate_sum_variance(terms: Floats) -> Floats:
    return np.asarray(terms.shape[-1] * terms.var(axis=-1))


def _compute_forward_terms(log_f: Floats, log_g: Floats, log_q: Floats) -> Floats:
    f, g = np.exp(log_f - log_q), np.exp(np.fmin(log_g - log_q, 0.0))
    return np.asarray(np.where(f > 0, f * (log_f - log_g), 0.0) - f + g)


def _compute_terms(log_f: Floats, log_g: Floats, log_q: Floats) -> Floats:
    """Return the terms, (3, n), of the forward KL, reverse KL and squared Hellinger distance.

    `log_q` is the log of the expected number of samples per unit volume. The terms are nonnegative,
    and zero where g = f.
    """
    f, g = np.exp(log_f - log_q), np.exp(np.fmin(log_g - log_q, 0.0))
    reverse = np.where((g > 0) & (log_f > -np.inf), g * (log_g - log_f) - g + f, f)
    hellinger = (np.sqrt(f) - np.sqrt(g)) ** 2 / 2
    return np.array([_compute_forward_terms(log_f, log_g, log_q), reverse, hellinger])
