"""The fit of a mixture to a target."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from proxymix._distillation.distil import distil_mixture
from proxymix._evaluation.budget import BudgetedEvaluator, fitter_context, run_within_budget
from proxymix._evaluation.derived import DerivedTable
from proxymix._evaluation.options import ExecutionOptions
from proxymix._importance_sampling.initialization import initialize_state
from proxymix._importance_sampling.sampler import run_sampler
from proxymix._importance_sampling.settings import MAX_DIM, MIN_EVALS, KLDirection, Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import SamplerState
from proxymix._importance_sampling.user_proposal import UserProposal
from proxymix._mixture import GaussianMixture, Quality
from proxymix._target import Target, TransformPrior
from proxymix._target_fit import diagnostics
from proxymix._target_fit.continuation import search_again
from proxymix._target_fit.draws import make_draws, map_draws
from proxymix._target_fit.refit import can_refit, start_refit
from proxymix._target_fit.result import TargetFit
from proxymix._target_fit.search_record import SearchRecord
from proxymix._target_fit.summary import MAX_UNFLAGGED_KL
from proxymix._target_fit.unit_cube import get_sampled_target, list_exchangeable, make_output_map
from proxymix._utils.exceptions import warn
from proxymix._utils.types import Seed

type Restart = Callable[
    [BudgetedEvaluator, Settings, Stages, np.random.Generator], tuple[SamplerState, None]
]
"""Makes a new state, with a new search."""


def fit_target(
    target: Target,
    n_components: int | None = None,
    *,
    tol: float = 0.01,
    min_ess: float = 2000,
    max_evals: int | None = None,
    search: float = 0.01,
    objective: KLDirection = "forward",
    proposal: Any = None,
    rng: Seed | None = None,
    pool: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> TargetFit:
    """Fit a mixture, and estimate the evidence with weighted draws, from evaluations of a target.

    Args:
        target: The density.
        n_components: The size of the mixture. None chooses it. It has no effect on the evidence.
        tol: The standard error of log Z at which to stop.
        min_ess: The minimum effective sample size of the draws.
        max_evals: Never exceeded. After the search for modes, None allows about
            80,000 + 5,000 dim evaluations, or 210,000 + 75,000 dim if the posterior proves rugged,
            and up to ten times that for a smaller `tol`.
        search: The fraction of the prior in the smallest basin that the local searches cover.
        objective: "forward" minimises KL(target‖mixture), and covers the mass. "reverse"
            minimises KL(mixture‖target), and stays inside it.
        proposal: A mixture, an earlier fit or a SciPy multivariate distribution that indicates
            where the mass is. It adds to the search. An earlier fit's search and draws are reused
            instead, as far as a test of the new target allows.
        rng: One seed gives one result, with or without a pool, resumed or not.
        pool: A number of processes, a Dask client, or any pool with a `map` method.
        checkpoint: A file that stores the evaluations. If it exists, the fit resumes from it.
        progress: Whether to show progress. None does on a terminal and in a notebook.

    Returns:
        The fit. If there is a reason to distrust it, it is `flagged` and a warning is given.

    Raises:
        ValueError: If an option is out of range, or `target` has more than 1,000 coordinates.
        TargetError: If the function returns NaN or +inf, or is not finite at any point tried.
    """
    settings = Settings(n_components, tol, min_ess, max_evals, search, objective)
    if target.dim > MAX_DIM:
        raise ValueError(
            f"The target has {target.dim} coordinates, and `fit` takes up to {MAX_DIM}. "
            "Run MCMC, and pass its draws to `evidence_from_draws`."
        )
    if objective == "reverse" and isinstance(target.prior, TransformPrior):
        raise ValueError(
            '`objective="reverse"` would invert the prior\'s function at a million points. Give '
            'the prior as distributions, or use "forward".'
        )
    is_refit = isinstance(proposal, TargetFit) and can_refit(proposal, target)
    user_proposal = (
        proposal if proposal is None or is_refit else UserProposal.parse(proposal, target)
    )
    options = ExecutionOptions(pool, checkpoint, progress)
    return run_fit(target, settings, user_proposal, options, Stages(), rng)


def run_fit(
    target: Target,
    settings: Settings,
    user_proposal: UserProposal | TargetFit | None,
    options: ExecutionOptions,
    stages: Stages,
    rng: Seed | None,
) -> TargetFit:
    """Fit `target` with the given stages."""
    parsed = user_proposal if isinstance(user_proposal, UserProposal) else None
    sampled, parsed = get_sampled_target(target, parsed)
    budget = settings.compute_budget(target.dim, is_rugged=True)
    with options.open(sampled, budget, rng) as (evaluator, generator):
        if isinstance(user_proposal, TargetFit):
            state, record = start_refit(user_proposal, evaluator, settings, stages, generator)
        else:
            state, record = initialize_state(evaluator, settings, parsed, stages, generator), None
        return Run.sample(target, settings, stages, state, record, evaluator, generator).make_fit()


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run of the sampler, from which fits of any size and further samples can follow."""

    target: Target
    settings: Settings
    stages: Stages
    state: SamplerState
    is_precise: bool
    n_evals: int
    n_gradients: int
    seed: int
    derived: DerivedTable  # at the points of `state.history`, as they were evaluated
    record: SearchRecord

    @classmethod
    def sample(
        cls,
        target: Target,
        settings: Settings,
        stages: Stages,
        state: SamplerState,
        record: SearchRecord | None,
        evaluator: BudgetedEvaluator,
        rng: np.random.Generator,
    ) -> Run:
        """Run the sampler from `state` until it is precise or the budget ends.

        `record` is that of the search behind `state`, or None if `evaluator` made that search.
        """
        state, is_precise = run_within_budget(
            run_sampler(state, evaluator, settings, stages, rng), state
        )
        counts = evaluator.n_used, evaluator.evaluator.n_gradients
        seed = int(rng.integers(2**63))
        derived = evaluator.evaluator.derived.select(state.symmetry.scramble(state.history.x))
        record = record or SearchRecord.from_state(state, evaluator.evaluator)
        return cls(target, settings, stages, state, is_precise, *counts, seed, derived, record)

    def resume(
        self,
        changes: dict[str, Any],
        rng: Seed | None,
        options: ExecutionOptions,
        restart: Restart | None = None,
    ) -> TargetFit:
        settings = replace(self.settings, **changes)
        budget = settings.compute_budget(self.target.dim, n_used=self.n_evals)
        if budget < self.n_evals:
            raise ValueError(f"`max_evals` counts the {self.n_evals} evaluations made so far.")
        remaining = replace(settings, max_evals=max(budget - self.n_evals, MIN_EVALS))
        if self.state.history.controlled and not remaining.has_small_budget(self.target.dim):
            # The earlier budget paid for one mode, and this one also pays for a search.
            starts = self.record.select_starts()
            restart = restart or partial(search_again, starts, self.state.history)
        sampled, seed = (
            get_sampled_target(self.target, None)[0],
            [self.seed, 1] if rng is None else rng,
        )
        with options.open(sampled, budget, seed) as (evaluator, generator):
            evaluator.evaluator.n_evals = self.n_evals
            evaluator.evaluator.n_gradients = self.n_gradients
            evaluator.evaluator.derived.blocks.extend(self.derived.blocks)
            state, record = (
                restart(evaluator, settings, self.stages, generator)
                if restart
                else (self.state, self.record)
            )
            return Run.sample(
                self.target, settings, self.stages, state, record, evaluator, generator
            ).make_fit()

    def resize(self, n_components: int | None, rng: Seed | None) -> TargetFit:
        with fitter_context():
            return replace(
                self, settings=replace(self.settings, n_components=n_components)
            ).make_fit(rng)

    def make_fit(self, rng: Seed | None = None) -> TargetFit:
        """Distil the mixture, and warn of each reason to distrust the result."""
        target, state, settings = self.target, self.state, self.settings
        generator, output_map = (
            np.random.default_rng(self.seed if rng is None else rng),
            make_output_map(target, state.history),
        )
        unmapped = make_draws(target, state, self.derived, output_map, generator)
        draws = map_draws(unmapped, target)
        g, kl, outside, sizes = distil_mixture(state, output_map, settings, generator)
        evidence = diagnostics.summarize_evidence(target, state)
        warnings = diagnostics.collect_warnings(target, state, self.is_precise, evidence, settings)
        warnings |= diagnostics.collect_mixture_warnings(kl, outside, evidence, settings)
        searched = None if state.is_search_unfinished else state.min_basin_fraction
        converged, flagged = (
            self.is_precise and settings.covers(searched),
            bool(warnings) or kl.forward > MAX_UNFLAGGED_KL,
        )
        quality = Quality(
            "target", converged, flagged, evidence.ess, kl.forward, kl.forward_se, outside
        )
        fit = TargetFit(
            mixture=GaussianMixture.from_components(
                g.take(np.argsort(-g.weights)), target.names, quality
            ),
            evidence=evidence,
            draws=draws,
            kl=kl,
            converged=converged,
            doubts=tuple(warnings),
            n_evals=self.n_evals,
            n_gradients=self.n_gradients,
            n_modes=diagnostics.count_modes(state),
            searched=searched,
            outside=outside,
            low=target.low,
            high=target.high,
            periodic=target.periodic,
            exchangeable=list_exchangeable(state, output_map),
            n_population_passes=state.exploration.n_passes if state.exploration else 0,
            true_log_z=target.log_z,
            trace=state.trace,
            sizes=sizes,
            settings=settings,
            unmapped=None if draws is unmapped else unmapped,
            search_record=self.record,
            _run=self,
        )
        for message, category in warnings.items():
            warn(message, category)
        return fit
