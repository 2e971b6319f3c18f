"""Mixtures for tables in which some columns take only a few values, such as indicators."""

import math
from dataclasses import dataclass

import numpy as np

from proxymix._em.model import CovarianceModel
from proxymix._numerics import linalg
from proxymix._utils.types import Floats, Ints

_MAX_LEVELS, _MIN_ROWS_PER_LEVEL = 10, 3  # Empirical.


def find_level_spacing(values: Floats) -> float:
    """Return the smallest difference between the levels of `values` (n,), or 0 if continuous."""
    levels = np.unique(values)
    if len(levels) > min(_MAX_LEVELS, len(values) / _MIN_ROWS_PER_LEVEL):
        return 0.0
    return float(np.diff(levels).min() if len(levels) > 1 else abs(levels[0]) or 1.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscreteColumnModel(CovarianceModel):
    """Mixtures whose variance in the `columns` (q,) is at least gap² / 2π, for `gaps` (q,).

    At that variance a component gives one level a probability of one, so it gains nothing by
    collapsing. The conditional distribution of the other columns is left unchanged.
    """

    columns: Ints
    gaps: Floats

    @property
    def clustering_columns(self) -> Ints:
        """The continuous columns, if any: k-means would always split on the discrete ones."""
        columns = super().clustering_columns
        return np.delete(columns, self.columns) if len(self.columns) < len(columns) else columns

    def constrain(self, weights: Floats, covariances: Floats) -> Floats:
        """Map unconstrained maximum-likelihood `covariances` (k, d, d) to those of this form."""
        covariances = super().constrain(weights, covariances)
        min_sds = self.gaps / math.sqrt(2 * math.pi)
        cross = covariances[:, :, self.columns] / min_sds
        eigenvalues, axes = np.linalg.eigh(cross[:, self.columns] / min_sds[:, None])
        scales = np.sqrt((1 - eigenvalues).clip(min=0.0)) / eigenvalues
        return covariances + linalg.to_covariance(cross @ axes * scales[:, None])
