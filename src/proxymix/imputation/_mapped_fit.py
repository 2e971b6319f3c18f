"""A mixture fitted to an incomplete table behind one monotone map per column."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxymix._em.missing import IncompleteDataset
from proxymix._em.resolution import compute_ridge
from proxymix._mixture.operators import marginal
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._transformed.maps import CoordinateMap, apply_maps, invert_maps
from proxymix._utils.types import Floats, Mask
from proxymix.imputation._fitting import IncompleteFit, fit_incomplete, refit_incomplete
from proxymix.imputation._maps import IDENTITY
from proxymix.imputation._point_masses import find_mixed_point_masses, snap_to_point_masses
from proxymix.imputation._selection_data import SelectedDataset
from proxymix.imputation._support import Support

type Maps = tuple[CoordinateMap, ...]


@dataclass(frozen=True, eq=False)
class SourceTable:
    """Incomplete rows in the user's coordinates, and the support of each column.

    `seed` gives the noise of `dequantized`.
    """

    data: IncompleteDataset
    supports: list[Support]
    seed: list[int]

    @property
    def identity_maps(self) -> Maps:
        """The maps of a plain mixture."""
        return (IDENTITY,) * self.data.dim

    @cached_property
    def is_complete(self) -> Mask:
        """The mask of the columns that have no missing value, (d,)."""
        return np.asarray(~np.isnan(self.data.x).any(axis=0))

    @cached_property
    def is_continuous(self) -> Mask:
        """The mask of the values that are observed and are not on a point mass, (n, d)."""
        mask = ~np.isnan(self.data.x)
        for column, value in find_mixed_point_masses(self.data):
            mask[:, column] &= self.data.x[:, column] != value
        return mask

    @cached_property
    def dequantized(self) -> Floats:
        """The table (n, d), with uniform noise of width 1 on the whole numbers that are imputed.

        A map is far from linear across a small count, so a count's midpoint cannot represent it.
        """
        is_whole = np.array([support.is_whole for support in self.supports]) & ~self.is_complete
        noise = np.random.default_rng(self.seed).uniform(-0.5, 0.5, self.data.x.shape)
        return np.asarray(self.data.x + noise * (is_whole & self.is_continuous))

    def map_rows(self, maps: Maps) -> tuple[IncompleteDataset, Floats]:
        """Return the mapped rows, and the log Jacobian of each value, (n, d)."""
        if maps == self.identity_maps:
            return self.data, np.broadcast_to(0.0, self.data.x.shape)
        is_identity = [each == IDENTITY for each in maps]
        z, log_jacobians = apply_maps(maps, np.where(is_identity, self.data.x, self.dequantized))
        data = replace(self.data, x=z)
        if isinstance(data, SelectedDataset):
            data = replace(data, coordinate_map=maps[data.column])
        return data, log_jacobians

    def fit(self, maps: Maps, n_components: int | None, rng: np.random.Generator) -> MappedFit:
        """Fit `n_components` components behind `maps` or, with None, the number of minimum BIC."""
        data, log_jacobians = self.map_rows(maps)
        return self.make_fit(maps, log_jacobians, fit_incomplete(data, n_components, rng))

    def make_fit(self, maps: Maps, log_jacobians: Floats, latent: IncompleteFit) -> MappedFit:
        """Sum the `log_jacobians` (n, d) of the observed values by column.

        A component on a point mass has the width of the ridge, whatever the map's derivative.
        """
        is_observed = ~np.isnan(self.data.x)
        is_on_mass = is_observed & ~self.is_continuous
        is_on_mass[:, list(latent.unmodelled_atoms)] = False
        totals = log_jacobians.sum(axis=0, where=is_observed & ~is_on_mass)
        if is_on_mass.any():
            ridge_ratios = latent.search.model.ridge / compute_ridge(self.data.x)
            totals += is_on_mass.sum(axis=0) * np.log(ridge_ratios) / 2
        return MappedFit(self, maps, totals, latent)


@dataclass(frozen=True, eq=False)
class MappedFit:
    """The fit `latent` to `source` behind `maps`, with each column's sum of `log_jacobians`."""

    source: SourceTable
    maps: Maps
    log_jacobians: Floats
    latent: IncompleteFit

    @property
    def components(self) -> Components:
        """The mixture of the mapped values."""
        return self.latent.em_result.components

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood in the user's coordinates."""
        return self.latent.em_result.log_likelihood + float(self.log_jacobians.sum())

    @cached_property
    def conditional_bic(self) -> float:
        """The BIC of the incomplete columns, given the complete ones."""
        g, data, is_complete = self.components, self.latent.data, self.source.is_complete
        log_likelihood = self.log_likelihood - self.log_jacobians[is_complete].sum()
        n_complete = int(is_complete.sum())
        if n_complete:
            predictors = marginal(g, np.flatnonzero(is_complete))
            log_likelihood -= predictors.logpdf(data.x[:, is_complete]).sum()
        n_parameters = g.size * (
            count_component_parameters(g.dim) - count_component_parameters(n_complete) + 1
        )
        n_parameters += sum(self.maps[j].shapes is not None for j in np.flatnonzero(~is_complete))
        return float(n_parameters * math.log(len(data)) - 2 * log_likelihood)

    @cached_property
    def completion(self) -> Floats:
        """One completed table in the user's coordinates, (n, d), inside the domain of any map."""
        z = self.latent.information.x.copy()
        snap_to_point_masses(z, np.isnan(self.source.data.x), self.latent.search.model)
        columns = zip(self.source.supports, self.invert(z).T, strict=True)
        draws = np.column_stack([support.confine(column) for support, column in columns])
        return np.where(np.isnan(self.source.data.x), draws, self.source.data.x)

    def invert(self, z: Floats) -> Floats:
        """Map a table (n, d) to the user's coordinates, with point masses at their exact values."""
        x = invert_maps(self.maps, z)
        for column, value in self.latent.point_masses:
            row = (self.latent.data.x[:, column] == value).argmax()
            x[z[:, column] == value, column] = self.source.data.x[row, column]
        return x

    def refit(self, maps: Maps) -> MappedFit:
        """Run EM behind other `maps`, from the same assignment of rows to components."""
        if maps == self.maps:
            return self
        data, log_jacobians = self.source.map_rows(maps)
        z = apply_maps(maps, self.completion)[0]
        return self.source.make_fit(maps, log_jacobians, refit_incomplete(self.latent, data, z))

    def replace_map(self, column: int, coordinate_map: CoordinateMap) -> MappedFit:
        """Refit with another map for one `column`."""
        return self.refit((*self.maps[:column], coordinate_map, *self.maps[column + 1 :]))
