"""Optimal bridge sampling between draws from a target f and samples from a proposal q."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_expit

from proxymix._estimators.autocorrelation import (
    estimate_autocorrelation_time,
    estimate_variance_of_mean,
)
from proxymix._estimators.importance import ROUNDING_ULPS, Evidence
from proxymix._numerics.linalg import EPS
from proxymix._numerics.weights import effective_sample_size, logsumexp, normalize_log_weights
from proxymix._utils.types import Floats

BRACKET_MARGIN = 50.0  # log odds; this far beyond the data, the sign of the equation is certain
MAX_ROOT_ITERATIONS = 5000  # enough to bisect the whole range of a float


@dataclass(frozen=True)
class BridgeEstimate:
    """A bridge sampling estimate and its diagnostics.

    Attributes:
        evidence: Never flagged. Its diagnostics describe the terms at the proposal's samples.
        overlap: The smaller of the effective sample sizes of the two sums.
        mismatch: The magnitude of a statistic that is standard normal if the draws are from f.
    """

    evidence: Evidence
    overlap: float
    mismatch: float


def estimate_by_bridge_sampling(
    chain_log_ratios: Floats, proposal_log_ratios: Floats, variance_inflation: float = 1.0
) -> BridgeEstimate:
    """Estimate Z = ∫f from log f − log q at both sets of points (Meng and Wong 1996).

    Let P(x) be the probability that x is from f, when the sets are pooled in proportion to their
    effective sizes n and m. For any h, n E_f[(1 − P) h] = m E_q[P h]. With h = 1 this equation
    gives Z, and with h = P it tests the draws. The error follows Frühwirth-Schnatter (2004).

    Args:
        chain_log_ratios: Shape (n,), finite, in the order of the chain.
        proposal_log_ratios: Shape (n_replicates, length). Only the rows need be independent.
        variance_inflation: A factor on the variance that the chain contributes.
    """
    centre = float(np.median(chain_log_ratios))
    chain, proposal = chain_log_ratios - centre, proposal_log_ratios.ravel() - centre
    odds = len(chain) / variance_inflation / len(proposal)
    pilot_terms = normalize_log_weights(log_expit(_solve_threshold(chain, proposal, odds) - chain))
    odds /= float(estimate_autocorrelation_time(pilot_terms))
    threshold = _solve_threshold(chain, proposal, odds)
    chain_weights = normalize_log_weights(log_expit(threshold - chain))
    log_terms = log_expit(proposal - threshold)
    proposal_weights = normalize_log_weights(log_terms)

    def estimate_difference_se(chain_terms: Floats, proposal_terms: Floats) -> float:
        replicates = proposal_terms.reshape(proposal_log_ratios.shape).sum(axis=1)
        variance = variance_inflation * len(chain) ** 2 * estimate_variance_of_mean(chain_terms)
        return float(np.sqrt(variance + len(replicates) * replicates.var(ddof=1)))

    chain_p, proposal_p = np.exp(log_expit(chain - threshold)), np.exp(log_terms)
    chain_mean, proposal_mean = chain_weights @ chain_p, proposal_weights @ proposal_p
    mismatch_se = estimate_difference_se(
        chain_weights * (chain_p - chain_mean), proposal_weights * (proposal_p - proposal_mean)
    )
    log_z = centre + threshold + float(np.log(odds))
    rounding_error = ROUNDING_ULPS * np.spacing(abs(log_z))
    se = float(np.hypot(estimate_difference_se(chain_weights, proposal_weights), rounding_error))
    return BridgeEstimate(
        evidence=replace(Evidence.from_log_weights(log_terms), log_z=log_z, se=se, flagged=False),
        overlap=min(effective_sample_size(chain_weights), effective_sample_size(proposal_weights)),
        mismatch=float(abs(chain_mean - proposal_mean) / max(mismatch_se, EPS)),
    )


def _solve_threshold(chain: Floats, proposal: Floats, odds: float) -> float:
    """Return the log ratio at which P = 1/2, which is log Z − log `odds`, for `odds` = n / m."""
    from scipy.optimize import brentq  # slow to import

    def compute_residual(threshold: float) -> float:
        log_left = logsumexp(log_expit(threshold - chain)) - np.log(len(chain) / odds)
        return float(log_left - logsumexp(log_expit(proposal - threshold)) + np.log(len(proposal)))

    low = min(chain.min(), proposal.max()) - BRACKET_MARGIN
    high = max(chain.max(), proposal.max()) + BRACKET_MARGIN
    return float(brentq(compute_residual, low, high, maxiter=MAX_ROOT_ITERATIONS))
