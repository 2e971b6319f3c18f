"""The mixture from which a batch of importance samples is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from proxymix._estimators.sample_history import Batch
from proxymix._exploration.normal_scores import NormalScores, ScoreBijector
from proxymix._exploration.symmetry import Symmetry
from proxymix._flows.component import BLOCK_FLOATS, MIN_INSIDE_FRACTION, Component, FlowComponent
from proxymix._numerics import linalg
from proxymix._numerics.bounds import Box
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats, Mask

# All empirical.
TAIL_FRACTION = 0.05  # of the samples, which come from heavy-tailed copies of the components
NORMALIZER_OVERSAMPLING = 20  # makes the normaliser's variance that of weights with variance 1/20
PROPOSAL_BLOCK_SIZE, MAX_PROPOSED_PER_SAMPLE = 2**14, 2000
MAX_OVERSAMPLED = 2**17
MIN_BALANCED_PER_DIM = 8

type AnyComponents = tuple[Component, ...]
type FlowComponents = tuple[FlowComponent, ...]


def evaluate_components(components: Sequence[Component], x: Floats, tail: float = 0.0) -> Floats:
    """Return each component's log values (k, n) at points x (n, dim) inside the bounds."""
    values, block_size = np.empty((len(components), len(x))), BLOCK_FLOATS // x.shape[1]
    for start in range(0, len(x), block_size):
        rows = slice(start, start + block_size)
        mapped: dict[
            tuple[NormalScores, Box], tuple[Floats, Floats]
        ] = {}  # once for many components
        for index, component in enumerate(components):
            bijector = component.bijector
            if not (isinstance(component, FlowComponent) and isinstance(bijector, ScoreBijector)):
                values[index, rows] = component.log_values(x[rows], tail)
                continue
            if (key := (bijector.scores, bijector.box)) not in mapped:
                mapped[key] = bijector.scores.forward(x[rows], bijector.unconstrained)
            outputs = component.apply_layers(bijector.wrap_columns(mapped[key][0]))
            values[index, rows] = component.evaluate_outputs(outputs, tail) + mapped[key][1]
    return np.fmax(values, -np.inf, out=values)


@dataclass(frozen=True, eq=False)
class Support:
    """The points of `box` that are canonical under `symmetry`."""

    box: Box
    symmetry: Symmetry = field(default_factory=Symmetry)

    def contains(self, x: Floats) -> Mask:
        return self.box.contains(x) & self.symmetry.is_canonical(x)

    def measure_inside(self, component: Component) -> float:
        """Return roughly the fraction of the component's samples that are in the support."""
        x, bijector = component.pilot_samples, component.bijector
        is_inside = bijector.window.contains(x) & self.contains(bijector.box.wrap(x))
        return max(float(is_inside.mean()), MIN_INSIDE_FRACTION)


@dataclass(frozen=True, eq=False)
class Proposal:
    """Components mixed with `weights`, which also count their mass outside the support."""

    components: AnyComponents
    weights: Floats
    support: Support
    tail: float = TAIL_FRACTION

    @classmethod
    def from_components(
        cls, components: AnyComponents, support: Support | None = None, tail: float = TAIL_FRACTION
    ) -> Proposal:
        """Mix the components in proportion to their masses, by default on their whole box."""
        weights = normalize_log_weights(np.array([each.log_mass for each in components]))
        return cls(components, weights, support or Support(components[0].bijector.box), tail)

    def mix_in(self, others: AnyComponents, weights: Floats) -> Proposal:
        """Return the proposal in which `others` get the further fractions `weights`."""
        mixed = dict(zip(self.components, self.weights * (1 - weights.sum()), strict=True))
        for component, weight in zip(others, weights, strict=True):
            mixed[component] = mixed.get(component, 0.0) + weight
        return Proposal(tuple(mixed), np.array(list(mixed.values())), self.support, self.tail)

    def logpdf(self, x: Floats) -> Floats:
        """Return the log-density (n,) at canonical points, not normalised within the support."""
        offsets = np.log(self.weights) - [each.log_mass for each in self.components]
        blocks = np.array_split(x, len(x) // PROPOSAL_BLOCK_SIZE + 1)
        terms = (
            evaluate_components(self.components, b, self.tail) + offsets[:, None] for b in blocks
        )
        values = np.concatenate([logsumexp(each) for each in terms])
        return np.where(self.support.box.contains(x), values, -np.inf)

    def sample(self, n: int, rng: np.random.Generator, balanced: bool = False) -> Floats:
        """Return those of `n` quasi-random samples that are in the support.

        `balanced` gives the normal deviates of each component exactly their mean and covariance.
        """
        u = sample_sobol(n, self.components[0].dim + 1, rng)
        edges = np.cumsum(np.outer(self.weights, [1 - self.tail, self.tail]))
        labels, is_tail = np.divmod(np.searchsorted(edges / edges[-1], u[:, 0]), 2)
        x = ndtri(u[:, 1:])
        for label in np.unique(labels):
            component, rows = self.components[label], np.flatnonzero(labels == label)
            normals = np.array(x[rows].T, order="C")
            if balanced and len(rows) > MIN_BALANCED_PER_DIM * component.dim:
                normals -= normals.mean(axis=1, keepdims=True)
                factor = linalg.cholesky(normals @ normals.T / len(rows))
                normals = linalg.invert_lower(factor) @ normals
            x[rows] = component.sample(normals, is_tail[rows] == 1, rng)
        return x[self.support.contains(x)]

    def draw_batch(self, n: int, rng: np.random.Generator) -> tuple[Batch, Floats]:
        """Return `n` samples in the support, with their batch.

        Samples cost no evaluations, so the mass of the support is measured on many more of them
        when it is far from 1.
        """
        x, n_inside, n_proposed, required = np.empty((0, self.components[0].dim)), 0, 0, n
        while n_inside < required and n_proposed < MAX_PROPOSED_PER_SAMPLE * n:
            size = math.ceil((required - n_inside) * (n_proposed + 1) / (n_inside + 1))
            size = min(max(size, 64 * (n_proposed > 0)), max(n, PROPOSAL_BLOCK_SIZE))
            more = self.sample(size, rng)
            x = np.concatenate([x, more[: n - len(x)]])
            n_inside, n_proposed = n_inside + len(more), n_proposed + size
            required = math.ceil(
                n * max(1.0, NORMALIZER_OVERSAMPLING * (1 - n_inside / n_proposed))
            )
            required = (
                n if n_proposed > max(MAX_OVERSAMPLED, NORMALIZER_OVERSAMPLING * n) else required
            )
        if not n_inside:
            raise TargetError(
                f"None of {n_proposed} samples around the modes is inside the bounds. Remove the "
                "bounds on which the mode lies, by taking logs or logits of those coordinates."
            )
        return Batch(self.logpdf, len(x), n_inside, n_proposed), x
