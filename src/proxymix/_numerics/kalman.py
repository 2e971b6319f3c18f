"""Conditioning a Gaussian on some of its coordinates, or on a noisy linear observation.

The square-root array form (Kailath, Sayed and Hassibi, 2000, chapter 12) loses no digits on a
precise observation of a wide prior. Every function broadcasts over leading axes. The
factorisation does not depend on the observed value, so one serves many rows.
"""

from dataclasses import dataclass

import numpy as np

from proxymix._numerics import linalg
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._utils.types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Conditional:
    """A joint Gaussian of y (m,) and x (d,), factorised as p(y) p(x | y)."""

    observation_mean: Floats
    """E y, (..., m)."""
    observation_factor: Floats
    """Factor of Cov y, (..., m, m)."""
    prior_mean: Floats
    """E x, (..., d)."""
    loading: Floats
    """Covariance of x with the whitened y, (..., d, m)."""
    factor: Floats
    """Factor of Cov(x | y), (..., d, d)."""

    def condition(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return E(x | y), log p(y) and the squared Mahalanobis distance of `y` (..., m)."""
        residuals = y - self.observation_mean
        whitened = linalg.matvec(linalg.invert_lower(self.observation_factor), residuals)
        distances = np.einsum("...i,...i->...", whitened, whitened)
        log_density = normal_logpdf(distances, linalg.log_det(self.observation_factor), y.shape[-1])
        return self.prior_mean + linalg.matvec(self.loading, whitened), log_density, distances


def condition_on_coordinates(
    means: Floats, factors: Floats, known: Ints, free: Ints
) -> Conditional:
    """Condition the coordinates `free` on `known`, given means (..., d) and factors (..., d, d)."""
    joint_root = factors[..., np.concatenate([known, free]), :]
    return _split_joint(means[..., known], means[..., free], joint_root)


def condition_on_observation(
    means: Floats, roots: Floats, matrix: Floats, noise_means: Floats, noise_roots: Floats
) -> Conditional:
    """Return the Kalman update of x given y = A x + e, with `matrix` A (..., m, d).

    `noise_means` (..., m) include any offset. `roots` and `noise_roots` need not be square.
    """
    observation_root = linalg.concatenate_factors(matrix @ roots, noise_roots)
    *leading, m, width = observation_root.shape
    dim = means.shape[-1]
    joint_root = np.zeros((*leading, m + dim, width))
    joint_root[..., :m, :] = observation_root
    joint_root[..., m:, : roots.shape[-1]] = roots
    return _split_joint(linalg.matvec(matrix, means) + noise_means, means, joint_root)


def _split_joint(observation_mean: Floats, prior_mean: Floats, joint_root: Floats) -> Conditional:
    m = observation_mean.shape[-1]
    joint = linalg.triangularise(joint_root)
    return Conditional(
        observation_mean, joint[..., :m, :m], prior_mean, joint[..., m:, :m], joint[..., m:, m:]
    )
