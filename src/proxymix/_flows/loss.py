"""The training set of one component, and the loss on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._flows.component import FlowComponent
from proxymix._flows.layers import LayerOutput
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.weights import effective_sample_size, logsumexp, normalize_log_weights
from proxymix._utils.types import Floats

# All empirical. Selection of the training points:
MIN_LOCAL_ESS = 4
RELEVANCE_SCALE = 30  # a point with 1/30 of the typical component weight is fully relevant
MIN_RELEVANCE = 0.01
MIN_INFLUENTIAL_MASS = 1e-3  # a point with more of the component's mass is always relevant
MAX_LOG_RATIO = 8.0  # log(f/g) is clipped here; higher points need a new component
# The power is the first that retains this fraction of the local ESS, or this ESS per parameter.
POWERS = np.geomspace(1, 0.1, 8)
MIN_ESS_FRACTION, MIN_ESS_PER_PARAMETER = 0.6, 6
# The loss:
MAX_TYPICAL_WEIGHTS = 8  # beyond this many typical weights at a point, b grows as its log
MAX_SECANT_GAP = 4  # nats that one step may close where g > f; twice as many where g < f
MIN_CURVATURE_FRACTION = 0.3  # of the responsibility, where other components dominate


@dataclass(frozen=True, eq=False)
class LossTerms:
    """A loss and its derivatives with respect to the component's log values.

    Attributes:
        loss: The loss of the whole mixture.
        component_loss: The component's part of it, by responsibility.
        negative_gradient: Shape (n,).
        curvature_weights: Positive weights, (n,), of the Gauss-Newton approximation.
    """

    loss: float
    component_loss: float
    negative_gradient: Floats
    curvature_weights: Floats


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Points x (n, dim) from the pooled proposal Q, with log f, log Q and the other components.

    With g the sum of all components, a = (f/Q)^power and b = (g/Q)^power, the loss is
    Σ weights (a log(a/b) − a + b) / power². At power 1 that is KL(f‖g), estimated with g as a
    control variate. As the power decreases it tends to least squares on log f, which uses points
    of any importance weight. At every power its variance vanishes as g approaches f.

    Attributes:
        log_others: The log of the sum of the other components.
        weights: The relevance of each point, divided by its probability of selection.
        tempered_masses: The component's part of `weights` × a. Q is scaled so they sum to about 1.
        masses: The same at power 1.
    """

    x: Floats
    log_f: Floats
    log_q: Floats
    log_others: Floats
    weights: Floats
    tempered_masses: Floats
    masses: Floats
    power: float

    @classmethod
    def select(
        cls,
        history: SampleHistory,
        log_component: Floats,
        log_heavy_tailed: Floats,
        log_others: Floats,
        n_params: int,
        rng: np.random.Generator,
    ) -> TrainingSet | None:
        """Subsample the points of `history` near a component; return None if there are too few.

        The arrays hold log values at `history.x`: of the component, of the component with its
        heavy tail, and of the sum of the others.
        """
        log_q = history.log_q
        log_responsibility = log_component - np.logaddexp(log_component, log_others)
        local_weights = normalize_log_weights(log_heavy_tailed - log_q)
        local_ess = effective_sample_size(local_weights)
        masses = normalize_log_weights(np.fmax(log_responsibility, -np.inf) + history.log_f - log_q)
        relevance_floor = MIN_RELEVANCE * (masses > MIN_INFLUENTIAL_MASS)
        relevance = np.clip(RELEVANCE_SCALE * local_ess * local_weights, relevance_floor, 1.0)
        rows = np.flatnonzero(relevance >= MIN_RELEVANCE)
        if not (local_ess > MIN_LOCAL_ESS and masses[rows].sum() > 0):
            return None

        max_log_f = np.logaddexp(log_heavy_tailed, log_others) + MAX_LOG_RATIO
        log_f = np.minimum(history.log_f, max_log_f)
        power, tempered, log_scale = _temper_weights(
            (log_f - log_q)[rows],
            np.log(relevance[rows]) + log_responsibility[rows],
            min(MIN_ESS_FRACTION * local_ess, MIN_ESS_PER_PARAMETER * n_params),
        )

        priority = tempered + local_weights[rows] + masses[rows] + relevance[rows] / relevance.sum()
        probability = np.minimum(priority / 4 * _compute_subsample_size(n_params), 1.0)
        keep = rng.random(len(rows)) < probability
        if not keep.any():
            return None
        rows, probability = rows[keep], probability[keep]
        return cls(
            x=history.x[rows],
            log_f=log_f[rows],
            log_q=log_q[rows] + log_scale,
            log_others=log_others[rows],
            weights=relevance[rows] / probability,
            tempered_masses=tempered[keep] / probability,
            masses=masses[rows] / probability,
            power=power,
        )

    @cached_property
    def ess(self) -> float:
        return effective_sample_size(self.tempered_masses)

    @cached_property
    def apply_bijector(self) -> Callable[[Bijector], tuple[Floats, Floats]]:
        """`bijector.forward(x)`, cached for the latest bijector."""
        x = self.x  # a closure over `self` would be a reference cycle
        return lru_cache(1)(lambda bijector: bijector.forward(x))

    @cached_property
    def apply_layers(self) -> Callable[[FlowComponent], list[LayerOutput]]:
        """The layer outputs at x, cached for the latest component only, to bound the memory."""
        apply_bijector = self.apply_bijector
        return lru_cache(1)(lambda flow: flow.apply_layers(apply_bijector(flow.bijector)[0]))

    def compute_loss(self, log_component: Floats) -> LossTerms:
        """Return the loss of a component that has the log values `log_component` at x."""
        log_mixture = np.logaddexp(log_component, self.log_others)
        responsibility = np.exp(log_component - log_mixture)
        log_a, a, max_log_b = self._target_terms
        log_b = self.power * (log_mixture - self.log_q)
        # Where samples are sparse, one point would represent much of g, so its influence is capped.
        excess = np.maximum(log_b - max_log_b, 0.0)
        b, gap = self.weights * np.exp(log_b - excess), log_a - log_b
        terms = (a * gap - a + b * (1 + excess)) / self.power**2
        # With the secant in place of the second derivative, one step closes a gap of several nats.
        max_gap = MAX_SECANT_GAP * (1 + (gap > 0)) + excess
        secant = np.abs(a - b) / (np.minimum(np.abs(gap), max_gap) + 1e-12)
        overlap = MIN_CURVATURE_FRACTION + (1 - MIN_CURVATURE_FRACTION) * responsibility
        return LossTerms(
            loss=float(terms.sum()),
            component_loss=float(responsibility @ terms),
            negative_gradient=responsibility * (a - b) / self.power,
            curvature_weights=np.fmax(secant, np.minimum(a, b)) * responsibility * overlap,
        )

    @cached_property
    def _target_terms(self) -> tuple[Floats, Floats, Floats]:
        """log a, `weights` × a, and the cap on log b. The clipping keeps the exponential finite."""
        log_a = np.maximum(self.power * (self.log_f - self.log_q), -700)
        log_limit = np.log(MAX_TYPICAL_WEIGHTS / self.ess / self.weights)
        max_log_b = np.maximum(log_a + 1, log_limit)
        return log_a, self.weights * np.exp(np.minimum(log_a, 600)), max_log_b


def _temper_weights(
    log_weights: Floats, log_factors: Floats, min_ess: float
) -> tuple[float, Floats, Floats]:
    """Find the first of `POWERS` at which factors × weights^power reach `min_ess`, or the last.

    Return the power, those products normalised, and the log of the divisor of the weights that
    normalises them.
    """
    for power in POWERS:
        log_products = power * log_weights + log_factors
        tempered = normalize_log_weights(log_products)
        if effective_sample_size(tempered) >= min_ess:
            break
    return power, tempered, logsumexp(log_products) / power


def _compute_subsample_size(n_params: int) -> int:
    """Empirical: 15 points per parameter, and 6 for large components, where each costs more."""
    return 500 + min(15 * n_params, 4000 + 6 * n_params)
