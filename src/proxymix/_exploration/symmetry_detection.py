"""Numerical tests for exchangeable sources, sign symmetries and undeclared angles."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from proxymix._exploration.symmetry import Involution, SourceSet, Symmetry
from proxymix._numerics.bounds import Box
from proxymix._target import Target
from proxymix._target.univariate_prior import IndependentPrior
from proxymix._utils.types import Floats, Ints, LogDensity, Mask

# A difference of log f that counts as rounding. It bounds the error that it can cause in log Z.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-3, 1e-12
PROBE_TOLERANCE = 1e-4  # of a probe's effect on log f; allows for single precision
MIN_VALLEY_DEPTH = 1.0  # nats between a mode and its image; with less, they are one mode
VALLEY_POSITION = 0.45  # not the midpoint, where sources coincide and a likelihood may be singular
MAX_SOURCES = 20  # the permutations of more do not fit in a 64-bit index
BOUND_MARGIN = 1e-6  # of a coordinate's range
MAX_SLOPE_MISMATCH = 0.1  # between the two bounds of an angle, relative to the slope


def find_exchangeable_sources(log_f: LogDensity, target: Target, x: Floats, box: Box) -> Symmetry:
    """Return the permutations of coordinates that map the mode at x[0] to another, equal mode.

    At a point where all coordinates with one prior are equal, a change of either of two
    exchangeable coordinates has the same effect on log f. So dim evaluations give the orbits, and
    changes of two coordinates show which ones belong to one source. Their order does not matter.

    Args:
        x: A mode, then three or more generic points, (n, dim). The symmetry must hold at all.
        box: The region in which `log_f` may be evaluated.
    """
    classes = [members for members in _group_by_prior(target) if len(members) > 1]
    if not classes:
        return Symmetry()
    probe = _make_probe(log_f, x[1:4], classes, box)
    orbits = [orbit for members in classes for orbit in _split_by_effect(members, probe)]
    values, tables = log_f(x), []
    while orbits:
        averaged = np.tile(x[0], (len(orbits), 1))
        for point, orbit in zip(averaged, orbits, strict=True):
            point[orbit] += 2 * VALLEY_POSITION * (point[orbit].mean() - point[orbit])
        if not (depths := values[0] - log_f(averaged)).max() > MIN_VALLEY_DEPTH:
            break
        key = orbits.pop(int(depths.argmax()))
        matches = [_match_sources(key, orbit, probe) for orbit in orbits]
        orbits = [orbit for orbit, match in zip(orbits, matches, strict=True) if match is None]
        table = np.column_stack([key, *(match for match in matches if match is not None)])
        if _is_exchangeable(log_f, x, values, table):
            tables.append(table)
    return Symmetry(tuple(SourceSet.from_point(table, x[0]) for table in tables))


def add_involutions(
    symmetry: Symmetry, log_f: LogDensity, target: Target, x: Floats, box: Box
) -> Symmetry:
    """Return `symmetry` with the involutions that map the mode at x[0] to another, equal mode.

    The candidates reflect or shift one or two coordinates, or reflect all those with one prior.
    The arguments are those of `find_exchangeable_sources`.
    """
    values, changed = log_f(x), np.zeros(x.shape[1], dtype=bool)
    candidates = list(_propose_involutions(target, box))
    images = np.reshape([each.apply(x[0]) for each in candidates], (-1, x.shape[1]))
    matches = _agree(box.evaluate_inside(log_f, images), values[0])
    involutions = []
    for index in np.flatnonzero(matches):
        involution, image = candidates[index], images[index]
        moved = involution.reflected | involution.shifted
        has_keys = all(not (changed | moved)[t].any(axis=0).all() for t in symmetry.tables)
        if (moved & changed).any() or not has_keys:
            continue
        points = np.vstack([x[0] + VALLEY_POSITION * (image - x[0]), involution.apply(x)])
        results = box.evaluate_inside(log_f, points)
        # An undetected source has no valley, but may swap labels with one that has.
        is_source = any(moved[table].any() for table in symmetry.tables)
        has_valley = results[0] < values[0] - MIN_VALLEY_DEPTH
        if (is_source or has_valley) and _agree(results[1:], values).all():
            involutions.append(involution)
            changed |= moved
    for table in symmetry.tables:  # A true involution of one source applies to all of them.
        if (changed[table] != changed[table[0]]).any():
            involutions = [v for v in involutions if not (v.reflected | v.shifted)[table].any()]
    return Symmetry(symmetry.source_sets, tuple(involutions)).fit_labels(x, box.periodic)


def is_invariant(
    symmetry: Symmetry, log_f: LogDensity, x: Floats, values: Floats, rng: np.random.Generator
) -> bool:
    """Return whether log f, which is `values` at x, is the same at random images of x."""
    return symmetry.order == 1 or bool(_agree(log_f(symmetry.randomize(x, rng)), values).all())


def find_periodic_coordinates(log_f: LogDensity, x: Floats, box: Box) -> Mask:
    """Return the declared angles, and the coordinates along which f continues across the bounds.

    log f must have the same value and the same nonzero slope at both bounds, on the line through
    the point x (dim,). A false positive costs efficiency, and cannot bias an estimate.
    """
    axes = np.flatnonzero((box.high - box.low < np.inf) & ~box.periodic)
    fractions = np.array([[1], [3], [-3], [-1]]) * BOUND_MARGIN % 1
    points = np.tile(x, (4, len(axes), 1))
    points[:, np.arange(len(axes)), axes] = box.low[axes] + fractions * (box.high - box.low)[axes]
    first, second, before_last, last = log_f(points.reshape(-1, len(x))).reshape(4, -1)
    slopes = np.array([last - before_last, first - last, second - first])
    periodic = box.periodic.copy()
    periodic[axes] = np.ptp(slopes, axis=0) < MAX_SLOPE_MISMATCH * np.abs(slopes[1])
    return periodic


def _group_by_prior(target: Target) -> list[Ints]:
    """Return the sets of coordinates that have equal bounds and, if known, equal priors."""
    classes = defaultdict(list)
    keys = np.vstack([target.low, target.high, target.periodic, _get_quartiles(target)])
    for index, key in enumerate(keys.T):
        classes[tuple(key)].append(index)
    return [np.array(members) for members in classes.values()]


def _get_quartiles(target: Target) -> Floats:
    """Return the prior's quartiles (3, dim); or the centre of the bounds, or 0, if unknown."""
    if isinstance(target.prior, IndependentPrior):
        return target.prior.map_from_uniform(np.outer([0.25, 0.5, 0.75], np.ones(target.dim)))
    is_bounded = target.high - target.low < np.inf
    return (
        np.tile(np.where(is_bounded, target.low, 0) + np.where(is_bounded, target.high, 0), (3, 1))
        / 2
    )


