"""A fit under another prior or with more data, from the evaluations of an earlier one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from proxymix._evaluation.budget import fitter_context
from proxymix._evaluation.derived import DerivedTable
from proxymix._evaluation.options import ExecutionOptions
from proxymix._importance_sampling import schedule
from proxymix._importance_sampling.state import Round
from proxymix._target import NamedPoints, Outputs, Target
from proxymix._target.signature import wrap_extra_log_likelihood
from proxymix._target_fit.continuation import (
    Change,
    change_history,
    covers_posterior,
    has_same_coordinates,
    relax_settings,
    search_again,
    update_record,
)
from proxymix._target_fit.fit import Run
from proxymix._target_fit.result import TargetFit
from proxymix._target_fit.search_extension import extend_search
from proxymix._target_fit.state_reuse import continue_state
from proxymix._target_fit.unit_cube import get_sampled_target
from proxymix._utils.types import Floats, Seed

type Function = Callable[[Any], Any]


def reweight_run(
    fit: TargetFit,
    run: Run,
    prior: Any,
    extra: Function | None,
    max_evals: int | None,
    rng: Seed | None,
    options: ExecutionOptions,
) -> TargetFit:
    """Reweight the samples, and then draw more or search again if they do not suffice."""
    target = _make_target(run.target, prior, extra)
    sampled, record = get_sampled_target(target, None)[0], run.record
    limit = run.settings.max_evals if max_evals is None else max_evals
    settings, rng = replace(run.settings, max_evals=limit), [run.seed, 2] if rng is None else rng
    is_remapped = record.signature.is_latent and prior is not None
    if is_remapped or target.fixed != run.target.fixed or not has_same_coordinates(fit, sampled):
        run = replace(run, target=target, settings=settings, derived=DerivedTable(0))
        return run.resume({}, rng, options, partial(search_again, sampled.start[:0], None))
    term = None
    if extra is not None:
        term = wrap_extra_log_likelihood(sampled, target.extra_log_likelihoods[-1])
        record = record.limit_gains()
    change = Change.from_arguments(None if prior is None else sampled, term, record.signature)
    evaluations, (run, history) = change.apply(record.evaluations), change_history(run, change)
    run = replace(run, target=target, settings=settings)
    if history is not None:
        record, gap = update_record(
            record, evaluations, change.target, run.state.history, history, settings.search
        )
        if gap is None:
            generator = np.random.default_rng(run.seed)
            state = continue_state(run, history, record, sampled, settings, run.n_evals, generator)
            return _finish(replace(run, state=state, record=record), rng, options)
    starts = replace(record, evaluations=evaluations).select_starts()
    pooled = history if run.state.symmetry.order == 1 else None
    if pooled and covers_posterior(record, pooled, settings.search):
        return run.resume(
            {}, rng, options, partial(extend_search, starts, pooled, run.state.proposal)
        )
    return run.resume({}, rng, options, partial(search_again, starts, pooled))


def _finish(run: Run, rng: Seed, options: ExecutionOptions) -> TargetFit:
    """Return the fit from the reweighted samples if they are precise enough, or else draw more."""
    if not schedule.is_precise(run.state, relax_settings(run.settings)):
        return run.resume({}, rng, options)
    with fitter_context():
        seed = int(np.random.default_rng(rng).integers(2**63))
        fit = replace(run, is_precise=True, seed=seed).make_fit()
    return replace(fit, trace=(Round.from_history(run.state.history, run.n_evals),))


def _make_target(target: Target, prior: Any, extra: Function | None) -> Target:
    terms = target.extra_log_likelihoods
    if extra is not None and target.outputs and target.vectorized and not target.is_posterior:
        extra = partial(_call_with_outputs, extra, target.outputs)
    terms = terms if extra is None else (*terms, extra)
    target = target if prior is None else target.with_prior(prior)
    if not terms:
        return target
    return target._replace(extra_log_likelihoods=terms, grad=None, log_z=None)


def _call_with_outputs(function: Function, outputs: Outputs, x: Floats) -> Any:
    """Give `function` a model's variables by name, as well as its coordinates by index."""
    return function(NamedPoints(x, dict(zip(outputs.names, outputs(x).T, strict=True))))
