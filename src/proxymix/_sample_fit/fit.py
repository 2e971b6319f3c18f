"""The maximum-likelihood fit of a mixture to samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._em.annealing import init_by_annealing
from proxymix._em.data import Dataset
from proxymix._em.fit import fit_dataset
from proxymix._em.initialization import init_by_kmeans
from proxymix._em.model import Covariance, CovarianceModel
from proxymix._em.model_selection import MAX_COMPONENTS
from proxymix._em.point_masses import PointMass, find_point_masses, limit_point_masses
from proxymix._em.resolution import compute_ridge
from proxymix._em.solver import EMResult
from proxymix._mixture import GaussianMixture, Quality
from proxymix._sample_fit.data import count_distinct_rows, read_dataset
from proxymix._sample_fit.diagnostics import diagnose_components
from proxymix._sample_fit.result import SampleFit
from proxymix._transformed.sample_fit import copy_rows
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Seed
from proxymix._validation.arrays import Names, check_count
from proxymix._validation.frames import align_rows, get_row_index

_COVARIANCE_FORMS = ("full", "diag", "tied", "spherical")
MAX_GIVEN_COMPONENTS = 10_000
# Up to here, one more pass for the exact log-likelihood is cheap.
_MAX_RESCORED_ROWS, _MAX_RESCORED_SIZE = 10_000, 500_000


def fit_samples(
    samples: Any,
    n_components: int | None = None,
    *,
    weights: ArrayLike | None = None,
    covariance: Covariance = "full",
    anneal: bool = False,
    rng: Seed | None = None,
) -> SampleFit:
    """Fit a mixture to the rows of an array or a data frame, by maximum likelihood.

    Args:
        samples: (n, dim), or (n,) in one dimension. NaN marks a value missing at random.
        n_components: The number of components, at most 10,000. None selects it by BIC.
        weights: (n,). Integers are counts of repeated rows. Other weights are relative, and the
            number of rows is their effective sample size.
        covariance: "full", "diag", "tied", "spherical", or a rank q for W Wᵀ + σ² I. The last
            two compare columns with each other, so they suit columns in one unit.
        anneal: Whether to try a start from deterministic annealing too.
        rng: Seeds the starts and the subsamples.

    Returns:
        The mixture and its diagnostics. Each of its `doubts` is also issued as a `FitWarning`.

    Raises:
        ValueError: If `samples` has infinite or non-numeric values, over 2,000 columns or fewer
            distinct rows than `n_components`, or if another argument is invalid.
    """
    data, names = read_dataset(samples, weights)
    size, form = check_n_components(n_components, data), check_covariance(covariance, data.dim)
    point_masses = () if size == 1 else find_point_masses(data)
    ridge = compute_ridge(data.x)
    model = CovarianceModel(form, ridge, point_masses=limit_point_masses(point_masses))
    initializer = init_by_annealing if anneal else init_by_kmeans
    result, bics = fit_dataset(data, size, model, np.random.default_rng(rng), initializer)
    fit = make_sample_fit(result, data, model, names, bics, "samples", point_masses)
    if weights is None:
        return fit
    return replace(fit, weighted=True, _row_weights=_copy_weights(weights, get_row_index(samples)))


def _copy_weights(weights: ArrayLike, index: Any) -> Any:
    """Return a copy of `weights` in the order of the rows; a series if they have an `index`."""
    values = np.array(align_rows(weights, index, "weights"), dtype=float).ravel()
    if index is None:
        return values
    import pandas as pd

    return pd.Series(values, index)


def check_n_components(n_components: object, data: Dataset) -> int | None:
    """Return `n_components` if it is None, or a count that the distinct rows allow."""
    if n_components is None:
        return None
    size = check_count(n_components, 1, "n_components", MAX_GIVEN_COMPONENTS)
    if (n_distinct := count_distinct_rows(data, size)) < size:
        raise ValueError(
            f"`n_components` is {size}, but `samples` has only {n_distinct} distinct rows; "
            "pass a smaller number, or None."
        )
    return size


def check_covariance(covariance: Covariance, dim: int) -> Covariance:
    """Return `covariance` if it is a named form, or a rank from 1 to `dim` − 1."""
    if isinstance(covariance, str) and covariance in _COVARIANCE_FORMS:
        return covariance
    is_integer = isinstance(covariance, int | np.integer) and not isinstance(covariance, bool)
    if is_integer and 1 <= int(covariance) < dim:
        return int(covariance)
    raise ValueError(
        f"`covariance` must be one of {_COVARIANCE_FORMS}, or a rank of at least 1 and below the "
        f"dimension, {dim}; got {covariance!r}."
    )


def make_sample_fit(
    result: EMResult,
    data: Dataset,
    model: CovarianceModel,
    names: Names,
    bics: dict[int, float],
    regime: str,
    point_masses: tuple[PointMass, ...] = (),
) -> SampleFit:
    """Return the public result, and issue a `FitWarning` for each of its `doubts`."""
    g, log_likelihood, entropy = (
        model.pack(result.components),
        result.log_likelihood,
        result.entropy,
    )
    is_small = len(data) <= _MAX_RESCORED_ROWS and data.x.size <= _MAX_RESCORED_SIZE
    if is_small and (entropy > 1e-6 or data.incomplete_fraction):
        statistics, entropy = data.run_e_step(g)
        log_likelihood = statistics.log_likelihood
    messages = [] if result.converged else ["EM did not converge; try a smaller `n_components`."]
    messages += diagnose_components(g, data, model, point_masses, names)
    if bics and g.size == MAX_COMPONENTS:
        messages.append(f"BIC selection stops at {MAX_COMPONENTS}; pass `n_components` for more.")
    for message in messages:
        warn(message, FitWarning)
    quality = Quality(regime, result.converged, bool(messages), ess=data.total_weight)
    return SampleFit(
        mixture=GaussianMixture.from_components(result.components, names, quality).canonical(),
        converged=result.converged,
        doubts=tuple(messages),
        covariance=model.covariance,
        n=data.total_weight,
        n_parameters=model.count_parameters(g.size),
        log_likelihood=log_likelihood,
        entropy=entropy,
        sizes=tuple(sorted(bics.items())),
        _rows=copy_rows(data),
    )
