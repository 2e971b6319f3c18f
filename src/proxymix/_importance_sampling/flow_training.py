"""Flow components at the modes, and their fit to the samples so far."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._flows.component import Component, FlowComponent
from proxymix._flows.fit import refit_component
from proxymix._flows.gauss_newton import CandidateFit
from proxymix._flows.loss import TrainingSet
from proxymix._importance_sampling.proposal import (
    TAIL_FRACTION,
    AnyComponents,
    FlowComponents,
    evaluate_components,
)
from proxymix._mode_search.laplace import LaplaceApproximation
from proxymix._numerics import linalg
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.bounds import Box
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Mask

# All empirical. The distance of a component's centre from a bound, in standard deviations:
BOUND_MARGIN, INITIAL_BOUND_MARGIN = 0.7, 0.3
MIN_MASS_FRACTION = 1e-5
MAX_LOG_MASS_LOSS = 3.0  # in one step; a component whose samples all missed must still be fitted
MAX_LOG_UNSAMPLED_MASS = 1.5  # a component's mass over the part of it that has been sampled
UNDERFIT_LOSS, UNKNOWN_MASS_LOSS = 0.3, 1.0  # KL divergences of a component from its mode
MAX_LOG_PEAK_GAP, MIN_RESTORED_MASS = 1.0, 0.01
MAX_LIGHT_FRACTION = 0.1


def init_from_mode(mode: LaplaceApproximation, box: Box) -> FlowComponent:
    """Return a Gaussian component for a mode, moved away from any bound that would truncate it."""
    x = box.wrap(mode.x)
    bijector, covariance = Bijector.centred_on(box, x), linalg.to_covariance(mode.cov_factor)
    low, high = bijector.window.low, bijector.window.high

    def make_component(margin: float) -> FlowComponent:
        sds, half_widths = np.sqrt(covariance.diagonal()), (high - low) / 2
        centre, gaps = x, np.minimum(margin * sds, half_widths)
        for j in np.flatnonzero((x < low + gaps) | (x > high - gaps)):
            shift = np.clip(centre[j], low[j] + gaps[j], high[j] - gaps[j]) - centre[j]
            centre = centre + covariance[j] / covariance[j, j] * shift
        return FlowComponent.gaussian(bijector, centre, mode.cov_factor, mode.log_mass)

    return replace(
        make_component(BOUND_MARGIN),
        initial_component=make_component(INITIAL_BOUND_MARGIN),
        loss_before_fit=np.inf,
    )


def refit_flows(
    components: FlowComponents,
    history: SampleHistory,
    kl_tolerance: float,
    log_f: Callable[[Floats], Floats],
    rng: np.random.Generator,
) -> FlowComponents:
    """Refit the component of each mode, heaviest first, and drop those without mass."""
    values = evaluate_components(components, history.x)
    current = _update_masses(components, values, history, MAX_LOG_MASS_LOSS)
    masses = _compute_mass_fractions(current)
    for j in np.argsort(-masses):
        if training_set := _select_training_set(current, values, j, history, rng):
            tolerance = kl_tolerance / np.sqrt(masses[j] * len(masses))
            current[j] = refit_component(current[j], training_set, tolerance, log_f, rng)
            values[j] = current[j].log_values(history.x)
    current = _update_masses(current, values, history)
    may_grow = _find_high_density(current) & [
        c.loss_before_fit > UNKNOWN_MASS_LOSS for c in current
    ]
    return tuple(
        compress(current, (_compute_mass_fractions(current) > MIN_MASS_FRACTION) | may_grow)
    )


def has_underfit_light_mode(
    components: FlowComponents, history: SampleHistory, min_mass: float, rng: np.random.Generator
) -> bool:
    """Return whether a light mode's component fits so badly that the mode may be much heavier.

    In the neck of a funnel, Laplace's mass can be too low by a factor of e²⁰.
    """
    masses = np.exp([each.log_mass_inside - history.pooled_log_z for each in components])
    is_light = ((masses > min_mass) | _find_high_density(components)) & (
        masses < MAX_LIGHT_FRACTION
    )
    light = np.flatnonzero(is_light).tolist()
    if any(UNDERFIT_LOSS < components[j].loss_before_fit < np.inf for j in light):
        return True
    values = evaluate_components(components if light else (), history.x)
    return any(
        CandidateFit(components[j], training_set).loss_terms.component_loss > UNDERFIT_LOSS
        for j in light
        if (training_set := _select_training_set(components, values, j, history, rng))
    )


def restore_modes(components: AnyComponents) -> AnyComponents:
    """Add the initial component of each mode that has mass and that its flow no longer covers.

    A flow may leave a narrow peak to fit the wide base under it. That hardly affects the weights,
    but a mixture fitted to the flow would lack the peak.
    """
    log_total = logsumexp(np.array([each.log_mass_inside for each in components]))
    initials = [c.initial_component for c in components if c.initial_component]
    restored = []
    # Layers from third derivatives have not been tested on samples, and can have absurd tails.
    for initial in (c for c in initials if not any(layer.params.size for layer in c.layers)):
        x = initial.bijector.box.wrap(initial.map_from_base(np.zeros((initial.dim, 1))))
        gap = initial.log_values(x) - logsumexp(evaluate_components(components, x))
        if gap[0] > MAX_LOG_PEAK_GAP and initial.log_mass > log_total + np.log(MIN_RESTORED_MASS):
            restored.append(initial)
    return components + tuple(restored)


def update_component_masses(components: AnyComponents, history: SampleHistory) -> AnyComponents:
    """Scale each component to the mass of the samples for which it is responsible."""
    return tuple(_update_masses(components, evaluate_components(components, history.x), history))


def _update_masses[C: Component](
    components: Sequence[C],
    values: Floats,
    history: SampleHistory,
    max_loss: float = np.inf,
) -> list[C]:
    """Do the same from the components' log `values` (k, n), which are updated in place."""
    log_responsibilities = np.fmax(values - logsumexp(values), -np.inf)
    measured = logsumexp((log_responsibilities + (history.log_f - history.log_q)).T)
    claimed = np.array([each.log_mass_inside for each in components]) - MAX_LOG_UNSAMPLED_MASS
    changes = measured - np.maximum(logsumexp((values - history.log_q).T), claimed)
    changes = np.where(np.isfinite(changes), changes, 0.0)
    changes = np.maximum(changes, min(changes.max(), 0.0) - max_loss)
    values += changes[:, None]
    return [c.with_mass(c.log_mass + float(d)) for c, d in zip(components, changes, strict=True)]


def _select_training_set(
    components: Sequence[FlowComponent],
    values: Floats,
    index: int,
    history: SampleHistory,
    rng: np.random.Generator,
) -> TrainingSet | None:
    with_tails = components[index].log_values(history.x, TAIL_FRACTION)
    others, n_params = logsumexp(np.delete(values, index, axis=0)), components[index].n_params
    return TrainingSet.select(history, values[index], with_tails, others, n_params, rng)


def _find_high_density(components: Sequence[FlowComponent]) -> Mask:
    """Return which components are well above the heaviest. Each may be the neck of a funnel."""
    heaviest = max(components, key=lambda each: each.log_mass_inside)
    return np.array([c.log_peak > heaviest.log_peak + 1 for c in components])


def _compute_mass_fractions(components: Sequence[FlowComponent]) -> Floats:
    return normalize_log_weights(np.array([each.log_mass_inside for each in components]))
