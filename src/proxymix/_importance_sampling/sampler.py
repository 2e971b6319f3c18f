"""The driver: draw, search and adapt until the estimate of log Z is as precise as required."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proxymix._estimators.importance import format_with_error
from proxymix._estimators.sample_history import MAX_BATCHES, SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator, OutOfEvaluationsError
from proxymix._importance_sampling import schedule
from proxymix._importance_sampling.adaptation import adapt_proposal
from proxymix._importance_sampling.global_search import needs_population, search_with_population
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import Round, SamplerState
from proxymix._mode_search.simplicity import Difficulty

# All empirical.
MAX_LIGHT_MODE_REFITS = 12
MIN_LIGHT_MODE_MASS = 0.03  # times `tol`
LARGE_PROPOSAL_SIZE = 600  # components × dim, above which fewer batches are kept to save CPU
MIN_PROBE_BUDGET = 1000  # with fewer evaluations left, nothing could follow from a probe


def run_sampler(
    state: SamplerState,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> Iterator[SamplerState]:
    """Yield the state after each batch of samples. End when it is precise and all checks pass."""
    n_initial = evaluator.n_used

    def get_evaluator(is_rugged: bool = False) -> BudgetedEvaluator:
        budget = settings.compute_budget(state.dim, is_rugged or state.has_large_budget, n_initial)
        return evaluator.with_total_budget(budget)

    if not state.trace:
        yield (state := _draw_batch(state, get_evaluator(), settings, rng))
    while True:
        adapts = _needs_adaptation(state, get_evaluator(), settings, stages, rng)
        if state.space or not adapts:
            state = _check_coverage(state, get_evaluator(), settings, stages, rng)
        if needs_population(state, get_evaluator()):
            state = search_with_population(state, get_evaluator(is_rugged=True), stages, rng)
        elif adapts:
            state = adapt_proposal(state, get_evaluator(), settings, stages, rng)
        elif schedule.is_precise(state, settings):
            yield state
            return
        yield (state := _draw_batch(state, get_evaluator(), settings, rng))


def _needs_adaptation(
    state: SamplerState,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> bool:
    if schedule.should_adapt(state, settings, evaluator.n_remaining):
        return True
    if state.has_large_budget or state.is_noisy or state.n_adaptations >= MAX_LIGHT_MODE_REFITS:
        return False
    return bool(state.flows) and stages.has_underfit_mode(
        state.flows, state.history, MIN_LIGHT_MODE_MASS * settings.tol, rng
    )


def _check_coverage(
    state: SamplerState,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> SamplerState:
    """Return the state with a higher difficulty if the samples or a probe show uncovered mass."""
    if state.has_large_budget or state.is_noisy:
        return state
    if state.space or schedule.is_undersampled(state, settings):
        state = replace(state, difficulty=Difficulty.IRREGULAR)
    if state.is_probed or evaluator.n_remaining < MIN_PROBE_BUDGET:
        return state
    difficulty = Difficulty.UNCOVERED if stages.probe(state, evaluator, rng) else state.difficulty
    return replace(state, difficulty=difficulty, is_probed=True)


def _draw_batch(
    state: SamplerState, evaluator: BudgetedEvaluator, settings: Settings, rng: np.random.Generator
) -> SamplerState:
    if evaluator.n_remaining < schedule.MIN_BATCH_SIZE:
        raise OutOfEvaluationsError
    size = schedule.choose_batch_size(state, settings, evaluator.limit, evaluator.n_remaining)
    batch, x = state.proposal.draw_batch(size, rng)
    # A canonical point stands for all its images. Evaluating a random one keeps the estimate
    # unbiased even if the symmetry fails somewhere.
    log_f = evaluator(state.symmetry.scramble(x)) + math.log(state.symmetry.order)
    max_batches = MAX_BATCHES - 2 * (len(state.components) * state.dim > LARGE_PROPOSAL_SIZE)
    if state.discards_history:
        history, n_samples = SampleHistory.from_batch(batch, x, log_f), len(x)
    else:
        history, n_samples = (
            state.history.add(batch, x, log_f, max_batches),
            state.n_samples + len(x),
        )
    evaluator.show_progress(
        "sampling", f"log Z = {format_with_error(*history.estimate)}, ESS {history.ess:.0f}"
    )
    trace = (*state.trace, Round.from_history(history, evaluator.n_used))
    return replace(state, history=history, trace=trace, n_samples=n_samples, discards_history=False)
