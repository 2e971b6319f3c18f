"""The one rule for keeping a component: it must lower the variance of the weights enough.

With g = Σ αₖ gₖ, the second moment of the weights is J(α) = ∫ p² / g = E_p[p / g], which is convex
in α. The rule minimises it over the current components and all candidates together, and then
removes each component without which J would hardly rise.
"""

from collections.abc import Sequence

import numpy as np

from proxymix._importance_sampling.proposal import (
    TAIL_FRACTION,
    AnyComponents,
    Support,
    evaluate_components,
)
from proxymix._importance_sampling.training_sample import TrainingSample
from proxymix._utils.types import Floats, Ints, Mask

# All empirical; check changes with benchmarks/trust.py.
MIN_RELATIVE_GAIN = 1e-3  # of J, for each component
MAX_COMPONENT_COUNT = 80
MIN_DENSITY_RATIO = 2e-3  # added to g / p; bounds the influence of one point
MAX_LOG_DENSITY_RATIO = 25.0
MIN_INITIAL_WEIGHT = 1e-4
MAX_ROUNDS, STEPS_PER_ROUND, MAX_REMOVED_FRACTION = 12, 8, 0.25


def select_components(
    groups: Sequence[tuple[AnyComponents, Mask]],
    sample: TrainingSample,
    support: Support,
    log_z: float,
) -> AnyComponents:
    """Return the components that lower the variance enough, with their optimal masses.

    Args:
        groups: Components, with the points of `sample` that may judge them.
    """
    components = [component for members, _ in groups for component in members]
    inside = np.array([support.measure_inside(component) for component in components])
    log_masses = np.array([component.log_mass for component in components])
    log_ratios = evaluate_components(components, sample.x, TAIL_FRACTION) - sample.log_p
    log_ratios -= (log_masses + np.log(inside))[:, None]
    multipliers = np.vstack([np.tile(mask / mask.mean(), (len(each), 1)) for each, mask in groups])
    ratios = np.exp(log_ratios.clip(-MAX_LOG_DENSITY_RATIO, MAX_LOG_DENSITY_RATIO)) * multipliers
    initial = np.exp((log_masses - log_z).clip(max=0)) + MIN_INITIAL_WEIGHT
    indices, weights = minimize_variance(ratios, sample.weights, initial)
    log_masses = log_z + np.log(weights / inside[indices])
    return tuple(components[i].with_mass(m) for i, m in zip(indices, log_masses, strict=True))


def minimize_variance(
    ratios: Floats, point_weights: Floats, initial: Floats
) -> tuple[Ints, Floats]:
    """Return the indices and the weights of the components that minimise J.

    Args:
        ratios: gₖ / p, (k, n), at points that represent p with `point_weights`.
    """
    ratios, point_weights = ratios.astype(np.float32), point_weights.astype(np.float32)
    indices, weights = np.arange(len(ratios)), (initial / initial.sum()).astype(np.float32)
    for _ in range(MAX_ROUNDS):
        for _ in range(STEPS_PER_ROUND):  # a multiplicative update, which never increases J
            gradients = ratios @ (point_weights / (weights @ ratios + MIN_DENSITY_RATIO) ** 2)
            weights = weights * np.sqrt(gradients / gradients.max()) + 1e-12
            weights /= weights.sum()
        mixture = weights @ ratios + MIN_DENSITY_RATIO
        without = np.maximum(mixture - weights[:, None] * ratios, MIN_DENSITY_RATIO)
        gains = (1 - weights) * (1 / without @ point_weights) / (point_weights @ (1 / mixture)) - 1
        gains[weights.argmax()] = np.inf
        n_excess = max((gains < MIN_RELATIVE_GAIN).sum(), len(weights) - MAX_COMPONENT_COUNT)
        n_removed = min(n_excess, int(MAX_REMOVED_FRACTION * len(weights)) + 1, len(weights) - 1)
        if not n_removed:
            break
        kept = np.sort(np.argsort(gains)[n_removed:])
        indices, ratios, weights = indices[kept], ratios[kept], weights[kept] / weights[kept].sum()
    return indices, weights.astype(float)
