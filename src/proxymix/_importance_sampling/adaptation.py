"""One step of adaptation: refit the flows, add and remove components, and mix the proposal."""

import math
from dataclasses import replace

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._exploration.normal_scores import NormalScores
from proxymix._hierarchy.component import HierarchicalComponent
from proxymix._importance_sampling.proposal import AnyComponents, FlowComponents, Proposal
from proxymix._importance_sampling.schedule import choose_training_size, has_stalled
from proxymix._importance_sampling.selection import select_components
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import SamplerState
from proxymix._importance_sampling.student_mixture import ScoreSpace, StudentMixture
from proxymix._importance_sampling.training_sample import TrainingSample
from proxymix._mode_search.initial_design import make_independent_prior
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/trust.py. Fractions of a batch's samples:
UNDERFIT_FRACTION = 0.5  # if all the flows fit badly
TRIAL_FRACTION, MAX_FRACTION_PER_TRIAL = 0.15, 0.03
CURVATURE_COST = 0.5  # the evaluations for trial components, per sample of the next batch
BUDGET_FRACTION = 0.3  # of what remains, for the derivatives of one step
MIN_FLOW_REFITS, MIN_FLOW_MASS = 2, 0.2  # flows that the selection gives less are then abandoned


def adapt_proposal(
    state: SamplerState,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> SamplerState:
    """Return the state with a proposal fitted to all the samples so far.

    The flows alone are the proposal until they stall or the population has searched.
    """
    history, evaluator = state.history, evaluator.with_budget_fraction(BUDGET_FRACTION)
    domain = state.domain.with_limits_around(history.x, history.weights)
    state = replace(state, domain=domain, n_adaptations=state.n_adaptations + 1)
    if state.flows:
        flows = stages.refit_flows(state.flows, history, settings.kl_tolerance, evaluator, rng)
        state = replace(state, flows=flows, components=state.components if state.space else flows)
    elif not state.space and isinstance(component := state.components[0], HierarchicalComponent):
        state = replace(state, components=(component.refit(history, rng),))
    if not state.space and has_stalled(state, settings):
        scores = NormalScores.from_prior(make_independent_prior(evaluator.target, state.design.x))
        state = replace(state, space=ScoreSpace(scores, domain.box))
    if state.space:
        sample = TrainingSample.from_history(history, state.population, rng)
        current = StudentMixture.from_components(state.space, state.components)
        state = _select_components(state, current, sample, stages, rng)
        trials = _propose_trials(state, current, sample, evaluator, stages, rng)
        state = replace(state, trials=trials)
    return mix_proposal(state, stages)


def mix_proposal(state: SamplerState, stages: Stages) -> SamplerState:
    """Return the state with the components mixed by mass, and the others by fixed fractions."""
    proposal = Proposal.from_components(state.components, state.support)
    if (underfit := state.underfit_flows) and len(state.flows) > 1:
        proposal = proposal.mix_in(
            underfit, np.full(len(underfit), UNDERFIT_FRACTION / len(state.flows))
        )
    if trials := state.trials:
        fraction = min(TRIAL_FRACTION / len(trials), MAX_FRACTION_PER_TRIAL)
        proposal = proposal.mix_in(trials, np.full(len(trials), fraction))
    if state.defensive and stages.defensive_fraction:
        weights = normalize_log_weights(np.array([each.log_mass for each in state.defensive]))
        proposal = proposal.mix_in(state.defensive, stages.defensive_fraction * weights)
    return replace(state, proposal=proposal)


def _select_components(
    state: SamplerState,
    current: StudentMixture,
    sample: TrainingSample,
    stages: Stages,
    rng: np.random.Generator,
) -> SamplerState:
    """Select among the components, the refitted flows, the last trials and new candidates."""
    log_z = state.history.pooled_log_z
    others = tuple(c for c in state.components if not c.initial_component)
    groups: list[tuple[AnyComponents, Mask]] = [
        (others + state.flows + state.trials, np.ones(len(sample.x), dtype=bool))
    ]
    for mixture, is_validation in stages.propose_candidates(current, sample, rng):
        groups.append((mixture.to_components(log_z), is_validation))
    components = select_components(groups, sample, state.support, log_z)
    flow_mass = sum(
        math.exp(each.log_mass_inside - log_z) for each in components if each.initial_component
    )
    are_useless = (
        state.population and state.n_adaptations >= MIN_FLOW_REFITS and flow_mass < MIN_FLOW_MASS
    )
    return replace(state, components=components, flows=() if are_useless else state.flows)


def _propose_trials(
    state: SamplerState,
    current: StudentMixture,
    sample: TrainingSample,
    evaluator: BudgetedEvaluator,
    stages: Stages,
    rng: np.random.Generator,
) -> FlowComponents:
    log_z, symmetry = state.history.pooled_log_z, state.symmetry

    def log_f(x: Floats) -> Floats:
        return state.domain.limits.evaluate_inside(evaluator, x) + math.log(symmetry.order) - log_z

    def log_g(x: Floats) -> Floats:
        return state.history.batches[-1].evaluate(symmetry.canonicalize(x))

    n_evals = CURVATURE_COST * choose_training_size(state)
    steps = stages.propose_trials(current, sample, log_f, log_g, n_evals, rng)
    trials = run_within_budget(steps, None)[0]
    return trials.to_components(log_z + math.log(TRIAL_FRACTION)) if trials else ()
