"""What a fit's search saw of the target, which tells whether it also covers a changed target.

The weights of the draws cannot show mass where there are no draws. The record has points from all
over the prior and on every known optimum, each with a limit on how much its density may gain.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from proxymix._evaluation.evaluator import Evaluator
from proxymix._importance_sampling.state import SamplerState
from proxymix._importance_sampling.user_proposal import MAX_STARTS
from proxymix._mode_search.simplicity import Difficulty
from proxymix._numerics.moments import weighted_mean
from proxymix._target import Target
from proxymix._target.signature import Signature
from proxymix._target_fit.evaluations import Evaluations, subtract_logs
from proxymix._target_fit.searched_prior import MAX_LOG_GAIN, SearchedPrior
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/reweight.py.
MAX_DEFICIT_FRACTION = 0.5  # of a point's distance in log f below the posterior, that it may gain
MAX_UNSMOOTH_LOG_GAIN = 10.0  # that of a normal constraint 4.5 sd from the posterior
MIN_SAMPLED_LOG_MASS = math.log(0.01)  # of a mode, for its own draws to show what it gains
MAX_TAIL_FACTOR = 5  # times `search`: the unsearched mass allowed in the far tails of a new prior
POPULATION_POINT_COUNT = 512
# A posterior touches a bound if this much of it is within this many standard deviations. A normal
# one then has a fifth of that mass beyond the bound.
MAX_MASS_AT_BOUND, BOUND_DISTANCE = 1e-3, 0.5


@dataclass(frozen=True, eq=False)
class SearchRecord:
    """The points and the region that a fit searched, on the fitter's coordinates.

    Attributes:
        evaluations: At the modes, then at the design, then at some points of the population.
        max_log_gains: (n,), how much more each point may gain relative to the posterior.
        mode_factors: (n_modes, dim, dim), the covariance factor of each mode's Gaussian.
        limits: (2, dim), the bounds within which the draws cover the target.
        is_truncated: (2, dim), which of them are inside the target's own bounds.
        start: The target's `start`.
        difficulty: A value of `Difficulty`.
    """

    signature: Signature
    prior: SearchedPrior
    evaluations: Evaluations
    max_log_gains: Floats
    mode_factors: Floats
    limits: Floats
    is_truncated: Mask
    start: Floats
    difficulty: int

    @classmethod
    def from_state(cls, state: SamplerState, evaluator: Evaluator) -> Self:
        target, history, design = evaluator.target, state.history, state.design
        modes = state.registry.modes if state.registry else ()
        x = np.vstack([*(target.wrap(mode.x) for mode in modes), design.x])
        log_f = np.r_[[mode.log_density for mode in modes], design.log_f]
        for search in state.exploration.searches[1:] if state.exploration else ():
            rows = slice(None, None, math.ceil(len(search.x) / POPULATION_POINT_COUNT))
            x, log_f = np.vstack([x, search.x[rows]]), np.r_[log_f, search.log_f[rows]]
        is_weighted = history.weights > 0
        typical = history.weights[is_weighted] @ history.log_f[is_weighted]
        deficits = typical - math.log(state.symmetry.order) - log_f
        deficits[: len(modes)] = [history.pooled_log_z - mode.log_mass for mode in modes]
        # An optimum whose position is unknown could be at any of the points.
        max_deficit = 0.0
        if state.registry and state.difficulty < Difficulty.UNCOVERED:
            max_deficit = typical - max(state.registry.negligible_optima, default=-np.inf)
        max_log_gains = (MAX_DEFICIT_FRACTION * deficits.clip(max=max_deficit)).clip(MAX_LOG_GAIN)
        # The peak of a mode gains more than its mass does, by up to half a nat per coordinate.
        max_log_gains[: len(modes)] += (
            (-deficits[: len(modes)] > MIN_SAMPLED_LOG_MASS) * state.dim / 2
        )
        return cls(
            signature=Signature.from_target(target),
            prior=SearchedPrior.from_design(design),
            evaluations=Evaluations.from_target(target, x, log_f, evaluator.derived),
            max_log_gains=max_log_gains,
            mode_factors=np.reshape([m.cov_factor for m in modes], (-1, state.dim, state.dim)),
            limits=np.array([target.low, target.high]),
            is_truncated=np.zeros((2, state.dim), dtype=bool),
            start=target.start,
            difficulty=int(state.difficulty),
        )

    def update(
        self, evaluations: Evaluations, log_z_change: float, target: Target | None
    ) -> SearchRecord:
        """Return the record for a changed target, with these values at the same points."""
        log_f = evaluations.log_f
        log_gains = subtract_logs(log_f, self.evaluations.log_f) - log_z_change
        costs = np.maximum(log_gains, MAX_DEFICIT_FRACTION * log_gains)
        remaining = subtract_logs(self.max_log_gains, costs)
        limits = self.limits.clip(target.low, target.high) if target else self.limits
        return replace(
            self,
            evaluations=evaluations,
            max_log_gains=np.where(log_f == -np.inf, np.inf, np.fmax(remaining, -np.inf)),
            limits=limits,
            is_truncated=limits != [target.low, target.high] if target else self.is_truncated,
        )

    def keep_modes(self) -> SearchRecord:
        """Return the record without the points of the design and the population."""
        rows = np.arange(len(self.mode_factors))
        evaluations = self.evaluations.take(rows)
        return replace(self, evaluations=evaluations, max_log_gains=self.max_log_gains[rows])

    def limit_gains(self) -> SearchRecord:
        """Return the record for a change that could have a narrow peak beside any of the points."""
        max_log_gains, n_modes = self.max_log_gains.copy(), len(self.mode_factors)
        max_log_gains[n_modes:] = max_log_gains[n_modes:].clip(max=MAX_UNSMOOTH_LOG_GAIN)
        return replace(self, max_log_gains=max_log_gains)

    def describe_gap(
        self, target: Target | None, x: Floats, weights: Floats, search: float
    ) -> str | None:
        """Return why the updated record may lack mass of the new posterior; None if it does not.

        Args:
            target: The target with the new prior and bounds; None if they are unchanged.
            x: The draws, and `weights` their weights under the new posterior.
            search: The fraction of the prior that may be left unsearched, apart from its tails.
        """
        if (self.max_log_gains < 0).any():
            return "the density rises steeply, relative to the draws, in a region that has none"
        sds = np.sqrt(weighted_mean((x - weighted_mean(x, weights)) ** 2, weights))
        is_near = np.abs(x[:, None] - self.limits) < BOUND_DISTANCE * sds
        if weights @ (is_near & self.is_truncated).any(axis=(1, 2)) > MAX_MASS_AT_BOUND:
            return "the posterior reaches a bound that the new prior extends"
        return self.describe_prior_gap(target, x, weights, search) if target else None

    def describe_prior_gap(
        self, target: Target, x: Floats, weights: Floats, search: float
    ) -> str | None:
        """Return why the search does not cover the prior of `target`; None if it does."""
        if not (target.prior and target.is_posterior):
            return "the bounds are wider" if self.is_truncated.any() else None
        mass = self.prior.measure_unsearched_mass(target.prior, x, weights)
        # Unless the posterior is simple, the search may have seen the slope of a mode beyond it.
        max_mass = search if self.difficulty == Difficulty.SIMPLE else 0
        if mass.weighted <= max_mass and mass.total <= MAX_TAIL_FACTOR * max_mass:
            return None
        return (
            f"up to {mass.total:.1%} of the new prior lies where the fit did not search for modes"
        )

    def select_starts(self) -> Floats:
        """Return the highest modes and the highest point, as starts for a new search."""
        log_f = np.fmax(self.evaluations.log_f, -np.inf)
        rows = np.union1d(np.argsort(-log_f[: len(self.mode_factors)])[:MAX_STARTS], log_f.argmax())
        return self.evaluations.x[rows[log_f[rows] > -np.inf]]
