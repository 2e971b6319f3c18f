"""Random multimodal posteriors with known evidence, for counting missed modes.

A mode's basin is the part of the prior where its term of the likelihood is the largest. Independent
random widths would leave one basin with nearly all of the prior, especially in high dimension. So
the basin fractions are drawn first, and each mode is scaled until it has its fraction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import special, stats

from .mode import Mode
from .problem import Array, Function, Problem, make_uniform_prior, sample_by_rejection

DIMS = (2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20)
MIN_MASS = 0.05
MIN_BASIN_FRACTION = 1e-4
BLOCK_SIZE = 2048


@dataclass(frozen=True, eq=False, kw_only=True)
class Multimodal(Problem):
    """A sum of terms under a uniform prior. `mean` and `sd` are accurate to about 0.01 sd."""

    masses: Array  # of the posterior, per mode
    basins: Array  # of the prior, per mode, to about a tenth of the smallest
    log_terms: Function  # (n, dim) -> (n, n_modes); their exponentials sum to the likelihood
    description: str

    def estimate_masses(self, points: Array, weights: Array) -> Array:
        """Return each mode's fraction of the weighted draws; far too small for a missed mode."""
        responsibilities = special.softmax(self.log_terms(points), axis=1)
        return np.asarray(np.average(responsibilities, axis=0, weights=weights))


def make_problem(seed: int, band: tuple[float, float] = (0.01, 1.0)) -> Multimodal:
    """Return a target whose smallest basin fraction is within `band`, usually near its low end.

    The dimension, the number of modes and the periodic axis depend only on `seed`, not on `band`.
    """
    if not MIN_BASIN_FRACTION <= band[0] <= min(band[1] / 2, 0.05):
        raise ValueError(
            f"`band` is {band}; expected a lower end from {MIN_BASIN_FRACTION} to 0.05, and an "
            "upper end at least twice as high."
        )
    rng = np.random.default_rng([seed, 1])
    dim, n_modes = get_dim(seed), int(rng.integers(2, 9))
    periodic_axis = int(rng.integers(dim)) if rng.random() < 0.35 else None
    is_declared = bool(rng.random() < 0.5)
    while True:
        smallest = band[0] * 1.05 * (min(band[1], 0.8 / n_modes) / band[0]) ** (rng.random() ** 3)
        masses = _sample_fractions(n_modes, MIN_MASS * 2 ** (rng.random() ** 2), rng)
        modes = [_sample_mode(dim, periodic_axis, rng) for _ in masses]
        modes = _resize_modes(modes, masses, _sample_fractions(n_modes, smallest, rng), rng)
        if not _are_distinct(modes, masses):
            continue
        inside, inside_se = np.transpose([_measure_inside_fraction(mode) for mode in modes])
        basins = _measure_basins(modes, masses / inside, _sample_cube(dim, 100 / smallest, rng))
        error = float(np.linalg.norm(masses * inside_se / inside))
        if band[0] <= basins.min() < band[1] and error < 1e-3:
            return _map_to_random_box(modes, masses, inside, basins, error, is_declared, rng)


def get_dim(seed: int) -> int:
    """Return the dimension of that seed's targets, without generating one."""
    return int(np.random.default_rng(seed).choice(DIMS))


def _sample_fractions(n: int, smallest: float, rng: np.random.Generator) -> Array:
    extra = np.r_[0, rng.dirichlet(np.full(n - 1, 0.7))]
    return np.asarray(smallest + (1 - n * smallest) * rng.permutation(extra))


def _sample_mode(dim: int, periodic_axis: int | None, rng: np.random.Generator) -> Mode:
    skewed, curved, ridge, truncated, wrapped = rng.random(5) < [0.5, 0.4, 0.25, 0.25, 0.6]
    anchor, basis = rng.uniform(0.1, 0.9, dim), rng.standard_normal((dim, dim))
    bound_axes = [periodic_axis] if wrapped and periodic_axis is not None else []
    bound_axes += rng.integers(dim, size=truncated * rng.integers(1, 3)).tolist()
    anchor[bound_axes] = rng.integers(2, size=len(bound_axes))
    axes = np.sort(rng.uniform(1.5, 6) ** -rng.random(dim))[::-1]
    if ridge:  # a long first axis, which crosses the bound if the mode is on one
        axes[0] *= rng.uniform(3, 10)
        basis[bound_axes[:1], 0] += 2 * np.sqrt(dim)
    curvatures = np.zeros(dim)
    curvatures[rng.integers(1, dim)] = curved * rng.uniform(0.15, 0.8)
    traits = {
        "skewed": skewed,
        "curved": curved,
        "ridge": ridge,
        "on a bound": any(axis != periodic_axis for axis in bound_axes),
        "on the periodic boundary": periodic_axis in bound_axes,
    }
    return Mode(
        anchor=anchor,
        rotation=np.linalg.qr(basis)[0],
        axes=0.05 * axes,
        pivot=rng.normal(0, 0.6, dim),
        skews=skewed * rng.uniform(-0.7, 0.7, dim) * (rng.random(dim) < 4 / dim),
        curvatures=curvatures,
        periodic_axis=periodic_axis,
        traits=", ".join(name for name, present in traits.items() if present) or "Gaussian",
    )


