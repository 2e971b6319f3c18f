"""Mixtures of Student t components on normal scores, fitted to weighted points by EM.

This is not `_em.run_em`, which maximises a Gaussian likelihood to convergence. A proposal needs a
few steps, angles that wrap around each component, and shrinkage toward the starting shapes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxymix._exploration.normal_scores import NormalScores, ScoreBijector
from proxymix._flows.component import Component, FlowComponent
from proxymix._importance_sampling.proposal import AnyComponents, FlowComponents
from proxymix._numerics import linalg
from proxymix._numerics.bounds import Box
from proxymix._numerics.gaussian import student_log_kernel
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats, Ints

# All empirical; check changes with benchmarks/trust.py.
DF = 12.0
EM_STEPS = 6
SHRINKAGE_PER_DIM = 1.0  # effective points that the starting shape counts as
SHRINKAGE_SCALE_RANGE = (0.3, 3.0)
INFLATION = 0.5  # of a covariance that rests on far fewer points than dimensions
CHILD_VARIANCE, CHILD_WEIGHT = 0.5, 0.2  # relative to the parent, and to all the others
MIN_WEIGHT = 1e-8


@dataclass(frozen=True, eq=False)
class ScoreSpace:
    """Normal scores of the non-periodic coordinates of `box`, and the angles as they are."""

    scores: NormalScores
    box: Box

    def map_points(self, x: Floats) -> Floats:
        """Return the columns (dim, n) for points x (n, dim)."""
        return self.scores.forward(x, ~self.box.periodic)[0]

    def subtract(self, y: Floats, mean: Floats) -> Floats:
        """Return y (dim, n) − mean (dim,), with the shortest difference for each angle."""
        offsets, periods = y - mean[:, None], self.box.high - self.box.low
        for j in np.flatnonzero(self.box.periodic):
            offsets[j] -= periods[j] * np.rint(offsets[j] / periods[j])
        return offsets


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Weights (k,), means (k, dim) and scale matrices (k, dim, dim) in `space`."""

    space: ScoreSpace
    weights: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def from_points(cls, space: ScoreSpace, y: Floats, weights: Floats) -> StudentMixture:
        """Return one component fitted to columns y (dim, n)."""
        centre = y[:, weights.argmax()]
        variances = space.subtract(y, centre) ** 2 @ weights + np.spacing(centre) ** 2 + linalg.TINY
        return cls(space, np.ones(1), centre[None], np.diag(variances)[None]).fit(y, weights)

    @classmethod
    def from_components(cls, space: ScoreSpace, components: AnyComponents) -> StudentMixture:
        """Return a mixture with the masses and the approximate moments of `components`."""
        means, covariances = map(
            np.array, zip(*(_match_moments(space, c) for c in components), strict=True)
        )
        weights = normalize_log_weights(np.array([each.log_mass for each in components]))
        return cls(space, weights, means, covariances)

    @cached_property
    def factors(self) -> Floats:
        return linalg.jittered_cholesky(self.covariances)

    def to_components(self, log_mass: float, df: float = DF) -> FlowComponents:
        """Return the proposal components, whose masses sum to exp(`log_mass`)."""
        components = []
        for weight, mean, factor in zip(self.weights, self.means, self.factors, strict=True):
            bijector = ScoreBijector.from_scores(self.space.scores, self.space.box, mean)
            component = replace(FlowComponent.gaussian(bijector, mean, factor, 0.0), df=df)
            components.append(component.with_mass(log_mass + np.log(weight)))
        return tuple(components)

    def take(self, indices: Ints) -> StudentMixture:
        weights = self.weights[indices] / self.weights[indices].sum()
        return StudentMixture(self.space, weights, self.means[indices], self.covariances[indices])

    def inflate(self, factor: float) -> StudentMixture:
        return replace(self, covariances=factor * self.covariances)

    def compute_log_terms(self, y: Floats) -> Floats:
        """Return each weighted component's log-density (k, n) at y (dim, n), up to a constant."""
        return self._compute_log_terms([self.space.subtract(y, mean) for mean in self.means])

    def make_children(self, y: Floats) -> StudentMixture:
        """Return a component at each column of y, shaped like the one that dominates there."""
        covariances = self.covariances[self.compute_log_terms(y).argmax(axis=0)]
        return StudentMixture(self.space, np.full(y.shape[1], 1 / y.shape[1]), y.T, covariances)

    def add_children(self, children: StudentMixture) -> StudentMixture:
        weights = np.concatenate([self.weights, CHILD_WEIGHT * children.weights])
        covariances = np.concatenate([self.covariances, CHILD_VARIANCE * children.covariances])
        means = np.vstack([self.means, children.means])
        return StudentMixture(self.space, weights / weights.sum(), means, covariances)

    def fit(self, y: Floats, weights: Floats) -> StudentMixture:
        """Return the mixture after EM on columns y (dim, n).

        The scale matrices are set to the covariances, which makes the proposal slightly wider than
        the points. Each is shrunk toward its starting shape, and inflated, if it has few points.
        """
        g, dim, shapes = self, len(y), self.covariances
        precisions = linalg.to_covariance(linalg.invert_lower(self.factors).mT)
        for _ in range(EM_STEPS):
            offsets = [self.space.subtract(y, mean) for mean in g.means]
            responsibilities = normalize_log_weights(g._compute_log_terms(offsets)) * weights
            masses = responsibilities.sum(axis=1)
            kept = np.flatnonzero(masses > MIN_WEIGHT * masses.sum())
            responsibilities = responsibilities[kept] / masses[kept, None]
            pairs = [(offsets[k], row) for k, row in zip(kept, responsibilities, strict=True)]
            shifts = np.array([offset @ row for offset, row in pairs])
            scatter = np.array([offset * row @ offset.T for offset, row in pairs])
            scatter -= shifts[:, None] * shifts[..., None]
            shapes, precisions = shapes[kept], precisions[kept]
            sizes = 1 / np.vecdot(responsibilities, responsibilities)[:, None, None]
            scales = (precisions * scatter).sum(axis=(1, 2), keepdims=True) / dim
            prior = SHRINKAGE_PER_DIM * dim * scales.clip(*SHRINKAGE_SCALE_RANGE) * shapes
            covariances = (sizes * scatter + prior) / (sizes + SHRINKAGE_PER_DIM * dim)
            g = StudentMixture(
                g.space, masses[kept] / masses[kept].sum(), g.means[kept] + shifts, covariances
            )
        return replace(g, covariances=g.covariances * (1 + INFLATION * dim / (sizes + dim)))

    def _compute_log_terms(self, offsets: Sequence[Floats]) -> Floats:
        inverses = linalg.invert_lower(self.factors)
        whitened = (inverse @ offset for inverse, offset in zip(inverses, offsets, strict=True))
        radii = np.array([np.einsum("dn,dn->n", z, z) for z in whitened])
        log_scales = np.log(self.weights) - linalg.log_det(self.factors)
        return student_log_kernel(radii, DF, self.means.shape[1]) + log_scales[:, None]


def _match_moments(space: ScoreSpace, component: Component) -> tuple[Floats, Floats]:
    bijector = component.bijector
    key = (bijector.scores, bijector.box) if isinstance(bijector, ScoreBijector) else None
    if isinstance(component, FlowComponent) and key == (space.scores, space.box):
        return component.affine.centre, linalg.to_covariance(component.affine.cov_factor)
    x = component.pilot_samples[np.isfinite(component.pilot_samples).all(axis=1)]
    is_inside = bijector.window.contains(x)
    mean, covariance = weighted_moments(
        space.map_points(x[is_inside] if is_inside.sum() > component.dim else x).T
    )
    return mean, covariance + np.diag(
        1e-9 * covariance.diagonal() + np.spacing(mean) ** 2 + linalg.TINY
    )