def _make_probe(
    log_f: LogDensity, x: Floats, classes: list[Ints], box: Box
) -> Callable[[Ints], tuple[Floats, Floats]]:
    """Return a function that changes sets of coordinates (m, k), at points with equal classes.

    It returns log f (2, m) for two such points, and the tolerance (2, 1) for comparing them.
    """
    levels = x.copy()
    for members in classes:
        levels[:, members] = x[np.arange(3), members[[0, -1, 0]]][:, None]

    def probe(changed: Ints) -> tuple[Floats, Floats]:
        masks = np.zeros((len(changed) + 1, x.shape[1]), dtype=bool)
        np.put_along_axis(masks[1:], changed, True, axis=1)
        points = np.where(masks, levels[1:, None], levels[:2, None]).reshape(-1, x.shape[1])
        try:
            values = box.evaluate_inside(log_f, points).reshape(2, -1)
        except ValueError, ArithmeticError:  # Coincident sources can make a likelihood singular.
            values = np.zeros((2, len(masks)))
        is_finite = np.isfinite(values)
        values = np.where(is_finite, values, 0.0)
        bases = np.where(is_finite[:, :1], values[:, :1], values[:, 1:].mean(axis=1, keepdims=True))
        changes: Floats = abs(values[:, 1:] - bases)
        effects = np.median(changes, axis=1, keepdims=True)
        return values[:, 1:], PROBE_TOLERANCE * effects + RELATIVE_TOLERANCE * np.abs(bases)

    return probe


def _compare_probes(values: Floats, tolerance: Floats) -> Mask:
    """Return which pairs (m, m) of probes gave equal values (2, m)."""
    return np.asarray((np.abs(values[:, None] - values[..., None]) <= tolerance[..., None]).all(0))


def _split_by_effect(members: Ints, probe: Callable[[Ints], tuple[Floats, Floats]]) -> list[Ints]:
    labels = _compare_probes(*probe(members[:, None])).argmax(axis=1)
    orbits = (members[labels == label] for label in np.unique(labels))
    return [orbit for orbit in orbits if 1 < len(orbit) <= MAX_SOURCES]


def _match_sources(
    key: Ints, orbit: Ints, probe: Callable[[Ints], tuple[Floats, Floats]]
) -> Ints | None:
    """Return `orbit` in the order of the sources of `key`, or None if it belongs to others.

    Where the probes cannot tell, as for two sources, the order of the indices is kept.
    """
    if len(orbit) != len(key):
        return None
    values, tolerance = probe(np.array([(i, j) for i in key for j in orbit]))
    n_equal = _compare_probes(values, tolerance).sum(axis=1).reshape(len(key), -1)
    if n_equal.min() == n_equal.size and values.any():
        return None
    return orbit if np.ptp(n_equal) == 0 else orbit[n_equal.argmin(axis=1)]


def _is_exchangeable(log_f: LogDensity, x: Floats, values: Floats, table: Ints) -> bool:
    """Test a transposition and a cycle of the sources, which generate all permutations."""
    rows = np.arange(len(table))
    generators = np.unique([np.r_[1, 0, rows[2:]], np.roll(rows, 1)], axis=0)
    images = np.tile(x, (len(generators), 1, 1))
    for image, permutation in zip(images, generators, strict=True):
        image[:, table] = x[:, table[permutation]]
    is_bijective = len(np.unique(table)) == table.size
    return is_bijective and bool(
        _agree(log_f(images.reshape(-1, x.shape[1])).reshape(-1, len(x)), values).all()
    )


def _propose_involutions(target: Target, box: Box) -> Iterator[Involution]:
    """Yield the candidates, those that change fewer coordinates first."""
    centre, identity = _get_quartiles(target)[1], np.eye(target.dim, dtype=bool)
    none = np.zeros(target.dim, dtype=bool)
    singles = [(row, none) for row in identity] + [(none, row) for row in identity[box.periodic]]
    pairs = [(a[0] | b[0], a[1] | b[1]) for a, b in combinations(singles, 2)]
    classes = [identity[members].any(axis=0) for members in _group_by_prior(target)]
    groups = [(mask, none) for mask in [*classes, ~none] if mask.sum() > 2]
    for reflected, shifted in singles + pairs + groups:
        if not (reflected & shifted).any():
            yield Involution(target.box, centre, reflected, shifted)


def _agree(values: Floats, expected: Floats) -> Mask:
    return np.isclose(values, expected, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE)
