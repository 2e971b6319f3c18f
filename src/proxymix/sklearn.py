"""A drop-in replacement for scikit-learn's `GaussianMixture`, and an imputer for its pipelines."""

# ruff: noqa: E402

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proxymix import _mixture
from proxymix._em.data import Dataset
from proxymix._em.fit import fit_dataset
from proxymix._em.initialization import (
    init_by_kmeans,
    init_from_responsibilities,
    select_kmeans_plusplus,
    standardize_columns,
)
from proxymix._em.missing import IncompleteDataset
from proxymix._em.model import CovarianceModel
from proxymix._em.point_masses import find_point_masses, limit_point_masses
from proxymix._em.resolution import compute_ridge
from proxymix._em.solver import EMResult, compute_tolerance, run_em
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._sample_fit.data import count_distinct_rows, make_dataset, merge_repeats, read_weights
from proxymix._sample_fit.diagnostics import diagnose_components
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.optional import import_optional
from proxymix._utils.threads import use_thread_pool
from proxymix._utils.types import Floats, Ints
from proxymix._validation.arrays import check_names
from proxymix.imputation._diagnostics import check_n_components, diagnose_fit
from proxymix.imputation._fitting import fit_incomplete

import_optional("sklearn", "sklearn")

from sklearn import mixture as sklearn_mixture
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

__all__ = ["GaussianMixture", "MixtureImputer"]

_FLOAT_DTYPES = [np.float64, np.float32]
_IMPUTER_INPUT = {"dtype": _FLOAT_DTYPES, "ensure_all_finite": "allow-nan"}


class _ConvergenceWarning(FitWarning, ConvergenceWarning):  # type: ignore[misc]
    """A warning that the filters of either library catch."""


