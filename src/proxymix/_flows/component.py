"""One component of the proposal mixture."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from proxymix._flows.layers import AffineLayer, LayerOutput, NonlinearLayers
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.gaussian import (
    TAIL_DF,
    count_component_parameters,
    student_log_kernel,
    student_log_normalizer,
    student_logpdf,
)
from proxymix._numerics.qmc import sample_sobol
from proxymix._utils.types import Floats, Mask

NEARLY_NORMAL_DF = 1000.0
MAX_HEAVY_DF = 12.0  # a base with no more needs no heavy-tailed copy; empirical
BLOCK_FLOATS = 2**15  # coordinates transformed at once; empirical, to stay in the CPU cache
PILOT_SAMPLE_COUNT, MIN_PILOT_SAMPLES_PER_DIM = 256, 2
MIN_INSIDE_FRACTION = 0.01  # about the smallest fraction that the pilot samples resolve


class Component(ABC):
    """An unnormalised density that approximates the target f in one region.

    In the methods, `tail` is the fraction of its mass that is given heavy tails.

    Attributes:
        initial_component: The Laplace approximation from which it was fitted, if any.
    """

    bijector: Bijector
    initial_component: FlowComponent | None = None

    @property
    def dim(self) -> int:
        return len(self.bijector.unconstrained)

    @property
    @abstractmethod
    def n_params(self) -> int:
        """The number of parameters that are fitted to importance samples."""

    @property
    @abstractmethod
    def log_mass(self) -> float:
        """The log of the integral, including the part outside the bounds."""

    @property
    @abstractmethod
    def pilot_samples(self) -> Floats:
        """Fixed quasi-random samples, (n, dim), not wrapped."""

    @cached_property
    def inside_fraction(self) -> float:
        """The fraction of `pilot_samples` inside the bounds."""
        return float(self.bijector.window.contains(self.pilot_samples).mean())

    @property
    def log_mass_inside(self) -> float:
        return self.log_mass + math.log(max(self.inside_fraction, MIN_INSIDE_FRACTION))

    @abstractmethod
    def with_mass(self, log_mass: float) -> Self:
        """Return the component scaled to this `log_mass`."""

    @abstractmethod
    def log_values(self, x: Floats, tail: float = 0.0) -> Floats:
        """Return the log values, (n,), at points x (n, dim) inside the bounds."""

    @abstractmethod
    def sample(self, normals: Floats, is_tail: Mask, rng: np.random.Generator) -> Floats:
        """Return samples (n, dim) from standard `normals` (dim, n); NaN if outside the bounds."""

    def wrap_samples(self, x: Floats) -> Floats:
        """Return x (n, dim) with its angles wrapped, and NaN in the rows outside the window."""
        is_inside = self.bijector.window.contains(x)
        return np.where(is_inside[:, None], self.bijector.box.wrap(x), np.nan)


@dataclass(frozen=True, eq=False)
class FlowComponent(Component):
    """A component whose points pass through `bijector`, `affine` and `layers` to a Student t base.

    The fraction `tail` of the base has `TAIL_DF` degrees of freedom instead.

    Attributes:
        log_peak: The log value at the origin of the base, without the Jacobians of `bijector`
            and `layers`.
        df: The degrees of freedom of the base.
        initial_component: The one at the mode, from which a fit can restart. Its `layers` are
            empty until the third derivatives at the mode have been estimated.
        loss_before_fit: The component's loss on its latest training set, before that fit.
        n_failed_restarts: The number of consecutive restarts that did not improve the fit.
    """

    bijector: Bijector
    affine: AffineLayer
    log_peak: float
    layers: NonlinearLayers | tuple[()] = ()
    df: float = NEARLY_NORMAL_DF
    initial_component: FlowComponent | None = None
    loss_before_fit: float = 0.0
    n_failed_restarts: int = 0

    @classmethod
    def gaussian(
        cls, bijector: Bijector, mean: Floats, cov_factor: Floats, log_mass: float
    ) -> FlowComponent:
        """Return a nearly normal component, with moments given in the coordinates of `bijector`."""
        scales = np.abs(cov_factor).max(axis=1)
        affine = AffineLayer(mean, np.linalg.inv(cov_factor / scales[:, None]) / scales)
        return cls(bijector, affine, 0.0).with_mass(log_mass)

    @property
    def n_params(self) -> int:
        n_layer_params = sum(layer.params.size for layer in self.layers)
        return count_component_parameters(self.dim) + n_layer_params

    @cached_property
    def log_mass(self) -> float:
        return self.log_peak - self.affine.log_det + student_log_normalizer(self.df, self.dim)

    @cached_property
    def pilot_samples(self) -> Floats:
        return self.map_from_base(get_pilot_normals(self.dim))

    def with_mass(self, log_mass: float) -> FlowComponent:
        return replace(self, log_peak=self.log_peak + log_mass - self.log_mass)

    def apply_layers(self, y: Floats) -> list[LayerOutput]:
        """Return the outputs of `affine` and of each layer, for bijector outputs y (dim, n)."""
        outputs = [LayerOutput(self.affine.forward(y), 0.0, lambda grad: (grad, grad[:0]))]
        for layer in self.layers:
            outputs.append(layer.forward(outputs[-1].points))
        return outputs

    def log_base(self, squared_radii: Floats, tail: float = 0.0) -> Floats:
        """Return the log-density of the base, scaled to 0 at the origin when `tail` is 0."""
        log_base = student_log_kernel(squared_radii, self.df, self.dim)
        if tail and self.df > MAX_HEAVY_DF:
            log_tail_mass = student_log_normalizer(self.df, self.dim) + math.log(tail)
            log_tail = student_logpdf(squared_radii, -log_tail_mass, self.dim)
            # Several times faster than logaddexp; the ratio to a heavier tail cannot overflow.
            ratios = (1 - tail) * np.exp(log_base - log_tail)
            log_base = log_tail + np.log(1 + ratios)
        return log_base

    def evaluate_outputs(self, outputs: list[LayerOutput], tail: float = 0.0) -> Floats:
        """Return the log values in the bijector's coordinates, from `apply_layers`."""
        log_base = self.log_base(
            np.einsum("dn,dn->n", outputs[-1].points, outputs[-1].points), tail
        )
        return log_base + (self.log_peak + sum(output.log_jacobian for output in outputs))

    def log_values(self, x: Floats, tail: float = 0.0) -> Floats:
        values, block_size = np.empty(len(x)), BLOCK_FLOATS // self.dim
        for start in range(0, len(x), block_size):
            rows = slice(start, start + block_size)
            y, log_jacobian = self.bijector.forward(x[rows])
            values[rows] = self.evaluate_outputs(self.apply_layers(y), tail) + log_jacobian
        return np.fmax(values, -np.inf)  # an overflow to NaN means zero density

    def map_from_base(self, z: Floats) -> Floats:
        """Return the points (n, dim), not wrapped, for base points z (dim, n)."""
        x, block_size = np.empty(z.shape[::-1]), BLOCK_FLOATS // self.dim
        for start in range(0, len(x), block_size):
            block = z[:, start : start + block_size]
            for layer in self.layers[::-1]:
                block = layer.inverse(block)
            x[start : start + block_size] = self.bijector.inverse(self.affine.inverse(block))
        return x

    def sample(self, normals: Floats, is_tail: Mask, rng: np.random.Generator) -> Floats:
        df = np.where(is_tail & (self.df > MAX_HEAVY_DF), TAIL_DF, self.df)
        return self.wrap_samples(self.map_from_base(normals * np.sqrt(df / rng.chisquare(df))))


@cache
def get_pilot_normals(dim: int) -> Floats:
    """Return the standard normal columns (dim, n) from which `pilot_samples` are made."""
    count = max(PILOT_SAMPLE_COUNT, MIN_PILOT_SAMPLES_PER_DIM * dim)
    return np.array(ndtri(sample_sobol(count, dim, np.random.default_rng(0))).T, order="C")
