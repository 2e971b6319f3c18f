"""The first stage of a fit: the design, the local searches, and the test for a simple posterior."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._importance_sampling.adaptation import mix_proposal
from proxymix._importance_sampling.flow_training import init_from_mode
from proxymix._importance_sampling.hierarchical import (
    initialize_hierarchy,
    initialize_hierarchy_near_origin,
)
from proxymix._importance_sampling.proposal import Proposal
from proxymix._importance_sampling.settings import Settings, compute_min_basin_fraction
from proxymix._importance_sampling.small_budget import fit_within_small_budget
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import MAX_NOISE, SamplerState
from proxymix._importance_sampling.user_proposal import EarlierSearch, UserProposal
from proxymix._mode_search.initial_design import (
    Design,
    make_no_finite_density_error,
    sample_initial_design,
)
from proxymix._mode_search.linear_model import find_quadratic_mode
from proxymix._mode_search.multistart import is_enumerable
from proxymix._mode_search.registry import ModeRegistry
from proxymix._mode_search.simplicity import Difficulty
from proxymix._mode_search.strata import search_strata, split_by_stratum
from proxymix._target import Target
from proxymix._utils.types import Floats

# Fractions of the remaining budget. All empirical; they bind only with a small `max_evals`.
FIRST_MODE_FRACTION, USER_PROPOSAL_FRACTION, SYMMETRY_FRACTION = 0.85, 0.125, 0.2
MIN_SEARCH_FRACTION, MAX_SEARCH_FRACTION = 0.4, 0.85
RESERVE_PER_ESS, RESERVE_PER_DIM_SQUARED, MIN_EVALS_PER_START = 4, 60, 4  # evaluations
MAX_USER_SAMPLES, PROPOSAL_START_COUNT = 4096, 2
MAX_FLOW_COMPONENTS = 96
NOISE_TEST_COUNT = 3
PILOT_TAIL = 0.99  # the quantile of a component's samples around which the limits grow


def initialize_state(
    evaluator: BudgetedEvaluator,
    settings: Settings,
    user_proposal: UserProposal | EarlierSearch | None,
    stages: Stages,
    rng: np.random.Generator,
) -> SamplerState:
    """Sample the prior, search for modes, and put a component on each."""
    target, size = evaluator.target, settings.compute_design_size(evaluator.target.dim)
    evaluator.show_progress("searching for modes")
    if settings.has_small_budget(target.dim) and not (target.has_gradient or target.layout.grids):
        return fit_within_small_budget(evaluator, _collect_starts(target, user_proposal, rng), rng)
    if not user_proposal and (state := initialize_hierarchy_near_origin(evaluator, rng)):
        return replace(state, min_basin_fraction=compute_min_basin_fraction(size))
    design, registry = sample_initial_design(evaluator, size, rng)
    history, starts = design.to_history(), target.start
    if user_proposal:
        n_samples = min(MAX_USER_SAMPLES, int(USER_PROPOSAL_FRACTION * evaluator.n_remaining), size)
        history, starts = user_proposal.add_samples(history, n_samples, evaluator, rng)
    if state := initialize_hierarchy(evaluator, design, registry.domain, history, starts, rng):
        return replace(state, min_basin_fraction=compute_min_basin_fraction(size))
    registry = _search_from_starts(registry, starts, evaluator)
    user_modes = registry.modes if len(starts) else ()
    registry = registry if registry.modes else _search_from_best(registry, design, evaluator)
    repeated = evaluator(target.wrap(np.tile(registry.heaviest.x, (NOISE_TEST_COUNT, 1))))
    noise, difficulty, is_finished = (
        float(np.nan_to_num(repeated.std(ddof=1))),
        Difficulty.SIMPLE,
        True,
    )
    if noise < MAX_NOISE:
        limited = evaluator.with_budget_fraction(_get_search_fraction(evaluator, settings))
        steps = search_strata(registry, design, limited, stages.multistart, rng)
        registry, is_finished = run_within_budget(steps, registry)
        classifications = _classify(registry, design, evaluator, stages)
        difficulty = run_within_budget(classifications, difficulty)[0]
        if difficulty == Difficulty.IRREGULAR and not is_finished:  # The modes are not enumerated.
            difficulty = Difficulty.RUGGED
    modes = sorted(registry.major_modes, key=lambda each: -each.log_mass)[:MAX_FLOW_COMPONENTS]
    flows = tuple(init_from_mode(each, target.box) for each in modes)
    extents = [np.quantile(c.pilot_samples, [1 - PILOT_TAIL, PILOT_TAIL], axis=0) for c in flows]
    is_complete = difficulty == Difficulty.RUGGED or (is_finished and not registry.truncated)
    state = SamplerState(
        design=design,
        domain=registry.domain.with_limits_around(np.vstack(extents)),
        difficulty=difficulty,
        min_basin_fraction=compute_min_basin_fraction(size) if is_complete else None,
        noise=noise,
        trusts_modes=registry.heaviest in user_modes or (is_finished and is_enumerable(registry)),
        registry=registry,
        history=history,
        flows=flows,
        components=flows,
        proposal=Proposal.from_components(flows),
    )
    return mix_proposal(state, stages)


def _collect_starts(
    target: Target, proposal: UserProposal | EarlierSearch | None, rng: np.random.Generator
) -> Floats:
    """Return the target's starts, and then the points that `proposal` suggests."""
    x = target.start[:0]
    if isinstance(proposal, EarlierSearch):
        x = proposal.modes
    elif proposal:
        x = np.vstack([proposal.centres, proposal.sample(PROPOSAL_START_COUNT, rng)])
    return np.vstack([target.start, x[target.holds(x)]])


