"""Partial correlations of a mixture, and tests of their significance."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_mean
from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import Names


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph on a mixture's coordinates.

    Attributes:
        partial_correlations: The correlation of each pair given all the others, (dim, dim).
        adjacency: True where a pair is an edge, (dim, dim).
        names: The names of the coordinates, or None.
    """

    partial_correlations: Floats
    adjacency: Mask
    names: Names

    @property
    def edges(self) -> list[tuple[int | str, int | str]]:
        """The adjacent pairs, by name if the coordinates have names."""
        labels: list[int | str] = [*(self.names or range(len(self.adjacency)))]
        return [(labels[i], labels[j]) for i, j in np.argwhere(np.triu(self.adjacency))]


def compute_partial_correlations(g: Components) -> Floats:
    """Return −Pᵢⱼ / √(Pᵢᵢ Pⱼⱼ), with P the inverse covariance, and ones on the diagonal."""
    _, correlations, _ = _compute_residual_moments(g)
    return np.where(np.eye(g.dim, dtype=bool), 1.0, np.clip(-correlations, -1, 1))


def find_significant_edges(g: Components, n: float, alpha: float) -> Mask:
    """Return the pairs (dim, dim) whose partial correlation from `n` rows is significant.

    Fisher's z has variance 1 / (n − dim − 1) for normal data. For a mixture, that is multiplied by
    the ratio of the residuals' E u²v² to its normal value. Holm's method then controls the
    family-wise error rate at `alpha`.
    """
    means, correlations, covariances = _compute_residual_moments(g)
    pairs = i, j = np.triu_indices(g.dim, 1)
    squares, cross = linalg.diagonal(covariances) + means**2, covariances[:, i, j]
    fourth_moments = squares[:, i] * squares[:, j]
    fourth_moments += 2 * cross * (cross + 2 * means[:, i] * means[:, j])
    r = np.minimum(np.abs(correlations[pairs]), 1 - linalg.EPS)
    variances = g.weights @ fourth_moments / (1 + 2 * r**2) / (n - g.dim - 1)
    p_values = 2 * ndtr(-np.arctanh(r) / np.sqrt(variances))
    order = np.argsort(p_values)
    edges = order[np.logical_and.accumulate(p_values[order] * np.arange(len(r), 0, -1) < alpha)]
    adjacency = np.zeros((g.dim, g.dim), dtype=bool)
    adjacency[i[edges], j[edges]] = adjacency[j[edges], i[edges]] = True
    return adjacency


def _compute_residual_moments(g: Components) -> tuple[Floats, Floats, Floats]:
    """Return moments of each coordinate's standardised residual on all the other coordinates.

    They are the means by component (k, d), the correlations (d, d), and the covariances by
    component (k, d, d).
    """
    offsets = g.means - weighted_mean(g.means, g.weights)
    roots = linalg.concatenate_factors(g.factors, offsets[:, :, None])
    roots *= np.sqrt(g.weights)[:, None, None]
    inverse = linalg.invert_lower(linalg.triangularise(np.concatenate(roots, axis=1)))
    directions = (inverse / np.linalg.norm(inverse, axis=0)).T
    matrix = directions @ inverse
    covariances = linalg.to_covariance(matrix @ g.factors)
    return offsets @ matrix.T, linalg.to_covariance(directions), covariances
