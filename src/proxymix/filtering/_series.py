"""`filter_series` and its result."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from proxymix._mixture import GaussianMixture
from proxymix._mixture.batch import MixtureBatch
from proxymix._mixture.operators import CONFLICT_P_VALUE
from proxymix._mixture.quality import combine_quality, warn_if_flagged
from proxymix._numerics import linalg
from proxymix._utils.exceptions import PriorConflictWarning, warn
from proxymix._utils.types import Floats
from proxymix._validation.arrays import MAX_ARRAY_SIZE, Names, check_count
from proxymix.filtering._problem import FilterProblem, Model
from proxymix.filtering._recursion import FilterStep, run_filter

_MAX_STATE_FLOATS = 2**22  # series × components × dim² of an exact filter: 32 MiB per array


@dataclass(frozen=True, eq=False, repr=False)
class Filtered:
    """The distribution of the state at each step, given the observations up to that step.

    For a batch, every array has a leading series axis.

    Attributes:
        means: The state means, (time, dim).
        covariances: The state covariances, (time, dim, dim).
        log_densities: log p(yₜ | earlier observations), (time,); zero where yₜ is missing.
    """

    means: Floats
    covariances: Floats
    log_densities: Floats
    _states: list[MixtureBatch]
    _problem: FilterProblem

    @property
    def names(self) -> Names:
        """The names of the state's coordinates, or None if the prior has none."""
        return self._problem.prior.names

    @property
    def sds(self) -> Floats:
        """The state's standard deviations, (time, dim)."""
        return np.sqrt(linalg.diagonal(self.covariances))

    @property
    def log_likelihood(self) -> float | Floats:
        """The joint log-density of all observations; (series,) for a batch."""
        totals: Floats = self.log_densities.sum(axis=-1)
        return totals if totals.ndim else float(totals)

    def mixture(self, step: int = -1, series: int | None = None) -> GaussianMixture:
        """Return the filtering distribution. That of the last step is the prior for further data.

        Args:
            step: The time index.
            series: The series index; required for a batch.

        Raises:
            ValueError: If a batch has no `series`, or if the state covariance is singular.
        """
        if series is None and self._problem.is_batch:
            raise ValueError("The result is a batch of series; pass the index `series`.")
        components = self._states[step].get_mixture(series or 0)
        is_observed = np.isfinite(self._problem.observations[step, series or 0]).any()
        is_noiseless = is_observed and not self._problem.measurements[step].has_full_noise
        if is_noiseless or not linalg.has_full_rank(components.factors):
            raise ValueError(
                f"The state covariance at step {step} is singular, so the state has no density. "
                "Use `means` and `covariances`, or give the model noise of full rank."
            )
        quality = combine_quality("filter", self._problem.qualities)
        return GaussianMixture.from_components(components, self.names, quality)

    def __repr__(self) -> str:
        n_steps, n_series, _ = self._problem.observations.shape
        return f"Filtered(series={n_series}, steps={n_steps}, dim={self._problem.prior.dim})"


def filter_series(
    prior: GaussianMixture,
    y: ArrayLike,
    dynamics: Model,
    measurement: Model,
    max_components: int | None = None,
) -> Filtered:
    """Run the Gaussian-sum filter for xₜ = dynamics(xₜ₋₁), yₜ = measurement(xₜ).

    The result is exact unless components are merged. With one component it is the Kalman filter.

    Args:
        prior: The distribution of the state one step before the first observation.
        y: Observations (time,) or (time, m), or a batch (series, time, m). NaN means missing.
        dynamics: A `Linear`, a list with one for each step, or a function of the step index.
        measurement: The same, with matrices of shape (m, dim).
        max_components: The state is reduced to this many components after each step. Mixture
            noise multiplies the count at every step, so only short series can omit it.

    Returns:
        The filtering distributions and the log-likelihood.

    Raises:
        TypeError: If `prior` is not a mixture, or a model is not made of `Linear` maps.
        ValueError: If shapes or labels disagree, if the result would exceed 500 million values,
            or if an observation has no finite log-density.
    """
    problem = FilterProblem.from_arguments(prior, y, dynamics, measurement)
    max_components = _check_max_components(max_components, problem)
    _check_result_size(max_components, problem)
    warn_if_flagged("The filter", *problem.qualities)
    steps = run_filter(problem, max_components)
    _warn_of_conflict(steps, problem)
    states = [step.state for step in steps]
    groups = groupby(states, lambda state: len(state.means))
    moments = zip(*(_compute_moments(list(group)) for _, group in groups), strict=True)
    means, covariances = (problem.restore_axes(np.concatenate(parts)) for parts in moments)
    log_densities = problem.restore_axes(np.array([step.log_densities for step in steps]))
    return Filtered(means, covariances, log_densities, states, problem)


def _check_max_components(max_components: int | None, problem: FilterProblem) -> int | None:
    exact_count = problem.exact_component_count
    if max_components is None:
        n_floats = exact_count * problem.observations.shape[1] * problem.prior.dim**2
        if exact_count > problem.prior.n_components and n_floats > _MAX_STATE_FLOATS:
            raise ValueError(
                f"The exact filter needs {exact_count:.3g} components, and the limit on series × "
                f"components × dim² is {_MAX_STATE_FLOATS:,}; pass `max_components`, such as 8."
            )
        return None
    max_components = check_count(max_components, 1, "max_components")
    if exact_count > max_components and not problem.keeps_density:
        raise ValueError(
            "`max_components` requires a state covariance of full rank, but the model makes it "
            "singular. Add noise to `measurement`, and to linearly dependent rows of `dynamics`."
        )
    return max_components


def _check_result_size(max_components: int | None, problem: FilterProblem) -> None:
    n_steps, n_series, _ = problem.observations.shape
    count = min(problem.exact_component_count, max_components or math.inf)
    if (n_floats := n_steps * n_series * count * problem.prior.dim**2) > MAX_ARRAY_SIZE:
        raise ValueError(
            f"The result needs time × series × components × dim² = {n_floats:.3g} values, and the "
            f"limit is {MAX_ARRAY_SIZE:,}; lower `max_components`, or filter `y` in parts."
        )


def _compute_moments(states: list[MixtureBatch]) -> tuple[Floats, Floats]:
    """Return the means (time, series, d) and covariances of states with equal component counts."""
    log_weights, means, factors = (np.array(part) for part in zip(*states, strict=True))
    weights = np.exp(log_weights)
    mean = np.einsum("tks,tksi->tsi", weights, means)
    factors = linalg.concatenate_factors(factors, (means - mean[:, None])[..., None])
    return mean, np.einsum("tks,tksij->tsij", weights, linalg.to_covariance(factors))


def _warn_of_conflict(steps: list[FilterStep], problem: FilterProblem) -> None:
    distances = np.array([step.distances for step in steps])
    t, series = np.unravel_index(distances.argmax(), distances.shape)
    if chdtrc(problem.observations.shape[2], distances[t, series]) < CONFLICT_P_VALUE:
        location = f"step {t} of series {series}" if problem.is_batch else f"step {t}"
        warn(
            f"The observation at {location} is {np.sqrt(distances[t, series]):.3g} standard "
            "deviations from the nearest forecast. If it is an outlier, add a wide component to "
            "the measurement noise; if it codes a missing value, replace it with NaN.",
            PriorConflictWarning,
        )
