"""The imputation model: a mixture fitted to incomplete rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, tee

import numpy as np

from proxymix._em.discrete import DiscreteColumnModel, find_level_spacing
from proxymix._em.missing import IncompleteDataset
from proxymix._em.missing_information import MissingInformation
from proxymix._em.model import CovarianceModel
from proxymix._em.model_selection import ModelSearch, select_component_count
from proxymix._em.point_masses import PointMass, limit_point_masses
from proxymix._em.resolution import compute_ridge
from proxymix._em.solver import MAX_ITER, EMResult, run_em
from proxymix._numerics.components import Components
from proxymix._numerics.linalg import TINY
from proxymix._numerics.moments import weighted_moments
from proxymix._utils.types import Floats
from proxymix.imputation._point_masses import find_mixed_point_masses, init_by_point_masses
from proxymix.imputation._selection_data import SelectedDataset

# All empirical; check changes with benchmarks/imputation.py.
_MAX_COMPONENTS, _MAX_SEARCH_ROWS, _MAX_SEARCH_ITER = 20, 20_000, 40
_SEARCH_TOL_FRACTION = 0.05  # of one component's BIC penalty
_MIN_GAIN_FRACTION = 0.5  # of that penalty; after a smaller gain, the search stops
_MAX_FAILED_COUNTS = 3
_STAGE_ITER = 25  # EM steps between checks of the fit
_REPLICATE_TOL_FRACTION = 0.02  # of the sd of the log-likelihood between replicates
_MIN_MODELLED_FRACTION = 0.95  # of a point mass's rows, in the components that lie on it


@dataclass(frozen=True, eq=False)
class ImputationSearch(ModelSearch):
    """A cheaper search than `pxm.fit`'s: imputation needs a good fit, not the global maximum."""

    @cached_property
    def gaussian_fit(self) -> EMResult:
        """The fit with one component."""
        mean, variances = np.nanmean(self.data.x, axis=0), np.nanvar(self.data.x, axis=0)
        factor = np.diag(np.sqrt(variances + self.model.ridge))
        return self.run_em(Components(np.ones(1), mean[None], factor[None]))

    def compute_bic(self, result: EMResult) -> float:
        """Return the BIC, or infinity if a component has too few observed values of a column."""
        if result.components.size > 1:
            information = MissingInformation.from_fit(result.components, self.data, self.rng)
            if information.count_observed().min() < 2 * self.model.min_rows:
                return math.inf
        return super().compute_bic(result)

    def iter_candidates(self, min_gain: float) -> Iterator[tuple[int, EMResult]]:
        """Yield fits of increasing size, until one gains less log-likelihood than `min_gain`."""
        result = self.gaussian_fit
        yield 1, result
        n_observed = int((~np.isnan(self.data.x)).sum(axis=0).min())
        for count in range(2, min(n_observed // (2 * self.model.min_rows), _MAX_COMPONENTS) + 1):
            previous, result = result, self.fit_size(count, result.log_likelihood + min_gain)
            yield count, result
            if result.log_likelihood - previous.log_likelihood < min_gain:
                return


@dataclass(frozen=True, eq=False)
class IncompleteFit:
    """A mixture fitted to `data`.

    Attributes:
        information: One completed table, and its responsibilities.
        tol: EM's tolerance, in log-likelihood per row.
        point_masses: Those of the columns that are not discrete.
    """

    em_result: EMResult
    data: IncompleteDataset
    search: ModelSearch
    information: MissingInformation
    tol: float
    point_masses: tuple[PointMass, ...]

    @property
    def has_collapsed(self) -> bool:
        """Whether a mixture has a component on tied values, which inflates the likelihood."""
        is_mixture = self.em_result.components.size > 1
        return is_mixture and bool(self.search.find_collapsed(self.em_result).any())

    @cached_property
    def observed_counts(self) -> Floats:
        """The expected number of observed values by component and column, (k, d)."""
        return self.information.count_observed()

    @cached_property
    def unmodelled_atoms(self) -> dict[int, Floats]:
        """The atoms of each incomplete column in which some atom lacks its own components."""
        atoms, is_observed = {}, self.information.observed
        for column in np.flatnonzero(~is_observed.all(axis=0)).tolist():
            observed = self.data.x[is_observed[:, column], column]
            masses = [mass for mass in self.point_masses if mass.column == column]
            if find_level_spacing(observed):
                atoms[column] = np.unique(observed)
            elif not all(map(self._is_modelled, masses)):
                atoms[column] = np.array([mass.value for mass in masses])
        return atoms

    def _is_modelled(self, mass: PointMass) -> bool:
        components = mass.find_components(self.em_result.components, self.search.model.ridge)
        responsibilities = self.information.responsibilities[components].sum(axis=0)
        rows = self.data.x[:, mass.column] == mass.value
        return bool(responsibilities[rows].mean() > _MIN_MODELLED_FRACTION)


def fit_incomplete(
    data: IncompleteDataset, n_components: int | None, rng: np.random.Generator
) -> IncompleteFit:
    """Fit `n_components` components or, with None, the number of minimum BIC."""
    point_masses = find_mixed_point_masses(data)
    sample, model = data.subsample(_MAX_SEARCH_ROWS, rng), _make_model(data, point_masses)
    penalty = (model.count_parameters(1) + 1) * math.log(sample.total_weight) / 2
    search_tol = _SEARCH_TOL_FRACTION * penalty / sample.total_weight
    search = ImputationSearch(
        sample, model, rng, search_tol, _MAX_SEARCH_ITER, init_by_point_masses
    )
    if n_components is not None:
        *_, fit = _iter_refinements(search.fit_size(n_components), data, search, point_masses)
        return fit
    candidates, visited = tee(search.iter_candidates(_MIN_GAIN_FRACTION * penalty))
    _, bics = select_component_count(candidates, search.compute_bic, _MAX_FAILED_COUNTS)
    results = dict(islice(visited, len(bics)))
    # After the search's EM has stopped, a component can still collapse on tied values or, under a
    # mechanism, diverge with the missing rows. One component does neither.
    for size in sorted(bics, key=bics.__getitem__):
        for fit in _iter_refinements(results[size], data, search, point_masses):
            if size > 1 and (fit.has_collapsed or fit.observed_counts.min() < model.min_rows):
                break
        else:
            break
    return fit


def _iter_refinements(
    result: EMResult,
    data: IncompleteDataset,
    search: ModelSearch,
    point_masses: tuple[PointMass, ...],
) -> Iterator[IncompleteFit]:
    """Continue EM on all of `data` in stages, to the tolerance that the replicates need."""
    # A replicate gains about χ² / 2. If EM stops early, the replicate stays too close to the fit in
    # the directions with the most missing information, and the intervals are too narrow. So the
    # tolerance is divided by EM's time constant.
    log_likelihood_sd = math.sqrt(search.model.count_parameters(result.components.size) / 2)
    tol = math.inf
    for _ in range(MAX_ITER // _STAGE_ITER):
        information = MissingInformation.from_fit(result.components, data, search.rng)
        yield IncompleteFit(result, data, search, information, tol, point_masses)
        time_constant = information.estimate_time_constant()
        required_tol = _REPLICATE_TOL_FRACTION * log_likelihood_sd / time_constant / len(data)
        if tol <= 2 * required_tol and result.converged:
            return
        tol = min(tol, required_tol)
        result = run_em(result.components, data, search.model, tol, _STAGE_ITER)
        # Under `NotAtRandom`, EM is not monotone, and can drift for long without a gain.
        gain = result.log_likelihood - result.lower_bounds[0]
        if gain < _REPLICATE_TOL_FRACTION * log_likelihood_sd:
            result = replace(result, converged=True)


def refit_incomplete(fit: IncompleteFit, data: IncompleteDataset, imputed: Floats) -> IncompleteFit:
    """Fit the same rows in other coordinates, `data`, in which `fit`'s completion is `imputed`."""
    point_masses = find_mixed_point_masses(data)
    model = _make_model(data, point_masses)
    moments = [weighted_moments(imputed, row + TINY) for row in fit.information.responsibilities]
    means, covariances = map(np.array, zip(*moments, strict=True))
    weights = fit.em_result.components.weights
    covariances = model.constrain(weights, covariances + np.diag(model.ridge))
    result = run_em(Components.from_covariances(weights, means, covariances), data, model, fit.tol)
    information = replace(fit.information, components=result.components, x=imputed)
    search = replace(fit.search, data=data, model=model)
    return IncompleteFit(result, data, search, information, fit.tol, point_masses)


def _make_model(data: IncompleteDataset, point_masses: tuple[PointMass, ...]) -> CovarianceModel:
    """Return full covariances that may collapse onto point masses, but not onto discrete levels."""
    if isinstance(data, SelectedDataset):
        # A component at a censoring limit would explain the censored rows with any weight.
        at_limits = [PointMass(data.column, limit) for limit in data.missing_range]
        point_masses = tuple(mass for mass in point_masses if mass not in at_limits)
    ridge, point_masses = compute_ridge(data.x), limit_point_masses(point_masses)
    gaps = np.array([0.0 if np.isnan(c).any() else find_level_spacing(c) for c in data.x.T])
    if not gaps.any():
        return CovarianceModel("full", ridge, point_masses=point_masses)
    return DiscreteColumnModel(
        "full", ridge, point_masses=point_masses, columns=np.flatnonzero(gaps), gaps=gaps[gaps > 0]
    )
