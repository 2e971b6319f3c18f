"""A test of how a likelihood differs from an earlier fit's, at points where that one is known."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._mode_search.registry import DEFICIT_OFFSET
from proxymix._mode_search.start_ranking import EXPLAINED_TOLERANCE
from proxymix._numerics import linalg
from proxymix._numerics.moments import weighted_moments
from proxymix._target_fit.continuation import Change
from proxymix._target_fit.evaluations import Evaluations, subtract_logs
from proxymix._utils.types import Floats

# Residuals are relative to a point's distance in log f below the posterior, plus `DEFICIT_OFFSET`.
EXACT_TOLERANCE = 2e-5  # 1e-4 nats at the draws: above float32 rounding, and far below any `tol`
POINTS_PER_COEFFICIENT = 3  # so that the regression cannot absorb a new mode
MIN_FIRST_TEST_SIZE = 32  # A change that is not quadratic nearly always fails on so few points.
DERIVED_TOLERANCE = 1e-6  # relative; above float32 rounding
MAX_WHITENED = 1e100  # keeps the products finite


class LikelihoodChange(NamedTuple):
    """A `change` that predicts the new log f to within 1% of its distance below the posterior.

    Attributes:
        is_exact: Whether that holds up to rounding, and the derived values are the same.
        evaluations: The new values at the points of the search.
    """

    change: Change
    is_exact: bool
    evaluations: Evaluations


def measure_change(
    draws: Evaluations, searched: Evaluations, evaluator: BudgetedEvaluator
) -> LikelihoodChange | None:
    """Evaluate the new target at both sets of points; return None as soon as one is unexplained.

    The new log-likelihood is modelled as a multiple of the earlier one plus a quadratic. That is
    exact for the same likelihood, for a tempered one, and for added linear normal data.
    """
    model = QuadraticBasis.from_points(
        draws.x, len(draws.x) + int(evaluator.target.holds(searched.x).sum())
    )
    before, typical = draws.concatenate(searched), float(np.median(draws.log_f))
    first_size = max(MIN_FIRST_TEST_SIZE, 2 * model.size)
    ranks = np.r_[np.arange(len(draws.x)), np.arange(len(searched.x))]
    rounds = np.log2(np.maximum(4 * ranks / first_size, 1)).astype(int)  # Each doubles the count.
    log_f, is_tested = np.empty(len(before.x)), np.zeros(len(before.x), dtype=bool)
    for rows in rounds == np.unique(rounds)[:, None]:
        log_f[rows], is_tested = evaluator(before.x[rows]), is_tested | rows
        derived = evaluator.evaluator.derived
        after = Evaluations.from_target(
            evaluator.target, before.x[is_tested], log_f[is_tested], derived
        )
        change, residual = _fit_change(before.take(is_tested), after, model, typical)
        if not residual < EXPLAINED_TOLERANCE:
            return None
    is_finite = after.log_f > -np.inf
    has_same_derived = before.derived.shape == after.derived.shape and np.allclose(
        before.derived[is_finite], after.derived[is_finite], DERIVED_TOLERANCE, 0, equal_nan=True
    )
    is_exact = residual < EXACT_TOLERANCE and has_same_derived
    evaluations = after.take(np.arange(len(draws.x), len(log_f)))
    return LikelihoodChange(replace(change, target=evaluator.target), is_exact, evaluations)


@dataclass(frozen=True, eq=False)
class QuadraticBasis:
    """Products of the pairs, (2, size), of a constant 1 and the whitened coordinates."""

    mean: Floats
    whitening: Floats
    pairs: np.ndarray

    @classmethod
    def from_points(cls, x: Floats, point_count: int) -> Self:
        """Whiten by `x`, and keep the richest set of terms that `point_count` points can test."""
        mean, covariance = weighted_moments(x)
        pairs = np.array(np.triu_indices(x.shape[1] + 1))
        for subset in pairs, pairs[:, pairs[0] == 0], pairs[:, :1]:
            if POINTS_PER_COEFFICIENT * subset.shape[1] <= point_count:
                break
        return cls(mean, linalg.invert_lower(linalg.jittered_cholesky(covariance)), subset)

    @property
    def size(self) -> int:
        return int(self.pairs.shape[1])

    def evaluate(self, x: Floats) -> Floats:
        z = ((x - self.mean) @ self.whitening.T).clip(-MAX_WHITENED, MAX_WHITENED)
        z = np.column_stack([np.ones(len(x)), z])
        return z[:, self.pairs[0]] * z[:, self.pairs[1]]


def _fit_change(
    before: Evaluations, after: Evaluations, basis: QuadraticBasis, typical: float
) -> tuple[Change, float]:
    """Return the simplest change that is exact, or else the richest, and its largest residual."""
    is_zero = (before.log_likelihood == -np.inf) & (after.log_likelihood == -np.inf)
    rows = (after.log_prior > -np.inf) & ~is_zero
    before, after = before.take(rows), after.take(rows)
    differences = subtract_logs(after.log_likelihood, before.log_likelihood)
    if not (len(differences) and np.isfinite(differences).all()):
        return Change(None, None), np.inf
    weights = 1 / ((typical - before.log_f).clip(min=0) + DEFICIT_OFFSET)
    centre = before.log_likelihood[weights.argmax()]
    constant = replace(basis, pairs=basis.pairs[:, :1])
    for used, has_power in (constant, False), (basis, False), (constant, True), (basis, True):
        columns = used.evaluate(before.x), has_power * (before.log_likelihood - centre)
        features = np.column_stack(columns) * weights[:, None]
        scales = np.abs(features).max(axis=0, initial=linalg.TINY)
        solution = np.linalg.lstsq(features / scales, differences * weights)[0] / scales
        residual = float(np.abs(differences * weights - features @ solution).max())
        if residual < EXACT_TOLERANCE:
            break
    coefficients, excess = solution[:-1], float(has_power * solution[-1])
    change = Change(
        None, lambda x, _: used.evaluate(x) @ coefficients - excess * centre, 1 + excess
    )
    return change, residual if change.power > 0 else np.inf
