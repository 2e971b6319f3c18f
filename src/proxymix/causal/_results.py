"""The results of `Uplift`'s methods."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import check_level


@dataclass(frozen=True, eq=False, repr=False)
class _Estimate[Value: (float, Floats)]:
    value: Value
    se: Value
    assumption: str

    def interval(self, level: float = 0.95) -> tuple[Value, Value]:
        """Return the lower and upper limits of the normal confidence interval at `level`.

        Raises:
            ValueError: If `level` is not between 0 and 1.
        """
        check_level(level)
        half_width = float(ndtri((1 + level) / 2)) * self.se
        return self.value - half_width, self.value + half_width

    def _format_assumption(self) -> str:
        return f"assuming {self.assumption.partition(':')[0].lower()}"


@dataclass(frozen=True, eq=False, repr=False)
class PerUnit(_Estimate[Floats]):
    """An estimate for each of n units.

    Attributes:
        value: The estimates, (n,).
        se: Their standard errors, (n,).
        assumption: The identifying assumption.
        supported: False where an arm has few similar units, so that `value` and `se` are
            extrapolations, (n,). See `Overlap`.
    """

    supported: Mask

    def __repr__(self) -> str:
        counts = f"{len(self.value)} units, {np.count_nonzero(~self.supported)} unsupported"
        return f"PerUnit({counts}, {self._format_assumption()})"


@dataclass(frozen=True, eq=False, repr=False)
class Average(_Estimate[float]):
    """A mean over the fitted rows that have overlap.

    Attributes:
        value: The estimate.
        se: Its standard error.
        assumption: The identifying assumption.
        n_left_out: The number of rows excluded for lack of overlap.
    """

    n_left_out: int

    def __repr__(self) -> str:
        estimate = f"{self.value:.4g} ± {self.se:.2g}"
        return f"Average({estimate}, {self.n_left_out} rows left out, {self._format_assumption()})"


@dataclass(frozen=True, eq=False)
class Decisions:
    """A treatment decision for each of n units.

    Attributes:
        treat: Whether the gain is positive, (n,).
        gain: value × effect − cost.
        flip_probability: Φ(−|gain| / se), the probability that the other decision is better, (n,).
        assumption: The identifying assumption.
    """

    treat: Mask
    gain: PerUnit
    flip_probability: Floats
    assumption: str


@dataclass(frozen=True, eq=False)
class Overlap:
    """Whether both arms contain units similar to each of n units. It needs no causal assumption.

    Attributes:
        propensity: The probability of treatment, (n,).
        coverage: The χ² tail probability of the squared Mahalanobis distance to the nearest
            component, in the arm where it is smaller, (n,).
        supported: Whether `coverage` is at least 0.01, and the probability of each arm is at least
            0.05 times that arm's fraction of the rows, (n,).
    """

    propensity: Floats
    coverage: Floats
    supported: Mask
