"""Bridge sampling between the folds of a chain and mixtures fitted to the other folds."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._estimators import Evidence
from proxymix._estimators.autocorrelation import estimate_autocorrelation_time
from proxymix._estimators.bridge import BridgeEstimate, estimate_by_bridge_sampling
from proxymix._estimators.fresh_samples import check_target
from proxymix._evaluation.evaluator import Evaluator
from proxymix._evaluation.options import ExecutionOptions
from proxymix._exploration.symmetry import Symmetry
from proxymix._mcmc.input import format_coordinate_advice, read_draws
from proxymix._mcmc.proposal import ProposalFitter
from proxymix._mcmc.relabelling import choose_region, find_symmetry
from proxymix._numerics.bijector import Bijector, make_unconstraining_bijector, map_to_box
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol
from proxymix._target import Target
from proxymix._utils.exceptions import FitWarning, TargetError, warn
from proxymix._utils.types import Floats, Ints, Seed
from proxymix._validation.arrays import check_count, check_sample_count

MAX_DIM = 2000
CROSS_FITTING_INFLATION = 2.0  # two folds' errors share a term, which at most doubles the variance
# The rest are empirical; check changes with benchmarks/bridge.py.
FOLD_COUNT, BLOCK_COUNT = 3, 12  # consecutive blocks of the chain go to the folds in turn
MIN_PROPOSAL_SAMPLES, DEFAULT_PROPOSAL_SAMPLES, MIN_REPLICATE_COUNT = 100, 4000, 24
DRAWS_PER_AUTOCORRELATION_TIME, MIN_THINNED_DRAWS, MAX_THINNED_DRAWS = 4, 600, 100_000
SYMMETRY_TEST_DRAWS = 64
MIN_OVERLAP, MIN_ESS, MAX_MISMATCH = 20, 20, 4.5  # the result is flagged beyond these
STORED_ABSOLUTE_TOLERANCE, STORED_RELATIVE_TOLERANCE = 0.02, 1e-5  # files keep about six digits

MISMATCH_MESSAGE = "The distribution of `draws` differs from `target`."


def evidence_from_draws(
    draws: Any,
    target: Target,
    *,
    log_density: ArrayLike | None = None,
    n: int | None = None,
    rng: Seed | None = None,
    pool: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Evidence:
    """Estimate the target's log Z by bridge sampling, from existing MCMC draws.

    There is no search for modes. Z is the mass of those that the chains visited, and of their
    images under any exchange of sources or change of sign that leaves the target unchanged.

    Args:
        draws: An array (n, dim) or (chains, n, dim), without burn-in; a data frame; a dict of
            arrays by name; or an ArviZ object. Named draws are matched to the target's names.
        target: The density, with all its constants, in at most 2000 dimensions.
        log_density: The values that the sampler stored, one for each draw. By default, a column
            `lp__` or ArviZ's `lp`. They are only checked against `target`.
        n: The maximum number of samples from the proposal, at least 100. By default, one for each
            draw after thinning, and at least 4000.
        rng: A seed or a generator.
        pool: Where to evaluate the target, as for `fit`.
        checkpoint: A file in which to save the evaluations and from which to resume, as for `fit`.

    Returns:
        The estimate, with a standard error that allows for autocorrelation.

    Raises:
        ValueError: If `draws` has the wrong shape or names, too few distinct rows, dependent
            columns, or a point where the target is zero.
        TargetError: If the target is zero at every sample from the proposal.

    Warns:
        FitWarning: If the draws are too few or are not from the target. The result is then flagged.

    >>> draws = np.random.default_rng(0).normal(size=(4, 500, 2))
    >>> round(evidence_from_draws(draws, Target(lambda x: -x @ x / 2, 2), rng=0).log_z, 2)  # log 2π
    1.84
    """
    check_target(target)
    check_count(target.dim, 1, "target.dim", MAX_DIM)
    n = None if n is None else check_sample_count(n, target.dim, MIN_PROPOSAL_SAMPLES)
    x, stored = read_draws(draws, log_density, target)
    with ExecutionOptions(pool, checkpoint, False).open(target, len(x), rng) as (budget, generator):
        result, messages = _estimate_evidence(x, stored, budget.evaluator, n, generator)
    messages += target.prior_warnings
    for message in messages:
        warn(message, FitWarning)
    return replace(result, flagged=bool(messages))


def _estimate_evidence(
    x: Floats, stored: Floats | None, evaluator: Evaluator, n: int | None, rng: np.random.Generator
) -> tuple[Evidence, list[str]]:
    """Return the estimate from draws x (n, dim) in chain order, and the reasons to flag it."""
    target = evaluator.target
    test_points = np.unique(x[:: max(len(x) // SYMMETRY_TEST_DRAWS, 1)], axis=0)
    detected = find_symmetry(test_points, _evaluate_draws(test_points, evaluator), evaluator, rng)
    symmetry = detected or Symmetry()
    canonical = symmetry.canonicalize(x)
    columns = make_unconstraining_bijector(canonical, target.box).forward(canonical)[0]
    times = estimate_autocorrelation_time(columns.T)
    ess = float(len(x) / times.max())
    rows, step = _thin_chain(len(x), times.min())
    log_f = _evaluate_draws(x[rows], evaluator)

    points, symmetry = choose_region(symmetry, canonical[rows], rng)
    bijector = make_unconstraining_bijector(points, target.box)
    columns, log_jacobian = bijector.forward(points)
    proposals, log_q = _cross_fit_proposals(columns.T, times.max() / step, rng)
    n = n or max(len(rows), DEFAULT_PROPOSAL_SAMPLES)
    ratios = _sample_log_ratios(proposals, n, bijector, symmetry, evaluator, rng)
    result = estimate_by_bridge_sampling(
        log_f - log_jacobian - log_q, ratios, CROSS_FITTING_INFLATION
    )
    if target.outputs is not None and result.mismatch > MAX_MISMATCH:
        raise ValueError(f"{MISMATCH_MESSAGE} {format_coordinate_advice(target)}")
    is_consistent = stored is None or _matches_stored(stored[rows], log_f, log_jacobian)
    # About 2 / ESS of the mass is beyond a chain's extremes, where no draw can reveal an error. A
    # single Gaussian extrapolates into that region, but a mixture does not.
    se = max(result.evidence.se, 2 / ess if proposals[0].size > 1 else 0.0)
    evidence = replace(
        result.evidence, log_z=result.evidence.log_z + math.log(symmetry.order), se=se
    )
    return evidence, list(_diagnose_chain(result, ess, is_consistent, detected is None))


def _thin_chain(n: int, autocorrelation_time: float) -> tuple[Ints, int]:
    """Return the rows to evaluate, a multiple of `BLOCK_COUNT` in number, and their spacing."""
    step = min(int(autocorrelation_time / DRAWS_PER_AUTOCORRELATION_TIME), n // MIN_THINNED_DRAWS)
    step = max(step, math.ceil(n / MAX_THINNED_DRAWS))
    rows = np.arange(0, n, step)
    return rows[len(rows) % BLOCK_COUNT :], step


def _evaluate_draws(x: Floats, evaluator: Evaluator) -> Floats:
    """Return log f at x, evaluating consecutive duplicates once."""
    is_new = np.concatenate([[True], (x[1:] != x[:-1]).any(axis=1)])
    log_f: Floats = evaluator(x[is_new])[np.cumsum(is_new) - 1]
    for point in x[log_f == -np.inf]:
        raise ValueError(
            f"`target` is zero at the draw {point.tolist()}, so `draws` are not from it. "
            + (format_coordinate_advice(evaluator.target) or "Check the order of the columns.")
        )
    return log_f


def _cross_fit_proposals(
    z: Floats, autocorrelation_time: float, rng: np.random.Generator
) -> tuple[list[Components], Floats]:
    """Return a proposal for each fold, and each draw's log-density under its own fold's proposal.

    A proposal is fitted to the rows that are far enough from its fold to be uncorrelated with it.
    """
    folds = np.arange(len(z)) * BLOCK_COUNT // len(z) % FOLD_COUNT
    gap = int(min(autocorrelation_time / 2, len(z) / BLOCK_COUNT / 4))
    nearby_folds = folds.take(np.arange(len(z)) + np.c_[[-gap, 0, gap]], mode="clip")
    fitters = [ProposalFitter(z[(nearby_folds != k).all(axis=0)], rng) for k in range(FOLD_COUNT)]
    structure, first = fitters[0].select_structure(z[folds == 0])
    proposals = [first, *(fitter.fit_mixture(structure) for fitter in fitters[1:])]
    log_q = np.empty(len(z))
    for fold, q in enumerate(proposals):
        log_q[folds == fold] = q.logpdf(z[folds == fold])
    return proposals, log_q


def _sample_log_ratios(
    proposals: list[Components],
    n: int,
    bijector: Bijector,
    symmetry: Symmetry,
    evaluator: Evaluator,
    rng: np.random.Generator,
) -> Floats:
    """Return log f − log q at up to `n` samples from `proposals`, one row per Sobol replicate.

    f counts as zero outside the canonical region of `symmetry`.
    """
    length = 2 ** int(np.log2(n / MIN_REPLICATE_COUNT))
    replicates = range(n // len(proposals) // length)
    blocks = []
    for q in proposals:
        z = q.map_from_uniform(
            np.vstack([sample_sobol(length, q.dim + 2, rng) for _ in replicates])
        )
        x, log_ratios = map_to_box(z, bijector), np.full(len(z), -np.inf)
        rows = symmetry.is_canonical(x)
        log_ratios[rows] = evaluator(x[rows])
        rows = log_ratios > -np.inf
        log_ratios[rows] -= q.logpdf(z[rows]) + bijector.forward(x[rows])[1]
        blocks.append(log_ratios)
    if np.max(blocks) == -np.inf:
        raise TargetError(
            f"`target` is zero at all {np.size(blocks)} samples near `draws`. If its coordinates "
            "obey an equality constraint, reparameterise it with free ones."
        )
    return np.reshape(blocks, (-1, length))


def _matches_stored(stored: Floats, log_f: Floats, log_jacobian: Floats) -> bool:
    """Return True if `stored` is log f plus a constant, with or without Stan's Jacobian term."""
    tolerance = STORED_ABSOLUTE_TOLERANCE + STORED_RELATIVE_TOLERANCE * np.abs(stored).max()
    return bool(min(np.std(stored - log_f), np.std(stored - log_f + log_jacobian)) <= tolerance)


def _diagnose_chain(
    result: BridgeEstimate, ess: float, is_consistent: bool, is_partly_symmetric: bool
) -> Iterator[str]:
    if is_partly_symmetric:
        yield (
            "Exchanging or negating coordinates preserves `target` at only some of `draws`, so it "
            "has other modes of similar mass that the chains may have missed. Use `fit`."
        )
    if not is_consistent:
        yield (
            "The log-densities stored with the draws differ from the target's by more than a "
            "constant. Check the sign, the Jacobian of any transform, and the order of the rows."
        )
    if result.mismatch > MAX_MISMATCH:
        yield (
            f"{MISMATCH_MESSAGE} Check the order of the columns, the Jacobian of any transform, "
            "the burn-in and the convergence of the chains."
        )
    if ess < MIN_ESS:
        yield (
            f"The effective sample size of `draws` is {ess:.0f} in one coordinate, expected at "
            f"least {MIN_ESS}. The chains are short or disagree; run them for longer."
        )
    if result.overlap < MIN_OVERLAP:
        yield (
            f"The proposal and `draws` overlap in {result.overlap:.0f} effective points, expected "
            f"at least {MIN_OVERLAP}, so the error may be larger than stated. Run longer chains."
        )