def _search_from_starts(
    registry: ModeRegistry, starts: Floats, evaluator: BudgetedEvaluator
) -> ModeRegistry:
    limited = evaluator.with_budget_fraction(MIN_SEARCH_FRACTION)
    used = starts[: limited.n_remaining // MIN_EVALS_PER_START]
    if (is_finite := (values := evaluator(used)) > -np.inf).any():
        registry = registry.search_from(used[is_finite], values[is_finite], limited)
    return replace(registry, truncated=registry.truncated or len(used) < len(starts))


def _search_from_best(
    registry: ModeRegistry, design: Design, evaluator: BudgetedEvaluator
) -> ModeRegistry:
    if not design.is_usable.any():
        raise make_no_finite_density_error(evaluator.n_used)
    if mode := find_quadratic_mode(design, registry.domain, evaluator):
        return replace(registry, modes=(mode,))
    limited = evaluator.with_budget_fraction(FIRST_MODE_FRACTION)
    return registry.search_from(*design.get_best(), limited)


def _classify(
    registry: ModeRegistry, design: Design, evaluator: BudgetedEvaluator, stages: Stages
) -> Iterator[Difficulty]:
    """Yield the difficulty by the modes, and again if a permutation maps one to another.

    A ring has such permutations too, but only one mode, so a ridge counts only for sources with
    several parameters.
    """
    difficulty = max(stages.classify(*part) for part in split_by_stratum(registry, design))
    yield difficulty
    if difficulty < Difficulty.SYMMETRIC:
        mode, limited = registry.heaviest, evaluator.with_budget_fraction(SYMMETRY_FRACTION)
        x = design.get_test_points(evaluator.target.wrap(mode.x))
        tables = stages.find_sources(limited, evaluator.target, x, registry.domain.limits).tables
        is_ridge = any(each.on_ridge for each in registry.major_modes)
        if any(table.shape[1] > 1 or not is_ridge for table in tables):
            yield Difficulty.SYMMETRIC


def _get_search_fraction(evaluator: BudgetedEvaluator, settings: Settings) -> float:
    """Return the fraction of the budget that leaves ample evaluations for importance sampling."""
    reserve = RESERVE_PER_ESS * settings.min_ess + RESERVE_PER_DIM_SQUARED * evaluator.target.dim**2
    fraction = 1 - reserve / max(evaluator.n_remaining, 1)
    return min(max(fraction, MIN_SEARCH_FRACTION), MAX_SEARCH_FRACTION)
