"""Centring and whitening of a distribution from φ near the origin. No moment needs to exist."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats
from proxymix.characteristic._source import Complexes, Phi

# The scale is measured where |φ| has decreased by this amount. Empirical.
_MODULUS_DROP = 0.05
_NORMAL_FREQUENCY = np.sqrt(-2 * np.log1p(-_MODULUS_DROP))  # where that of N(0, 1) has
_MAX_OCTAVES = 330  # doublings or halvings of a frequency: scales from 1e-99 to 1e99
_BISECTIONS = 44  # of one octave: a relative error of 4e-14
# Relative frequencies of one probe, unevenly spaced so that a periodic φ is not 1 at all of them.
_PROBE_RATIOS = 0.83 ** np.arange(8)
_MAX_PHASE_DEVIATION = 0.1  # of |1 − φ|; the phase has not wrapped while it stays below this
# Whitening, in terms of the ratio of the smallest variance to the largest. Empirical.
_MAX_WHITENING_ITERATIONS = 12
_CONVERGED_VARIANCE_RATIO = 0.25
_MIN_VARIANCE_RATIO = 0.01  # limits the change in one iteration
_MIN_CONDITIONAL_SCALE = 1e-7  # over the marginal scale; below it the distribution is singular
# The resolution of a standardized CDF: absolute, and relative to the distance from the origin.
_MIN_RESOLUTION, _RELATIVE_RESOLUTION = 1e-9, 100 * linalg.EPS
_SINGULAR_MESSAGE = (
    f"|`phi`| stays above {1 - _MODULUS_DROP} in some direction, so nearly all the mass lies on "
    "one point or plane. Drop linearly dependent coordinates, or remove the atom."
)


@dataclass(frozen=True, eq=False)
class StandardizedCF:
    """The characteristic function of z, where x = `centre` + `factor` z and x has `phi`.

    If x is normal, z is standard normal. `factor` is lower triangular.
    """

    phi: Phi
    centre: Floats
    factor: Floats

    def __call__(self, s: Floats) -> Complexes:
        """Return the characteristic function of z at the frequencies `s`, (..., dim)."""
        t = self.to_original_frequencies(s)
        phase_factors = np.exp(-1j * (t @ self.centre))
        return np.asarray(self.phi(t) * phase_factors)

    def to_original_frequencies(self, s: Floats) -> Floats:
        """Return the t for which tᵀx equals sᵀz plus a constant."""
        return np.asarray(s @ linalg.invert_lower(self.factor))

    def to_original_mixture(self, g: Components) -> Components:
        """Map a mixture for z to one for x, sorted by decreasing weight."""
        means, factors = self.centre + g.means @ self.factor.T, self.factor @ g.factors
        return Components(g.weights, means, factors).take(np.argsort(-g.weights))

    def compute_resolution(self, direction: Floats) -> float:
        """Return the smallest length along a `direction` of z that rounding error can resolve."""
        offset = np.abs(self.to_original_frequencies(direction)) @ np.abs(self.centre)
        return max(_MIN_RESOLUTION, _RELATIVE_RESOLUTION * float(offset))


def standardize_cf(phi: Phi, dim: int) -> StandardizedCF:
    """Scale the axes, then whiten until the contour |φ| = 1 − `_MODULUS_DROP` is nearly a sphere.

    The centre and the shape of an elliptical distribution are found exactly.
    """
    axes = np.eye(dim)
    cf = _recentre_cf(StandardizedCF(phi, np.zeros(dim), np.diag(_estimate_scales(phi, axes))))
    if dim == 1:
        return cf
    i, j = np.triu_indices(dim, 1)
    directions = np.concatenate([axes, axes[i] + axes[j], axes[i] - axes[j]])
    for _ in range(_MAX_WHITENING_ITERATIONS):
        variances = _estimate_scales(cf, directions) ** 2
        sums, differences = variances[dim:].reshape(2, -1)
        scatter = np.diag(variances[:dim])
        scatter[i, j] = scatter[j, i] = (sums - differences) / 4
        eigenvalues, eigenvectors = np.linalg.eigh(scatter)
        scales = np.sqrt(eigenvalues.clip(min=_MIN_VARIANCE_RATIO * eigenvalues[-1]))
        factor = linalg.triangularise(cf.factor @ (eigenvectors * scales))
        cf = _recentre_cf(StandardizedCF(phi, cf.centre, factor))
        if (factor.diagonal() < _MIN_CONDITIONAL_SCALE * np.linalg.norm(factor, axis=1)).any():
            raise TargetError(_SINGULAR_MESSAGE)
        if eigenvalues[0] > _CONVERGED_VARIANCE_RATIO * eigenvalues[-1]:
            break
    return cf


def find_low_frequencies(
    phi: Phi, directions: Floats, deviation: Callable[[Complexes], Floats], limit: float
) -> Floats:
    """Return, for each of `directions` (m, dim), a frequency below which deviation(φ) ≤ `limit`."""
    t, pending = np.ones(len(directions)), np.arange(len(directions))
    for _ in range(_MAX_OCTAVES // 2):
        values = phi(np.outer(_PROBE_RATIOS, t[pending])[..., None] * directions[pending])
        pending = pending[deviation(values).max(axis=0) > limit]
        if not len(pending):
            return t
        t[pending] /= 4
    raise TargetError("`phi` does not tend to 1 at the origin; check its normalization.")


def _estimate_scales(phi: Phi, directions: Floats) -> Floats:
    """Return the sds (m,) of the normals whose |φ| reaches 1 − `_MODULUS_DROP` where `phi` does."""

    def has_dropped(t: Floats) -> Floats:
        return np.asarray(np.abs(phi(t[:, None] * directions)) < 1 - _MODULUS_DROP)

    t = find_low_frequencies(phi, directions, lambda values: 1 - np.abs(values), _MODULUS_DROP / 2)
    for _ in range(_MAX_OCTAVES):
        if (is_bracketed := has_dropped(2 * t)).all():
            break
        t = np.where(is_bracketed, t, 2 * t)
    else:
        raise TargetError(_SINGULAR_MESSAGE)
    for bisection in range(1, _BISECTIONS + 1):
        midpoint = t * 2 ** (0.5**bisection)
        t = np.where(has_dropped(midpoint), t, midpoint)
    return np.asarray(_NORMAL_FREQUENCY / t)


def _recentre_cf(cf: StandardizedCF) -> StandardizedCF:
    """Estimate the centre from the phase of φ, unwrapped upwards from a low frequency."""
    axes = np.eye(len(cf.centre))
    low = find_low_frequencies(cf, axes, lambda values: np.abs(1 - values), _MAX_PHASE_DEVIATION)
    shift = np.zeros(len(axes))
    lowest_octave = np.floor(np.log2(low.min()))
    for t in _NORMAL_FREQUENCY * 2.0 ** np.arange(lowest_octave, 1):
        centred_values = cf(t * axes) * np.exp(-1j * t * shift)
        shift += np.angle(centred_values) / t
    return StandardizedCF(cf.phi, cf.centre + cf.factor @ shift, cf.factor)
