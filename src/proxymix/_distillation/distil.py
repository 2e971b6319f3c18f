"""Conversion of the flow proposal to a Gaussian mixture, with its divergences from the target."""

from typing import NamedTuple

import numpy as np

from proxymix._distillation.growth import add_defensive_component, grow_mixture
from proxymix._distillation.refinement import minimize_forward_kl, minimize_reverse_kl
from proxymix._distillation.scoring import DivergenceEstimator
from proxymix._distillation.surrogate import OutputMap, Surrogate, map_history
from proxymix._estimators import Divergence
from proxymix._exploration.symmetry import Symmetry
from proxymix._importance_sampling.flow_training import restore_modes
from proxymix._importance_sampling.proposal import Support
from proxymix._importance_sampling.settings import MAX_COMPONENTS, Settings
from proxymix._importance_sampling.state import SamplerState
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol

OVERLAP_SAMPLE_COUNT, MIN_CANONICAL_FRACTION = 1024, 0.95  # empirical


class DistillationResult(NamedTuple):
    """A Gaussian mixture that approximates the target.

    Attributes:
        kl: Its divergences from the target, on held-out samples.
        outside: The fraction of its mass where the target is zero.
        sizes: Each number of components that was fitted, with its forward KL.
    """

    components: Components
    kl: Divergence
    outside: float
    sizes: tuple[tuple[int, float], ...]


def distil_mixture(
    state: SamplerState, output_map: OutputMap, settings: Settings, rng: np.random.Generator
) -> DistillationResult:
    """Grow, refine and score a mixture, without evaluating the target."""
    (training, held_out), symmetry = state.history.hold_out(), state.symmetry
    support = Support(state.domain.box, symmetry)
    canonical = Surrogate.from_components(restore_modes(state.components), training, support, rng)
    surrogate = canonical.map_to_outputs(symmetry, output_map)
    held_out = map_history(held_out, symmetry, output_map)
    path: list[Components] = []
    if type(output_map) is OutputMap and not settings.n_components and symmetry.order > 1:
        path = _fit_and_copy(canonical, symmetry, rng)
    path = path or _fit_mixtures(surrogate, settings.n_components, MAX_COMPONENTS, rng)
    candidates = path[-1:]
    if settings.objective == "reverse":
        # The reverse KL can be lower if a mode is omitted than if two share a component.
        if (modes := surrogate.match_moments()).size > path[-1].size:
            candidates.append(_keep_heaviest(modes, path[-1].size))
        candidates = [minimize_reverse_kl(g, surrogate, rng) for g in candidates]
    estimator = DivergenceEstimator.from_samples(surrogate, held_out, rng)
    scored = [(g, *estimator.estimate_divergences(g, rng)) for g in candidates]
    best, kl, outside = min(scored, key=lambda candidate: candidate[1].reverse)
    sizes = [(g.size, estimator.estimate_forward_kl(g)) for g in path[:-1]]
    return DistillationResult(best, kl, outside, (*sizes, (best.size, kl.forward)))


def _fit_mixtures(
    surrogate: Surrogate, size: int | None, max_size: int, rng: np.random.Generator
) -> list[Components]:
    """Return mixtures of increasing size, of which the last is refined."""
    path, x = grow_mixture(surrogate, size, rng, max_size)
    grown = path[-1]
    if not size and grown.size < max_size:
        grown = add_defensive_component(grown, surrogate.history)
    return [*path[:-1], minimize_forward_kl(grown, x, surrogate)]


def _fit_and_copy(
    canonical: Surrogate, symmetry: Symmetry, rng: np.random.Generator
) -> list[Components]:
    """Return exactly symmetric mixtures, as the images of those fitted to one labelling.

    Return none if the labellings are not separate modes, as components must then span several.
    """
    if symmetry.order > MAX_COMPONENTS:
        return []
    path = _fit_mixtures(canonical, None, MAX_COMPONENTS // symmetry.order, rng)
    samples = path[-1].map_from_uniform(sample_sobol(OVERLAP_SAMPLE_COUNT, path[-1].dim + 2, rng))
    is_separate = symmetry.is_canonical(samples).mean() > MIN_CANONICAL_FRACTION
    return [_symmetrize(g, symmetry) for g in path] if is_separate else []


def _symmetrize(g: Components, symmetry: Symmetry) -> Components:
    """Return the equal mixture of all the images of `g`."""
    elements = range(symmetry.order)
    means = [symmetry.get_images(g.means, np.full(g.size, element)) for element in elements]
    covariances = [symmetry.get_covariance_images(g.covariances, element) for element in elements]
    factors = linalg.jittered_cholesky(np.concatenate(covariances))
    return Components(
        np.tile(g.weights, symmetry.order) / symmetry.order, np.vstack(means), factors
    )


def _keep_heaviest(g: Components, size: int) -> Components:
    kept = g.take(np.argsort(-g.weights)[:size])
    return Components(kept.weights / kept.weights.sum(), kept.means, kept.factors)
