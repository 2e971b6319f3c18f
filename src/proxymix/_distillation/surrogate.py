"""The fitted flows as a surrogate of the target, which is cheap to sample and evaluate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._exploration.symmetry import Symmetry
from proxymix._flows.component import Component
from proxymix._importance_sampling.flow_training import update_component_masses
from proxymix._importance_sampling.proposal import Proposal, Support
from proxymix._importance_sampling.settings import MAX_COMPONENTS
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments
from proxymix._utils.types import Floats, Mask

# All empirical.
NORMALIZATION_SAMPLE_COUNT = 2**14
MIN_INSIDE_FRACTION = 0.02
EM_REDUNDANCY = 12
FLAT_LOG_JACOBIAN_OFFSET = 50
MIN_RELATIVE_WEIGHT = 0.02  # of the typical weight, for a sample to mark the target's range
MIN_RETAINED_FRACTION = 0.9  # of the samples, for those outside that range to be dropped
MIN_COVERED_MASS = 0.5  # of the surrogate, for the history to correct it


class OutputMap:
    """A bijection from the sampler's coordinates to the mixture's; here the identity."""

    def forward(self, z: Floats) -> Floats:
        return z

    def inverse(self, x: Floats) -> Floats:
        """Return the preimages (n, dim); NaN for a point that has none."""
        return x

    def compute_log_jacobian(self, x: Floats) -> Floats:
        """Return log |det ∂x/∂z|, (n,), at the outputs x."""
        return np.zeros(len(x))


def map_history(history: SampleHistory, symmetry: Symmetry, output_map: OutputMap) -> SampleHistory:
    """Return the history at the outputs of the images at which the target was evaluated.

    The density there is that of the canonical point divided by the number of its images.
    """
    x = output_map.forward(symmetry.scramble(history.x))
    log_jacobian = output_map.compute_log_jacobian(x)
    is_flat = ~np.isfinite(log_jacobian)  # so far out that the map has run out of digits
    log_jacobian[is_flat] = log_jacobian[~is_flat].min() - FLAT_LOG_JACOBIAN_OFFSET
    return history.map_to(x, log_jacobian + math.log(symmetry.order))


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A normalised density t near the target's. `history` measures the difference.

    t is `proposal` truncated to its support, which contains `inside_fraction` of its mass, then
    symmetrised by `symmetry`, and then mapped by `output_map`.
    """

    proposal: Proposal
    inside_fraction: float
    history: SampleHistory
    symmetry: Symmetry = field(default_factory=Symmetry)
    output_map: OutputMap = field(default_factory=OutputMap)

    @classmethod
    def from_components(
        cls,
        components: tuple[Component, ...],
        history: SampleHistory,
        support: Support,
        rng: np.random.Generator,
    ) -> Surrogate:
        proposal = Proposal.from_components(
            update_component_masses(components, history), support, 0.0
        )
        inside_fraction = min(map(support.measure_inside, proposal.components))
        if inside_fraction < 1:
            n_inside = len(proposal.sample(NORMALIZATION_SAMPLE_COUNT, rng))
            inside_fraction = max(n_inside, 1) / NORMALIZATION_SAMPLE_COUNT
        return cls(proposal, inside_fraction, history)

    def map_to_outputs(self, symmetry: Symmetry, output_map: OutputMap) -> Surrogate:
        """Return the surrogate of the whole target, from this one of its canonical region."""
        history = map_history(self.history, symmetry, output_map)
        return replace(self, history=history, symmetry=symmetry, output_map=output_map)

    @property
    def distinct_fraction(self) -> float:
        """Roughly the fraction of the components that are distinct; those from EM overlap."""
        return float(
            np.mean(
                [1 if c.initial_component else 1 / EM_REDUNDANCY for c in self.proposal.components]
            )
        )

    def contains(self, x: Floats) -> Mask:
        return self.proposal.support.box.contains(self.output_map.inverse(x))

    def logpdf(self, x: Floats) -> Floats:
        """Return log t, (n,), at points x (n, dim) inside the bounds."""
        log_values = self.proposal.logpdf(self.symmetry.canonicalize(self.output_map.inverse(x)))
        log_values -= self.output_map.compute_log_jacobian(x)
        return np.fmax(log_values - math.log(self.inside_fraction * self.symmetry.order), -np.inf)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Return about `n` samples from t."""
        n_proposed = int(n / max(self.inside_fraction, MIN_INSIDE_FRACTION))
        z = self.proposal.sample(n_proposed, rng, balanced=True)
        return self.output_map.forward(self.symmetry.randomize(z, rng))

    def sample_training_points(self, n: int, rng: np.random.Generator) -> Floats:
        """Return about `n` samples, except those far outside `history`, where t extrapolates."""
        x = self.sample(n, rng)
        in_range = self._is_in_range(x)
        return x[in_range] if in_range.mean() > MIN_RETAINED_FRACTION else x

    def compute_residual_weights(self) -> Floats:
        """Return signed weights on `history.x`: the target's density minus that of the samples."""
        history = self.history
        log_weights = np.fmin(self.logpdf(history.x) - history.log_q, 0.0)
        weights = np.exp(log_weights)
        weights *= self._is_in_range(history.x)
        if not weights.sum() > MIN_COVERED_MASS:
            return np.zeros_like(weights)
        return np.asarray(history.weights - weights / weights.sum())

    def _is_in_range(self, x: Floats) -> Mask:
        evaluated = self.history.x[self.history.weights > MIN_RELATIVE_WEIGHT / self.history.ess]
        margin = np.ptp(evaluated, axis=0) / 2
        low, high = evaluated.min(axis=0) - margin, evaluated.max(axis=0) + margin
        return np.asarray(((x > low) & (x < high)).all(axis=1))

    def match_moments(self) -> Components:
        """Return a Gaussian for each image of each component, split at periodic boundaries."""
        n_images = min(self.symmetry.order, MAX_COMPONENTS)
        heaviest = np.argsort(-self.proposal.weights)[: MAX_COMPONENTS // n_images]
        parts = [
            (self.proposal.weights[index] * fraction + 1e-9, mean, covariance)
            for index in heaviest
            for image in range(n_images)
            for fraction, mean, covariance in self._compute_moments(index, image)
        ]
        weights, means, covariances = map(np.array, zip(*parts, strict=True))
        return Components(weights / weights.sum(), means, linalg.jittered_cholesky(covariances))

    def _compute_moments(self, index: int, image: int) -> Iterator[tuple[float, Floats, Floats]]:
        """Yield the mass fraction, mean and covariance of each part that wrapping separates."""
        component = self.proposal.components[index]
        z, box = component.pilot_samples, component.bijector.box
        z = z[np.isfinite(z).all(axis=1)]
        is_inside = component.bijector.window.contains(z)
        z = z[is_inside] if is_inside.sum() > component.dim else z
        wrapped = box.wrap(z)
        labels = np.sign(wrapped - z)[:, box.periodic] @ 3.0 ** np.arange(box.periodic.sum())
        x = self.output_map.forward(self.symmetry.get_images(wrapped, np.full(len(z), image)))
        unique, counts = np.unique(labels, return_counts=True)
        for label in unique[counts > component.dim] if counts.max() > component.dim else [None]:
            part = x if label is None else x[labels == label]
            mean, covariance = weighted_moments(part)
            covariance += np.diag(
                1e-9 * covariance.diagonal() + np.spacing(mean) ** 2 + linalg.TINY
            )
            yield component.inside_fraction * len(part) / len(x), mean, covariance
