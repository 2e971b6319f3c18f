"""Invertible layers that map a region of the target towards a standard normal.

Points are columns, shape (dim, n), so that the values of one coordinate are contiguous.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from proxymix._utils.types import Floats, Ints, Mask

# Empirical limits that keep the layers finite far from the training points.
MAX_PARENT_VALUE = 8.0  # standard deviations; beyond it, a feature is linear or constant
MAX_LOG_SCALE = 12.0
MAX_SINH_ARCSINH_PARAMETER = 1.5
MAX_LINKS_PER_COORDINATE = 4


class LayerOutput(NamedTuple):
    """The result of a layer's forward pass.

    Attributes:
        points: The output, (dim, n).
        log_jacobian: log |det ∂output/∂input|, (n,).
        vjp: Maps the gradient of a log-density with respect to the output, (dim, n), to the
            gradients of that log-density plus `log_jacobian` with respect to the input, (dim, n),
            and to the flattened parameters, (n_params, n).
    """

    points: Floats
    log_jacobian: Floats | float
    vjp: Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class AffineLayer:
    """z = matrix (y − centre). The rows of `matrix` are the axes on which later layers act."""

    centre: Floats
    matrix: Floats

    @cached_property
    def cov_factor(self) -> Floats:
        """A square root of the covariance: the inverse of `matrix`, computed free of scale."""
        scales = np.abs(self.matrix).max(axis=0)
        inverse: Floats = np.linalg.inv(self.matrix / scales) / scales[:, None]
        return inverse

    @cached_property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.matrix)[1])

    def forward(self, y: Floats) -> Floats:
        return np.asarray(self.matrix @ (y - self.centre[:, None]))

    def inverse(self, z: Floats) -> Floats:
        return np.asarray(self.cov_factor @ z + self.centre[:, None])

    def apply_step(self, step: Floats) -> AffineLayer:
        """Return the layer with output z + E z + e, to first order in `step` = [E | e].

        The second-order term of exp(E) keeps the matrix invertible for real eigenvalues of E.
        """
        change, shift = step[:, :-1], step[:, -1]
        update = np.eye(len(change)) + change + change @ change / 2
        centre = self.centre - self.cov_factor @ np.linalg.solve(update, shift)
        return AffineLayer(centre, update @ self.matrix)


@dataclass(frozen=True, eq=False)
class Coupling(ABC):
    """A sparse autoregressive layer, in which parent coordinates transform their children.

    Link l joins `parents[l]` to `children[l]`, and the links form a directed acyclic graph. The
    conditioner of a coordinate is the sum of its parents' features, weighted by `params`, which
    has shape (n_features, n_links).
    """

    children: Ints
    parents: Ints
    params: Floats

    n_features: ClassVar[int]
    prior_sd: ClassVar[float] = 1.0

    @classmethod
    def make_identity(cls) -> Self:
        return cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty((cls.n_features, 0)))

    @abstractmethod
    def compute_features(self, z: Floats) -> Floats:
        """Return the features of each row of `z`, shape (n_features, *z.shape)."""

    @abstractmethod
    def compute_conditioner_gradient(self, output: Floats, output_gradient: Floats) -> Floats:
        """Return the gradient of the log-density with respect to each coordinate's conditioner."""

    @abstractmethod
    def forward(self, z: Floats) -> LayerOutput: ...

    @abstractmethod
    def _invert_given(self, y: Floats, conditioner: Floats) -> Floats: ...

    def inverse(self, y: Floats) -> Floats:
        """Invert by fixed-point iteration; each iteration solves one more level of the graph."""
        z, unsolved = y, np.ones(len(self.children), dtype=bool)
        while unsolved.any():
            features = self.compute_features(z[self.parents])
            z = self._invert_given(y, self._compute_conditioner(features, len(y)))
            unsolved = (self.parents[:, None] == self.children[unsolved]).any(axis=1)
        return z

    def apply_step(self, step: Floats) -> Self:
        return replace(self, params=self.params + step.reshape(self.params.shape))

    def add_links(self, scores: Floats, initial_weights: Floats) -> Self:
        """Add the links with nonzero `scores`, highest first, except those that close a cycle.

        Both arguments are indexed [child, parent]. `initial_weights` is for the first feature.
        """
        dim, n_existing = len(scores), len(self.children)
        n_new = min(np.count_nonzero(scores), MAX_LINKS_PER_COORDINATE * dim - n_existing)
        new_links = np.divmod(np.argsort(-scores, axis=None)[:n_new], dim)
        depends_on, links = np.eye(dim, dtype=bool), []
        for child, parent in np.hstack([[self.children, self.parents], new_links]).T:
            if not depends_on[parent, child]:
                links.append((child, parent))
                depends_on |= depends_on[:, child, None] & depends_on[parent]
        children, parents = np.array(links, dtype=np.intp).reshape(-1, 2).T
        params = np.zeros((self.n_features, len(links)))
        params[0], params[:, :n_existing] = initial_weights[children, parents], self.params
        return type(self)(children, parents, params)

    def prune(self, threshold: float) -> Self:
        """Remove the links whose weights are all at most `threshold` in magnitude."""
        keep = np.abs(self.params).max(axis=0) > threshold
        return type(self)(self.children[keep], self.parents[keep], self.params[:, keep])

    def _compute_conditioner(self, features: Floats, dim: int) -> Floats:
        return _sum_into_rows(self.children, np.einsum("fl,fln->ln", self.params, features), dim)


