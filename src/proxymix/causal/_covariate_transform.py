"""An asinh transform of heavy-tailed covariates, whose outliers would dominate a linear fit."""

from dataclasses import dataclass, replace

import numpy as np

from proxymix._utils.types import Floats, Ints
from proxymix.causal._study import Study

# Standard deviation over interquartile range; a normal distribution has 0.74. Empirical.
_HEAVY_TAIL_RATIO = 1.25


@dataclass(frozen=True, eq=False)
class CovariateTransform:
    """The map asinh((x − median) / scale) on `columns`. Being invertible, it changes no effect."""

    columns: Ints
    medians: Floats
    scales: Floats

    @classmethod
    def from_study(cls, study: Study) -> CovariateTransform:
        """Select the heavy-tailed continuous covariates."""
        low, medians, high = np.quantile(study.x, [0.25, 0.5, 0.75], axis=0)
        scales = high - low
        is_heavy = (scales > 0) & (np.sqrt(study.variances[1:]) > _HEAVY_TAIL_RATIO * scales)
        columns = np.flatnonzero(is_heavy & (study.spacings[1:] == 0))
        return cls(columns, medians[columns], scales[columns])

    def transform_covariates(self, x: Floats) -> Floats:
        """Return a transformed copy of `x`, (n, d)."""
        result = x.copy()
        result[:, self.columns] = np.arcsinh((x[:, self.columns] - self.medians) / self.scales)
        return result

    def transform_study(self, study: Study) -> Study:
        """Return `study` with transformed covariates."""
        return replace(study, z=np.column_stack([study.y, self.transform_covariates(study.x)]))


IDENTITY = CovariateTransform(np.empty(0, np.intp), np.empty(0), np.empty(0))
