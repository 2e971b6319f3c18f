"""Several mixtures of equal size, stacked so that one NumPy call processes them all."""

from typing import NamedTuple

import numpy as np

from proxymix._numerics.components import Components
from proxymix._utils.types import Floats


class MixtureBatch(NamedTuple):
    """Log weights (k, s), means (k, s, d) and covariance roots (k, s, d, r) of s mixtures."""

    log_weights: Floats
    means: Floats
    cov_factors: Floats

    @classmethod
    def repeat(cls, g: Components, count: int) -> MixtureBatch:
        """Return `count` copies of a mixture."""
        parts = g.log_weights, g.means, g.factors
        return cls(*(np.repeat(part[:, None], count, axis=1) for part in parts))

    def get_mixture(self, index: int) -> Components:
        """Return one mixture. `cov_factors` must be Cholesky factors."""
        return Components.from_log_weights(*(part[:, index] for part in self))
