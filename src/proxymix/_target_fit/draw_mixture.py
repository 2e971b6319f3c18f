"""A mixture fitted to a target's weighted draws, where the sampler's proposal is not available."""

import warnings

from proxymix._mixture import GaussianMixture
from proxymix._sample_fit import fit_samples
from proxymix._utils.exceptions import FitWarning
from proxymix._utils.types import Floats, Seed


def fit_weighted_points(
    points: Floats, weights: Floats, n_components: int | None, rng: Seed
) -> GaussianMixture:
    """Return the mixture by EM. Its warnings about tables of data do not apply to draws."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return fit_samples(points, n_components, weights=weights, rng=rng).mixture
