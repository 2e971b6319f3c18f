"""Correction for a chain that visited only some of the modes that a symmetry makes equal.

The canonical image of each draw is a draw from the target restricted to the canonical region,
whichever modes the chain visited. That region holds 1 / `Symmetry.order` of Z.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxymix._evaluation.evaluator import Evaluator
from proxymix._exploration.symmetry import SourceSet, Symmetry
from proxymix._exploration.symmetry_detection import (
    ABSOLUTE_TOLERANCE,
    RELATIVE_TOLERANCE,
    add_involutions,
    find_exchangeable_sources,
    is_invariant,
)
from proxymix._utils.labels import group_columns
from proxymix._utils.types import Floats, Ints, LogDensity, Mask

DETECTION_POINT_COUNT = 5  # the highest draws; all the others only verify the result
MAX_INVOLUTION_DIM = 50  # the search for sign symmetries takes O(dim²) evaluations
MAX_OUTPUT_SOURCES = 10  # components of a model's mixture
MAX_RANDOMIZED_ORDER = 2**62  # `Symmetry.randomize` is uniform up to this
ROUND_TRIP_TOLERANCE = 1e-4  # relative; allows for a model in single precision


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputSymmetry(Symmetry):
    """Permutations of a model's variables on their own scale; `tables` index `target.outputs`.

    This covers mixture weights, whose unconstrained coordinates are not simply permuted. The
    Jacobian of a simplex transform is symmetric in the weights, so the map preserves volume.
    """

    target: Any  # a ModelTarget

    def canonicalize(self, x: Floats) -> Floats:
        outputs = Symmetry(self.source_sets).canonicalize(self.target.outputs(x))
        return _unconstrain(self.target, outputs)

    def is_canonical(self, x: Floats) -> Mask:
        result: Mask = self.target.box.contains(x)
        rows = np.flatnonzero(result)
        result[rows] = Symmetry(self.source_sets).is_canonical(self.target.outputs(x[rows]))
        return result


def find_symmetry(
    x: Floats, values: Floats, evaluator: Evaluator, rng: np.random.Generator
) -> Symmetry | None:
    """Return the symmetry of the target at distinct draws x (n, dim), where log f is `values`.

    Return None if a symmetry holds at some of the draws and fails at others.
    """
    target = evaluator.target

    def log_f(points: Floats) -> Floats:
        """The tests go far from the draws, where the user's function may be NaN or may raise."""
        try:
            return evaluator(points)
        except Exception:
            return np.full(len(points), -np.inf)

    highest = np.argsort(-values)[:DETECTION_POINT_COUNT]
    symmetry = find_exchangeable_sources(log_f, target, x[highest], target.box)
    symmetry = symmetry.fit_labels(x, target.periodic)
    if target.dim <= MAX_INVOLUTION_DIM:
        canonical = symmetry.canonicalize(x[highest])
        symmetry = add_involutions(symmetry, log_f, target, canonical, target.box)
    if hasattr(target, "unconstrain"):
        with suppress(ValueError):  # the user's own outputs may omit a free variable
            for candidate in _find_output_symmetries(log_f, target, x, values, rng):
                if candidate.order > symmetry.order:
                    return candidate
    is_exact = is_invariant(symmetry, log_f, x, values, rng)
    return symmetry.fit_labels(x, target.periodic) if is_exact else None


def _find_output_symmetries(
    log_f: LogDensity, target: Any, x: Floats, values: Floats, rng: np.random.Generator
) -> Iterator[OutputSymmetry]:
    """Yield the permutations along an axis of the model's arrays that preserve log f at x."""
    outputs = target.outputs(x)
    for table in _propose_output_tables(target.outputs.names):
        permuted = Symmetry((SourceSet.from_point(table, outputs[0]),)).randomize(outputs, rng)
        images = _unconstrain(target, permuted)  # NaN if the model constrains their order
        if np.allclose(log_f(images), values, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE):
            # A derived array may have an axis of the same length by coincidence.
            is_permuted = np.isclose(target.outputs(images), permuted, ROUND_TRIP_TOLERANCE, 0)
            table = table[:, is_permuted[:, table].all(axis=(0, 1))]
            if table.size and not np.allclose(images, x, ROUND_TRIP_TOLERANCE, 0):
                sources = SourceSet.from_point(table, outputs[0])
                all_columns = np.ones(table.shape[1], dtype=bool)
                yield OutputSymmetry((sources.fit(outputs, all_columns),), target=target)


def _propose_output_tables(names: tuple[str, ...]) -> Iterator[Ints]:
    """For each length, yield the columns along the first, then the last, axis of that length."""
    indices = np.arange(len(names), dtype=float)[None]
    arrays = [each[0].astype(int) for each in group_columns(indices, names).values()]
    for length in range(MAX_OUTPUT_SOURCES, 1, -1):
        matching = [array for array in arrays if length in array.shape]
        for ordered in (matching, [array.T for array in matching]) if matching else ():
            parts = [np.moveaxis(array, array.shape.index(length), 0) for array in ordered]
            yield np.hstack([part.reshape(length, -1) for part in parts])


def _unconstrain(target: Any, outputs: Floats) -> Floats:
    return np.asarray(target.unconstrain(group_columns(outputs, target.outputs.names)))


def choose_region(
    symmetry: Symmetry, canonical: Floats, rng: np.random.Generator
) -> tuple[Floats, Symmetry]:
    """Return draws on the region in which they are closer to Gaussian, and that region's symmetry.

    Separate modes are best fitted as the `canonical` draws. A connected mass, which the region's
    boundary would cut, is best fitted whole, as random images with the trivial symmetry.
    """
    if not 1 < symmetry.order <= MAX_RANDOMIZED_ORDER or isinstance(symmetry, OutputSymmetry):
        return canonical, symmetry
    images = symmetry.randomize(canonical, rng)
    entropy_increase = _compute_gaussian_entropy(images) - _compute_gaussian_entropy(canonical)
    if entropy_increase > math.log(symmetry.order):
        return canonical, symmetry
    return images, Symmetry()


def _compute_gaussian_entropy(x: Floats) -> float:
    """Return the entropy of the Gaussian fitted to x (n, dim), up to a constant."""
    return float(np.linalg.slogdet(np.atleast_2d(np.cov(x.T))).logabsdet / 2)