class QuadraticShift(Coupling):
    """Subtract a multiple of parent² − 1 from a child. This models a curved ridge."""

    n_features = 1

    def compute_features(self, z: Floats) -> Floats:
        clipped = z.clip(-MAX_PARENT_VALUE, MAX_PARENT_VALUE)
        return np.asarray((clipped * (2 * z - clipped) - 1)[None])

    def compute_conditioner_gradient(self, output: Floats, output_gradient: Floats) -> Floats:
        return -output_gradient

    def forward(self, z: Floats) -> LayerOutput:
        parents = z[self.parents]
        features = self.compute_features(parents)

        def vjp(gradient: Floats) -> tuple[Floats, Floats]:
            link_gradient = -gradient[self.children]
            clipped = parents.clip(-MAX_PARENT_VALUE, MAX_PARENT_VALUE)
            parent_gradient = link_gradient * clipped * (2 * self.params.T)
            input_gradient = gradient + _sum_into_rows(self.parents, parent_gradient, len(z))
            return input_gradient, link_gradient * features[0]

        return LayerOutput(z - self._compute_conditioner(features, len(z)), 0.0, vjp)

    def _invert_given(self, y: Floats, conditioner: Floats) -> Floats:
        return y + conditioner


class ScaleCoupling(Coupling):
    """Divide a child by exp(a parent + b (√(1 + parent²) − 1)). This models a funnel."""

    n_features = 2

    def compute_features(self, z: Floats) -> Floats:
        clipped = z.clip(-MAX_PARENT_VALUE, MAX_PARENT_VALUE)
        return np.array([clipped, np.sqrt(1 + clipped * clipped) - 1])

    def compute_conditioner_gradient(self, output: Floats, output_gradient: Floats) -> Floats:
        return -1 - output_gradient * output

    def forward(self, z: Floats) -> LayerOutput:
        features = self.compute_features(z[self.parents])
        log_scale = self._compute_conditioner(features, len(z)).clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)
        inverse_scale = np.exp(-log_scale)
        output = z * inverse_scale

        def vjp(gradient: Floats) -> tuple[Floats, Floats]:
            """The clipping of `log_scale` is ignored, so that a saturated weight can decrease."""
            link_gradient = self.compute_conditioner_gradient(output, gradient)[self.children]
            odd, even = features
            derivative = self.params[0, :, None] + self.params[1, :, None] * odd / (even + 1)
            parent_gradient = link_gradient * derivative * (np.abs(odd) < MAX_PARENT_VALUE)
            return (
                gradient * inverse_scale + _sum_into_rows(self.parents, parent_gradient, len(z)),
                (link_gradient * features).reshape(-1, z.shape[1]),
            )

        return LayerOutput(output, -log_scale.sum(axis=0), vjp)

    def _invert_given(self, y: Floats, conditioner: Floats) -> Floats:
        return np.asarray(y * np.exp(conditioner.clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)))


