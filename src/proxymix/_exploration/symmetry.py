"""A finite group of volume-preserving maps that leave the target unchanged."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._numerics.linalg import TINY
from proxymix._utils.types import Floats, Ints, Mask

COST_DF = 8  # of the Student t whose log-density is the cost of a label; empirical
MAX_ENUMERATED_SOURCES = 4  # with more, an assignment solver is faster than trying all matches
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
RELABELLING_STEPS = 3  # empirical


@dataclass(frozen=True, eq=False)
class Involution:
    """Reflection of some coordinates about `centre`, with a shift of others by half of `box`.

    Examples are a change of sign, and a phase shifted by π together with its amplitude's sign.
    """

    box: Box
    centre: Floats
    reflected: Mask
    shifted: Mask

    @cached_property
    def pivot(self) -> int:
        """The coordinate whose side of `centre` tells a point from its image."""
        return int(np.argmax(self.reflected if self.reflected.any() else self.shifted))

    def apply(self, x: Floats) -> Floats:
        half_range = np.where(self.shifted, self.box.high - self.box.low, 0.0) / 2
        shifted = x + np.where(x < self.centre, half_range, -half_range)
        return self.box.clip_to_interior(np.where(self.reflected, 2 * self.centre - x, shifted))


@dataclass(frozen=True, eq=False)
class SourceSet:
    """Exchangeable sources, and the rule that gives them their canonical labels.

    Each label has a typical value and a width for each parameter. A point is canonical if its
    sources are matched to the labels with the least total cost (Stephens 2000). Unlike sorting by
    one parameter, this keeps a detected source's label fixed while an undetected one moves past it.

    Attributes:
        table: The coordinate indices, (n_sources, n_parameters).
        centres: The typical values, in the shape of `table`.
        precisions: The reciprocal widths; 0 for a parameter that does not affect the labels.
    """

    table: Ints
    centres: Floats
    precisions: Floats

    @classmethod
    def from_point(cls, table: Ints, x: Floats) -> SourceSet:
        """Return the set under which x (dim,) is canonical, judged by the first parameter."""
        is_first = np.arange(table.shape[1]) == 0
        return cls(
            table, x[table], np.ones(table.shape) * is_first / (np.ptp(x[table[:, 0]]) + TINY)
        )

    def match(self, x: Floats) -> Ints:
        """Return the index of the source that takes each label, (n, n_sources)."""
        distances = (x[:, None, self.table] - self.centres[:, None]) * self.precisions[:, None]
        costs = np.nan_to_num(np.log1p(distances**2 / COST_DF).sum(axis=3), posinf=0)
        if len(self.table) <= MAX_ENUMERATED_SOURCES:
            labels = np.arange(len(self.table))
            options: Ints = np.array(list(permutations(range(len(labels)))), dtype=np.intp)
            return options.take(costs[:, labels, options].sum(axis=2).argmin(axis=1), axis=0)
        from scipy.optimize import linear_sum_assignment  # scipy.optimize is slow to import.

        sources: Ints = costs.argmin(axis=2)
        for row in np.flatnonzero((np.diff(np.sort(sources)) == 0).any(axis=1)):
            sources[row] = linear_sum_assignment(costs[row])[1]
        return sources

    def permute(self, x: Floats, sources: Ints) -> Floats:
        permuted = x.copy()
        permuted[:, self.table] = np.take_along_axis(x[:, self.table], sources[..., None], axis=1)
        return permuted

    def fit(self, x: Floats, is_used: Mask) -> SourceSet:
        """Return the labels that make points x the most compact in the parameters `is_used`.

        Each of them gives one start, by sorting, for a few steps of matching and refitting.
        """

        def refit(sources: Ints) -> SourceSet:
            values = self.permute(x, sources)[:, self.table]
            centres = np.median(values, axis=0)
            widths = np.abs(values - centres).mean(axis=0) + np.spacing(np.abs(centres)) + TINY
            return SourceSet(self.table, centres, is_used / widths)

        options = [refit(np.argsort(x[:, column], axis=1)) for column in self.table.T[is_used]]
        for _ in range(RELABELLING_STEPS):
            options = [refit(each.match(x)) for each in options]
        return max(options, key=lambda each: np.log(each.precisions[:, is_used]).sum())


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Permutations of exchangeable sources, and involutions of disjoint sets of coordinates.

    Of the `order` images of a point, one is canonical: its sources have their canonical labels,
    and each involution's pivot is above its centre. The fitter samples only canonical points.
    """

    source_sets: tuple[SourceSet, ...] = ()
    involutions: tuple[Involution, ...] = ()

    @property
    def tables(self) -> tuple[Ints, ...]:
        return tuple(each.table for each in self.source_sets)

    @cached_property
    def order(self) -> int:
        return math.prod(math.factorial(len(t)) for t in self.tables) << len(self.involutions)

    def canonicalize(self, x: Floats) -> Floats:
        """Return the canonical image of each point of x (n, dim)."""
        for source_set in self.source_sets:
            x = source_set.permute(x, source_set.match(x))
        for involution in self.involutions:
            below = x[:, involution.pivot] < involution.centre[involution.pivot]
            x = np.where(below[:, None], involution.apply(x), x)
        return x

    def is_canonical(self, x: Floats) -> Mask:
        """Return which points of x (n, dim) are their own canonical image."""
        return np.asarray((self.canonicalize(x) == x).all(axis=1))

    def get_images(self, x: Floats, elements: Ints) -> Floats:
        """Return the image of each point of x under the group element with its index, (n,)."""
        for involution in self.involutions:
            elements, is_applied = np.divmod(elements, 2)
            x = np.where(is_applied[:, None] == 1, involution.apply(x), x)
        for source_set in self.source_sets:
            n_sources, rows = len(source_set.table), np.arange(len(x))
            sources = np.tile(np.arange(n_sources), (len(x), 1))
            for last in range(1, n_sources):  # a Fisher-Yates shuffle, driven by the index
                elements, offset = np.divmod(elements, last + 1)
                sources[:, last] = sources[rows, last - offset]
                sources[rows, last - offset] = last
            x = source_set.permute(x, sources)
        return x

    def get_covariance_images(self, covariances: Floats, element: int) -> Floats:
        """Return the covariances (k, dim, dim) after the group element with that index."""
        signs = np.ones(covariances.shape[1])
        for involution in self.involutions:
            element, is_applied = divmod(element, 2)
            signs[involution.reflected & bool(is_applied)] = -1
        indices = np.arange(len(signs), dtype=float)[None]
        order = Symmetry(self.source_sets).get_images(indices, np.array([element]))[0].astype(int)
        return np.asarray((covariances * np.outer(signs, signs))[:, order][:, :, order])

    def scramble(self, x: Floats) -> Floats:
        """Return a pseudo-random image of each point, which depends only on the point's bits."""
        if self.order == 1:
            return x
        hashes = np.zeros(len(x), dtype=np.uint64)
        for column in np.ascontiguousarray(x.T).view(np.uint64):
            hashes = (hashes ^ column ^ (hashes >> 29)) * HASH_MULTIPLIER
        return self.get_images(x, ((hashes ^ (hashes >> 32)) >> 2).astype(np.intp))

    def randomize(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Return a random image of each point, with each element used about equally often."""
        if self.order == 1:
            return x
        if self.order > len(x):
            return self.get_images(x, rng.integers(min(self.order, 2**62), size=len(x)))
        return self.get_images(x, rng.permutation(np.resize(rng.permutation(self.order), len(x))))

    def fit_labels(self, x: Floats, periodic: Mask) -> Symmetry:
        """Return the group with the labels that suit points x (n, dim).

        They ignore the parameters that an involution changes and, if there are others, the angles.
        """
        changed = np.zeros(x.shape[1], dtype=bool)
        for involution in self.involutions:
            changed |= involution.reflected | involution.shifted
        source_sets = []
        for each in self.source_sets:
            is_fixed, is_linear = (
                ~mask[each.table].any(axis=0) for mask in (changed, changed | periodic)
            )
            source_sets.append(each.fit(x, is_linear if is_linear.any() else is_fixed))
        return replace(self, source_sets=tuple(source_sets))
