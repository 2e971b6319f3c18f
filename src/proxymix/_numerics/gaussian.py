"""Normal and Student t log-densities, as functions of the squared Mahalanobis distance."""

import math

import numpy as np

from proxymix._utils.types import Floats

TAIL_DF = 4
"""Degrees of freedom of the Student t copies of components. Empirical."""


def normal_logpdf(squared_distances: Floats | float, log_dets: Floats, dim: int) -> Floats:
    """Return log N(x; μ, L Lᵀ), given ‖L⁻¹(x − μ)‖² and log det L."""
    return -0.5 * squared_distances - (log_dets + 0.5 * dim * math.log(2 * math.pi))


def student_logpdf(squared_distances: Floats, log_dets: Floats | float, dim: int) -> Floats:
    """Return the log-density of a t with `TAIL_DF` degrees of freedom and scale matrix L Lᵀ."""
    log_normalizer = student_log_normalizer(TAIL_DF, dim) + log_dets
    return student_log_kernel(squared_distances, TAIL_DF, dim) - log_normalizer


def student_log_kernel(squared_distances: Floats, df: float, dim: int) -> Floats:
    """Return the log-density of a standard t, minus its value at the origin."""
    return -0.5 * (df + dim) * np.log(1 + squared_distances / df)


def student_log_normalizer(df: float, dim: int) -> float:
    """Return the log of the integral of exp(`student_log_kernel`)."""
    log_gamma_ratio = math.lgamma(df / 2) - math.lgamma((df + dim) / 2)
    return log_gamma_ratio + dim / 2 * math.log(df * math.pi)


def count_component_parameters(dim: int) -> int:
    """Return the parameter count of one component: weight, mean and full covariance."""
    return (dim + 1) * (dim + 2) // 2
