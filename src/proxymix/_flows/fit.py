"""The fit of one component: a warm start, restarts, and selection among their results."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from proxymix._evaluation.budget import run_within_budget
from proxymix._flows.component import FlowComponent
from proxymix._flows.gauss_newton import CandidateFit, minimize_loss
from proxymix._flows.layer_selection import propose_layers
from proxymix._flows.layers import AffineLayer, make_identity_layers
from proxymix._flows.loss import TrainingSet
from proxymix._flows.moment_matching import init_from_moments
from proxymix._flows.taylor_init import init_from_third_derivatives
from proxymix._numerics.moments import weighted_moments
from proxymix._utils.types import Floats

# All empirical. Gauss-Newton steps, by the kind of start:
TAYLOR_STEPS, WARM_STEPS, MODE_STEPS, MOMENT_STEPS, UNCONSTRAINED_STEPS = 16, 4, 12, 4, 8
# Multiples of `kl_tolerance` above which a loss justifies another start:
TAYLOR_LOSS, RESTART_LOSS, WARM_LOSS, UNCONSTRAINED_LOSS = 5, 2, 0.5, 0.25
# A start is also omitted once the loss has decreased by this factor:
WARM_REDUCTION, RESTART_REDUCTION = 10, 4
MIN_MODE_RESTART_PROBABILITY = 0.3
MAX_RESTART_RATIO = 0.9  # of the score after a restart to that before, for it to count as a success
# Layer selection:
MAX_EXTENSIONS, TRIAL_STEPS, EXTENSION_STEPS = 3, 2, 6
MAX_LOSS_RATIO = 0.7  # after an extension, relative to before, for another to be tried
MIN_ESS_PER_PARAMETER = 1.5
# Mass outside the bounds. A component is restarted or narrowed below these fractions inside:
RESTART_INSIDE_FRACTION, NARROWING_INSIDE_FRACTION = 0.3, 0.2
MAX_COORDINATE_OUTSIDE_FRACTION = 0.1
NARROWING_PRECISIONS = (0.03, 0.1, 0.25, 0.6)  # relative to the training points'


def refit_component(
    component: FlowComponent,
    training_set: TrainingSet,
    kl_tolerance: float,
    log_f: Callable[[Floats], Floats],
    rng: np.random.Generator,
) -> FlowComponent:
    """Return the best fit from several starts, each tried only while the loss is still large.

    `log_f` is called only for the third derivatives, at most once for each component.
    """
    best = CandidateFit(component, training_set)
    initial_loss = best.loss_terms.component_loss
    initial, n_failed = component.initial_component, component.n_failed_restarts

    def match_moments(generator: np.random.Generator | None) -> FlowComponent | None:
        x, masses = training_set.x, training_set.masses
        return init_from_moments(
            x, masses, component.bijector, component.log_mass_inside, generator
        )

    is_poor = initial_loss > TAYLOR_LOSS * kl_tolerance
    if is_poor and initial and not initial.layers:
        initial = run_within_budget(_add_taylor_layers(initial, log_f, rng), initial)[0]
        start = initial if initial.n_params > component.n_params else None
        best = try_start(best, start, kl_tolerance, TAYLOR_STEPS)
    if best.loss_terms.component_loss > max(
        WARM_LOSS * kl_tolerance, initial_loss / WARM_REDUCTION
    ):
        best = try_start(best, component, kl_tolerance, WARM_STEPS)

    before_restart, loss = best, best.loss_terms.component_loss
    if _should_restart(best, initial_loss, kl_tolerance, n_failed, rng):
        if (
            initial
            and initial is component.initial_component
            and any(layer.params.size for layer in initial.layers)
        ):
            is_chosen = rng.random() < MIN_MODE_RESTART_PROBABILITY + loss
            best = try_start(best, initial if is_chosen else None, kl_tolerance, MODE_STEPS)
        if best is before_restart or best.loss_terms.component_loss > RESTART_LOSS * kl_tolerance:
            best = try_start(best, match_moments(rng), kl_tolerance, MOMENT_STEPS)
        n_failed = 0 if best.score < MAX_RESTART_RATIO * before_restart.score else n_failed + 1

    # The layers can match the training points where only a log or logit also matches the tails.
    if is_poor and best.loss_terms.component_loss > UNCONSTRAINED_LOSS * kl_tolerance:
        start = match_moments(None)
        if start and (start.bijector.unconstrained > best.component.bijector.unconstrained).any():
            best = try_start(best, start, kl_tolerance, UNCONSTRAINED_STEPS)
    return replace(
        best.component,
        initial_component=initial,
        loss_before_fit=initial_loss,
        n_failed_restarts=n_failed,
    )


def _add_taylor_layers(
    component: FlowComponent, log_f: Callable[[Floats], Floats], rng: np.random.Generator
) -> Iterator[FlowComponent]:
    with suppress(np.linalg.LinAlgError):
        with_layers = init_from_third_derivatives(component, log_f, rng)
        yield with_layers or replace(component, layers=make_identity_layers())


def try_start(
    best: CandidateFit, start: FlowComponent | None, kl_tolerance: float, max_steps: int
) -> CandidateFit:
    """Return whichever has the lowest score of `best` and the fits that follow from `start`."""
    if start is not None:
        with suppress(np.linalg.LinAlgError):  # a start that becomes singular is discarded
            initial = CandidateFit(start, best.training_set)
            for fit in _fit_and_extend(initial, kl_tolerance, max_steps):
                best = min(best, fit, key=lambda candidate: candidate.score)
    return best


def _should_restart(
    fit: CandidateFit,
    initial_loss: float,
    kl_tolerance: float,
    n_failed: int,
    rng: np.random.Generator,
) -> bool:
    """Restart a stalled fit, with a probability that halves at each failure, down to loss²."""
    loss = fit.loss_terms.component_loss
    max_loss = min(max(RESTART_LOSS * kl_tolerance, initial_loss / RESTART_REDUCTION), 1)
    is_stalled = loss > max_loss or fit.component.inside_fraction < RESTART_INSIDE_FRACTION
    return is_stalled and rng.random() < max(0.5**n_failed, min(loss, 1) ** 2)


def _fit_and_extend(
    fit: CandidateFit, kl_tolerance: float, max_steps: int
) -> Iterator[CandidateFit]:
    """Yield `fit` after minimisation, then after each extension of its layers."""
    fit, previous_loss = _narrow_to_bounds(minimize_loss(fit, max_steps)), np.inf
    yield fit
    for _ in range(MAX_EXTENSIONS):
        loss = fit.loss_terms.component_loss
        is_overfitted = fit.training_set.ess < MIN_ESS_PER_PARAMETER * fit.component.n_params
        if is_overfitted or not kl_tolerance < loss < MAX_LOSS_RATIO * previous_loss:
            return
        options = propose_layers(fit)
        if not options:
            return
        if len(options) > 1:
            options = [minimize_loss(option, TRIAL_STEPS) for option in options]
        best = min(options, key=lambda option: option.loss_terms.loss)
        fit, previous_loss = _narrow_to_bounds(minimize_loss(best, EXTENSION_STEPS)), loss
        yield fit


def _narrow_to_bounds(fit: CandidateFit) -> CandidateFit:
    """Narrow a component that has most of its mass outside the bounds, which the loss ignores.

    It is multiplied by a wide Gaussian around the training points, in the coordinates concerned.
    """
    component, affine = fit.component, fit.component.affine
    if component.inside_fraction > NARROWING_INSIDE_FRACTION:
        return fit
    window, samples = component.bijector.window, component.pilot_samples
    outside_fractions = ((samples < window.low) | (samples > window.high)).mean(axis=0)
    columns = outside_fractions > MAX_COORDINATE_OUTSIDE_FRACTION
    y = fit.training_set.apply_bijector(component.bijector)[0].T
    weights = fit.training_set.tempered_masses
    mean, covariance = weighted_moments(y, weights)
    sds = np.sqrt(covariance.diagonal())
    factor = (affine.cov_factor / sds[:, None])[columns]
    offset = ((mean - affine.centre) / sds)[columns]
    eigenvalues, axes = np.linalg.eigh(factor.T @ factor)
    options = [fit]
    for precision in NARROWING_PRECISIONS:
        precisions = 1 + precision * eigenvalues
        shift = axes / precisions @ axes.T @ (precision * factor.T @ offset)
        centre = affine.centre + affine.cov_factor @ shift
        matrix = axes * np.sqrt(precisions) @ axes.T @ affine.matrix
        narrowed = fit.update_component(affine=AffineLayer(centre, matrix))
        correction = float(np.average(fit.log_values - narrowed.log_values, weights=weights))
        options.append(narrowed.update_component(log_peak=component.log_peak + correction))
    return min(options, key=lambda option: option.score)
