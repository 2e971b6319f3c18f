"""A fit from `proposal=fit`, which reuses as much of the earlier fit as a test allows."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import SamplerState
from proxymix._mode_search.simplicity import Difficulty
from proxymix._target import Target
from proxymix._target.signature import Signature
from proxymix._target_fit.continuation import (
    change_history,
    covers_posterior,
    has_same_coordinates,
    list_samples,
    search_again,
    update_record,
)
from proxymix._target_fit.evaluations import Evaluations, compute_log_prior
from proxymix._target_fit.likelihood_change import LikelihoodChange, measure_change
from proxymix._target_fit.search_extension import extend_search
from proxymix._target_fit.search_record import SearchRecord
from proxymix._target_fit.state_reuse import continue_state, make_history_from_draws, restore_state
from proxymix._target_fit.unit_cube import get_sampled_target

if TYPE_CHECKING:
    from proxymix._target_fit.fit import Run
    from proxymix._target_fit.result import TargetFit

TESTED_DRAW_COUNT = 256  # misses a change on 2% of the posterior 6 times in 1,000
MAX_TEST_FRACTION = 0.5  # of the budget


def can_refit(fit: "TargetFit", target: Target) -> bool:
    """Return whether the points of `fit` can be compared with `target`."""
    sampled = get_sampled_target(target, None)[0]
    has_points = fit._run is not None or sampled.input_transform is None
    return has_points and has_same_coordinates(fit, sampled)


def start_refit(
    fit: "TargetFit",
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> tuple[SamplerState, SearchRecord | None]:
    """Return the state from which to sample, with the earlier search's record if that still holds.

    The new target is evaluated at the points of that search and at some draws. If the likelihood
    has changed little, the search is not repeated; if the change is known exactly, the draws are
    kept too.
    """
    target, run, record = evaluator.target, fit._run, fit.search_record
    assert record
    signature = record.signature
    samples = list_samples(run) if run else Evaluations.from_draws(fit.mixture_draws, signature)
    search = partial(search_again, evaluator=evaluator, settings=settings, stages=stages, rng=rng)
    is_unsearched = run is not None and _exceeds_search(run, target, settings)
    if is_unsearched:  # A new design replaces the test at the earlier one.
        record = record.keep_modes()
    if not (measured := _test_target(fit, samples, record, evaluator, rng)):
        return search(record.select_starts(), None)
    change, is_exact = measured.change, measured.is_exact and target.derived == signature.derived
    if run:
        run, history = change_history(run, change)
        before = run.state.history
    else:
        before = make_history_from_draws(fit)
        history = replace(before, log_f=change.apply(samples).log_f)
    if history is None:
        return search(record.select_starts(), None)
    if is_exact:
        evaluator.evaluator.derived.add(samples.x, samples.derived)
    record = replace(record, signature=Signature.from_target(target))
    record, gap = update_record(
        record, measured.evaluations, target, before, history, settings.search
    )
    if gap or is_unsearched or not _can_skip_search(fit, record, target, settings):
        starts = record.select_starts()
        if not (is_exact and run and run.state.symmetry.order == 1):
            return search(starts, None)
        if not covers_posterior(record, history, settings.search):
            return search(starts, history)
        return extend_search(starts, history, run.state.proposal, evaluator, settings, stages, rng)
    if run:
        state = continue_state(run, history, record, target, settings, evaluator.n_used, rng)
    else:
        state = restore_state(record, history, evaluator, settings, stages, rng)
    return state if is_exact else replace(state, trace=(), discards_history=True), record


def _exceeds_search(run: "Run", target: Target, settings: Settings) -> bool:
    """Return whether the new prior needs a search of its own, whatever the likelihood is."""
    history, record = run.state.history, run.record
    is_inside = compute_log_prior(target, history.x) > -np.inf
    weights = history.weights[is_inside]
    if not (len(record.mode_factors) and weights.sum() > 0):
        return False
    x, weights = history.x[is_inside], weights / weights.sum()
    return record.describe_prior_gap(target, x, weights, settings.search) is not None


def _test_target(
    fit: "TargetFit",
    samples: Evaluations,
    record: SearchRecord,
    evaluator: BudgetedEvaluator,
    rng: np.random.Generator,
) -> LikelihoodChange | None:
    """Return the change of the likelihood; None if it is unexplained, or too costly to test."""
    is_candidate = compute_log_prior(evaluator.target, samples.x) > -np.inf
    if fit._run and len(sizes := fit._run.state.history.sizes) > 1:
        is_candidate[: sizes[0]] = False  # the design
    rows = rng.permutation(np.flatnonzero(is_candidate))[:TESTED_DRAW_COUNT]
    cost = len(rows) + len(record.evaluations.x)
    if len(rows) < TESTED_DRAW_COUNT or cost > MAX_TEST_FRACTION * evaluator.n_remaining:
        return None
    return measure_change(samples.take(rows), record.evaluations, evaluator)


def _can_skip_search(
    fit: "TargetFit", record: SearchRecord, target: Target, settings: Settings
) -> bool:
    """Return whether the earlier search was as thorough as the new one, and its result is at hand.

    A file has only the modes of the local searches, which must all remain in the support.
    """
    has_new_start = not all((record.start == x).all(axis=1).any() for x in target.start)
    at_modes = record.evaluations.log_f[: len(record.mode_factors)]
    has_modes = fit.n_modes <= len(at_modes) and bool((at_modes > -np.inf).all())
    is_restorable = has_modes and record.difficulty <= Difficulty.IRREGULAR
    return (
        (fit._run is not None or is_restorable)
        and not has_new_start
        and settings.covers(fit.searched)
    )
