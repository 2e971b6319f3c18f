"""Intervals for any function of a mixture, by the Bayesian bootstrap (Rubin, 1981)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._em.bootstrap import draw_bootstrap_weights
from proxymix._em.data import Dataset
from proxymix._em.missing_information import MissingInformation
from proxymix._em.model import Covariance, CovarianceModel
from proxymix._em.model_selection import ROUGH_TOL
from proxymix._em.point_masses import find_point_masses, limit_point_masses
from proxymix._em.resolution import compute_ridge
from proxymix._em.solver import run_em
from proxymix._mixture import GaussianMixture
from proxymix._mixture.mixture import require_mixture
from proxymix._sample_fit.data import make_dataset, read_table, read_weights
from proxymix._sample_fit.fit import check_covariance
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import as_finite_array, check_count, check_level
from proxymix._validation.frames import align_rows, get_row_index

# Total log-likelihood that a replicate may leave ungained. Empirical, from interval widths.
_DENSITY_TOL, _PARAMETER_TOL = 1e-2, 1e-4
_MAX_FAILED_FRACTION = 0.05  # One tail of a 90% interval.
_MIN_PROBABILITY = 1e-3  # Empirical.
_MAX_REPLICATES = 1_000_000


@dataclass(frozen=True, eq=False)
class Interval:
    """A function's `value` at the fitted mixture, and its percentile interval at `level`."""

    value: Floats
    low: Floats
    high: Floats
    level: float


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """A fitted `mixture`, and `replicates` that differ from it by sampling error."""

    mixture: GaussianMixture
    replicates: tuple[GaussianMixture, ...]

    def __repr__(self) -> str:
        return f"Ensemble({len(self.replicates)} replicates of {self.mixture})"

    def interval(
        self,
        function: Callable[[GaussianMixture], ArrayLike],
        level: float = 0.9,
        *,
        probability: bool = False,
    ) -> Interval:
        """Compute a percentile interval. It covers sampling error, and not model error.

        Args:
            function: Maps a mixture to a number or an array.
            level: The interval's probability, between 0 and 1.
            probability: Whether the values are probabilities. One within 0.001 of 0 or 1 then
                gives a `FitWarning`, because model error dominates in the far tails.

        Returns:
            The value and the limits, each with the shape of the result of `function`.

        Raises:
            ValueError: If `level` is out of range, or a value of `function` is not finite.
        """
        check_level(level)
        mixtures = (self.mixture, *self.replicates)
        values = as_finite_array([np.asarray(function(g)) for g in mixtures], "function(mixture)")
        if probability and (np.minimum(values[0], 1 - values[0]) < _MIN_PROBABILITY).any():
            warn(
                f"A probability within {_MIN_PROBABILITY} of 0 or 1 depends on the mixture's "
                "Gaussian tails, and may be far outside its interval; count draws instead.",
                FitWarning,
            )
        low, high = np.quantile(values[1:], [(1 - level) / 2, (1 + level) / 2], axis=0)
        return Interval(values[0], low, high, level)


def bootstrap(
    mixture: GaussianMixture,
    samples: Any,
    weights: ArrayLike | None = None,
    *,
    covariance: Covariance = "full",
    n_replicates: int = 200,
    rng: Seed | None = None,
) -> Ensemble:
    """Refit `mixture` many times, with each observation's weight multiplied by an Exp(1) variate.

    Args:
        mixture: The fit to `samples`.
        samples: (n, dim), an array or a data frame. The rows must be independent, so thin a
            Markov chain first.
        weights: (n,), as passed to `fit`.
        covariance: As passed to `fit`.
        n_replicates: The number of refits, from 2 to 1,000,000.
        rng: Seeds the weights.

    Returns:
        The refits. There is a `FitWarning` if over 5% fail, or if `mixture` is not the fit to
        these `samples`, `weights` and `covariance`.

    Raises:
        ValueError: If the columns of `samples` are not those of `mixture`, or as for `fit`.
    """
    require_mixture(mixture, "mixture")
    n_replicates = check_count(n_replicates, 2, "n_replicates", _MAX_REPLICATES)
    data, generator = _read_fitted_data(mixture, samples, weights), np.random.default_rng(rng)
    form, ridge = check_covariance(covariance, data.dim), compute_ridge(data.x)
    model = CovarianceModel(form, ridge, point_masses=limit_point_masses(find_point_masses(data)))
    # A target's proxy is not a fit to its draws, and only its density has a meaning.
    is_proxy = mixture.quality is not None and mixture.quality.regime == "target"
    if not is_proxy:
        _warn_if_not_fitted(mixture, data, model)
    # Replicates that stop early stay near the fit, and make the intervals too narrow.
    tol = _DENSITY_TOL if is_proxy else _PARAMETER_TOL
    if data.incomplete_fraction:
        information = MissingInformation.from_fit(
            mixture.components, data, np.random.default_rng(0)
        )
        tol /= information.estimate_time_constant()
    replicates, n_failed = [], 0
    for _ in range(n_replicates):
        reweighted = type(data)(data.x, draw_bootstrap_weights(data, 1, generator)[0])
        result = run_em(mixture.components, reweighted, model, tol / data.total_weight)
        if not result.converged or model.find_collapsed(result.components, data.total_weight).any():
            n_failed += 1
        replicates.append(
            GaussianMixture.from_components(result.components.unpack(), mixture.names)
        )
    if n_failed > _MAX_FAILED_FRACTION * n_replicates:
        warn(
            f"{n_failed} of {n_replicates} replicates collapsed or did not converge, so the "
            "intervals are unreliable; use fewer components, or drop columns that are mostly "
            "missing.",
            FitWarning,
        )
    return Ensemble(mixture, tuple(replicates))


def _read_fitted_data(mixture: GaussianMixture, samples: Any, weights: ArrayLike | None) -> Dataset:
    """Return the columns of `samples` that `mixture` describes, in its order."""
    x, names = read_table(samples)
    if names and mixture.names and set(mixture.names) <= set(names):
        x = x[:, [names.index(name) for name in mixture.names]]
    elif x.shape[1] != mixture.dim or (names and mixture.names):
        raise ValueError(
            f"`samples` has the columns {names or x.shape[1]}, and the mixture "
            f"{mixture.names or mixture.dim}; pass the samples that it was fitted to."
        )
    weights = align_rows(weights, get_row_index(samples), "weights")
    return make_dataset(x, read_weights(weights, len(x)), mixture.names)


def _warn_if_not_fitted(mixture: GaussianMixture, data: Dataset, model: CovarianceModel) -> None:
    """Warn if a step of EM changes the log-likelihood by more than sampling error would."""
    before, after = run_em(mixture.components, data, model, 0.0, 2, accelerate=False).lower_bounds
    limit = max(model.count_parameters(mixture.n_components), ROUGH_TOL * data.total_weight)
    if abs(after - before) > limit:
        warn(
            f"`mixture` is not the fit to `samples` with covariance={model.covariance!r}: a step "
            f"of EM changes its log-likelihood by {after - before:.3g}, so the intervals describe "
            "another mixture. Pass the `samples`, `weights` and `covariance` of the fit.",
            FitWarning,
        )
