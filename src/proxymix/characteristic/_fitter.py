"""Fits to the characteristic function of a general or an elliptical distribution."""

from dataclasses import astuple, replace

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._utils.threads import use_thread_pool
from proxymix._utils.types import Seed
from proxymix._validation.arrays import check_count
from proxymix.characteristic._directions import (
    find_worst_directions,
    make_training_directions,
    sample_frequencies,
)
from proxymix.characteristic._distance import Distance, kolmogorov_bounds
from proxymix.characteristic._growth import grow_to_count, grow_to_tolerance
from proxymix.characteristic._projections import ProjectedCDFs, tabulate_projections
from proxymix.characteristic._result import (
    GAP_FRACTION,
    CharacteristicFit,
    diagnose_distance,
    emit_warnings,
)
from proxymix.characteristic._source import CharacteristicFunction, check_source
from proxymix.characteristic._standardization import StandardizedCF, standardize_cf

DEFAULT_TOL = 0.001
PROBE_RADII = np.geomspace(0.03, 30, 1024)
"""The range of frequencies over which a standardized characteristic function decays."""

_MIN_TOL, _MAX_TOL = 1e-4, 0.1  # the minimum is near the finest gap of `kolmogorov_bounds`
# Limits on the cost; a least-squares step is cubic in the number of parameters. Empirical.
_MAX_COMPONENT_DIM, _MAX_SOURCE_DIM = 12, 100
_MAX_COMPONENTS, _MAX_PARAMETERS = 200, 3000
_MAX_AUTO_COMPONENTS, _MAX_AUTO_PARAMETERS = 60, 700  # if `n_components` is None
# Empirical; check changes with benchmarks/characteristic.py.
_MAX_REFITS, _RANDOM_VALIDATION_DIRECTIONS = 4, 8
_MAX_ASYMMETRY = 1e-3  # of φ between directions, in an elliptical distribution; empirical


def fit_characteristic(
    source: CharacteristicFunction,
    n_components: int | None = None,
    *,
    tol: float = DEFAULT_TOL,
    rng: Seed | None = None,
) -> CharacteristicFit:
    """Fit a mixture to the CDFs of many projections, which determine a distribution (Cramér-Wold).

    Args:
        source: The distribution, in at most 12 dimensions.
        n_components: The component count; at most 200, and 3,000 parameters. With None, the
            mixture grows until it meets `tol`.
        tol: The target Kolmogorov distance, from 0.0001 to 0.1. The tail quantiles must have a
            relative error below 10 `tol`.
        rng: A seed or generator for the directions and the candidate components.

    Returns:
        The mixture, and bounds on its distance from `source`.

    Raises:
        ValueError: If the dimension, `n_components` or `tol` is out of range.
        TargetError: If `source` returns invalid values, or is concentrated on a point or plane.
    """
    check_fit_arguments(source, n_components, tol, source.dim)
    generator = np.random.default_rng(rng)
    cf = standardize_cf(source, source.dim)
    projections = tabulate_projections(cf, make_training_directions(cf, generator), tol)
    g = fit_projections(projections, n_components, generator)
    if n_components is None and source.dim > 1:
        g = _refit_worst_directions(g, cf, projections, tol, generator)
    return _validate_fit(source, cf, g, tol if n_components is None else None, [], generator)


def fit_elliptical(
    source: CharacteristicFunction,
    n_components: int | None = None,
    *,
    tol: float = DEFAULT_TOL,
    rng: Seed | None = None,
) -> CharacteristicFit:
    """Fit Σ wₖ N(μ, sₖ² S) to a normal scale mixture, φ(t) = exp(i tᵀμ) ρ(tᵀS t).

    Examples are the Cauchy, Student, Laplace and symmetric stable distributions. One projection
    determines the scales sₖ. A source that is not elliptical gives a `FitWarning`.

    Args:
        source: The distribution, in at most 100 dimensions.
        n_components: The component count, at most 200. With None, it grows until `tol` is met.
        tol: The target Kolmogorov distance, from 0.0001 to 0.1.
        rng: A seed or generator for the directions and the candidate components.

    Returns:
        The mixture, and bounds on its distance from `source`.

    Raises:
        ValueError: If the dimension, `n_components` or `tol` is out of range.
        TargetError: If `source` returns invalid values, or is concentrated on a point or plane.

    >>> cauchy = CharacteristicFunction(lambda t: np.exp(-np.linalg.norm(t, axis=1)), dim=1)
    >>> round(float(fit_elliptical(cauchy, rng=0).mixture.quantile(0.75)), 2)
    1.0
    """
    check_fit_arguments(source, n_components, tol, 1)
    generator, dim = np.random.default_rng(rng), source.dim
    cf = standardize_cf(source, dim)
    projections = tabulate_projections(cf, np.eye(dim)[:1], tol)
    univariate = replace(projections, directions=np.ones((1, 1)), centred=True)
    scales = fit_projections(univariate, n_components, generator)
    g = Components(scales.weights, np.zeros((scales.size, dim)), scales.factors * np.eye(dim))

    frequencies = sample_frequencies(dim, PROBE_RADII, generator)
    on_axis = cf(PROBE_RADII[:, None] * np.eye(dim)[0]).real
    messages = []
    if (asymmetry := np.abs(cf(frequencies) - on_axis).max()) > _MAX_ASYMMETRY:
        messages.append(
            f"`source` is not elliptical: its standardized φ differs by {asymmetry:.2g} between "
            "directions. Use `pxm.fit`."
        )
    return _validate_fit(source, cf, g, tol if n_components is None else None, messages, generator)


