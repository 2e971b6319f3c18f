"""The mode of a linear Gaussian model, which the design determines without a search."""

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._mode_search.initial_design import Design
from proxymix._mode_search.laplace import LaplaceApproximation
from proxymix._mode_search.objective import SearchDomain
from proxymix._mode_search.quadratic_model import compute_features, to_curvature
from proxymix._numerics import linalg
from proxymix._numerics.gaussian import count_component_parameters

MAX_FEATURE = 1e100  # keeps the products finite for a prior with heavy tails
# All empirical.
EXTRA_POINT_COUNT = 32  # beyond the number of coefficients; they test the quadratic
MAX_DIM = 30  # in more, the regression takes longer than a search
MAX_RESIDUAL = 0.01  # nats
MIN_BOUND_DISTANCE = 3.0  # standard deviations


def find_quadratic_mode(
    design: Design, domain: SearchDomain, evaluator: BudgetedEvaluator
) -> LaplaceApproximation | None:
    """Return the mode if one quadratic fits it and the first design points, far from any bound."""
    dim = design.x.shape[1]
    n = count_component_parameters(dim) + EXTRA_POINT_COUNT
    if dim > MAX_DIM or len(design.x) < n or not design.is_usable.all():
        return None
    features = compute_features((design.x[:n] - domain.centre) / domain.scale)
    features = np.nan_to_num(np.column_stack([features, np.ones(n)])).clip(
        -MAX_FEATURE, MAX_FEATURE
    )
    coefficients = np.linalg.lstsq(features, design.log_f[:n])[0]
    curvature = to_curvature(coefficients[:-1], dim)
    is_exact = np.abs(features @ coefficients - design.log_f[:n]).max() < MAX_RESIDUAL
    if not (is_exact and linalg.is_positive_definite(curvature)):
        return None
    z, whitening = np.linalg.solve(curvature, coefficients[:dim]), linalg.cholesky(curvature).T
    x, factor = domain.centre + domain.scale * z, domain.scale[:, None] * np.linalg.inv(whitening)
    margins = MIN_BOUND_DISTANCE * np.linalg.norm(factor, axis=1)
    if not domain.limits.contains(np.array([x - margins, x + margins])).all():
        return None
    value = float(evaluator(x[None])[0])
    if not abs(value - coefficients[-1] - coefficients[:dim] @ z / 2) < MAX_RESIDUAL:
        return None
    return LaplaceApproximation(x, value, factor, whitening / domain.scale)
