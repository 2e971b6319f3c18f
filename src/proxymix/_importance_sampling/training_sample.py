"""The weighted points to which candidate components are fitted, and by which they are judged."""

from dataclasses import dataclass

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._exploration.population import WeightedPoints
from proxymix._numerics.weights import effective_sample_size, logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Ints

# All empirical; check changes with benchmarks/trust.py.
TEMPERING_EXPONENTS = 0.9 ** np.arange(30)
MIN_ESS_FRACTION, SUFFICIENT_ESS_PER_PARAMETER = 0.15, 30  # tempering stops at either
POPULATION_CORRELATION = 6  # points of a population pass for each independent one
MAX_LOG_GAP = 1e3  # a point further below the proposal is outside its support
MAX_LOG_RATIO = 4.0
MAX_SIZE, SIZE_PER_ESS = 8000, 4


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """Points x (n, dim), with `weights` that sum to 1, from the normalised density `log_p`.

    That density is the target, tempered toward the past proposals while the
    importance weights are too uneven to learn from.

    Attributes:
        ratios: p over the current proposal, capped.
        ess: The effective number of independent points.
    """

    x: Floats
    weights: Floats
    log_p: Floats
    ratios: Floats
    ess: float

    @classmethod
    def from_history(
        cls, history: SampleHistory, population: WeightedPoints | None, rng: np.random.Generator
    ) -> TrainingSample:
        """Pool the importance samples and the population's points by their effective sizes."""
        log_weights, (n, dim) = history.log_f - history.log_q, history.x.shape
        for exponent in TEMPERING_EXPONENTS:
            weights = np.minimum(
                normalize_log_weights(exponent * log_weights), n**-0.5
            )  # Ionides 2008
            ess = effective_sample_size(weights)
            if ess > min(MIN_ESS_FRACTION * n, SUFFICIENT_ESS_PER_PARAMETER * dim**2):
                break
        x, weights, log_g = history.x, weights * ess / weights.sum(), history.log_densities[-1]
        log_p = exponent * log_weights + history.log_q - logsumexp(exponent * log_weights)
        if population:
            more_log_g = history.batches[-1].evaluate(population.x)
            is_covered = more_log_g > population.log_f - history.pooled_log_z - MAX_LOG_GAP
            more_log_p = exponent * (population.log_f - history.pooled_log_z)
            more_log_p += (1 - exponent) * np.where(is_covered, more_log_g, more_log_p / exponent)
            more_weights = normalize_log_weights(population.log_weights) * count_independent(
                population
            )
            x, weights = np.vstack([x, population.x]), np.concatenate([weights, more_weights])
            log_p, log_g = np.concatenate([log_p, more_log_p]), np.concatenate([log_g, more_log_g])
        ratios, ess = np.exp(np.minimum(log_p - log_g, MAX_LOG_RATIO)), float(weights.sum())
        priorities = weights * (1 + ratios / np.average(ratios, weights=weights))
        rows, weights = subsample(weights, priorities, min(SIZE_PER_ESS * ess, MAX_SIZE), rng)
        return cls(x[rows], weights, log_p[rows], ratios[rows], ess)


def count_independent(population: WeightedPoints) -> float:
    """Return the number of independent points that those of the population are worth."""
    ess = effective_sample_size(normalize_log_weights(population.log_weights))
    return ess / POPULATION_CORRELATION


def subsample(
    weights: Floats, priorities: Floats, size: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Return at most about `size` rows, chosen by `priorities`, and their normalised weights."""
    probabilities = np.minimum(priorities / priorities.sum() * size, 1)
    probabilities[priorities.argmax()] = 1
    rows = np.flatnonzero(rng.random(len(weights)) < probabilities)
    corrected = weights[rows] / probabilities[rows]
    return rows, corrected / corrected.sum()
