"""The sampler's state for a changed target, made from an earlier fit without evaluating it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from proxymix._estimators.sample_history import Batch, SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator, fitter_context, open_budgeted_evaluator
from proxymix._evaluation.evaluator import Evaluator
from proxymix._flows.component import Component
from proxymix._importance_sampling.adaptation import BUDGET_FRACTION, adapt_proposal, mix_proposal
from proxymix._importance_sampling.flow_training import init_from_mode
from proxymix._importance_sampling.proposal import Proposal
from proxymix._importance_sampling.schedule import should_adapt
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import Round, SamplerState
from proxymix._mode_search.initial_design import Design, make_independent_prior, measure_spread
from proxymix._mode_search.laplace import LaplaceApproximation
from proxymix._mode_search.objective import SearchDomain
from proxymix._mode_search.simplicity import Difficulty
from proxymix._numerics.bounds import Box
from proxymix._numerics.weights import effective_sample_size, logsumexp, resample_systematic
from proxymix._target import Target
from proxymix._target_fit.evaluations import subtract_logs
from proxymix._target_fit.search_record import SearchRecord
from proxymix._utils.types import Floats

if TYPE_CHECKING:
    from proxymix._target_fit.fit import Run
    from proxymix._target_fit.result import TargetFit

MAX_LOG_PEAK_LOSS = 50.0  # keeps the Gaussian of an excluded mode finite
RESTORING_STEPS = 3  # refits of a flow from its mode's Gaussian, as in a typical fit


def continue_state(
    run: "Run",
    history: SampleHistory,
    record: SearchRecord,
    target: Target,
    settings: Settings,
    n_evals: int,
    rng: np.random.Generator,
) -> SamplerState:
    """Return the run's state with components fitted to `history`, whose values are of `target`."""
    state = _replace_history(run, history, record)
    return adapt_to_history(state, target, settings, run.stages, n_evals, rng)


def adapt_to_history(
    state: SamplerState,
    target: Target,
    settings: Settings,
    stages: Stages,
    n_evals: int,
    rng: np.random.Generator,
) -> SamplerState:
    """Return the state with components fitted to its history, without evaluations.

    The proposal stays if it is still good, so that further samples extend the last batch.
    """
    history = state.history
    training = replace(state, history=history.hold_out()[0])  # The rest will score the mixture.
    with open_budgeted_evaluator(Evaluator(target._replace(grad=None)), 0, False) as evaluator:
        adapted = adapt_proposal(training, evaluator, settings, stages, rng)
        if should_adapt(state, settings, n_remaining=len(history.x)):
            return replace(adapted, history=history)
    return replace(
        adapted,
        history=history,
        proposal=state.proposal,
        trace=(Round.from_history(history, n_evals),),
    )


def restore_state(
    record: SearchRecord,
    history: SampleHistory,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> SamplerState:
    """Return a state from a loaded fit's modes and draws, both with the new target's values.

    A file has no proposal, so flows are fitted again. Pooling with later batches needs a density
    that can be evaluated anywhere, so the draws are then resampled to follow those flows.
    """
    target, n_modes = evaluator.target, len(record.mode_factors)
    x, log_f = record.evaluations.x, record.evaluations.log_f
    box = Box(record.limits[0], record.limits[1], target.periodic)
    flows = tuple(
        init_from_mode(LaplaceApproximation(x[j], log_f[j], factor, np.linalg.inv(factor)), box)
        for j, factor in enumerate(record.mode_factors)
    )
    x, log_f = x[n_modes:], log_f[n_modes:]
    centre, scale = measure_spread(x)
    domain = SearchDomain(box, centre, scale, replace(box, low=centre, high=centre))
    state = SamplerState(
        design=Design(target.prior or make_independent_prior(target, x), x, log_f, log_f > -np.inf),
        domain=domain.with_limits_around(np.vstack([x, history.x])),
        difficulty=Difficulty(record.difficulty),
        min_basin_fraction=settings.search,
        noise=0.0,
        trusts_modes=True,
        history=history,
        flows=flows,
        components=flows,
        proposal=Proposal.from_components(flows),
    )
    for _ in range(RESTORING_STEPS):
        flows = stages.refit_flows(
            flows,
            history,
            settings.kl_tolerance,
            evaluator.with_budget_fraction(BUDGET_FRACTION),
            rng,
        )
    state = mix_proposal(replace(state, flows=flows, components=flows, n_adaptations=1), stages)
    return replace(state, history=_resample_history(history, state.proposal, rng))


def make_history_from_draws(fit: "TargetFit") -> SampleHistory:
    """Return a fit's draws as samples. Their density is known only at the draws themselves."""
    draws = fit.mixture_draws
    log_density = draws.log_density - fit.evidence.log_z - np.log(draws.weights * len(draws))
    batch = Batch(lambda _: log_density, len(draws))
    return SampleHistory.from_batch(batch, draws.points, draws.log_density)


def _replace_history(run: "Run", history: SampleHistory, record: SearchRecord) -> SamplerState:
    """Return the run's state with `history` and within the limits of the updated `record`."""
    state, limits, rows = run.state, record.limits, slice(len(record.mode_factors))
    modes = state.symmetry.canonicalize(record.evaluations.x[rows])
    gains = subtract_logs(record.evaluations.log_f[rows], run.record.evaluations.log_f[rows])
    shift, domain = history.pooled_log_z - state.history.pooled_log_z, state.domain
    box = replace(domain.box, low=limits[0], high=limits[1])
    low, high = np.clip([domain.limits.low, domain.limits.high], box.low, box.high)
    exploration, difficulty = state.exploration, state.difficulty
    if state.is_search_unfinished:  # Further passes could not be compared with the earlier ones.
        exploration, difficulty = None, max(difficulty, Difficulty.UNCOVERED)
    elif exploration:
        searches = (s._replace(log_weights=s.log_weights + shift) for s in exploration.searches)
        exploration = replace(exploration, searches=tuple(searches))
    with fitter_context():
        shifted = {
            c: _shift_mass(c, shift, modes, gains) for c in (*state.flows, *state.components)
        }
    return replace(
        state,
        domain=replace(domain, box=box, limits=replace(domain.limits, low=low, high=high)),
        difficulty=difficulty,
        history=history,
        flows=tuple(shifted[each] for each in state.flows),
        components=tuple(shifted[each] for each in state.components),
        trace=(),
        n_samples=0,
        n_adaptations=0,
        exploration=exploration,
        population=None,
        trials=(),
    )


def _resample_history(
    history: SampleHistory, proposal: Proposal, rng: np.random.Generator
) -> SampleHistory:
    """Return as many of the samples as follow `proposal` without many repeats."""
    log_weights = proposal.logpdf(history.x) - history.log_q
    log_mass = logsumexp(log_weights)  # of the proposal, in the region that the samples cover
    weights = np.exp(log_weights - log_mass)
    rows = rng.permutation(resample_systematic(weights, int(effective_sample_size(weights)), rng))
    batch = Batch(lambda x: proposal.logpdf(x) - log_mass, len(rows))
    return SampleHistory.from_batch(batch, history.x[rows], history.log_f[rows])


def _shift_mass(component: Component, shift: float, modes: Floats, gains: Floats) -> Any:
    """Add `shift` to the log mass, and the gain of its own mode to that of `initial_component`."""
    shifted: Any = component.with_mass(component.log_mass + shift)
    if (initial := component.initial_component) and len(modes):
        gain = np.fmax(gains[initial.log_values(modes).argmax()], shift - MAX_LOG_PEAK_LOSS)
        shifted = replace(shifted, initial_component=initial.with_mass(initial.log_mass + gain))
    return shifted
