"""Multiple imputation: m completed tables, each drawn from its own bootstrap refit."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from proxymix._em.missing import IncompleteDataset
from proxymix._mixture import GaussianMixture, Quality
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.threads import use_thread_pool
from proxymix._utils.types import Seed
from proxymix._validation.arrays import check_count
from proxymix.imputation._diagnostics import (
    check_n_components,
    diagnose_censored_atoms,
    diagnose_fit,
    diagnose_slope,
    diagnose_table,
    review_inferred_bounds,
)
from proxymix.imputation._mapped_fit import SourceTable
from proxymix.imputation._mechanisms import Censored, Mechanism, NotAtRandom
from proxymix.imputation._model_selection import select_model
from proxymix.imputation._pooling import Pooled, pool
from proxymix.imputation._sampling import draw_missing_values
from proxymix.imputation._selection_data import SelectedDataset
from proxymix.imputation._support import Bounds, Support, find_supports
from proxymix.imputation._tables import Table

if TYPE_CHECKING:
    import pandas as pd

type Analysis = Callable[[Any], tuple[Any, Any]]

_MAX_COMPLETIONS = 10_000  # a hundred times what analyses commonly use
_MAX_COMPLETED_VALUES = 2 * 10**9  # 16 GB of float64


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """The result of `impute`.

    Attributes:
        completions: m copies of the data, with the missing values imputed.
        transformed_mixture: The imputation model: a mixture behind one monotone map per column.
        mechanism: The missingness mechanism of one column, or None if all are missing at random.
        log_likelihood: That of the observed values and, under a mechanism, of which are missing.
        converged: Whether the fit and all its bootstrap replicates converged.
        doubts: The messages of the warnings that `impute` gave.
    """

    completions: tuple[Any, ...]
    transformed_mixture: TransformedMixture
    mechanism: Mechanism | None
    log_likelihood: float
    converged: bool
    doubts: tuple[str, ...]
    _table: Table
    _source: SourceTable
    _n_components: int | None

    @cached_property
    def mixture(self) -> GaussianMixture:
        """A plain mixture in the data's coordinates. If the model has maps, it is fitted on use."""
        model, source = self.transformed_mixture, self._source
        if model.maps == source.identity_maps:
            return model.latent
        fit = source.fit(
            source.identity_maps, self._n_components, np.random.default_rng(source.seed)
        )
        return GaussianMixture.from_components(
            fit.components, model.names, model.quality
        ).canonical()

    def __repr__(self) -> str:
        n_missing, size = self._table.is_missing.sum(), self.transformed_mixture.n_components
        return (
            f"Imputation({len(self.completions)} completions of {n_missing:,} values, "
            f"{self.mechanism or 'missing at random'}, n_components={size})"
        )

    def pool(self, analysis: Analysis, *, df: float = math.inf, level: float = 0.95) -> Pooled:
        """Run `analysis` on every completed table, and combine the results by Rubin's rules.

        Args:
            analysis: Takes a table. Returns an estimate and its variance, or estimates (p,) and
                their variances (p,) or covariance (p, p).
            df: The degrees of freedom of `analysis` on a complete table.
            level: The confidence level.

        Returns:
            The pooled estimates, with standard errors and confidence intervals.

        Raises:
            TypeError: If `analysis` does not return a pair.
            ValueError: As in `proxymix.imputation.pool`.
        """
        results = [analysis(table) for table in self.completions]
        if not all(isinstance(result, tuple) and len(result) == 2 for result in results):
            raise TypeError("`analysis` must return a tuple: (estimate, squared standard error).")
        estimates, variances = zip(*results, strict=True)
        return pool(estimates, variances, df=df, level=level)

    def mean(self, column: Hashable, *, level: float = 0.95) -> Pooled:
        """Return the pooled mean of `column`, with a confidence interval at `level`.

        Raises:
            ValueError: If the data have no such column.
        """
        index, n = self._table.get_column_index(column), len(self._table.x)

        def estimate_mean(table: Any) -> tuple[float, float]:
            values = self._table.read_column(table, index)
            return values.mean(), values.var(ddof=1) / n

        return self.pool(estimate_mean, df=n - 1, level=level)

    def stacked(self) -> "pd.DataFrame":
        """Return the data and the completions as one frame, in the long format of R's mice.

        The index levels are `.imp` (0 for the data, then 1 to m) and `.id` (the row index).
        """
        import pandas as pd

        source = self._table.source
        tables = [self._table.x if isinstance(source, np.ndarray) else source, *self.completions]
        frames = [pd.DataFrame(table).reset_index(drop=True) for table in tables]
        return pd.concat(frames, keys=range(len(frames)), names=[".imp", ".id"])


