"""The options of a fit, and the budgets and tolerances that follow from them."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from proxymix._validation.arrays import check_choice, check_count

type KLDirection = Literal["forward", "reverse"]

MAX_DIM = 1000
MAX_COMPONENTS = 256
MIN_EVALS = 50
MIN_SEARCH = 1e-5
EXPECTED_HITS = 5.12  # design points in the smallest basin, which then has none 6 times in 1,000
MIN_DESIGN_SIZE = 32
# Default budgets at `DEFAULT_TOL`, as a constant and a term per dimension. Empirical: about five
# times what the problems of benchmarks/evidence.py and benchmarks/trust.py need.
SMOOTH_BUDGET, RUGGED_BUDGET = (70_000, 5_000), (200_000, 75_000)
MAX_RUGGED_BUDGET = 2_000_000
DEFAULT_TOL, MAX_BUDGET_GROWTH = 0.01, 10.0
# A budget is small below this many evaluations times dim + 2. Empirical: from there, the search for
# further modes leaves enough. In more dimensions than the limit, the regressions take minutes.
SMALL_BUDGET_PER_DIM, MAX_SMALL_BUDGET_DIM = 120, 20
MIN_SEARCH_COST = 60  # times dim + 2, for all the local searches; empirical
KL_TOLERANCE_RANGE = (0.004, 0.02)  # empirical


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit` that affect its result."""

    n_components: int | None
    tol: float
    min_ess: float
    max_evals: int | None
    search: float
    objective: KLDirection

    def __post_init__(self) -> None:
        if self.n_components is not None:
            check_count(self.n_components, 1, "n_components", MAX_COMPONENTS)
        if self.max_evals is not None:
            _check_range("max_evals", self.max_evals, MIN_EVALS, 1e9)
        _check_range("tol", self.tol, 1e-6, math.inf)
        _check_range("min_ess", self.min_ess, 0, 1e8)
        _check_range("search", self.search, MIN_SEARCH, 1)
        check_choice(self.objective, ("forward", "reverse"), "objective")

    @property
    def kl_tolerance(self) -> float:
        """A KL of the proposal from the target at which `min_ess` samples also reach `tol`."""
        lowest, highest = KL_TOLERANCE_RANGE
        return min(max(self.tol**2 * max(self.min_ess, 500) / 10, lowest), highest)

    def compute_budget(self, dim: int, is_rugged: bool = False, n_used: int = 0) -> int:
        """Return `max_evals`; or, if it is None, `n_used` plus the default for such a target."""
        if self.max_evals is not None:
            return int(self.max_evals)
        constant, per_dim = RUGGED_BUDGET if is_rugged else SMOOTH_BUDGET
        growth = min(max(DEFAULT_TOL / self.tol, 1.0), MAX_BUDGET_GROWTH)
        extra = 5 * self.min_ess + 4 * EXPECTED_HITS / self.search
        return n_used + int(min(constant + per_dim * dim, MAX_RUGGED_BUDGET) * growth + extra)

    def has_small_budget(self, dim: int) -> bool:
        """Return whether `max_evals` cannot pay for a full fit, and is best spent on one mode."""
        min_cost = EXPECTED_HITS / self.search + self.min_ess + MIN_SEARCH_COST * (dim + 2)
        is_small = self.compute_budget(dim) < min(SMALL_BUDGET_PER_DIM * (dim + 2), min_cost)
        return is_small and dim <= MAX_SMALL_BUDGET_DIM

    def compute_design_size(self, dim: int) -> int:
        """Return the number of prior samples with which the search starts."""
        required = max(math.ceil(EXPECTED_HITS / self.search - 1e-9), MIN_DESIGN_SIZE)
        budget = self.compute_budget(dim)
        return required if budget >= 4 * required else budget // 8

    def covers(self, min_basin_fraction: float | None) -> bool:
        """Return whether a search down to basins of this fraction is as thorough as `search`."""
        return min_basin_fraction is not None and min_basin_fraction <= self.search * (1 + 1e-9)


def compute_min_basin_fraction(design_size: int) -> float:
    """Return the smallest fraction of the prior that a design of this size nearly always hits."""
    return min(EXPECTED_HITS / design_size, 1.0)


def _check_range(name: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"`{name}` must be a number from {low:g} to {high:g}; got {value!r}.")
