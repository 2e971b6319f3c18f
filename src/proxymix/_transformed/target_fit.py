"""The fit of a transformed mixture to weighted draws whose log-density is known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.splitting import split_components
from proxymix._mixture import GaussianMixture
from proxymix._mixture.reduction import reduce_components
from proxymix._numerics.bounds import Box
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import count_component_parameters
from proxymix._numerics.linalg import TINY
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import effective_sample_size, normalize_log_weights
from proxymix._transformed.baseline import confine_mixture, make_bounding_maps
from proxymix._transformed.joint_selection import (
    Candidate,
    fit_components,
    list_options,
    select_maps,
)
from proxymix._transformed.map_selection import MapFit, rank_maps
from proxymix._transformed.maps import CoordinateMap, apply_maps, wrap_angles
from proxymix._transformed.mixture import TransformedMixture
from proxymix._transformed.refinement import DensitySample, iterate_refinement
from proxymix._utils.types import Floats

# All empirical; check changes with `benchmarks.transformed`.
MAX_DRAWS = 12_000
HELD_OUT_PERIOD = 4  # One draw in so many is held out.
MIN_ESS = 50  # With less, the draws only choose the margins.
KL_TOLERANCE_PER_DIM = 5e-5
MAX_FAILURES, MIN_ROUND_GAIN, MIN_GROWTH_GAIN = 2, 0.05, 0.3  # The gains are fractions of the KL.
DENSITY_INFORMATION = 4.0  # A draw with its density determines a map as well as so many without.
ROWS_PER_COMPONENT_DIM, MAX_SPLIT_SIZE = 4, 32
SMALL_PARAMETER_COUNT = 24
BOX_SAMPLE_COUNT = 2**13
# An excluded mass below this, plus this fraction of the mass outside the box, is sampling error.
MIN_EXCLUDED_MASS, OUTSIDE_MASS_ERROR = 0.004, 0.05


class Scored(NamedTuple):
    """A candidate, with its terms of the KL and of its own mass at each held-out draw."""

    candidate: Candidate
    kl_terms: Floats
    mass_terms: Floats

    @property
    def kl(self) -> float:
        """The estimate of the KL, apart from any mass where the target is zero."""
        return float(self.kl_terms.sum())

    @property
    def is_accurate(self) -> bool:
        """Whether the KL is within the tolerance."""
        return self.kl < KL_TOLERANCE_PER_DIM * len(self.candidate.maps)


def fit_to_draws(plain: GaussianMixture, sample: DensitySample, box: Box) -> TransformedMixture:
    """Return the transformed mixture with the lowest KL on held-out draws. It is deterministic.

    The candidates are `plain` confined to `box`, its refinement, and mixtures of increasing size
    behind maps that were chosen by their gain.
    """
    sample = _subsample(sample.take(box.contains(sample.x) & (sample.weights > 0)))
    data, excluded = _make_dataset(sample), _estimate_excluded_mass(plain, box)
    best = confine_mixture(plain.components, make_bounding_maps(data, box), data)
    quality = plain.quality and replace(plain.quality, outside=excluded)
    if data.total_weight >= MIN_ESS and (
        scored := _Search(*_split_draws(sample), is_constrained=excluded > 0).improve(best)
    ):
        se = math.sqrt(len(scored.kl_terms)) * float(scored.kl_terms.std())
        quality = quality and replace(quality, kl=scored.kl + excluded, kl_se=se)
        best = scored.candidate
    latent = GaussianMixture.from_components(best.components, plain.names, quality)
    return TransformedMixture(latent.canonical(), best.maps)


def _split_draws(sample: DensitySample) -> tuple[DensitySample, DensitySample]:
    """Return the training and the held-out draws, with the same distribution of weights."""
    ranks = np.argsort(np.argsort(-sample.weights, kind="stable"))
    is_held_out = ranks % HELD_OUT_PERIOD == HELD_OUT_PERIOD - 1
    return sample.take(~is_held_out), sample.take(is_held_out)


def _estimate_excluded_mass(plain: GaussianMixture, box: Box) -> float:
    """Return the mass of `plain` that is inside `box`, but where its target was zero."""
    u = sample_sobol(BOX_SAMPLE_COUNT, plain.dim + 2, np.random.default_rng(0))
    inside = box.contains(plain.components.map_from_uniform(u)).mean()
    excluded = ((plain.quality and plain.quality.outside) or 0.0) - (1 - float(inside))
    return excluded if excluded > MIN_EXCLUDED_MASS + OUTSIDE_MASS_ERROR * (1 - inside) else 0.0


@dataclass(frozen=True, eq=False)
class _Search:
    """The comparison of candidates. `is_constrained` if the target is zero in part of the box."""

    training: DensitySample
    held_out: DensitySample
    is_constrained: bool

    def improve(self, baseline: Candidate) -> Scored | None:
        """Return the best candidate; None if its gain over `baseline` is within one error."""
        start = self._score(baseline)
        if start.is_accurate:
            return None
        best = self._grow(baseline)
        if not best.is_accurate:
            best = self._select(best, self._refine(start))
        gain, se = self._estimate_gain(start, best)
        return best if gain > se or (best.is_accurate and not self.is_constrained) else None

    def _score(self, candidate: Candidate) -> Scored:
        log_g, sample = candidate.logpdf(self.held_out.x), self.held_out
        return Scored(candidate, sample.compute_kl_terms(log_g), sample.reweight(log_g))

    def _estimate_gain(self, old: Scored, new: Scored) -> tuple[float, float]:
        """Return the decrease in KL, and its standard error.

        It is the gain in log-likelihood, with the change in mass as a control variate. Both masses
        are 1, unless a candidate has some that the draws do not reach. So the control variate is
        limited to two standard errors, and is not used if the target is constrained.
        """
        weights, masses = self.held_out.weights, new.mass_terms - old.mass_terms
        gains = old.kl_terms - new.kl_terms + masses
        gain, mass = gains.sum(), masses.sum()
        gains, masses = gains - gain * weights, masses - mass * weights
        slope = (
            0.0 if self.is_constrained else np.clip(gains @ masses / (masses @ masses + TINY), 0, 1)
        )
        limit = 2 * np.linalg.norm(masses)
        tail_gain = new.candidate.tail_bonus - old.candidate.tail_bonus
        tail_gain /= HELD_OUT_PERIOD * effective_sample_size(weights)
        gain += tail_gain - slope * np.clip(mass, -limit, limit)
        return float(gain), float(np.linalg.norm(gains - slope * masses))

    def _select(self, old: Scored, new: Scored) -> Scored:
        return new if self._estimate_gain(old, new)[0] > 0 else old

    def _refine(self, start: Scored) -> Scored:
        """Optimise on the training draws until the held-out draws show no more gain."""
        best, n_failures = start, 0
        for current in map(self._score, iterate_refinement(start.candidate, self.training)):
            has_gained = self._estimate_gain(best, current)[0] > MIN_ROUND_GAIN * best.kl
            best, n_failures = self._select(best, current), 0 if has_gained else n_failures + 1
            if best.is_accurate or n_failures == MAX_FAILURES:
                break
        return best

    def _grow(self, baseline: Candidate) -> Scored:
        """Refine the best of the initial mixtures, and then larger ones while they gain."""
        initializer = _Initializer(_make_dataset(self.training), baseline)
        starts = [self._score(each) for each in initializer.reduce_baseline()]
        first = int(np.argmin([start.kl for start in starts]))
        best, larger = self._refine(starts[first]), starts[first + 1 :]
        while not best.is_accurate and (larger or initializer.can_split(best.candidate)):
            start = larger.pop(0) if larger else self._score(initializer.split(best.candidate))
            previous, best = best, self._select(best, self._refine(start))
            # The first few components can gain little and the next much, and they cost little.
            g = start.candidate.components
            is_small = (
                larger and g.size * count_component_parameters(g.dim) <= SMALL_PARAMETER_COUNT
            )
            if best.kl > (1 - MIN_GROWTH_GAIN) * previous.kl and not is_small:
                break
        return best


class _Initializer:
    """Mixtures from which to start, fitted by maximum likelihood behind the best maps."""

    def __init__(self, data: Dataset, baseline: Candidate) -> None:
        self._data, self._baseline = data, baseline
        self._max_size = max(int(data.total_weight / (ROWS_PER_COMPONENT_DIM * (data.dim + 1))), 1)
        self._options = [
            _list_map_options(x, DENSITY_INFORMATION * data.counts, each)
            for x, each in zip(data.x.T, baseline.maps, strict=True)
        ]

    def reduce_baseline(self) -> Iterator[Candidate]:
        """Yield mixtures of 1, 2, 4 ... components, up to the size of the baseline."""
        g, z = self._baseline.components, apply_maps(self._baseline.maps, self._data.x)[0]
        max_size = min(g.size, self._max_size)
        for size in sorted({min(2**i, max_size) for i in range(max_size.bit_length() + 1)}):
            yield self._fit(reduce_components(g, size), z)

    def can_split(self, candidate: Candidate) -> bool:
        """Return whether the draws determine twice as many components."""
        return 2 * candidate.components.size <= min(self._max_size, MAX_SPLIT_SIZE)

    def split(self, candidate: Candidate) -> Candidate:
        """Return a mixture of twice as many components."""
        g, z = candidate.components, apply_maps(candidate.maps, self._data.x)[0]
        rng, weights = np.random.default_rng(0), self._data.counts / self._data.total_weight
        return self._fit(split_components(g, rng.choice(z, len(z), p=weights), g.size), z)

    def _fit(self, g: Components, z: Floats) -> Candidate:
        """Start from the responsibilities of `g` at `z`, the draws in its coordinates."""
        maps = tuple(each[0].map for each in self._options)
        start = fit_components(self._data, maps, normalize_log_weights(g.log_terms(z)))
        return select_maps(self._data, start, self._options, DENSITY_INFORMATION)


def _list_map_options(x: Floats, weights: Floats, bounding: CoordinateMap) -> list[MapFit]:
    bounds, periodic_range = (bounding.low, bounding.high), bounding.periodic_range
    ranked = rank_maps(wrap_angles(x, *bounds) if periodic_range else x, weights, bounds)
    return [
        each._replace(map=replace(each.map, periodic_range=periodic_range))
        for each in list_options(ranked)
    ]


def _make_dataset(sample: DensitySample) -> Dataset:
    return Dataset(sample.x, sample.weights * effective_sample_size(sample.weights))


def _subsample(sample: DensitySample) -> DensitySample:
    table = Dataset(np.column_stack([sample.x, sample.log_f]), sample.weights)
    kept = table.subsample(MAX_DRAWS, np.random.default_rng(0))
    return DensitySample(kept.x[:, :-1], kept.counts / kept.total_weight, kept.x[:, -1])
