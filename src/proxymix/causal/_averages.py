"""Estimators of mean potential outcomes over the rows of a study."""

import numpy as np

from proxymix._utils.types import Floats, Mask
from proxymix.causal._study import Study


def compute_doubly_robust_scores(
    study: Study, outcomes: Floats, propensities: Floats, has_overlap: Mask
) -> Floats:
    """Add inverse-propensity-weighted residuals to the held-out predicted `outcomes`, (2, n).

    The mean score is consistent if either `outcomes` or `propensities` is (Robins, Rotnitzky and
    Zhao, 1994). Rows without overlap get no correction.
    """
    corrections = np.zeros_like(outcomes)
    np.divide(study.y - outcomes, propensities, out=corrections, where=study.in_arm & has_overlap)
    return outcomes + corrections


def estimate_mean(values: Floats, weights: Floats) -> tuple[float, float]:
    """Return the weighted mean of `values` (members, rows) and its standard error.

    The error includes the variance between ensemble members and the variance between rows.
    """
    weights = weights / weights.sum()
    member_means = values @ weights
    row_variance = np.square(weights * (values.mean(axis=0) - member_means.mean())).sum()
    return float(member_means.mean()), float(np.sqrt(member_means.var() + row_variance))
