"""A mixture with a given mean and covariance, in closed form."""

import numpy as np
from numpy.typing import ArrayLike

from proxymix._mixture import GaussianMixture
from proxymix._numerics import linalg
from proxymix._sample_fit.fit import MAX_GIVEN_COMPONENTS
from proxymix._validation.arrays import as_finite_array, check_count
from proxymix._validation.frames import get_axis_labels, reorder_by_labels


def match_moments(mean: ArrayLike, covariance: ArrayLike, n_components: int = 1) -> GaussianMixture:
    """Construct a mixture of equal, evenly spaced components with exactly these moments.

    The means lie on the principal axis of the correlation matrix, which does not depend on the
    columns' units, and account for half of the variance along it.

    Args:
        mean: (dim,).
        covariance: (dim, dim).
        n_components: The number of components, at most 10,000.

    Returns:
        The mixture.

    Raises:
        ValueError: If the shapes disagree, or `covariance` is not symmetric positive definite.
    """
    size = check_count(n_components, 1, "n_components", MAX_GIVEN_COMPONENTS)
    labels = get_axis_labels(mean, -1) or get_axis_labels(covariance, -1)
    covariance = reorder_by_labels(covariance, labels, "covariance")
    centre = np.atleast_1d(as_finite_array(mean, "mean"))
    matrix = np.atleast_2d(as_finite_array(covariance, "covariance"))
    gaussian = GaussianMixture([1.0], [centre], [matrix])
    if size == 1:
        return gaussian
    total = gaussian.covariances[0]
    sds = np.sqrt(linalg.diagonal(total))
    variances, axes = np.linalg.eigh(total / np.outer(sds, sds))
    axis, positions = sds * axes[:, -1] * np.sqrt(variances[-1] / 2), np.linspace(-1, 1, size)
    means = centre + np.outer(positions / positions.std(), axis)
    return GaussianMixture(np.full(size, 1 / size), means, [total - np.outer(axis, axis)] * size)
