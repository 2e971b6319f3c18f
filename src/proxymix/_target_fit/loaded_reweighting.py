"""Reweighting of a loaded fit, which has draws but neither a target nor a proposal."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from proxymix._estimators import Divergence, Evidence
from proxymix._estimators.draws import Draws
from proxymix._estimators.sample_history import LogEvidence, SampleHistory
from proxymix._importance_sampling.state import Round
from proxymix._mixture import GaussianMixture, Quality
from proxymix._target import IndependentPrior, Target
from proxymix._target.signature import Signature
from proxymix._target_fit.continuation import (
    SYMMETRY_TEST_COUNT,
    Change,
    has_same_coordinates,
    relax_settings,
    reweight_estimate,
    update_record,
)
from proxymix._target_fit.draw_mixture import fit_weighted_points
from proxymix._target_fit.evaluations import Evaluations
from proxymix._target_fit.result import TargetFit
from proxymix._target_fit.state_reuse import make_history_from_draws
from proxymix._target_fit.summary import MAX_UNFLAGGED_KL
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Floats, Seed

OUTSIDE_SAMPLE_COUNT = 2**14  # measures the mass outside the bounds to better than 0.4%


def reweight_loaded(
    fit: TargetFit, prior: Any, extra: Callable[[Any], Any] | None, rng: Seed | None
) -> TargetFit:
    """Return the reweighted fit, or raise a `ValueError` if that needs evaluations."""
    record, settings = fit.search_record, relax_settings(fit.settings)
    if record is None:
        _reject("its file is from a version that did not save the search for modes")
    if record.signature.is_latent:
        _reject("its prior was a function from the unit cube, which a file cannot hold")
    target = None if prior is None else _make_prior_target(fit, record.signature, prior)
    term = None if extra is None else record.signature.wrap_term(extra)
    change = Change.from_arguments(target, term, record.signature)
    samples = Evaluations.from_draws(fit.mixture_draws, record.signature)
    changed = change.apply(samples)
    if changed.log_f.max() == -np.inf:
        _reject("the new posterior is zero at every draw")
    before = make_history_from_draws(fit)
    history = replace(before, log_f=changed.log_f)
    record = record if extra is None else record.limit_gains()
    evaluations = change.apply(record.evaluations)
    record, gap = update_record(record, evaluations, target, before, history, settings.search)
    if gap:
        _reject(gap)
    log_z, se = reweight_estimate(LogEvidence(fit.evidence.log_z, fit.evidence.se), before, history)
    is_uneven = history.heavy_tailed or history.ess < settings.min_ess or se > settings.tol
    if is_uneven and not fit.flagged:  # A flagged fit stays flagged.
        _reject(f"the weights are too uneven (ESS {history.ess:.0f}, error of log Z {se:.2g})")
    low, high = (target.low, target.high) if target else (fit.low, fit.high)
    mixture, kl, outside = _fit_mixture(fit, history, low, high, np.random.default_rng(rng))
    doubts = (*fit.doubts, *(target.prior_warnings if target else ()))
    flagged = bool(doubts) or kl.forward > MAX_UNFLAGGED_KL
    quality = Quality(
        "target", fit.converged, flagged, history.ess, kl.forward, kl.forward_se, outside
    )
    evidence = replace(
        Evidence.from_log_weights(history.log_f - history.log_q),
        log_z=log_z,
        se=se,
        n=fit.evidence.n,
        flagged=fit.evidence.flagged or is_uneven or len(doubts) > len(fit.doubts),
    )
    log_jitter = fit.mixture_draws.log_density - fit.draws.log_density  # of discrete coordinates
    if target and isinstance(target.prior, IndependentPrior):
        log_jitter = target.prior.compute_log_jitter(samples.x)
    reweight = partial(_reweight_draws, samples, changed, history.weights)
    result = replace(
        fit,
        mixture=GaussianMixture.from_components(mixture.components, fit.mixture.names, quality),
        evidence=evidence,
        draws=reweight(fit.draws, log_jitter),
        unmapped=fit.unmapped and reweight(fit.unmapped, 0),
        kl=kl,
        doubts=doubts,
        outside=outside,
        low=low,
        high=high,
        true_log_z=None,
        trace=(replace(Round.from_history(history, fit.n_evals), se=se),),
        sizes=((mixture.n_components, kl.forward),),
        exchangeable=fit.exchangeable if _is_symmetric(fit, change, samples) else (),
        search_record=record,
    )
    for message in fit.doubts:
        warn(message, FitWarning)
    return replace(result, n_modes=len(result.modes))


def _reject(reason: str) -> NoReturn:
    raise ValueError(
        f"This fit was loaded or unpickled, so it cannot evaluate its target, which `reweight` "
        f"needs here: {reason}. Use fit(new_target, proposal=this_fit), or `fit --proposal`."
    )


def _make_prior_target(fit: TargetFit, signature: Signature, prior: Any) -> Target:
    """Return a target that has `prior`, and whose likelihood is never called."""
    if not signature.is_posterior:
        raise ValueError("The fit's target had no prior to replace; omit `prior`.")
    if isinstance(prior, Mapping):
        prior = {**signature.fixed, **prior}
        if missing := [name for name in signature.names or () if name not in prior]:
            raise ValueError(f"`prior` lacks {missing}; a loaded fit needs the whole prior.")
    coordinate_names = fit.mixture.names or range(fit.mixture.dim)
    target = Target.posterior(
        _reject,
        prior,
        dim=fit.mixture.dim + len(signature.fixed),
        names=signature.names,
        bounds=signature.bounds,
        periodic=[coordinate_names[j] for j in np.flatnonzero(fit.periodic)] or None,
        vectorized=signature.vectorized,
    )
    if not has_same_coordinates(fit, target) or target.fixed != signature.fixed:
        _reject("`prior` changes a fixed value, a period, or which parameters are free or discrete")
    return target


def _reweight_draws(
    before: Evaluations,
    after: Evaluations,
    weights: Floats,
    draws: Draws,
    log_jitter: Floats | float,
) -> Draws:
    gains = after.log_likelihood - before.log_likelihood
    return replace(
        draws,
        weights=weights,
        log_density=after.log_f - log_jitter,
        log_likelihood=None if draws.log_likelihood is None else draws.log_likelihood + gains,
    ).take(weights > 0)


def _fit_mixture(
    fit: TargetFit, history: SampleHistory, low: Floats, high: Floats, rng: np.random.Generator
) -> tuple[GaussianMixture, Divergence, float]:
    """Return a mixture, its divergences on held-out draws, and its mass outside the support."""
    training, held_out = history.hold_out()
    mixture = fit_weighted_points(training.x, training.weights, fit.settings.n_components, rng)
    log_q, log_g = held_out.log_densities[0], mixture.logpdf(held_out.x)
    x = mixture.sample(OUTSIDE_SAMPLE_COUNT, rng)
    is_outside = (((x < low) | (x > high)) & ~fit.periodic).any(axis=1)
    return mixture, Divergence.from_draws(held_out.log_f, log_q, log_g), float(is_outside.mean())


def _is_symmetric(fit: TargetFit, change: Change, samples: Evaluations) -> bool:
    """Return whether `change` is invariant under each swap of two exchangeable sources."""
    tested = samples.take(np.argsort(-fit.draws.weights)[:SYMMETRY_TEST_COUNT])
    for table in fit.exchangeable:
        for source in table[1:]:
            images = tested.x.copy()
            images[:, [*table[0], *source]] = tested.x[:, [*source, *table[0]]]
            if not change.is_symmetric(tested, images):
                return False
    return True
