"""The mean and covariance of a transformed mixture, by Gauss-Hermite quadrature."""

from dataclasses import replace

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.special import factorial

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats

_N_NODES = 100  # The error is about 1e-3 sd where a narrow margin bends a component. Empirical.


def compute_moments(g: Components, maps: tuple[CoordinateMap, ...]) -> tuple[Floats, Floats]:
    """Return the mean (dim,) and covariance (dim, dim) of the preimage of `g` under `maps`.

    Within a component, functions of two coordinates with correlation ρ and orthonormal Hermite
    coefficients aₘ and bₘ have the covariance Σ aₘ bₘ ρᵐ over m ≥ 1 (Mehler's formula).
    """
    nodes, weights = hermegauss(_N_NODES)
    basis = hermevander(nodes, _N_NODES - 1) / np.sqrt(factorial(np.arange(_N_NODES)))
    sds = np.sqrt(linalg.diagonal(g.covariances))
    z = g.means.T[..., None] + sds.T[..., None] * nodes
    x = np.array([replace(each, periodic_range=None).inverse(z[j]) for j, each in enumerate(maps)])
    centres = x[..., [_N_NODES // 2]]
    coefficients = ((x - centres) * (weights / weights.sum()) @ basis).T
    correlations = g.covariances / sds[:, None] / sds[..., None]
    within = np.zeros_like(correlations)
    for row in coefficients[:0:-1]:
        within = correlations * (within + row[:, None] * row[..., None])
    mean, between = weighted_moments(centres.T[0] + coefficients[0], g.weights)
    return mean, between + np.tensordot(g.weights, within, 1)