@use_thread_pool()
def impute(
    data: Any,
    m: int = 20,
    *,
    mechanism: Mechanism | None = None,
    bounds: Bounds | None = None,
    n_components: int | None = None,
    rng: Seed | None = None,
) -> Imputation:
    """Impute the missing values of a table m times, with draws from a fitted transformed mixture.

    Imputed values stay within each column's bounds, and are whole numbers if the observed ones are.
    Point masses, such as exact zeros, are reproduced. Columns with at most ten distinct values are
    imputed by predictive mean matching.

    Args:
        data: An array (n, d) or (n,), or a pandas frame or series, with at most 500 numeric
            columns. NaN, None, `pandas.NA` and masked entries are missing.
        m: The number of completed tables, from 2 to 10,000, with at most 2e9 values in all.
        mechanism: `Censored` or `NotAtRandom`, for one column. All other values are assumed
            missing at random.
        bounds: The range (low, high) of any columns, by label or index. The others keep the sign
            of their observed values, and stay in [0, 1] or [0, 100] if those fill that range.
        n_components: The number of components. None selects it by BIC.
        rng: A seed or generator for the fit and the draws.

    Returns:
        The completed tables, which have the type, labels and dtypes of `data`, and the fit.

    Raises:
        ValueError: If a column is not numeric or has too few observed values, if a size exceeds
            its limit, or if the data contradict `mechanism` or `bounds`.
    """
    m = check_count(m, 2, "m", _MAX_COMPLETIONS)
    table = Table.from_data(data)
    if m * table.x.size > _MAX_COMPLETED_VALUES:
        raise ValueError(
            f"`m` × rows × columns is {m * table.x.size:,}, and the limit is "
            f"{_MAX_COMPLETED_VALUES:,}; use a smaller `m` or fewer columns."
        )
    n_components = check_n_components(n_components, table.x, table.labels, "data")
    _check_mechanism(mechanism, table)
    supports = find_supports(table, mechanism, bounds)
    # Separate streams give every mechanism the same bootstrap weights from one seed.
    seeds = np.random.default_rng(rng).integers(2**63, size=3).tolist()
    fit_rng, bootstrap_rng, draw_rng = map(np.random.default_rng, seeds)
    source = SourceTable(_make_dataset(table, mechanism, supports), supports, seeds)
    best, replicates = select_model(source, n_components, m, fit_rng)
    draws, converged = draw_missing_values(replicates, bootstrap_rng, draw_rng)
    converged &= best.latent.em_result.converged
    messages = [
        *diagnose_table(table.x, table.labels),
        *diagnose_fit(best.latent, converged, table.labels),
        *diagnose_slope(best, table.labels),
        *diagnose_censored_atoms(best, table.labels),
    ]
    for j, label in enumerate(table.labels):
        maps = [fit.maps[j] for fit in replicates]
        support, contradictions = review_inferred_bounds(supports[j], maps, draws[j], label)
        draws[j] = support.confine(draws[j])
        messages += contradictions
    for message in messages:
        warn(message, FitWarning)
    quality = Quality("samples", converged, bool(messages), ess=source.data.total_weight)
    latent = GaussianMixture.from_components(best.components, table.names, quality).canonical()
    return Imputation(
        tuple(table.make_completion(values) for values in zip(*draws, strict=True)),
        TransformedMixture(latent, best.maps),
        mechanism,
        best.log_likelihood,
        converged,
        tuple(messages),
        table,
        replace(source, data=replace(source.data)),  # Without the cached arrays.
        n_components,
    )


def _make_dataset(
    table: Table, mechanism: Mechanism | None, supports: list[Support]
) -> IncompleteDataset:
    if mechanism is None:
        return IncompleteDataset(table.x)
    column = table.get_column_index(mechanism.column)
    if isinstance(mechanism, Censored):
        above, below = supports[column].padded_censored
        mechanism = replace(mechanism, above=above, below=below)
    return SelectedDataset(table.x, mechanism=mechanism, column=column)


def _check_mechanism(mechanism: Mechanism | None, table: Table) -> None:
    if mechanism is None:
        return
    if not isinstance(mechanism, Censored | NotAtRandom):
        raise TypeError(
            "`mechanism` must be None, or a Censored or NotAtRandom from proxymix.imputation; "
            f"got {mechanism!r}."
        )
    values = table.x[:, table.get_column_index(mechanism.column)]
    if isinstance(mechanism, Censored):
        low, high = mechanism.limits
        if n_inside := np.count_nonzero((low < values) & (values < high)):
            raise ValueError(
                f"{n_inside} observed values lie in the censored range of {mechanism}. Check "
                "`below` and `above`, or set those values to NaN."
            )
    if not np.isnan(values).any():
        raise ValueError(
            f"The column {mechanism.column!r} of `mechanism` has no missing values. Set the "
            "unobserved values to NaN, or pass `mechanism=None`."
        )
