"""The sensitivity of an estimate to the assumed missingness mechanism."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._utils.types import Seed
from proxymix._validation.arrays import as_finite_array
from proxymix.imputation._mechanisms import Link, NotAtRandom
from proxymix.imputation._multiple import Analysis, impute
from proxymix.imputation._support import Bounds
from proxymix.imputation._tables import Table

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_SLOPES = np.linspace(-1, 1, 5)  # per standard deviation: odds ratios from 1 / e to e
_MAX_SLOPES = 1000  # each costs one call of `impute`


def sensitivity(
    data: Any,
    column: Hashable,
    slopes: ArrayLike | None = None,
    m: int = 20,
    *,
    analysis: Analysis | None = None,
    df: float = math.inf,
    link: Link = "logit",
    bounds: Bounds | None = None,
    n_components: int | None = None,
    rng: Seed | None = None,
) -> "pd.DataFrame":
    """Impute under `NotAtRandom(column, slope, link)` for each slope, and pool an estimate.

    All slopes use the same random numbers, which reduces the Monte Carlo noise between them.

    Args:
        data: As in `impute`.
        column: The column that is missing not at random.
        slopes: The slopes to compare. The default is five, from −1 to 1 per standard deviation of
            the observed values.
        m: The number of completed tables per slope.
        analysis: As in `Imputation.pool`. The default is the mean of `column`.
        df: As in `Imputation.pool`.
        link: "logit" or "probit".
        bounds: As in `impute`.
        n_components: As in `impute`.
        rng: A seed or generator.

    Returns:
        One row per slope, or per slope and estimate, with the fields of `Pooled` and the columns
        "n_components", "log_likelihood" and "converged".

    Raises:
        ValueError: If `slopes` is not a vector of 1 to 1,000 values, or as in `impute`.
    """
    import pandas as pd

    if slopes is None:
        table = Table.from_data(data)
        index = table.get_column_index(column)
        observed = table.x[~table.is_missing[:, index], index]
        if len(np.unique(observed)) < 2:
            raise ValueError(f"The column {column!r} of `data` needs at least two distinct values.")
        slopes = _DEFAULT_SLOPES / observed.std()
    grid = np.atleast_1d(as_finite_array(slopes, "slopes"))
    if grid.ndim != 1 or not 1 <= grid.size <= _MAX_SLOPES:
        raise ValueError(f"`slopes` has shape {grid.shape}, expected 1 to {_MAX_SLOPES:,} values.")
    seed, frames = int(np.random.default_rng(rng).integers(2**63)), []
    for slope in grid.tolist():
        mechanism = NotAtRandom(column, slope, link)
        result = impute(
            data, m, mechanism=mechanism, bounds=bounds, n_components=n_components, rng=seed
        )
        pooled = result.mean(column) if analysis is None else result.pool(analysis, df=df)
        frames.append(
            pooled.to_frame().assign(
                n_components=result.transformed_mixture.n_components,
                log_likelihood=result.log_likelihood,
                converged=result.converged,
            )
        )
    results = pd.concat(frames, keys=grid, names=["slope", "term"])
    return results if np.ndim(pooled.estimate) else results.droplevel("term")
