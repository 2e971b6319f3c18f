"""The start of a fit to a hierarchical posterior, which replaces the search for joint modes."""

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._hierarchy.fit import fit_hierarchy
from proxymix._hierarchy.graph import InteractionTest
from proxymix._importance_sampling.proposal import Proposal, Support
from proxymix._importance_sampling.schedule import MAX_MIXTURE_DIM
from proxymix._importance_sampling.state import SamplerState
from proxymix._mode_search.initial_design import (
    Design,
    find_usable,
    make_domain,
    make_independent_prior,
    needs_location,
)
from proxymix._mode_search.objective import SearchDomain
from proxymix._mode_search.simplicity import Difficulty
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/hierarchy.py.
MIN_DIM = 6
BUDGET_FRACTION = 0.7
MIN_BUDGET = 6000  # evaluations; without gradients, for each ten coordinates
PILOT_SIZE, ORIGIN_DESIGN_SIZE = 256, 64
# Variances of the weights above which flows are tried instead; they are weaker in more dimensions.
MAX_SMALL_VARIANCE, MAX_LARGE_VARIANCE = 10.0, 200.0


def initialize_hierarchy(
    evaluator: BudgetedEvaluator,
    design: Design,
    domain: SearchDomain,
    history: SampleHistory,
    starts: Floats,
    rng: np.random.Generator,
) -> SamplerState | None:
    """Return a state with a hierarchical proposal, or None if the target does not suit one."""
    if not (_is_eligible(evaluator) and design.is_usable.any()):
        return None
    limited = evaluator.with_budget_fraction(BUDGET_FRACTION)
    steps = fit_hierarchy(limited, design, domain.limits, starts, rng)
    if not (component := run_within_budget(steps, None)[0]):
        return None
    domain = domain.with_limits_around(component.pilot_samples)
    proposal = Proposal.from_components((component,), Support(domain.limits))
    batch, x = proposal.draw_batch(PILOT_SIZE, rng)
    history = history.add(batch, x, evaluator(x))
    is_small = evaluator.target.dim <= MAX_MIXTURE_DIM
    if not history.weight_variance < (MAX_SMALL_VARIANCE if is_small else MAX_LARGE_VARIANCE):
        return None
    return SamplerState(
        design=design,
        domain=domain,
        difficulty=Difficulty.SIMPLE,
        min_basin_fraction=None,
        noise=0.0,
        trusts_modes=True,
        history=history,
        flows=(),
        components=(component,),
        proposal=proposal,
        is_probed=True,
    )


def initialize_hierarchy_near_origin(
    evaluator: BudgetedEvaluator, rng: np.random.Generator
) -> SamplerState | None:
    """Do the same for a target without a prior, from points within about 1 of its start or origin.

    The usual design of such a target surrounds a mode, which may be the neck of a funnel.
    """
    target = evaluator.target
    if not (needs_location(target) and _is_eligible(evaluator)):
        return None
    origin = np.vstack([target.start, target.box.get_interior_point()])[:1]
    prior = make_independent_prior(target, origin + np.linspace(-1.5, 1.5, 4)[:, None])
    x = prior.sample(ORIGIN_DESIGN_SIZE, rng)
    test = InteractionTest.at_best_point(evaluator, origin, x[0] - origin[0], rng)
    if not test.has_independent_pair():
        return None
    log_f = evaluator(x)
    design, domain = Design(prior, x, log_f, find_usable(target, x, log_f)), make_domain(target, x)
    return initialize_hierarchy(evaluator, design, domain, design.to_history(), target.start, rng)


def _is_eligible(evaluator: BudgetedEvaluator) -> bool:
    """Return whether the target is large and continuous, and the budget allows its derivatives."""
    target = evaluator.target
    min_budget = MIN_BUDGET * (1 if target.has_gradient else target.dim / 10)
    return target.dim >= MIN_DIM and not target.layout.grids and evaluator.n_remaining >= min_budget
