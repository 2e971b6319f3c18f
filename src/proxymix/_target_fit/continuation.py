"""Continuing a finished run on a changed target, which `reweight` and a refit share."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from proxymix._estimators.sample_history import LogEvidence, SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator, fitter_context
from proxymix._importance_sampling.initialization import initialize_state
from proxymix._importance_sampling.settings import MIN_EVALS, Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._importance_sampling.state import SamplerState
from proxymix._importance_sampling.user_proposal import EarlierSearch
from proxymix._target import Target
from proxymix._target.signature import Signature, Term
from proxymix._target_fit.evaluations import Evaluations
from proxymix._target_fit.search_record import SearchRecord
from proxymix._target_fit.symmetry_removal import MAX_REMOVED_ORDER, remove_symmetry
from proxymix._target_fit.unit_cube import get_sampled_target
from proxymix._utils.types import Floats

if TYPE_CHECKING:
    from proxymix._target_fit.fit import Run
    from proxymix._target_fit.result import TargetFit

MIN_ESS = 50  # With fewer, the draws do not show where the new posterior is. Empirical.
# Reweighted draws suffice at this fraction of `min_ess`. Their log Z then has an error of about
# 0.04 at the default settings, which the factor on `tol` allows.
MIN_ESS_FRACTION, MAX_TOL_FACTOR = 0.25, 5
SYMMETRY_TEST_COUNT, SYMMETRY_TOLERANCE = 64, 1e-4  # points, and nats; above float32 rounding


@dataclass(frozen=True, eq=False)
class Change:
    """How a target differs from an earlier one.

    Attributes:
        target: The new one, if its prior or its bounds may differ.
        term: What is added to the log-likelihood, after that is multiplied by `power`.
        uses_derived: Whether `term` can read derived values, which are known only at the samples.
    """

    target: Target | None
    term: Term | None
    power: float = 1.0
    uses_derived: bool = False

    @classmethod
    def from_arguments(cls, target: Target | None, term: Term | None, signature: Signature) -> Self:
        """Return the change that `reweight` was asked for."""
        return cls(
            target, term, uses_derived=bool(term and signature.by_name and signature.derived)
        )

    def apply(self, evaluations: Evaluations) -> Evaluations:
        return evaluations.update(self.target, self.term, self.power)

    def is_symmetric(self, samples: Evaluations, images: Floats) -> bool:
        """Return whether the density changes equally at `samples` and at their `images`."""
        if self.uses_derived:
            return False
        moved = self.apply(replace(samples, x=images)).log_f
        return np.allclose(moved, self.apply(samples).log_f, rtol=0, atol=SYMMETRY_TOLERANCE)


def relax_settings(settings: Settings) -> Settings:
    """Return the precision at which reweighted draws need no further evaluations."""
    min_ess, tol = MIN_ESS_FRACTION * settings.min_ess, MAX_TOL_FACTOR * settings.tol
    return replace(settings, min_ess=min_ess, tol=tol)


def has_same_coordinates(fit: "TargetFit", sampled: Target) -> bool:
    """Return whether the points of `fit` stand for the same free parameters under `sampled`."""
    record = fit.search_record
    if record is None or record.limits.shape[1] != sampled.dim:
        return False
    periodic = sampled.periodic
    return (
        record.signature.has_same_parameters(Signature.from_target(sampled))
        and (record.signature.is_latent or np.array_equal(fit.periodic, periodic))
        and np.array_equal(
            record.limits[:, periodic], [sampled.low[periodic], sampled.high[periodic]]
        )
    )


def list_samples(run: "Run") -> Evaluations:
    """Return the rows of the run's history, as they were evaluated."""
    history, symmetry = run.state.history, run.state.symmetry
    x, log_f = symmetry.scramble(history.x), history.log_f - math.log(symmetry.order)
    return Evaluations.from_target(get_sampled_target(run.target, None)[0], x, log_f, run.derived)


def change_history(run: "Run", change: Change) -> tuple["Run", SampleHistory | None]:
    """Return the run without a symmetry that `change` breaks, and its history with new values.

    The history is None if some of them are unknown, if all are zero, or if the symmetry is too
    large to remove.
    """
    symmetry, samples = run.state.symmetry, list_samples(run)
    if symmetry.order > 1:
        tested = samples.take(np.argsort(-run.state.history.weights)[:SYMMETRY_TEST_COUNT])
        if not change.is_symmetric(tested, symmetry.randomize(tested.x, np.random.default_rng(0))):
            if symmetry.order > MAX_REMOVED_ORDER:
                return run, None
            with fitter_context():
                run = replace(run, state=remove_symmetry(run.state))
    log_f = change.apply(samples).log_f + math.log(run.state.symmetry.order)
    if not log_f.max() > -np.inf:
        return run, None
    before, after = run.state.history, replace(run.state.history, log_f=log_f, controlled=None)
    if before.controlled:
        after = replace(after, controlled=reweight_estimate(before.controlled, before, after))
    return run, after


def reweight_estimate(
    estimate: LogEvidence, before: SampleHistory, after: SampleHistory
) -> LogEvidence:
    """Return `estimate` times the mean ratio of the two densities, with that mean's error."""
    se = math.hypot(estimate.se, np.linalg.norm(after.weights - before.weights))
    return LogEvidence(estimate.log_z + after.pooled_log_z - before.pooled_log_z, se)


def update_record(
    record: SearchRecord,
    evaluations: Evaluations,
    target: Target | None,
    before: SampleHistory,
    after: SampleHistory,
    search: float,
) -> tuple[SearchRecord, str | None]:
    """Return the record with new `evaluations`, and any reason that a new search is needed."""
    record = record.update(evaluations, after.pooled_log_z - before.pooled_log_z, target)
    if after.ess < min(MIN_ESS, MIN_ESS_FRACTION * before.ess):
        return record, f"the ESS of the draws falls to {after.ess:.0f}"
    return record, record.describe_gap(target, after.x, after.weights, search)


def covers_posterior(record: SearchRecord, history: SampleHistory, search: float) -> bool:
    """Return whether `history` lacks no mass, except where the earlier prior was not searched."""
    gap = record.describe_gap(None, history.x, history.weights, search)
    return gap is None and history.ess >= MIN_ESS


def search_again(
    starts: Floats,
    history: SampleHistory | None,
    evaluator: BudgetedEvaluator,
    settings: Settings,
    stages: Stages,
    rng: np.random.Generator,
) -> tuple[SamplerState, None]:
    """Search the new target in full, also from `starts`, and pool the samples of `history`."""
    if evaluator.n_remaining < MIN_EVALS:
        raise ValueError(
            f"The new posterior needs a search for modes, but only {evaluator.n_remaining} of "
            f"`max_evals`={evaluator.limit} evaluations remain. Pass a larger `max_evals`."
        )
    if settings.max_evals is not None:  # It sizes the design.
        settings = replace(settings, max_evals=evaluator.n_remaining)
    return initialize_state(evaluator, settings, EarlierSearch(starts, history), stages, rng), None
