"""An interpolated quantile function, for distributions that have none in closed form."""

import numpy as np
from scipy.special import ndtr

from proxymix._target.marginal import ArrayFunction
from proxymix._utils.types import Floats

# Standard normal scores of the first knots. Further out, a CDF from quadrature is mostly error.
INITIAL_SCORES = np.linspace(-5, 5, 11)
# An interval is bisected until the error of the CDF u at its midpoint is below
# RELATIVE_TOLERANCE * min(u, 1 - u) + ABSOLUTE_TOLERANCE. The second is that of SciPy's `quad`.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-5, 1.5e-8
MAX_BISECTIONS = 60  # enough to resolve an interval to double precision
MAX_KNOTS = 2**14  # ends the refinement of a noisy CDF


class QuantileTable:
    """A piecewise linear CDF and its inverse. The far tails use the exact functions.

    SciPy inverts such a distribution's CDF by root finding, which takes milliseconds per point.
    Its `NumericalInversePolynomial` is no substitute, as it needs a density without gaps.
    """

    def __init__(self, cdf: ArrayFunction, quantile: ArrayFunction) -> None:
        self._cdf, self._quantile = cdf, quantile
        x = np.unique(quantile(ndtr(INITIAL_SCORES)))
        u, unresolved = cdf(x), np.arange(len(x) - 1)
        for _ in range(MAX_BISECTIONS):
            midpoints = x[unresolved] / 2 + x[unresolved + 1] / 2
            exact = cdf(midpoints)
            error = np.abs(exact - (u[unresolved] + u[unresolved + 1]) / 2)
            split = error > RELATIVE_TOLERANCE * np.minimum(exact, 1 - exact) + ABSOLUTE_TOLERANCE
            x, u = np.insert(x, unresolved + 1, midpoints), np.insert(u, unresolved + 1, exact)
            left_halves = (unresolved + np.arange(len(unresolved)))[split]
            unresolved = np.union1d(left_halves, left_halves + 1)
            if not len(unresolved) or len(x) > MAX_KNOTS:
                break
        self._x, self._u = x, np.maximum.accumulate(u)

    def map_from_uniform(self, u: Floats) -> Floats:
        """Return the quantiles at the probabilities `u`, in the same shape."""
        return _interpolate(u, self._u, self._x, self._quantile)

    def map_to_uniform(self, x: Floats) -> Floats:
        """Return the CDF at `x`, in the same shape."""
        return _interpolate(x, self._x, self._u, self._cdf)


def _interpolate(points: Floats, knots: Floats, values: Floats, exact: ArrayFunction) -> Floats:
    results = np.interp(points, knots, values, left=np.nan, right=np.nan)
    if (outside := np.isnan(results)).any():
        results[outside] = exact(points[outside])
    return results
