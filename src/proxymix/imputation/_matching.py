"""Predictive mean matching, for columns with atoms that the mixture does not represent."""

import math

import numpy as np

from proxymix._em.missing import IncompleteDataset
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Mask

_DONORS_PER_SIDE = 5.0  # in bootstrap weight, whose mean is 1 per row; empirical


def draw_from_donors(
    imputed: Floats,
    column: int,
    is_missing: Mask,
    atoms: Floats,
    g: Components,
    weights: Floats,
    rng: np.random.Generator,
    log_odds: Floats | None = None,
) -> Floats:
    """Return new draws for the rows of `column` where `is_missing` (n,), from observed values.

    Each row takes the value of a donor row with a similar conditional mean under `g`, given the
    other columns of `imputed` (n, d). Donors are drawn by their bootstrap `weights` (n,), so that
    the completions include the uncertainty of the donor distribution. Donors cannot extrapolate:
    outside the range of their means, a row keeps its draw unless the donor is one of `atoms`.

    If missingness depends on the value y, then p(y | x, missing) ∝ p(y | x, observed) × odds(y).
    The `log_odds` (n,) of being missing therefore reweight the donors. The bias of that ratio
    estimate is inversely proportional to the number of donors, so the windows are then wider.
    """
    predictors = np.where(np.arange(g.dim) == column, np.nan, imputed)
    means = IncompleteDataset(predictors).impute_means(g)[:, column]
    donors = np.flatnonzero(~is_missing)[np.argsort(means[~is_missing])]
    cumulative = np.append(0.0, weights[donors].cumsum())
    # Each window spans all donors with an equal mean, and the nearest ones on each side.
    first = means[donors].searchsorted(means[is_missing], "left")
    last = means[donors].searchsorted(means[is_missing], "right")
    width = max(_DONORS_PER_SIDE, 0.0 if log_odds is None else math.sqrt(len(donors)))
    start = cumulative[1:-1].searchsorted(cumulative[first] - width)
    stop = cumulative[1:-1].searchsorted(cumulative[last] + width) + 1
    if log_odds is not None:
        odds = np.exp(log_odds[donors] - log_odds[donors].max())
        cumulative = np.append(0.0, (weights[donors] * odds).cumsum())
    selected = cumulative[1:-1].searchsorted(rng.uniform(cumulative[start], cumulative[stop]))
    values = imputed[donors[selected.clip(start, stop - 1)], column]
    is_extrapolated = ((last == 0) | (first == len(donors))) & ~np.isin(values, atoms)
    return np.where(is_extrapolated, imputed[is_missing, column], values)