class GaussianMixture(sklearn_mixture.GaussianMixture):  # type: ignore[misc]
    """Has the parameters, attributes and methods of `sklearn.mixture.GaussianMixture`.

    `fit` also takes `sample_weight`, and `mixture_` is the fit as a proxymix mixture. `reg_covar`
    is None by default, which guards against collapse without depending on the data's units.
    """

    _parameter_constraints = {  # noqa: RUF012
        **sklearn_mixture.GaussianMixture._parameter_constraints,
        "reg_covar": [*sklearn_mixture.GaussianMixture._parameter_constraints["reg_covar"], None],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | None = None,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        super().__init__(
            n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weights_init=weights_init,
            means_init=means_init,
            precisions_init=precisions_init,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture, and return the estimator.

        Args:
            X: (n_samples, n_features).
            y: Not used.
            sample_weight: (n_samples,), as the `weights` of `proxymix.fit`, but by position.

        Raises:
            ValueError: For the input that scikit-learn rejects, and for invalid weights.
        """
        self._validate_params()
        x = validate_data(self, X, dtype=_FLOAT_DTYPES, ensure_min_samples=2)
        if len(x) < self.n_components:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {self.n_components}, "
                f"n_samples = {len(x)}"
            )
        self._check_parameters(x, xp=np)
        data = merge_repeats(make_dataset(x, read_weights(sample_weight, len(x), "sample_weight")))
        point_masses = () if self.reg_covar or self.n_components == 1 else find_point_masses(data)
        model = CovarianceModel(
            self.covariance_type,
            np.full(data.dim, float(self.reg_covar)) if self.reg_covar else compute_ridge(data.x),
            deliberate=bool(self.reg_covar),
            point_masses=limit_point_masses(point_masses),
        )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31, size=4))
        if self.warm_start and hasattr(self, "converged_"):
            best = self._continue_em(data, model)
        else:
            runs = (self._run_init(i, data, model, rng) for i in range(self.n_init))
            best = max(runs, key=lambda run: _score_run(run, data, model))
        self._set_attributes(best, data.total_weight, x.dtype)
        if not best.converged and self.max_iter:
            warn("EM did not converge; raise `max_iter` or `tol`.", _ConvergenceWarning)
        flagged = not best.converged
        for message in diagnose_components(best.components, data, model, point_masses, self._names):
            warn(message, FitWarning)
            flagged = True
        self._quality = _mixture.Quality("samples", self.converged_, flagged, ess=data.total_weight)
        return self

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Ints:
        """Call `fit`, and return the most probable component (n_samples,) of each row."""
        return self.fit(X, y, sample_weight).predict(X)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the log-density (n_samples,) at each row of `X`."""
        x = self._check_input(X)
        return self._get_components().logpdf(x).astype(np.result_type(x, self.means_), copy=False)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-density of the rows of `X`, weighted by `sample_weight`."""
        log_densities = self.score_samples(X).astype(float, copy=False)
        weights = read_weights(sample_weight, len(log_densities), "sample_weight")
        return float(np.average(log_densities, weights=weights))

    def predict(self, X: ArrayLike) -> Ints:
        """Return the most probable component (n_samples,) of each row of `X`."""
        x = self._check_input(X)
        return np.asarray(self._get_components().log_terms(x).argmax(axis=0))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the responsibilities (n_samples, n_components) for the rows of `X`."""
        x = self._check_input(X)
        responsibilities = normalize_log_weights(self._get_components().log_terms(x))
        return np.ascontiguousarray(responsibilities.T, np.result_type(x, self.means_))

    @property
    def mixture_(self) -> _mixture.GaussianMixture:
        """The fit, for conditioning and the other operators."""
        check_is_fitted(self)
        g = self._get_components()
        weights = g.weights / g.weights.sum()  # In single precision they do not quite sum to one.
        quality = getattr(self, "_quality", None)  # Absent if the user assigned the attributes.
        return _mixture.GaussianMixture.from_components(
            replace(g, weights=weights).unpack(), self._names, quality
        )

    @property
    def _names(self) -> tuple[str, ...] | None:
        return tuple(getattr(self, "feature_names_in_", ())) or None

    def _check_input(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=_FLOAT_DTYPES, reset=False))

    def _continue_em(self, data: Dataset, model: CovarianceModel) -> EMResult:
        """Run plain EM from the current fit, whose lower bound enters the stopping rule."""
        start, bounds = self._get_components(), (self.lower_bound_ * data.total_weight,)
        result = run_em(
            start, data, model, self.tol, self.max_iter, accelerate=False, lower_bounds=bounds
        )
        return replace(result, lower_bounds=result.lower_bounds[1:])

    def _run_init(
        self, index: int, data: Dataset, model: CovarianceModel, rng: np.random.Generator
    ) -> EMResult:
        """Run the search of `proxymix.fit`, or plain EM if the parameters specify a start."""
        initial = self.weights_init, self.means_init, self.precisions_init
        if self.max_iter and self.init_params == "kmeans" and all(v is None for v in initial):
            result = self._run_search(data, model, rng)
        else:
            start = self._make_start(data, model, rng)
            result = run_em(start, data, model, self.tol, self.max_iter, accelerate=False)
        if self.verbose:
            print(
                f"Initialization {index} {'converged' if result.converged else 'did not converge'}."
            )
            bounds = np.divide(result.lower_bounds, data.total_weight)
            for i in range(self.verbose_interval, len(bounds) + 1, self.verbose_interval):
                print(f"  Iteration {i}\t lower bound {bounds[i - 1]:.5f}")
        return result

    def _run_search(
        self, data: Dataset, model: CovarianceModel, rng: np.random.Generator
    ) -> EMResult:
        """If there are more components than distinct rows, some are copies that share a weight."""
        size = count_distinct_rows(data, self.n_components)
        result, _ = fit_dataset(data, size, model, rng, max_iter=self.max_iter)
        if self.tol < compute_tolerance(data, model, size):
            result = run_em(result.components, data, model, self.tol, self.max_iter)
        meets_tol = (np.abs(np.diff(result.lower_bounds[-2:])) < self.tol * data.total_weight).any()
        g, copies = model.pack(result.components), np.arange(self.n_components) % size
        g = Components(g.weights / np.bincount(copies), g.means, g.factors).take(copies)
        return replace(result, components=g, converged=result.converged or bool(meets_tol))

    def _make_start(
        self, data: Dataset, model: CovarianceModel, rng: np.random.Generator
    ) -> Components:
        data = Dataset(np.asarray(data.x, float), data.weights)
        g = _draw_start(self.init_params, data, self.n_components, model, rng)
        weights = g.weights if self.weights_init is None else np.asarray(self.weights_init, float)
        means = g.means if self.means_init is None else np.asarray(self.means_init, float)
        covariances = g.covariances
        if self.precisions_init is not None:
            precisions = self._unpack_matrices(self.precisions_init, *means.shape)
            covariances = Components.from_covariances(weights, means, precisions).precisions
        return Components.from_covariances(weights, means, covariances)

    def _set_attributes(self, result: EMResult, n: float, dtype: np.dtype[Any]) -> None:
        g = result.components
        precision_factors = g.inverse_factors if g.is_packed else g.inverse_factors.mT
        self.weights_, self.means_ = g.weights.astype(dtype), g.means.astype(dtype)
        self.covariances_, self.precisions_, self.precisions_cholesky_ = (
            np.array(self._pack_matrices(matrices), dtype, order="C")
            for matrices in (g.covariances, g.precisions, precision_factors)
        )
        self.converged_, self.n_iter_ = bool(result.converged), len(result.lower_bounds)
        self.lower_bounds_ = [bound / n for bound in result.lower_bounds]
        self.lower_bound_ = self.lower_bounds_[-1] if result.lower_bounds else -np.inf

    def _get_components(self) -> Components:
        """Use the attributes that scikit-learn reads, so that assigning them takes effect."""
        weights, means = np.asarray(self.weights_, float), np.asarray(self.means_, float)
        precision_factors = self._unpack_matrices(self.precisions_cholesky_, *means.shape)
        if linalg.is_packed(precision_factors):
            return Components(weights, means, 1 / np.abs(precision_factors))
        if np.tril(precision_factors, -1).any():
            factors = linalg.triangularise(np.asarray(np.linalg.inv(precision_factors), float).mT)
            return Components(weights, means, factors)
        inverses = np.ascontiguousarray(precision_factors.mT)
        factors = linalg.invert_lower(inverses)
        return Components(weights, means, factors).with_cached(inverse_factors=inverses)

    def _pack_matrices(self, matrices: Floats) -> Floats:
        """Convert `matrices` (k, d, d) to the shape that `covariance_type` gives them."""
        forms = {
            "tied": matrices[0],
            "diag": linalg.diagonal(matrices),
            "spherical": matrices[:, 0, 0],
        }
        return np.asarray(forms.get(self.covariance_type, matrices))

    def _unpack_matrices(self, packed: NDArray[Any], size: int, dim: int) -> Floats:
        n_rows = dim
        if self.covariance_type in ("diag", "spherical"):
            packed, n_rows = np.reshape(packed, (size, 1, -1)), 1
        return np.array(np.broadcast_to(packed, (size, n_rows, dim)), dtype=np.float64)


def _score_run(
    result: EMResult, data: Dataset, model: CovarianceModel
) -> tuple[int, tuple[float, ...]]:
    """Rank by few collapsed components, then by the last bound; `max_iter=0` leaves none."""
    collapsed = model.find_collapsed(result.components, data.total_weight)
    return -int(collapsed.sum()), result.lower_bounds[-1:]


def _draw_start(
    init_params: str, data: Dataset, size: int, model: CovarianceModel, rng: np.random.Generator
) -> Components:
    """Draw a start by the method that scikit-learn's `init_params` names."""
    if init_params == "kmeans":
        return init_by_kmeans(data, size, model, 1, rng)[0]
    uniform = rng.random((1, size, len(data)))
    (g,) = init_from_responsibilities(data.x, uniform / uniform.sum(axis=1) * data.counts, model)
    if init_params == "random":
        return g
    if init_params == "k-means++":
        (index,) = select_kmeans_plusplus(standardize_columns(data.x), data.counts, size, 1, rng)
    else:
        weights = data.counts / data.total_weight
        index = rng.choice(len(data), size, replace=size > len(data), p=weights)
    return Components(g.weights, data.x[index], g.factors / size)


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Replaces each NaN by its conditional mean under a fitted Gaussian mixture.

    Means suit prediction. They understate the variance, so for inference use `proxymix.impute`.

    Args:
        n_components: The number of components. None selects it by BIC.
        random_state: Seeds the fit.

    Attributes:
        mixture_: The fitted mixture.
    """

    def __init__(self, n_components: int | None = None, *, random_state: Any = None) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @use_thread_pool()
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the mixture to rows (n, d) whose values are missing at random. `y` is not used."""
        x = validate_data(self, X, ensure_min_samples=2, **_IMPUTER_INPUT).astype(float)
        names = check_names(getattr(self, "feature_names_in_", None), x.shape[1])
        labels = names or range(x.shape[1])
        size = check_n_components(self.n_components, x, labels, "X")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        fitted = fit_incomplete(IncompleteDataset(x), size, rng)
        g, converged = fitted.em_result.components, fitted.em_result.converged
        messages = list(diagnose_fit(fitted, converged, labels))
        for message in messages:
            warn(message, FitWarning)
        quality = _mixture.Quality(
            "samples", converged, bool(messages), ess=fitted.data.total_weight
        )
        self.mixture_ = _mixture.GaussianMixture.from_components(g, names, quality).canonical()
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return an imputed copy (n, d) of `X`. Any column may have missing values."""
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, **_IMPUTER_INPUT)
        imputed = IncompleteDataset(x.astype(float)).impute_means(self.mixture_.components)
        return imputed.astype(x.dtype, copy=False)
