"""How much information about each component the missing values remove."""

from dataclasses import dataclass

import numpy as np

from proxymix._em.data import Dataset
from proxymix._numerics import linalg, quadratic
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats, Mask


@dataclass(frozen=True, eq=False)
class MissingInformation:
    """An imputed table `x` (n, d), its `observed` mask, and weighted `responsibilities` (k, n)."""

    components: Components
    x: Floats
    observed: Mask
    responsibilities: Floats

    @classmethod
    def from_fit(
        cls, components: Components, data: Dataset, rng: np.random.Generator
    ) -> MissingInformation:
        """Impute `data` with one draw from `components`."""
        x = data.sample_completion(components, rng).x
        responsibilities = normalize_log_weights(components.log_terms(x)) * data.counts
        return cls(components, x, ~np.isnan(data.x), responsibilities)

    def count_observed(self) -> Floats:
        """Return the number of observed values (k, d) in each component and column."""
        return np.asarray(self.responsibilities @ self.observed)

    def estimate_time_constant(self) -> float:
        """Return the number of EM steps that reduce the error by a factor e, at worst.

        That is the largest ratio of complete to observed information (Dempster, Laird and Rubin,
        1977): here, of the scatter of all rows to that of the rows in which a column is observed.
        """
        factors = linalg.jittered_cholesky(self._compute_scatter(self.responsibilities))
        inverses, time_constant = linalg.invert_lower(factors), 1.0
        for observed in self.observed.T[~self.observed.all(axis=0)]:
            scatter = self._compute_scatter(self.responsibilities * observed)
            observed_fraction = np.linalg.eigvalsh(inverses @ scatter @ inverses.mT).min()
            time_constant = max(time_constant, 1 / max(observed_fraction, 1 / len(self.x)))
        return time_constant

    def _compute_scatter(self, responsibilities: Floats) -> Floats:
        """Return scatters (k, d + 1, d + 1), with one pseudo-row so that none is singular."""
        g = self.components
        mass, first, second = quadratic.compute_moments(g.means, self.x, responsibilities)
        return np.block(
            [[mass[:, None, None] + 1, first[:, None]], [first[..., None], second + g.covariances]]
        )
