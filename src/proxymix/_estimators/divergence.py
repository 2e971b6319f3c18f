"""Divergences between an unnormalised target f and a normalised density g."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from proxymix._estimators.importance import format_with_error
from proxymix._numerics.weights import logsumexp
from proxymix._utils.types import Floats

MAX_CONTROL_Z_SCORE = 4  # empirical; if mean(g/q) is further from 1, q does not cover g


@dataclass(frozen=True)
class Divergence:
    """Monte Carlo divergences between a target π = f / Z and a mixture g.

    Each has a standard error: `forward_se`, `reverse_se` and `hellinger_se`.

    Attributes:
        forward: KL(π‖g), which is large if g misses mass.
        reverse: KL(g‖π), with g truncated to the support of π and renormalised.
        hellinger: The squared Hellinger distance 1 − ∫√(πg), from 0 to 1.
    """

    forward: float
    forward_se: float
    reverse: float
    reverse_se: float
    hellinger: float
    hellinger_se: float

    @classmethod
    def from_draws(cls, log_f: Floats, log_q: Floats, log_g: Floats) -> Self:
        """Estimate the divergences from samples of a normalised proposal q.

        Z is estimated from the same samples, and the errors allow for that by the delta method.
        The ratio g/q is a control variate, so the errors vanish as g approaches π.

        Args:
            log_f: log f at all the samples, shape (n,), including those where it is −inf. At least
                one value must be finite.
            log_q: log q at the samples, shape (n,).
            log_g: log g at the samples, shape (n,).

        Returns:
            The three divergences with their standard errors.
        """
        log_weights, control = _normalize_logs(log_f - log_q), ControlVariate(log_g - log_q)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            kl, influence = _compute_discrete_kl(log_weights, control.log_weights)
            forward, forward_se = control.correct_estimate(kl, influence, -1.0)

            log_truncated = _normalize_logs(np.where(log_f > -np.inf, log_g - log_q, -np.inf))
            reverse, influence = _compute_discrete_kl(log_truncated, log_weights)
            reverse_se = float(np.linalg.norm(influence))

            log_terms = (log_weights + control.log_weights) / 2
            mean_weights = (np.exp(log_weights) + np.exp(control.log_weights)) / 2
            log_overlap, relative_se = control.correct_estimate(
                float(logsumexp(log_terms)), np.exp(_normalize_logs(log_terms)) - mean_weights, 0.5
            )
        overlap = float(np.exp(min(log_overlap, 0.0)))
        hellinger, hellinger_se = 1 - overlap, overlap * relative_se
        return cls(
            max(forward, 0.0), forward_se, max(reverse, 0.0), reverse_se, hellinger, hellinger_se
        )

    def __str__(self) -> str:
        return (
            f"KL forward {format_with_error(self.forward, self.forward_se)}, "
            f"reverse {format_with_error(self.reverse, self.reverse_se)}; "
            f"squared Hellinger {format_with_error(self.hellinger, self.hellinger_se)}"
        )


class ControlVariate:
    """The ratios g/q, whose mean is 1 if the support of q contains that of g."""

    def __init__(self, log_ratios: Floats) -> None:
        n = len(log_ratios)
        self.log_weights = _normalize_logs(log_ratios)
        self._log_mean = float(logsumexp(log_ratios) - np.log(n))
        self._influence = np.exp(self.log_weights) - 1 / n
        self._variance = float(self._influence @ self._influence)

    def correct_estimate(
        self, value: float, influence: Floats, power: float
    ) -> tuple[float, float]:
        """Return an estimate and its error, from a `value` that normalised g on the samples.

        Adding `power` × log mean(g/q) gives the estimate that uses the true mass of g. The fraction
        of that term that minimises the variance is added, or all of it if q does not cover g.
        """
        fraction = 1.0
        if self._log_mean**2 < MAX_CONTROL_Z_SCORE**2 * self._variance:
            covariance = influence @ self._influence
            fraction = float(np.clip(-covariance / (power * self._variance), 0, 1))
        se = np.linalg.norm(influence + fraction * power * self._influence)
        return value + fraction * power * self._log_mean, float(se)


def _normalize_logs(log_weights: Floats) -> Floats:
    centred = log_weights - log_weights.max()  # keeps the precision when the values are large
    return np.asarray(centred - logsumexp(centred))


def _compute_discrete_kl(log_a: Floats, log_b: Floats) -> tuple[float, Floats]:
    """Return Σ a log(a/b) for normalised weights, and its influence function at each sample."""
    a = np.exp(log_a)
    terms = np.where(a > 0, a * (log_a - log_b), 0.0)
    total = float(terms.sum())
    return total, terms - a * total - a + np.exp(log_b)
