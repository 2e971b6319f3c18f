"""A plain or transformed mixture as the prior."""

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._numerics.bounds import Box
from proxymix._numerics.finite_difference import estimate_gradients
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.truncated_normal import compute_box_probability
from proxymix._target.periodic import PeriodicImages
from proxymix._target.prior import Prior
from proxymix._transformed.maps import apply_maps, invert_maps
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.types import Floats, Mask

MIN_MASS = 1e-3  # within the bounds; rejection sampling makes 1 / mass draws for each sample
MAX_BATCH_SIZE = 2**16  # bounds the memory of rejection sampling
PILOT_SAMPLE_COUNT = 2**13  # enough to resolve `MIN_RESOLVED_TAIL`
MIN_RESOLVED_TAIL = 3e-4  # A fit to a few thousand draws does not constrain a lighter tail.
RELATIVE_STEP = 1e-5  # for central differences: about eps^(1/3) standard deviations


class MixturePrior(Prior):
    """A mixture wrapped around the periodic coordinates and renormalised within the bounds."""

    def __init__(self, mixture: GaussianMixture | TransformedMixture, box: Box) -> None:
        if isinstance(mixture, GaussianMixture):
            mixture = TransformedMixture.from_mixture(mixture)
        self.box, self._mixture = box, mixture
        variances = np.einsum("kii->ki", mixture.latent.covariances)
        self._steps = RELATIVE_STEP * np.sqrt(variances.min(axis=0))
        self.mass = _compute_mass(mixture, box)
        if not self.mass >= MIN_MASS:
            raise ValueError(
                f"`bounds` contain {self.mass:.2g} of the prior, and a mixture is sampled only if "
                f"they contain {MIN_MASS}; widen them, or give one distribution per coordinate."
            )
        self._images = None
        if box.periodic.any():
            u = sample_sobol(PILOT_SAMPLE_COUNT, mixture.dim + 2, np.random.default_rng(0))
            self._images = PeriodicImages(box, self._map_from_uniform(u, tail=0.5))

    def logpdf_inside(self, x: Floats) -> Floats:
        logpdf = self._mixture.logpdf
        unnormalized = (
            logpdf(x) if self._images is None else self._images.sum_over_images(logpdf, x)
        )
        values: Floats = unnormalized - np.log(self.mass)
        return values

    def is_extrapolated(self, x: Floats) -> Mask:
        """Return which rows of `x` lie in tails that a fitted mixture's draws did not reach."""
        if self._mixture.quality is None:
            return np.zeros(len(x), dtype=bool)
        samples = self.sample(PILOT_SAMPLE_COUNT, np.random.default_rng(0))
        low, high = np.quantile(samples, [MIN_RESOLVED_TAIL / 2, 1 - MIN_RESOLVED_TAIL / 2], axis=0)
        has_low_density = self.logpdf(x) < np.quantile(self.logpdf(samples), MIN_RESOLVED_TAIL)
        return np.asarray(has_low_density | ((x < low) | (x > high)).any(axis=1))

    def gradient(self, x: Floats) -> Floats:
        """Use central differences of the untruncated mixture, with equal steps behind its maps.

        The result is 0 so near one of the mixture's own bounds that the step rounds to zero.
        """
        steps = self._steps / np.exp(apply_maps(self._mixture.maps, x)[1])
        with np.errstate(invalid="ignore"):
            gradients = estimate_gradients(self.logpdf_inside, x, steps)
        return np.where(np.isfinite(gradients), gradients, 0.0)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        dim = len(self.box.low)
        accepted = np.empty((0, dim))
        while len(accepted) < n:
            size = min(int((n - len(accepted)) / self.mass) + 16, MAX_BATCH_SIZE)
            points = self.box.wrap(self._map_from_uniform(sample_sobol(size, dim + 2, rng)))
            accepted = np.concatenate([accepted, points[self.box.contains(points)]])
        return accepted[:n]

    def _map_from_uniform(self, u: Floats, tail: float = 0.0) -> Floats:
        z = self._mixture.latent.components.map_from_uniform(u, tail)
        return invert_maps(self._mixture.maps, z)


def _compute_mass(mixture: TransformedMixture, box: Box) -> float:
    """Return the probability of `box`, whose periodic coordinates exclude nothing."""
    limits = apply_maps(mixture.maps, np.array([box.low, box.high]))[0]
    low, high = np.where(box.periodic | mixture.periodic, [[-np.inf], [np.inf]], limits)
    moments = zip(mixture.latent.means, mixture.latent.covariances, strict=True)
    masses = [compute_box_probability(*each, low, high) for each in moments]
    return float(mixture.latent.weights @ masses)
