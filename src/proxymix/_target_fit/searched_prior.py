"""The prior that a fit searched, and the part of another prior that lies beyond that search."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from proxymix._mode_search.initial_design import Design
from proxymix._numerics.linalg import TINY
from proxymix._target import IndependentPrior, Prior
from proxymix._utils.types import Floats

# Where the density gains no more than this, relative to the posterior, a region that 2,000 draws
# miss stays under about 1% of the mass.
MAX_LOG_GAIN = 3.0
PROBE_COUNT = 4096  # resolves a tenth of the default `search` with four samples
QUANTILE_LEVELS = ndtr(np.linspace(-6, 6, 49))  # They give the log-density to about 0.05.
LOG_DENSITY_MARGIN = 0.5  # above the error of that table


class UnsearchedMass(NamedTuple):
    """A fraction of a prior, and the same with less weight where it is lower than at the draws."""

    total: float
    weighted: float


@dataclass(frozen=True, eq=False)
class SearchedPrior:
    """A prior, and the region in which a design from it had points.

    Attributes:
        extent: (2, dim), the lowest and highest coordinates of the design.
        quantiles: Those of each coordinate at `QUANTILE_LEVELS`; None if they are dependent.
        min_log_density: The lowest at a point of the design.
    """

    extent: Floats
    quantiles: Floats | None
    min_log_density: float
    _prior: Prior | None = None  # one with dependent coordinates, which a file cannot hold

    @classmethod
    def from_design(cls, design: Design) -> Self:
        prior, x = design.prior, design.x
        extent = np.array([x.min(axis=0), x.max(axis=0)])
        if not isinstance(prior, IndependentPrior):
            return cls(extent, None, float(prior.logpdf(x).min()), prior)
        quantiles = prior.map_from_uniform(np.outer(QUANTILE_LEVELS, np.ones(x.shape[1])))
        return cls(extent, quantiles, float(_interpolate_log_density(quantiles, x).min()))

    def measure_unsearched_mass(self, prior: Prior, x: Floats, weights: Floats) -> UnsearchedMass:
        """Return the mass of `prior` that is beyond the design, and gains over `MAX_LOG_GAIN`.

        The gain is relative to its mean over the posterior, of which `x` are weighted draws.
        """
        if self.quantiles is None and self._prior is None:
            return UnsearchedMass(1.0, 1.0)
        probes = prior.sample(PROBE_COUNT, np.random.default_rng(0))
        x, weights = x[weights > 0], weights[weights > 0]
        old, new, at_draws = (
            self._compute_log_density(probes),
            prior.logpdf(probes),
            prior.logpdf(x),
        )
        log_gains = np.nan_to_num(at_draws - self._compute_log_density(x), posinf=0)
        is_searched = ((probes >= self.extent[0]) & (probes <= self.extent[1])).all(axis=1)
        is_searched &= old > self.min_log_density - LOG_DENSITY_MARGIN
        is_missed = ~is_searched & (new > old + weights @ log_gains + MAX_LOG_GAIN)
        ratios = np.exp((new - weights @ at_draws).clip(max=0))
        return UnsearchedMass(float(is_missed.mean()), float((is_missed * ratios).mean()))

    def _compute_log_density(self, x: Floats) -> Floats:
        if self._prior:
            return self._prior.logpdf(x)
        assert self.quantiles is not None
        return _interpolate_log_density(self.quantiles, x)


def _interpolate_log_density(quantiles: Floats, x: Floats) -> Floats:
    """Return the log-density, (n,), that the spacing of `quantiles` implies; −inf beyond them."""
    total = np.zeros(len(x))
    for knots, column in zip(quantiles.T, x.T, strict=True):
        log_densities = np.log(np.diff(QUANTILE_LEVELS)) - np.log(np.diff(knots) + TINY)
        total += np.interp(column, knots[:-1] / 2 + knots[1:] / 2, log_densities)
        total[(column < knots[0]) | (column > knots[-1])] = -np.inf
    return total
