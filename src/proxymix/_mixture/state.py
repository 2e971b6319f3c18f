"""The serialised form of a mixture."""

from dataclasses import dataclass

import numpy as np

from proxymix._mixture.mixture import GaussianMixture
from proxymix._mixture.quality import Quality
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Names, as_finite_array, as_probabilities

_TOLERANCE = 1e-9  # For the consistency of redundant fields; far above rounding error.


@dataclass(frozen=True, eq=False)
class MixtureState:
    """The fields that restore a mixture bit for bit.

    The log weights and the factors can hold digits that the weights and covariances have lost.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    log_weights: Floats
    factors: Floats
    names: Names
    quality: Quality | None

    @classmethod
    def from_mixture(cls, g: GaussianMixture) -> MixtureState:
        """Return the state of `g`."""
        factors = g.components.factors
        return cls(g.weights, g.means, g.covariances, g.log_weights, factors, g.names, g.quality)

    def to_mixture(self) -> GaussianMixture:
        """Return the mixture; raise `ValueError` if the fields are inconsistent."""
        as_probabilities(self.weights)
        size, dim = as_finite_array(self.means, "means").shape
        parts = self.weights, self.log_weights, self.covariances, self.factors
        if [np.shape(part) for part in parts] != 2 * [(size,)] + 2 * [(size, dim, dim)]:
            raise ValueError("the shapes of a mixture's arrays do not match")
        if not np.allclose(np.exp(self.log_weights), self.weights, rtol=0, atol=_TOLERANCE):
            raise ValueError("a mixture's weights do not match their logs")
        if not self._has_valid_factors():
            raise ValueError("a mixture's covariances do not match their Cholesky factors")
        components = Components(self.weights, self.means, self.factors).with_cached(
            log_weights=self.log_weights, covariances=self.covariances
        )
        return GaussianMixture.from_components(components, self.names, self.quality)

    def _has_valid_factors(self) -> bool:
        factors = as_finite_array(self.factors, "factors")
        sds = np.linalg.norm(factors, axis=2, keepdims=True)
        errors = np.abs(linalg.to_covariance(factors) - self.covariances)
        return bool(
            (errors <= _TOLERANCE * sds * sds.mT).all()
            and (linalg.diagonal(factors) > 0).all()
            and not np.triu(factors, 1).any()
        )
