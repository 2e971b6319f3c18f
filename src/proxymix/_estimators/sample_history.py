"""The importance samples of a fit, their weights, and the estimate of log Z."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proxymix._estimators.pareto import has_infinite_variance, pareto_k
from proxymix._numerics.weights import effective_sample_size, logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Ints

MAX_BATCHES = 6  # each sample costs one density evaluation for each batch that is kept
MIN_LOG_DENSITY = -1e300  # finite, so that a sample whose density underflows has weight 0, not NaN
MAX_LOG_WEIGHT = 50.0  # relative to the mean; keeps the squares finite
# All empirical.
MIN_TEST_SIZE, TEST_FRACTION = 600, 0.2
UNCOVERED_MASS_PENALTY = 50  # the variance of the weights that a unit of uncovered mass counts as
UNSAMPLED_MASS = 1.5  # divided by n: the mass of a region that n samples may well miss


class LogEvidence(NamedTuple):
    log_z: float
    se: float


@dataclass(frozen=True, eq=False)
class Batch:
    """`size` samples from the density `logpdf`, truncated to the support.

    `n_inside` of `n_proposed` samples were in the support, which estimates the normalisation.
    """

    logpdf: Callable[[Floats], Floats]
    size: int
    n_inside: int = 1
    n_proposed: int = 1

    @property
    def log_normalizer(self) -> float:
        return math.log(self.n_inside / self.n_proposed)

    @property
    def normalizer_variance(self) -> float:
        """The variance of `log_normalizer`."""
        return 1 / self.n_inside - 1 / self.n_proposed

    def evaluate(self, x: Floats) -> Floats:
        log_density: Floats = self.logpdf(x) - self.log_normalizer
        return np.fmax(log_density, MIN_LOG_DENSITY)


@dataclass(frozen=True, eq=False)
class SampleHistory:
    """Samples x (n, dim) in batch order, log f (n,), and each batch's log-density at all, (b, n).

    Consecutive samples from one proposal form one batch. So no proposal has been fitted to the
    last batch, and it alone gives the estimate of log Z, unless `controlled` has one from a control
    variate. That applies only to these samples, so `add` discards it.
    """

    batches: tuple[Batch, ...]
    x: Floats
    log_f: Floats
    log_densities: Floats
    controlled: LogEvidence | None = None

    @classmethod
    def from_batch(cls, batch: Batch, x: Floats, log_f: Floats) -> SampleHistory:
        return cls((batch,), x, log_f, batch.evaluate(x)[None])

    def add(
        self, batch: Batch, x: Floats, log_f: Floats, max_batches: int = MAX_BATCHES
    ) -> SampleHistory:
        """Return the history with more samples. It keeps the first batch and the latest ones."""
        old, last = self, self.batches[-1]
        if batch.logpdf == last.logpdf:
            counts = last.n_inside + batch.n_inside, last.n_proposed + batch.n_proposed
            batches = (*self.batches[:-1], Batch(last.logpdf, last.size + batch.size, *counts))
            last_row = self.log_densities[-1] + last.log_normalizer - batches[-1].log_normalizer
            table = np.vstack([self.log_densities[:-1], last_row])
        else:
            n_dropped = len(self.batches) + 1 - max_batches
            if n_dropped > 0:
                old = self._select((self.labels == 0) | (self.labels > n_dropped))
            batches, table = (
                (*old.batches, batch),
                np.vstack([old.log_densities, batch.evaluate(old.x)]),
            )
        table = np.hstack([table, [each.evaluate(x) for each in batches]])
        return SampleHistory(
            batches, np.vstack([old.x, x]), np.concatenate([old.log_f, log_f]), table
        )

    def hold_out(self) -> tuple[SampleHistory, SampleHistory]:
        """Return a training set, and a test set from the end of the last batch."""
        n = len(self.x)
        n_test = min(self.batches[-1].size, max(MIN_TEST_SIZE, int(TEST_FRACTION * n)), n // 2)
        return self._select(np.arange(n) < n - n_test), self._select(np.arange(n) >= n - n_test)

    def map_to(self, x: Floats, log_jacobian: Floats) -> SampleHistory:
        """Return the history at the images x; `log_jacobian` is log |det ∂x/∂self.x|."""
        log_densities = self.log_densities - log_jacobian
        return replace(self, x=x, log_f=self.log_f - log_jacobian, log_densities=log_densities)

    def _select(self, rows: np.ndarray) -> SampleHistory:
        kept, sizes = np.unique(self.labels[rows], return_counts=True)
        batches = [replace(self.batches[b], size=int(n)) for b, n in zip(kept, sizes, strict=True)]
        table = self.log_densities[kept][:, rows]
        return SampleHistory(tuple(batches), self.x[rows], self.log_f[rows], table)

    @cached_property
    def sizes(self) -> Ints:
        return np.array([batch.size for batch in self.batches])

    @cached_property
    def labels(self) -> Ints:
        """The index of each sample's batch."""
        return np.repeat(np.arange(len(self.batches)), self.sizes)

    @cached_property
    def log_q(self) -> Floats:
        """The log of the expected number of samples per unit volume, over all batches."""
        return logsumexp(self.log_densities + np.log(self.sizes)[:, None])

    @cached_property
    def weights(self) -> Floats:
        """The weights by the balance heuristic (Veach and Guibas 1995), summing to 1."""
        return normalize_log_weights(self.log_f - self.log_q)

    @cached_property
    def pooled_log_z(self) -> float:
        """log Z from `weights`. It is too low, as proposals were fitted to earlier samples."""
        return float(logsumexp(self.log_f - self.log_q))

    @property
    def ess(self) -> float:
        return effective_sample_size(self.weights)

    @cached_property
    def heavy_tailed(self) -> bool:
        """Whether the largest weights indicate an infinite variance."""
        return has_infinite_variance(pareto_k(self.log_f - self.log_q), self.weights)

    @cached_property
    def log_ratios(self) -> Floats:
        """The log of the normalised target over the last proposal, at all the samples."""
        log_ratios: Floats = self.log_f - self.pooled_log_z - self.log_densities[-1]
        return np.asarray(np.fmin(log_ratios, MAX_LOG_WEIGHT))

    @cached_property
    def uncovered_mass(self) -> float:
        """The mass that earlier batches found where the last one is unlikely to have a sample."""
        return float(self.weights @ (self.log_ratios > math.log(self.batches[-1].size)))

    @property
    def weight_variance(self) -> float:
        """The relative variance of a weight of the last proposal, penalised for uncovered mass."""
        return self._variance + UNCOVERED_MASS_PENALTY * self.uncovered_mass

    @cached_property
    def estimate(self) -> LogEvidence:
        """log Z as the log of the mean weight of the last batch, and its standard error.

        The squared error is the sum of the sampling variance, the square of `uncovered_mass`, and
        the square of a mass that so few samples can miss. These are relative to `pooled_log_z`, so
        the error is scaled up if the estimate is lower than that.
        """
        if self.controlled:
            return self.controlled
        size = self.batches[-1].size
        log_z = float(logsumexp((self.log_f - self.log_densities[-1])[-size:])) - math.log(size)
        if log_z == -np.inf:
            return LogEvidence(self.pooled_log_z, math.inf)
        variance = self._variance / size + self.uncovered_mass**2 + (UNSAMPLED_MASS / size) ** 2
        shortfall = min(max(self.pooled_log_z - log_z, 0), MAX_LOG_WEIGHT)
        return LogEvidence(log_z, math.sqrt(variance) * math.exp(shortfall))

    @cached_property
    def _variance(self) -> float:
        """The larger of its estimates from the last batch and from all, with the normaliser's."""
        last, ratios = self.batches[-1], np.exp(self.log_ratios)
        fractions = np.exp(self.log_densities[-1] - self.log_q)
        pooled = fractions @ ((ratios - 1) ** 2 * (ratios < last.size))
        return float(max(ratios[-last.size :].var(), pooled) + last.size * last.normalizer_variance)