def _resize_modes(
    modes: list[Mode], masses: Array, basins: Array, rng: np.random.Generator
) -> list[Mode]:
    """Scale each mode towards the basin that it should have, keeping the longest axis fixed.

    A term's deficit below its peak scales as width⁻² or, if curved, width⁻⁴. So a quantile of the
    ratio of that deficit to the highest other term's gives the factor for the required basin.
    """
    has_ridge = any("ridge" in mode.traits for mode in modes)
    longest = 0.02 * 5 ** rng.random() * (2.5 if has_ridge else 1)
    u = _sample_cube(len(modes[0].axes), 10 / basins.min(), rng)
    factors = np.ones(len(modes))
    for _ in range(12):
        factors *= longest / max(f * mode.axes[0] for f, mode in zip(factors, modes, strict=True))
        modes = [replace(mode, axes=f * mode.axes) for f, mode in zip(factors, modes, strict=True)]
        terms = _compute_log_terms(modes, masses, u)
        for k, mode in enumerate(modes):
            peak = np.log(masses[k]) + mode.log_peak
            best_other = np.delete(terms, k, axis=1).max(axis=1)
            ratio = np.maximum(peak - terms[:, k], 1) / np.maximum(peak - best_other, 1)
            factors[k] = np.quantile(ratio, basins[k]) ** (0.15 if mode.curvatures.any() else 0.3)
    return modes


def _are_distinct(modes: Sequence[Mode], masses: Array) -> bool:
    """Return whether each mode has 1/8 of its mass in the cube, and 80% of that in its basin."""
    for k, mode in enumerate(modes):
        u = mode.map_from_normal(_get_normal_blocks(len(mode.axes))[0, :256])
        if len(u) < 32 or _measure_basins(modes, masses, u)[k] < 0.8:
            return False
    return True


def _measure_inside_fraction(mode: Mode) -> tuple[float, float]:
    """Return the fraction of a mode that is not truncated, and its standard error."""
    inside: list[float] = []
    for z in _get_normal_blocks(len(mode.axes)):
        inside.append(len(mode.map_from_normal(z)) / len(z))
        error = np.std(inside) / np.sqrt(max(len(inside) - 1, 1))
        if len(inside) >= 8 and error < 7e-4 * np.mean(inside):
            break
    return float(np.mean(inside)), float(error)


def _compute_log_terms(modes: Sequence[Mode], weights: Array, u: Array) -> Array:
    terms = np.empty((len(modes), len(u)))
    for start in range(0, len(u), BLOCK_SIZE):
        rows = slice(start, start + BLOCK_SIZE)
        terms[:, rows] = [mode.log_density(u[rows]) for mode in modes]
    return np.asarray(terms.T + np.log(weights))


def _measure_basins(modes: Sequence[Mode], weights: Array, u: Array) -> Array:
    dominant = _compute_log_terms(modes, weights, u).argmax(axis=1)
    return np.bincount(dominant, minlength=len(modes)) / len(u)


def _sample_cube(dim: int, min_size: float, rng: np.random.Generator) -> Array:
    return stats.qmc.Sobol(dim, rng=rng).random_base2(int(np.ceil(np.log2(min_size))))


@cache
def _make_normal_table() -> Array:
    cube = _sample_cube(max(DIMS), 128 * BLOCK_SIZE, np.random.default_rng(0))
    return np.asarray(special.ndtri(cube + 2.0**-31).reshape(-1, BLOCK_SIZE, max(DIMS)))


def _get_normal_blocks(dim: int) -> Array:
    """Return blocks of quasi-random standard normal points, (128, BLOCK, dim)."""
    return _make_normal_table()[:, :, :dim]


def _map_to_random_box(
    modes: Sequence[Mode],
    masses: Array,
    inside: Array,
    basins: Array,
    log_z_se: float,
    is_declared: bool,
    rng: np.random.Generator,
) -> Multimodal:
    """Map the cube to a random box, and multiply the likelihood by a random constant."""
    dim, periodic_axis = len(modes[0].axes), modes[0].periodic_axis
    side = 10 ** rng.uniform(-4, 4, dim)
    low = side * rng.standard_normal(dim) * rng.choice([0, 1, 100], dim)
    log_z = rng.normal(0, 300)

    def log_terms(x: Array) -> Array:
        return _compute_log_terms(modes, masses / inside, (x - low) / side) + log_z

    def propose(n: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(n, masses / inside / (masses / inside).sum())
        parts = [
            m.map_from_normal(rng.standard_normal((c, dim)))
            for m, c in zip(modes, counts, strict=True)
        ]
        return np.asarray(low + side * rng.permutation(np.concatenate(parts)))

    samples = [mode.map_from_normal(np.concatenate(_get_normal_blocks(dim)[:2])) for mode in modes]
    mean = masses @ [u.mean(axis=0) for u in samples]
    variance = masses @ [((u - mean) ** 2).mean(axis=0) for u in samples]
    wrap = (
        "no angle"
        if periodic_axis is None
        else f"x{periodic_axis} is an angle (declared: {is_declared})"
    )
    lines = [
        f"  mode {k}: mass {masses[k]:.2f}, basin {basins[k]:.2%}, {1 - inside[k]:.0%} truncated, "
        f"widths {mode.axes[-1]:.2g} to {mode.axes[0]:.2g} of the box, {mode.traits}"
        for k, mode in enumerate(modes)
    ]
    return Multimodal(
        prior=make_uniform_prior(low, low + side),
        log_likelihood=lambda x: np.logaddexp.reduce(log_terms(x), axis=1),
        log_z=log_z,
        log_z_se=log_z_se,
        mean=low + side * mean,
        sd=side * np.sqrt(variance),
        draw=partial(sample_by_rejection, propose),
        periodic=(periodic_axis,) if periodic_axis is not None and is_declared else (),
        masses=masses,
        basins=basins,
        log_terms=log_terms,
        description="\n".join([f"{dim} dimensions, {len(modes)} modes, {wrap}", *lines]),
    )
