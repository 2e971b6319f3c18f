"""The stage that searches with the population, and rebuilds the proposal from what it finds."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._exploration.normal_scores import NormalScores
from proxymix._exploration.passes import Exploration, run_pass
from proxymix._exploration.population import PopulationSearch, WeightedPoints, estimate_pass_cost
from proxymix._exploration.symmetry import Symmetry
from proxymix._exploration.symmetry_detection import is_invariant
from proxymix._importance_sampling.adaptation import mix_proposal
from proxymix._importance_sampling.candidates import fit_population
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import SamplerState
from proxymix._importance_sampling.student_mixture import ScoreSpace
from proxymix._mode_search.initial_design import make_independent_prior
from proxymix._mode_search.multistart import DEFAULT_DESIGN_SIZE
from proxymix._mode_search.simplicity import Difficulty
from proxymix._numerics.weights import logsumexp

# All empirical; check changes with benchmarks/trust.py.
CHAIN_COUNT, CHAINS_PER_DIM = 72, 16  # the second bounds a pass that only checks
SEARCH_FRACTION, OPTIONAL_SEARCH_FRACTION = 0.8, 0.4  # of the remaining budget
MAX_OPTIONAL_DIM = 20  # in more, a pass costs far more than the rest of a fit, and finds little
MIN_LOCAL_POINTS, INVARIANCE_TEST_COUNT = 32, 96
MIN_LOCAL_WEIGHT = 0.1  # among the searches, for the local one's samples and flows to be kept
MAX_KEPT_FLOWS = 8
MAX_INFORMATION = 1e3  # nats; bounds the contribution of a point where the prior underflows


def needs_population(state: SamplerState, evaluator: BudgetedEvaluator) -> bool:
    """Return whether to search with the population now."""
    if state.is_noisy or state.exploration_limit >= evaluator.limit:
        return False
    if state.difficulty == Difficulty.SYMMETRIC and not state.exploration:
        return True
    if state.exploration or state.difficulty != Difficulty.IRREGULAR:
        return state.is_search_unfinished
    max_cost = OPTIONAL_SEARCH_FRACTION * evaluator.n_remaining
    is_due = state.is_probed and state.dim <= MAX_OPTIONAL_DIM
    return is_due and _estimate_cost(state, _count_chains(state)) < max_cost


def search_with_population(
    state: SamplerState, evaluator: BudgetedEvaluator, stages: Stages, rng: np.random.Generator
) -> SamplerState:
    """Run passes until they agree or their budget ends, and fit a proposal to their points."""
    state = replace(state, exploration_limit=evaluator.limit)
    steps = _run_passes(state, evaluator.with_budget_fraction(SEARCH_FRACTION), stages, rng)
    result = run_within_budget(steps, state)[0]
    exploration = result.exploration
    if exploration is None or exploration is state.exploration:
        return state
    if not exploration.n_passes and exploration.symmetry.order == 1:
        return state
    return mix_proposal(_replace_components(result, exploration, rng), stages)


def _run_passes(
    state: SamplerState, evaluator: BudgetedEvaluator, stages: Stages, rng: np.random.Generator
) -> Iterator[SamplerState]:
    if not state.exploration:
        yield (state := _start_exploration(state, evaluator, stages))
    space, exploration = state.space, state.exploration
    assert space
    assert exploration
    while not exploration.has_agreed:
        if _estimate_cost(state, exploration.n_chains) > evaluator.n_remaining:
            return
        evaluator.show_progress(f"population search, pass {exploration.n_passes + 1}")
        symmetry = exploration.symmetry
        search = PopulationSearch(
            evaluator, space.scores, space.box.periodic, symmetry, stages.propose_jumps
        )
        exploration = run_pass(exploration, search, rng)
        x, log_f, _ = exploration.pool_points().resample(INVARIANCE_TEST_COUNT, rng)
        if not is_invariant(exploration.symmetry, evaluator, x, log_f, rng):
            smaller = Symmetry(symmetry.source_sets if symmetry.involutions else ())
            searches = exploration.searches[:1]
            exploration = replace(
                exploration, searches=searches, symmetry=smaller, unconfirmed_mass=1.0
            )
        yield replace(state, exploration=exploration)


def _start_exploration(
    state: SamplerState, evaluator: BudgetedEvaluator, stages: Stages
) -> SamplerState:
    """Find the angles and the symmetries, and take the samples so far as a first search."""
    target, history, design = evaluator.target, state.history, state.design
    best = history.x[history.log_f.argmax()]
    periodic = stages.find_periodic(evaluator, best, target.box)
    x, limits = design.get_test_points(best), replace(state.domain.limits, periodic=periodic)
    symmetry = stages.find_sources(evaluator, target, x, limits)
    symmetry = stages.add_involutions(symmetry, evaluator, target, x, limits)
    images = symmetry.get_images(design.x, np.arange(len(design.x)))
    scores = NormalScores.from_prior(make_independent_prior(target, images))
    is_rugged = state.difficulty == Difficulty.RUGGED
    exploration = Exploration(
        searches=(_summarize_history(history),),
        symmetry=symmetry,
        n_chains=_count_chains(state),
        min_passes=2 if is_rugged else 1,
        trusts_local=state.trusts_modes,
    )
    space = ScoreSpace(scores, replace(target.box, periodic=periodic))
    return replace(state, space=space, exploration=exploration)


def _summarize_history(history: SampleHistory) -> WeightedPoints:
    """Return the samples, with the largest weights truncated so that several points count."""
    log_weights = history.log_f - history.log_q
    ceiling = np.sort(log_weights[log_weights > -np.inf])[-MIN_LOCAL_POINTS:][0]
    log_weights = np.minimum(log_weights, ceiling)
    log_weights += history.pooled_log_z - logsumexp(log_weights)
    return WeightedPoints(history.x, history.log_f, log_weights)


def _replace_components(
    state: SamplerState, exploration: Exploration, rng: np.random.Generator
) -> SamplerState:
    """Fit components to the pooled points. The earlier ones stay if they found much of the mass."""
    assert state.space
    pooled, symmetry = exploration.pool_points(), exploration.symmetry
    pooled = pooled._replace(log_f=pooled.log_f + math.log(symmetry.order))
    log_z = state.history.pooled_log_z
    population, components, defensive = fit_population(state.space, pooled, log_z, rng)
    is_asymmetric = symmetry.order == state.symmetry.order == 1
    keeps_local = is_asymmetric and exploration.search_weights[0] > MIN_LOCAL_WEIGHT
    return replace(
        state,
        domain=state.domain.with_limits_around(population.x, np.exp(population.log_weights)),
        symmetry=symmetry,
        population=population,
        flows=state.flows if keeps_local and len(state.flows) <= MAX_KEPT_FLOWS else (),
        components=components + state.components * int(keeps_local),
        trials=(),
        defensive=defensive,
        n_adaptations=0,
        discards_history=not is_asymmetric,
    )


def _count_chains(state: SamplerState) -> int:
    """Return the size of a first pass. A smaller `search` enlarges the design, and so the pass."""
    is_rugged = state.difficulty == Difficulty.RUGGED
    count = CHAIN_COUNT if is_rugged else min(CHAINS_PER_DIM * (state.dim + 1), CHAIN_COUNT)
    return round(count * math.sqrt(max(len(state.design.x) / DEFAULT_DESIGN_SIZE, 1)))


def _estimate_cost(state: SamplerState, n_chains: int) -> float:
    """Return the evaluations of a pass, from the information gain of the samples so far."""
    history = state.history
    rows = np.flatnonzero(history.weights > 0)
    gains = history.log_f[rows] - history.pooled_log_z - state.design.prior.logpdf(history.x[rows])
    information = float(history.weights[rows] @ np.fmin(gains, MAX_INFORMATION))
    return estimate_pass_cost(information, state.dim, n_chains)
