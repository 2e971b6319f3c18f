"""The distribution of t = logit(u) for u ~ Beta(a, b), and its normal scores Φ⁻¹(F(t)).

Its tails are e^(a t) and e^(−b t). It includes the logistic distribution, and in the limits the
normal, Laplace and log-gamma distributions (Prentice 1975). If t = 2 asinh(v), then v has the skew
t distribution of Jones and Faddy (2003), which for a = b is Student's with 2a degrees of freedom.
"""

from functools import lru_cache

import numpy as np
from scipy.special import betainccinv, betaincinv, betaln, ndtr

from proxymix._numerics.gaussian import normal_logpdf
from proxymix._transformed.spline import MonotoneSpline
from proxymix._utils.types import Floats

MIN_SHAPE = 0.06  # Below it, the quantile at the first knot underflows.
MAX_SHAPE = 1000.0  # The KL divergence from the limiting distribution is then below 1e-4.

# The knots reach tail probabilities of 6e-16. The spline's log-density is within 0.01 of the exact
# one for shapes of at least 0.5.
_LOWER_SCORES = np.linspace(-8, 0, 33)


def compute_logpdf(t: Floats, a: Floats | float, b: Floats | float) -> Floats:
    """Return the log-density. The arguments broadcast."""
    return np.asarray(a * t - (a + b) * np.logaddexp(0, t) - betaln(a, b))


def compute_logits(
    v: Floats, a: Floats | float, b: Floats | float, heavy_tails: bool
) -> tuple[Floats, Floats]:
    """Return t and log dt/dv, for v with its mode near 0 and a spread near 1."""
    offset, slope = get_affine_coefficients(a, b, heavy_tails)
    w = offset + slope * v
    if heavy_tails:
        return 2 * np.arcsinh(w), np.log(2 * slope) - np.log(np.hypot(1, w))
    return w, np.broadcast_to(np.log(slope), w.shape)


def get_affine_coefficients(
    a: Floats | float, b: Floats | float, heavy_tails: bool
) -> tuple[Floats, Floats]:
    """Return the offset and slope of t, or with `heavy_tails` of sinh(t / 2), as functions of v."""
    mode, variance = np.log(a / b), 1 / a + 1 / b
    if heavy_tails:
        offset, slope = np.sinh(mode / 2), np.cosh(mode / 2) * np.sqrt(variance) / 2
    else:
        offset, slope = mode, np.sqrt(variance + 1 / a**2 + 1 / b**2)
    return np.asarray(offset), np.asarray(slope)


@lru_cache(maxsize=1024)
def tabulate_normal_scores(a: float, b: float) -> MonotoneSpline:
    """Return a spline through Φ⁻¹(F(t)). It is ten times faster than the beta function."""
    tails = ndtr(_LOWER_SCORES)

    def compute_lower_quantiles(a: float, b: float) -> Floats:
        return np.asarray(np.log(betaincinv(a, b, tails)) - np.log(betainccinv(b, a, tails)))

    knots = np.concatenate([compute_lower_quantiles(a, b), -compute_lower_quantiles(b, a)[-2::-1]])
    scores = np.concatenate([_LOWER_SCORES, -_LOWER_SCORES[-2::-1]])
    log_slopes = compute_logpdf(knots, a, b) - normal_logpdf(scores**2, np.zeros(1), 1)
    return MonotoneSpline(knots, scores, np.exp(log_slopes))
