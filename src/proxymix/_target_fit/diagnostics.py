"""The evidence and the number of modes of a finished run, and the reasons to distrust it."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from proxymix._estimators import Divergence, Evidence
from proxymix._estimators.sample_history import SampleHistory
from proxymix._importance_sampling.proposal import evaluate_components
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.state import SamplerState
from proxymix._mode_search.simplicity import Difficulty
from proxymix._numerics.bounds import MAX_COORDINATE
from proxymix._numerics.weights import normalize_log_weights
from proxymix._target import Target, TransformPrior
from proxymix._target.mixture_prior import MixturePrior
from proxymix._utils.exceptions import FitWarning, HeavyTailWarning, ProxymixWarning

type Warnings = dict[str, type[ProxymixWarning]]

# All empirical. Fractions of the posterior mass:
MIN_MODE_MASS, MAX_MASS_AT_BOUNDS, MAX_MASS_AT_CUBE_FACES, MAX_EXTRAPOLATED_MASS = (
    1e-3,
    0.01,
    1e-3,
    0.2,
)
MIN_OVERLAP = 0.02  # of the lighter component, for two to belong to one mode
MODE_COUNT_SAMPLE_SIZE = 5000
MIN_ESS, MAX_SE = 50, 0.1
MAX_OUTSIDE, MAX_HELLINGER = 0.5, 0.4
BOUND_ULPS = 1e3
MAX_CUBE_SCORE = 7.5  # beyond it, only some hundreds of floats remain in the unit interval
MIN_HIERARCHY_DIM = 8
MAX_PASS_EXCESS = 6.0  # nats; about three times the error of a population search
UNSEARCHED_SE = 1.0  # the order of the error in log Z from one missed mode of equal mass


def summarize_evidence(target: Target, state: SamplerState) -> Evidence:
    """Return log Z from the last batch, with the diagnostics of all the weights together.

    If the searches did not agree, the error includes the spread of their estimates. An estimate
    is flagged too if the budget left no complete search for modes.
    """
    history, (log_z, se) = state.history, state.history.estimate
    is_unreliable = _has_uneven_weights(history) or state.min_basin_fraction is None
    if state.is_search_unfinished:
        estimates = (
            [each.log_z for each in state.exploration.searches[1:]] if state.exploration else []
        )
        spread = np.std([log_z, *filter(math.isfinite, estimates)])
        se = math.hypot(se, max(float(spread), UNSEARCHED_SE))
    flagged = (
        is_unreliable or state.is_search_unfinished or any(_describe_target_problems(target, state))
    )
    pooled = Evidence.from_log_weights(history.log_f - history.log_q)
    return replace(pooled, log_z=log_z, se=se, flagged=bool(flagged))


def count_modes(state: SamplerState) -> int:
    """Return the number of groups of overlapping components that have mass."""
    if len(state.components) == 1:
        return 1
    x, weights = (
        each[-MODE_COUNT_SAMPLE_SIZE:] for each in (state.history.x, state.history.weights)
    )
    responsibilities = np.nan_to_num(
        normalize_log_weights(evaluate_components(state.components, x))
    )
    weighted = responsibilities * weights / weights.sum()
    masses = weighted.sum(axis=1)
    overlaps = weighted @ responsibilities.T > MIN_OVERLAP * np.minimum.outer(masses, masses)
    return max(
        int((np.bincount(connected_components(overlaps)[1], masses) > MIN_MODE_MASS).sum()), 1
    )


def collect_warnings(
    target: Target, state: SamplerState, is_precise: bool, evidence: Evidence, settings: Settings
) -> Warnings:
    """Return each reason to distrust the evidence, with its remedy, and its class of warning."""
    problems = list(_describe_target_problems(target, state))
    shortfalls = _describe_shortfalls(target, state, is_precise, evidence, settings)
    warnings: Warnings = dict.fromkeys([*shortfalls, *problems], FitWarning)
    if _has_uneven_weights(state.history) and not (problems or state.is_search_unfinished):
        warnings[_describe_uneven_weights(state)] = HeavyTailWarning
    return warnings | dict.fromkeys(_describe_prior_problems(target, state.history), FitWarning)


def collect_mixture_warnings(
    kl: Divergence, outside: float, evidence: Evidence, settings: Settings
) -> Warnings:
    """Return a warning if the mixture is far from the target, unless its small size was chosen."""
    is_automatic = settings.n_components is None or settings.objective == "reverse"
    if is_automatic and outside > MAX_OUTSIDE:
        cause = f"{outside:.0%} of it lies where the target is zero"
    elif not math.isfinite(kl.forward) or (is_automatic and kl.hellinger > MAX_HELLINGER):
        cause = "the two hardly overlap"
    else:
        return {}
    remedy = "Use the draws, or `transformed_mixture`, which respects the bounds."
    if evidence.flagged:
        remedy = "The draws are not reliable either; see the other warnings."
    return {f"The mixture does not approximate the target: {cause}. {remedy}": FitWarning}


def _has_uneven_weights(history: SampleHistory) -> bool:
    return history.heavy_tailed or history.ess < MIN_ESS or not history.estimate.se < MAX_SE


def _describe_shortfalls(
    target: Target, state: SamplerState, is_precise: bool, evidence: Evidence, settings: Settings
) -> Iterator[str]:
    if state.history.controlled:
        yield (
            f"With `max_evals` = {settings.max_evals}, only one mode was searched for, and log Z "
            "is the integral of a model of it. Any other mode is missing. Fit again with a larger "
            "`max_evals` to search for more."
        )
    elif state.is_search_unfinished:
        yield _describe_unfinished_search(state)
    elif not settings.covers(state.min_basin_fraction):
        yield (
            "The budget ended the search for modes early, so one may be missing. Fit again with a "
            "larger `max_evals`, or accept a larger `search`."
        )
    if not is_precise:
        yield (
            f"The budget ran out at a standard error of {evidence.se:.2g} (`tol` is "
            f"{settings.tol:g}) and an ESS of {evidence.ess:.0f} (`min_ess` is "
            f"{settings.min_ess:g}). Continue with fit.refine(max_evals=...)."
        )
    if target.log_z is not None and abs(evidence.log_z - target.log_z) > 4 * evidence.se + 0.01:
        yield (
            f"The target declares log Z = {target.log_z:g}, which the estimate rules out. Either "
            "its constant is wrong, or a mode was missed: try a smaller `search`."
        )


def _describe_unfinished_search(state: SamplerState) -> str:
    n_passes = state.exploration.n_passes if state.exploration else 0
    outcome = (
        f"{n_passes} population searches and the local ones still disagree on where its mass is"
    )
    if n_passes < 2:
        outcome = (
            "the budget ended before two independent searches could agree on where its mass is"
        )
    if state.difficulty != Difficulty.RUGGED:
        return (
            f"The posterior has mass away from its modes, and {outcome}. Continue with "
            "fit.refine(max_evals=...)."
        )
    return (
        f"The posterior has many local maxima, and {outcome}, so the main mode may be missing. "
        "Continue with fit.refine(max_evals=...), narrow the priors of periods and positions, or "
        "pass known solutions as `start`."
    )


def _describe_uneven_weights(state: SamplerState) -> str:
    history = state.history
    remedy = "take the logs of scale parameters"
    if state.difficulty == Difficulty.RUGGED and count_modes(state) > 1:
        remedy = "narrow the priors, or fit fewer sources"
    elif history.x.shape[1] >= MIN_HIERARCHY_DIM:
        remedy += ", and write a hierarchical model non-centred"
    effect = "log Z may be off by more than its error"
    if history.controlled and history.estimate.se < MAX_SE and not history.heavy_tailed:
        return (
            f"The draws have an ESS of only {history.ess:.0f}, so summaries of them are noisy. Use "
            "the mixture, or allow more evaluations."
        )
    if history.ess < MIN_ESS:
        effect = "neither log Z nor the draws can be trusted"
    return (
        f"A few draws carry most of the weight (ESS {history.ess:.0f}), so {effect}. Allow more "
        f"evaluations, or {remedy}."
    )


def _describe_target_problems(target: Target, state: SamplerState) -> Iterator[str]:
    """Yield the properties of the target that make its evidence unreliable."""
    yield from target.prior_warnings
    if state.is_noisy:
        yield (
            f"The log-density changes by about {state.noise:.2g} between calls at one point, so "
            "log Z is not that of one fixed density. Fix its random seed, or tighten its solver."
        )
    estimates = (
        sorted(each.log_z for each in state.exploration.searches[1:]) if state.exploration else []
    )
    if (
        len(estimates) > 1
        and (excess := estimates[-2] - state.history.estimate.log_z) > MAX_PASS_EXCESS
    ):
        yield (
            f"Two population searches put log Z at least {excess:.0f} higher than importance "
            "sampling does, so a mode may have been lost. Fit again with another `rng`."
        )
    x, box = state.history.x, state.domain.box
    is_at_bound = np.minimum(x - box.low, box.high - x) < BOUND_ULPS * np.spacing(np.abs(x))
    mass = state.history.weights @ (is_at_bound | (np.abs(x) >= MAX_COORDINATE)).any(axis=1)
    if mass > MAX_MASS_AT_BOUNDS:
        yield (
            f"{mass:.0%} of the mass lies as close to a bound as floats can get, so more is lost "
            "beyond. Use the logit or the log of that coordinate."
        )


def _describe_prior_problems(target: Target, history: SampleHistory) -> Iterator[str]:
    prior, x, weights = target.prior, history.x, history.weights
    has_cube = target.input_transform or isinstance(prior, TransformPrior)
    if has_cube and weights @ (np.abs(x) > MAX_CUBE_SCORE).any(axis=1) > MAX_MASS_AT_CUBE_FACES:
        yield (
            "The posterior lies within 3e-14 of a face of the unit cube, where floating point cuts "
            "the prior off, so log Z may be wrong. Widen the prior, or give it as distributions."
        )
    if (
        isinstance(prior, MixturePrior)
        and weights @ prior.is_extrapolated(x) > MAX_EXTRAPOLATED_MASS
    ):
        yield (
            "The posterior lies in the far tail of the prior, which is a fitted mixture and an "
            "extrapolation there, so log Z and the moments may be far off. Fit the earlier and the "
            "new likelihood together, under the first prior."
        )
