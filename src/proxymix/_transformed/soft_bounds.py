"""A bijection from an interval to the real line that is the identity far from the bounds.

With a = (x − low) / margin and b = (high − x) / margin, it is

    y = x + margin · (log(1 − e⁻ᵃ) − log(1 − e⁻ᵇ)).

As `margin` grows it tends to a multiple of the log, or of the logit if both bounds are finite.
"""

import numpy as np

from proxymix._utils.types import Floats

_IDENTITY_DISTANCE = 37.0  # In margins. Beyond it, 1 − e⁻ᵃ rounds to 1.


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def remove_bounds(x: Floats, low: float, high: float, margin: float) -> tuple[Floats, Floats]:
    """Return y and log dy/dx. On or beyond a bound, y is infinite."""
    y, log_derivative = np.array(x, dtype=float), np.zeros(x.shape)
    for bound, sign in (low, 1), (high, -1):
        distance = sign * (x - bound) / margin
        is_near = distance < _IDENTITY_DISTANCE
        if is_near.any():
            fraction = -np.expm1(-np.maximum(distance[is_near], 0.0))
            y[is_near] += sign * margin * np.log(fraction)
            log_derivative[is_near] = np.log(np.exp(log_derivative[is_near]) + 1 / fraction - 1)
    return y, log_derivative


@np.errstate(invalid="ignore", over="ignore")
def restore_bounds(y: Floats, low: float, high: float, margin: float) -> Floats:
    """Invert `remove_bounds`. The result can round to a bound."""
    if np.isinf(low) and np.isinf(high):
        return y
    above, below = (y - low) / margin, (high - y) / margin
    is_lower = above < below if np.isfinite(high - low) else np.isfinite(low)
    near, far = np.where(is_lower, above, below), np.where(is_lower, below, above)
    log_width_factor = np.log(-np.expm1((low - high) / margin))
    far_term = np.logaddexp(0, -far) if np.isfinite(high - low) else 0.0
    distance = margin * np.logaddexp(0, near + log_width_factor - far_term)
    # Far from the bound, a correction to y keeps digits that the distance would lose.
    correction = margin * (np.logaddexp(0, -near) - far_term)
    sign, bound = np.where(is_lower, 1, -1), np.where(is_lower, low, high)
    x: Floats = np.where(near > 1, y + sign * correction, bound + sign * distance)
    return x
