"""A whole fit within a budget that is too small to search for more than one mode.

A flow is regressed on all the evaluations, and its integral, corrected by its residuals, gives
log Z. With a few hundred evaluations, that is far more precise than the mean weight of a batch.
"""

import math
from dataclasses import replace

import numpy as np

from proxymix._estimators.control_variate import estimate_with_control
from proxymix._estimators.sample_history import MAX_BATCHES, Batch, LogEvidence, SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._flows.component import FlowComponent
from proxymix._flows.regression import fit_by_regression
from proxymix._importance_sampling.flow_training import init_from_mode
from proxymix._importance_sampling.proposal import Proposal, Support
from proxymix._importance_sampling.state import Round, SamplerState
from proxymix._mode_search.initial_design import measure_spread
from proxymix._mode_search.laplace import LaplaceApproximation
from proxymix._mode_search.registry import ModeRegistry
from proxymix._mode_search.simplicity import Difficulty
from proxymix._mode_search.single_mode import SingleMode, find_single_mode
from proxymix._numerics.bijector import Bijector
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/budget.py.
SEARCH_FRACTION = 0.72  # of the budget, at most
MIN_BATCH_SIZE = 4
# Some samples come from a copy of the flow with more volume and heavier tails.
WIDE_FRACTION, WIDE_VOLUME, WIDE_DF = 0.35, 6.0, 5.0
SEARCH_DF = 3.0  # the points of the search are weighted as if they came from such a Student t
INTEGRATION_SAMPLE_COUNT = 2**13


def fit_within_small_budget(
    evaluator: BudgetedEvaluator, starts: Floats, rng: np.random.Generator
) -> SamplerState:
    """Find one mode from `starts` (n, dim) or the prior, and spend the rest of the budget on it."""
    mode = find_single_mode(evaluator.with_budget_fraction(SEARCH_FRACTION), starts, rng)
    gaussian = flow = _init_gaussian(mode)
    design, domain = mode.design, mode.domain.with_limits_around(gaussian.pilot_samples)
    # The points of the search train the flow, but they have no true density and are not draws.
    search_batch = Batch(replace(gaussian, df=SEARCH_DF).with_mass(0.0).log_values, len(mode.x))
    training = SampleHistory.from_batch(search_batch, mode.x, mode.log_f)
    history, trace = design.to_history(), []
    batch_count = min(MAX_BATCHES - 1, evaluator.n_remaining // MIN_BATCH_SIZE)
    for remaining_batches in range(batch_count, 0, -1):
        evaluator.show_progress("sampling")
        domain = domain.with_limits_around(flow.pilot_samples)
        proposal = _make_proposal(flow, Support(domain.limits))
        batch, x = proposal.draw_batch(evaluator.n_remaining // remaining_batches, rng)
        log_f = evaluator(x)
        history, training = history.add(batch, x, log_f), training.add(batch, x, log_f)
        previous, flow = flow, fit_by_regression(flow, gaussian, training)
        if remaining_batches == 1:
            values = flow.log_values(history.x), previous.log_values(history.x)
            integral = _integrate(flow, proposal.support, rng)
            history = replace(history, controlled=estimate_with_control(history, *values, integral))
        trace.append(Round.from_history(history, evaluator.n_used))
    return SamplerState(
        design=design,
        domain=domain,
        difficulty=Difficulty.SIMPLE,
        min_basin_fraction=None,
        noise=0.0,
        trusts_modes=False,
        history=history,
        flows=(replace(flow, initial_component=gaussian),),
        # The mixture is scored on the last batch, so it is distilled from the flow before that.
        components=(replace(previous, initial_component=gaussian),),
        proposal=proposal,
        trace=tuple(trace),
        n_samples=len(history.x) - len(design.x),
        registry=ModeRegistry(domain, (_summarize_mode(flow, history),), truncated=True),
    )


def _init_gaussian(mode: SingleMode) -> FlowComponent:
    """Return a component that is Gaussian in the coordinates of the search."""
    component = init_from_mode(mode.laplace, mode.search_box)
    bijector = Bijector.centred_on(mode.domain.box, component.affine.centre)
    bijector = replace(bijector, unconstrained=mode.unconstrained)
    return replace(component, bijector=bijector, initial_component=None, loss_before_fit=0.0)


def _make_proposal(flow: FlowComponent, support: Support) -> Proposal:
    affine = replace(flow.affine, matrix=flow.affine.matrix / WIDE_VOLUME ** (1 / flow.dim))
    wide = replace(flow, affine=affine, df=min(flow.df, WIDE_DF))
    return Proposal((flow, wide), np.array([1 - WIDE_FRACTION, WIDE_FRACTION]), support, 0.0)


def _integrate(flow: FlowComponent, support: Support, rng: np.random.Generator) -> LogEvidence:
    """Return the log of the flow's mass inside `support`, with its sampling error."""
    proposal = Proposal.from_components((flow,), support, 0.0)
    batch = proposal.draw_batch(INTEGRATION_SAMPLE_COUNT, rng)[0]
    return LogEvidence(flow.log_mass + batch.log_normalizer, math.sqrt(batch.normalizer_variance))


def _summarize_mode(flow: FlowComponent, history: SampleHistory) -> LaplaceApproximation:
    """Return a Gaussian at the highest sample, with the flow's widths along the axes."""
    best, widths = history.log_f.argmax(), measure_spread(flow.pilot_samples)[1]
    return LaplaceApproximation.from_widths(history.x[best], float(history.log_f[best]), widths)
