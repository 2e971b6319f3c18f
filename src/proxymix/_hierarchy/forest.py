"""Linear algebra on matrices with the sparsity of an elimination forest.

If a precision matrix couples only ancestors and descendants, its inverse has a triangular factor
in which each row is nonzero only at the coordinate's ancestors. Such a matrix is stored as an array
(n, dim, height): entry [i, j, d] is that of matrix i for coordinate j and its ancestor at depth d.
A coordinate counts as its own ancestor. Vectors are (n, dim).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from proxymix._utils.types import Floats, Ints, Mask

DEGREE_SLACK = 1  # above the minimum; then a chain is halved in each round, not shortened by two


@dataclass(frozen=True, eq=False)
class Forest:
    """An order of elimination, in which coordinates of equal depth are conditionally independent.

    Attributes:
        ancestors: (dim, height). Beyond its own depth, a row repeats the coordinate itself.
        depths: (dim,); 0 for a root.
        is_fixed: The coordinates that are conditioned on. Each is a root without descendants.
    """

    ancestors: Ints
    depths: Ints
    is_fixed: Mask

    @classmethod
    def from_graph(cls, adjacency: Mask, is_fixed: Mask) -> Forest:
        """Return the forest from multiple minimum-degree elimination (Liu 1985)."""
        dim, remaining = len(adjacency), ~is_fixed
        edges, order = adjacency & remaining & remaining[:, None], []
        while remaining.any():
            degrees = np.where(remaining, edges.sum(axis=1), dim + DEGREE_SLACK)
            is_eligible = degrees <= degrees.min() + DEGREE_SLACK
            for j in np.argsort(degrees, kind="stable")[: is_eligible.sum()]:
                if is_eligible[j]:
                    neighbours = np.flatnonzero(edges[j])
                    edges[np.ix_(neighbours, neighbours)] = ~np.eye(len(neighbours), dtype=bool)
                    edges[j] = edges[:, j] = remaining[j] = is_eligible[neighbours] = False
                    order.append((j, neighbours))
        paths = [[j] for j in range(dim)]
        for j, neighbours in reversed(order):
            paths[j] = [*max((paths[k] for k in neighbours), key=len, default=[]), j]
        lengths = np.array([len(path) for path in paths])
        ancestors = [path + path[-1:] * (lengths.max() - len(path)) for path in paths]
        return cls(np.array(ancestors), lengths - 1, is_fixed)

    @property
    def height(self) -> int:
        return int(self.ancestors.shape[1])

    @property
    def leaves(self) -> Ints:
        """The coordinates without descendants, of which no two interact."""
        is_above = np.arange(self.height) < self.depths[:, None]
        return np.setdiff1d(np.arange(len(self.depths)), self.ancestors[is_above])

    @cached_property
    def identity(self) -> Floats:
        """The identity matrix, (dim, height)."""
        return (self.depths[:, None] == np.arange(self.height)).astype(float)

    @cached_property
    def pattern(self) -> Mask:
        """The entries (dim, height) that couple coordinates which are not fixed."""
        return (self.depths[:, None] >= np.arange(self.height)) & ~self.is_fixed[:, None]

    @cached_property
    def _levels(self) -> list[Ints]:
        return [np.flatnonzero(self.depths == depth) for depth in range(self.height)]

    @cached_property
    def _scatter(self) -> csr_array:
        """The matrix (dim, dim × height) that adds each entry to the coordinate of its column."""
        size = self.ancestors.size
        return csr_array((np.ones(size), (self.ancestors.ravel(), np.arange(size))))

    def get_diagonal(self, matrices: Floats) -> Floats:
        return matrices[:, np.arange(len(self.depths)), self.depths]

    def multiply(self, factors: Floats, vectors: Floats) -> Floats:
        """Return L v."""
        return np.asarray(np.einsum("...jd,...jd->...j", factors, vectors[..., self.ancestors]))

    def multiply_transposed(self, factors: Floats, vectors: Floats) -> Floats:
        """Return Lᵀ v. The leading axes are broadcast."""
        terms = factors * vectors[..., None]
        sums = self._scatter @ terms.reshape(-1, self.ancestors.size).T
        return np.asarray(sums.T.reshape(terms.shape[:-1]))

    def solve(self, factors: Floats, vectors: Floats) -> Floats:
        """Return L⁻¹ v."""
        result = np.empty(vectors.shape)
        for depth, rows in enumerate(self._levels):
            known = result[:, self.ancestors[rows, :depth]]
            explained = np.einsum("njd,njd->nj", factors[:, rows, :depth], known)
            result[:, rows] = (vectors[:, rows] - explained) / factors[:, rows, depth]
        return result

    def invert(self, factors: Floats) -> Floats:
        """Return L⁻¹."""
        result = np.zeros(factors.shape)
        for depth, rows in enumerate(self._levels):
            inherited = result[:, self.ancestors[rows, :depth], :depth]
            result[:, rows, :depth] = -np.vecmat(factors[:, rows, :depth], inherited)
            result[:, rows, depth] = 1.0
            result[:, rows] /= factors[:, rows, depth, None]
        return result

    def compose(self, left: Floats, right: Floats) -> Floats:
        """Return the product of two factors."""
        terms = (left[..., d, None] * right[:, self.ancestors[:, d]] for d in range(self.height))
        return np.asarray(sum(terms))

    def factor_inverse(self, precisions: Floats, min_pivot: float) -> Floats:
        """Return L with L Lᵀ = A⁻¹, for symmetric A given by its lower triangle.

        Each pivot is replaced by its absolute value, or by `min_pivot` if that is larger.
        """
        reduced = precisions.copy()
        for depth, rows in reversed([*enumerate(self._levels)]):
            roots = np.sqrt(np.fmax(np.abs(reduced[:, rows, depth]), min_pivot))
            couplings = reduced[:, rows, :depth] / roots[..., None]
            reduced[:, rows, :depth], reduced[:, rows, depth] = couplings, roots
            index = slice(None), self.ancestors[rows, :depth], slice(depth)
            np.subtract.at(reduced, index, couplings[..., None] * couplings[..., None, :])
        return self.invert(reduced * (self.depths[:, None] >= np.arange(self.height)))
