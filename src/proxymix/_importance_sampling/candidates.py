"""Candidate components from weighted EM. `selection.py` decides which of them to keep."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proxymix._exploration.population import WeightedPoints
from proxymix._importance_sampling.proposal import FlowComponents
from proxymix._importance_sampling.student_mixture import ScoreSpace, StudentMixture
from proxymix._importance_sampling.training_sample import (
    TrainingSample,
    count_independent,
    subsample,
)
from proxymix._numerics.gaussian import TAIL_DF
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/trust.py.
POINTS_PER_COMPONENT_DIM, MAX_FOLD_COMPONENTS = 4, 20
CHILD_FRACTION = 1 / 3
RATIO_EXPONENT = 0.5  # weighs the fit toward points that the proposal covers badly
POPULATION_SIZE = 4000
POINTS_PER_INITIAL_COMPONENT_DIM, MAX_INITIAL_COMPONENTS, INITIAL_INFLATION = 5, 16, 1.5
INITIAL_EXPONENT, DEFENSIVE_EXPONENT = 0.7, 0.3  # of the population's weights


class Candidates(NamedTuple):
    """Components, and the training points that may judge them."""

    mixture: StudentMixture
    is_validation: Mask


def propose_by_em(
    current: StudentMixture, sample: TrainingSample, rng: np.random.Generator
) -> Iterator[Candidates]:
    """Yield a mixture fitted to each half of the sample, to be judged on the other half.

    EM starts from some current components, and from new ones at badly covered points.
    """
    y, in_first_half = current.space.map_points(sample.x), rng.random(len(sample.x)) < 0.5
    size = int(np.clip(sample.ess / 2 / len(y) / POINTS_PER_COMPONENT_DIM, 2, MAX_FOLD_COMPONENTS))
    for fold in (in_first_half, ~in_first_half):
        if not fold.any() or fold.all():
            continue
        priorities = current.weights / rng.exponential(size=len(current.weights))
        parents = current.take(np.argsort(-priorities)[: size - int(CHILD_FRACTION * size)])
        weights, ratios = sample.weights[fold], sample.ratios[fold]
        count = np.clip(size - len(parents.weights), 0, 2 + len(parents.weights))
        if count:
            parents = parents.add_children(
                _sample_children(current, y[:, fold], weights * ratios, count, rng)
            )
        yield Candidates(parents.fit(y[:, fold], weights * ratios**RATIO_EXPONENT), ~fold)


def fit_population(
    space: ScoreSpace, points: WeightedPoints, log_z: float, rng: np.random.Generator
) -> tuple[WeightedPoints, FlowComponents, FlowComponents]:
    """Return the points thinned, components fitted to them, and defensive components.

    The defensive ones have heavy tails, and are fitted with far more even weights.
    """
    weights = normalize_log_weights(points.log_weights)
    rows, weights = subsample(weights, weights**DEFENSIVE_EXPONENT, POPULATION_SIZE, rng)
    thinned = WeightedPoints(points.x[rows], points.log_f[rows], np.log(weights))
    size = count_independent(thinned) / points.x.shape[1] / POINTS_PER_INITIAL_COMPONENT_DIM

    def fit(exponent: float) -> StudentMixture:
        log_weights = thinned.log_weights + (exponent - 1) * points.log_weights[rows]
        tempered = normalize_log_weights(log_weights)
        return _fit_by_doubling(
            space, thinned.x, thinned.log_f, tempered, min(size, MAX_INITIAL_COMPONENTS), rng
        )

    components = fit(INITIAL_EXPONENT).inflate(INITIAL_INFLATION).to_components(log_z)
    return thinned, components, fit(DEFENSIVE_EXPONENT).to_components(log_z, TAIL_DF)


def _fit_by_doubling(
    space: ScoreSpace,
    x: Floats,
    log_f: Floats,
    weights: Floats,
    size: float,
    rng: np.random.Generator,
) -> StudentMixture:
    """Return about `size` components for points x, each added where f is least covered."""
    y, log_jacobian = space.scores.forward(x, ~space.box.periodic)
    g = StudentMixture.from_points(space, y, weights)
    for _ in range(int(np.log2(max(size, 1)))):
        ratios = normalize_log_weights(log_f - log_jacobian - logsumexp(g.compute_log_terms(y)))
        children = _sample_children(
            g, y, weights * np.sqrt(ratios + 1e-9), max(len(g.weights), 2), rng
        )
        g = g.add_children(children).fit(y, weights)
    return g


def _sample_children(
    parents: StudentMixture, y: Floats, priorities: Floats, count: int, rng: np.random.Generator
) -> StudentMixture:
    columns = np.unique(rng.choice(y.shape[1], count, p=priorities / priorities.sum()))
    return parents.make_children(y[:, columns])
