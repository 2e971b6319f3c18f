"""The evidence and the divergences, from new evaluations at samples of a given mixture."""

from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from proxymix._estimators.divergence import Divergence
from proxymix._estimators.importance import Evidence
from proxymix._evaluation.evaluator import Evaluator
from proxymix._mixture import GaussianMixture
from proxymix._mixture.mixture import require_mixture
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol
from proxymix._target import PeriodicImages, Target, match_name_order
from proxymix._utils.exceptions import FitWarning, HeavyTailWarning, TargetError, warn
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import check_sample_count

KL_TAIL_FRACTION = 0.5  # empirical
MIN_SAMPLE_COUNT = 10
MIN_REPLICATE_COUNT = 15  # empirical; enough to estimate the error


def evidence(
    mixture: GaussianMixture,
    target: Target,
    n: int = 4000,
    *,
    tail: float = 0.1,
    rng: Seed | None = None,
) -> Evidence:
    """Estimate the target's log Z by importance sampling from a mixture that approximates it.

    Mass far from every component is not sampled; `fit` searches for it.

    Args:
        mixture: The proposal. If both have names, its coordinates are matched to the target's.
        target: The unnormalised density.
        n: The number of evaluations, at least 10.
        tail: The fraction of the samples that comes from Student t copies of the components, which
            keep the variance of the weights finite. The mixture is a control variate, so this
            adds little error.
        rng: A seed or a generator.

    Returns:
        The estimate, its standard error and its diagnostics.

    Raises:
        ValueError: If the coordinates differ, or `n` or `tail` is out of range.
        TargetError: If the target is zero at every sample.

    Warns:
        HeavyTailWarning: If a few weights dominate. The result is then flagged.
        FitWarning: If the target's prior is not normalised. The result is then flagged.
    """
    if not (isinstance(tail, Real) and 0 <= tail <= 1):
        raise ValueError(f"`tail` must be a fraction from 0 to 1; got {tail!r}.")
    g, generator = _align_components(mixture, target), np.random.default_rng(rng)
    n = check_sample_count(n, target.dim, MIN_SAMPLE_COUNT)
    if tail:  # independent replicates measure the smaller error of quasi-random points
        length = 2 ** int(np.log2(max(n / MIN_REPLICATE_COUNT, 1)))
        u = np.vstack([sample_sobol(length, g.dim + 2, generator) for _ in range(0, n, length)])[:n]
    else:  # the variance may be infinite, and a few replicates would underestimate it further
        length, u = 1, sample_sobol(n, g.dim + 2, generator)
    result = _estimate_evidence(*_evaluate_densities(target, g, g, tail, u, generator), length)
    for message in target.prior_warnings:
        warn(message, FitWarning)
    return replace(result, flagged=result.flagged or bool(target.prior_warnings))


def kl(
    mixture: GaussianMixture, target: Target, n: int = 4000, *, rng: Seed | None = None
) -> Divergence:
    """Estimate both KL divergences and the Hellinger distance between a mixture and a target.

    Args:
        mixture: If both have names, its coordinates are matched to the target's.
        target: The density, which need not be normalised.
        n: The number of evaluations, at least 10.
        rng: A seed or a generator.

    Returns:
        The three divergences with their standard errors.

    Raises:
        ValueError: If the coordinates differ, or `n` is out of range.
        TargetError: If the target is zero at every sample.

    Warns:
        HeavyTailWarning: If a few weights dominate.
    """
    g, generator = _align_components(mixture, target), np.random.default_rng(rng)
    u = sample_sobol(check_sample_count(n, target.dim, MIN_SAMPLE_COUNT), g.dim + 2, generator)
    densities = _evaluate_densities(target, g, _add_wider_copy(g), KL_TAIL_FRACTION, u, generator)
    _estimate_evidence(*densities)  # for its checks of the weights
    return Divergence.from_draws(*densities)


def check_target(target: object) -> None:
    if not isinstance(target, Target):
        raise TypeError(
            f"`target` must be a Target, not {type(target).__name__}; use Target(log_density, dim)."
        )


def _estimate_evidence(
    log_f: Floats, log_q: Floats, log_g: Floats, replicate_length: int = 1
) -> Evidence:
    if log_f.max() == -np.inf:
        raise TargetError(
            f"The density of `target` is zero at all {len(log_f)} samples from `mixture`; "
            "pass a mixture that overlaps its support, such as fit(target).mixture."
        )
    result = Evidence.from_log_weights(log_f - log_q, log_g - log_q, replicate_length)
    if result.flagged:
        warn(
            f"A few importance weights dominate (ESS {result.ess:.0f} of {result.n}, top decile "
            f"{result.top_decile_share:.0%} of the sum, Pareto k {result.pareto_k:.2f}), so the "
            "error may be larger than stated. Pass a `mixture` that is closer to `target`.",
            HeavyTailWarning,
        )
    return result


def _evaluate_densities(
    target: Target,
    g: Components,
    proposal: Components,
    tail: float,
    uniforms: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Return log f, log q and log g at the images of `uniforms` under q: `proposal` with `tail`."""
    proposal_logpdf = partial(proposal.logpdf, tail=tail)
    x = proposal.map_from_uniform(uniforms, tail)
    log_q, log_g = proposal_logpdf(x), g.logpdf(x)
    if target.periodic.any():
        # A sample beyond the periods that the pilot samples span is left unwrapped. It then has
        # weight zero, which keeps the estimate unbiased.
        pilot_samples = proposal.map_from_uniform(sample_sobol(len(x), g.dim + 2, rng), tail)
        images = PeriodicImages(target.box, pilot_samples)
        rows = images.contains(x)
        x[rows] = wrapped = target.wrap(x[rows])
        log_q[rows] = images.sum_over_images(proposal_logpdf, wrapped)
        log_g[rows] = images.sum_over_images(g.logpdf, wrapped)
    return Evaluator(target)(x), log_q, log_g


def _add_wider_copy(g: Components) -> Components:
    """Mix g equally with a wider copy, as the forward KL accumulates where g is too narrow."""
    scale = 1 + np.sqrt(2 / g.dim)  # moves the typical radius by two of its standard deviations
    factors = np.concatenate([g.factors, scale * g.factors])
    return Components(np.tile(g.weights / 2, 2), np.tile(g.means, (2, 1)), factors)


def _align_components(mixture: GaussianMixture, target: Target) -> Components:
    """Return the components of `mixture` with their coordinates in the order of `target`."""
    require_mixture(mixture, "mixture")
    check_target(target)
    if mixture.dim != target.dim:
        raise ValueError(
            f"`mixture` has {mixture.dim} coordinates and `target` has {target.dim}; "
            "they must be equal."
        )
    order = match_name_order(mixture.names, target.names, "`mixture`")
    return (mixture if order is None else mixture.marginal(order)).components