@dataclass(frozen=True, eq=False)
class SinhArcsinh:
    """sinh(λ (asinh z − ε)) / λ on `axes` (Jones and Pewsey 2009), with one λ for each tail.

    `params` has shape (3, n_axes): the skewness ε, then log λ of the lower and the upper tail.
    """

    axes: Ints
    params: Floats

    prior_sd: ClassVar[float] = 0.3

    @classmethod
    def make_identity(cls) -> Self:
        return cls(np.empty(0, np.intp), np.empty((3, 0)))

    def forward(self, z: Floats) -> LayerOutput:
        inputs = z[self.axes]
        input_cosh = np.sqrt(1 + inputs * inputs)
        abs_angle = np.log(np.abs(inputs) + input_cosh)
        angle = np.copysign(abs_angle, inputs) - self.params[0, :, None]
        is_upper = angle > 0
        power = self._select_power(is_upper)
        angle *= power
        exponential = np.exp(angle.clip(-200, 200))  # its square must not overflow
        cosh = (exponential + 1 / exponential) / 2
        sinh = exponential - cosh
        output = z.copy()
        output[self.axes] = mapped = sinh / power

        def vjp(gradient: Floats) -> tuple[Floats, Floats]:
            mapped_gradient = gradient[self.axes]
            angle_gradient = mapped_gradient * cosh + power * sinh / cosh
            power_gradient = angle_gradient * angle / power - mapped_gradient * mapped
            input_gradient = gradient.copy()
            input_gradient[self.axes] = (angle_gradient - inputs / input_cosh) / input_cosh
            upper = power_gradient * is_upper
            return input_gradient, np.concatenate([-angle_gradient, power_gradient - upper, upper])

        return LayerOutput(output, np.log(cosh / input_cosh).sum(axis=0), vjp)

    def inverse(self, y: Floats) -> Floats:
        mapped, z = y[self.axes], y.copy()
        power = self._select_power(mapped > 0)
        z[self.axes] = np.sinh(np.arcsinh(power * mapped) / power + self.params[0, :, None])
        return z

    def apply_step(self, step: Floats) -> Self:
        limit = MAX_SINH_ARCSINH_PARAMETER
        return replace(self, params=(self.params + step.reshape(3, -1)).clip(-limit, limit))

    def prune(self, threshold: float) -> Self:
        """Remove the axes whose parameters are all at most `threshold` in magnitude."""
        keep = np.abs(self.params).max(axis=0) > threshold
        return type(self)(self.axes[keep], self.params[:, keep])

    def _select_power(self, is_upper: Mask) -> Floats:
        lower, upper = np.exp(self.params[1:, :, None])
        power: Floats = lower + (upper - lower) * is_upper
        return power


type NonlinearLayers = tuple[QuadraticShift, ScaleCoupling, SinhArcsinh]


def make_identity_layers() -> NonlinearLayers:
    return (
        QuadraticShift.make_identity(),
        ScaleCoupling.make_identity(),
        SinhArcsinh.make_identity(),
    )


def _sum_into_rows(rows: Ints, values: Floats, dim: int) -> Floats:
    """Return the (dim, n) array whose row r is the sum of `values[rows == r]`."""
    total: Floats = np.eye(dim)[:, rows] @ values
    return total
