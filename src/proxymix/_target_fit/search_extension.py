"""A search of a wider prior, after which the earlier samples still give the estimate."""

from dataclasses import replace

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._importance_sampling.proposal import Proposal
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import SamplerState
from proxymix._mode_search.simplicity import Difficulty
from proxymix._target_fit.continuation import search_again
from proxymix._target_fit.searched_prior import MAX_LOG_GAIN
from proxymix._target_fit.state_reuse import adapt_to_history
from proxymix._utils.types import Floats


def extend_search(
    starts: Floats,
    history: SampleHistory,
    proposal: Proposal,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> tuple[SamplerState, None]:
    """Search in full, and keep the earlier `proposal` if it covers every mode that is found."""
    state = search_again(starts, history, evaluator, settings, stages, rng)[0]
    is_pooled = state.history.batches[-1].logpdf == proposal.logpdf
    if not (is_pooled and state.flows and state.registry and state.difficulty == Difficulty.SIMPLE):
        return state, None
    modes, target = state.registry.major_modes, evaluator.target
    log_q = proposal.logpdf(target.wrap([mode.x for mode in modes]))
    log_ratios = np.array([mode.log_density for mode in modes]) - history.pooled_log_z - log_q
    if not (log_ratios < MAX_LOG_GAIN).all():
        return state, None
    state = replace(state, proposal=proposal)
    return adapt_to_history(state, target, settings, stages, evaluator.n_used, rng), None