def check_fit_arguments(
    source: CharacteristicFunction, n_components: int | None, tol: float, component_dim: int
) -> None:
    """Validate the arguments of a fit whose components have `component_dim` dimensions."""
    check_source(source)
    if component_dim > _MAX_COMPONENT_DIM or source.dim > _MAX_SOURCE_DIM:
        raise ValueError(
            f"`source` has {source.dim} dimensions. The limit is {_MAX_COMPONENT_DIM}, or "
            f"{_MAX_SOURCE_DIM} for `fit_elliptical` and `fit_sources` in proxymix.characteristic. "
            "Otherwise, fit a projection."
        )
    if not _MIN_TOL <= tol <= _MAX_TOL:
        raise ValueError(f"`tol` must be between {_MIN_TOL} and {_MAX_TOL}; got {tol!r}.")
    limit = min(_MAX_PARAMETERS // count_component_parameters(component_dim), _MAX_COMPONENTS)
    if n_components is not None and check_count(n_components, 1, "n_components") > limit:
        raise ValueError(f"`n_components` is {n_components}; here the limit is {limit}.")


@use_thread_pool()
def fit_projections(
    projections: ProjectedCDFs, n_components: int | None, rng: np.random.Generator
) -> Components:
    """Fit `n_components` components or, with None, as many as the tolerances require."""
    if n_components is not None:
        return grow_to_count(projections, n_components, rng)
    return grow_to_tolerance(projections, _get_max_auto_count(projections.directions.shape[1]), rng)


def _get_max_auto_count(dim: int) -> int:
    return min(_MAX_AUTO_COMPONENTS, _MAX_AUTO_PARAMETERS // count_component_parameters(dim))


@use_thread_pool()
def _refit_worst_directions(
    g: Components,
    cf: StandardizedCF,
    projections: ProjectedCDFs,
    tol: float,
    rng: np.random.Generator,
) -> Components:
    """Add the directions of largest error to the training set, until they are within `tol`."""
    max_components = _get_max_auto_count(g.dim)
    for _ in range(_MAX_REFITS):
        if g.size == max_components:
            break
        worst = tabulate_projections(cf, find_worst_directions(cf, g, rng), tol)
        if np.abs(g.weights @ worst.compute_component_residuals(g)).max() <= 1:
            break
        projections = projections.concatenate(worst)
        g = grow_to_tolerance(projections, max_components, rng, start=g)
    return g


def _validate_fit(
    source: CharacteristicFunction,
    cf: StandardizedCF,
    g: Components,
    tol: float | None,
    messages: list[str],
    rng: np.random.Generator,
) -> CharacteristicFit:
    """Measure the standardized fit `g` along held-out directions, and check `tol` if given."""
    components, dim = cf.to_original_mixture(g), source.dim
    mixture = GaussianMixture.from_components(components)
    directions = list(np.eye(dim))
    if dim > 1:
        random = rng.normal(size=(_RANDOM_VALIDATION_DIRECTIONS, dim))
        directions += map(cf.to_original_frequencies, [*random, *find_worst_directions(cf, g, rng)])
    gap = GAP_FRACTION * (tol or DEFAULT_TOL)
    distances = [kolmogorov_bounds(source, mixture, a, gap=gap) for a in directions]
    distance = Distance(*np.max([astuple(each) for each in distances], axis=0).tolist())
    messages = messages or (diagnose_distance(distance, tol) if tol else [])
    mixture = GaussianMixture.from_components(components, source.names, emit_warnings(messages))
    return CharacteristicFit(mixture, distance, tuple(messages))
