"""A posterior whose evidence and moments are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Array = NDArray[np.float64]
Function = Callable[[Array], Array]
Sampler = Callable[[int, np.random.Generator], Array]

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """Independent priors and a vectorised likelihood, with reference results.

    A method under test is given `prior`, `log_likelihood`, `periodic` and, where a benchmark says
    so, `grad`. Everything else is the reference that it is scored against.
    """

    prior: tuple[Any, ...]  # a frozen scipy.stats distribution per coordinate
    log_likelihood: Function  # (n, dim) -> (n,)
    log_z: float  # log of the integral of prior × likelihood
    mean: Array
    sd: Array
    log_z_se: float = 0.0  # the error of `log_z` itself
    draw: Sampler | None = None  # (n, rng) -> exact posterior draws, (n, dim)
    grad: Function | None = None  # of the log-likelihood, (n, dim) -> (n, dim)
    periodic: tuple[int, ...] = ()

    @property
    def dim(self) -> int:
        return len(self.prior)

    def log_posterior(self, x: Array) -> Array:
        """Return the normalised log-density at points of shape (n, dim)."""
        log_prior = np.sum([p.logpdf(c) for p, c in zip(self.prior, x.T, strict=True)], axis=0)
        return np.asarray(log_prior + self.log_likelihood(x) - self.log_z)


def make_uniform_prior(low: Array, high: Array) -> tuple[Any, ...]:
    return tuple(stats.uniform(a, b - a) for a, b in zip(low, high, strict=True))


def log_normal(z: Array) -> Array:
    """Return the standard normal log-density, element by element."""
    return -0.5 * (z * z + LOG_2PI)


def sample_by_rejection(propose: Sampler, n: int, rng: np.random.Generator) -> Array:
    """Collect n points from `propose`, which makes n trials and returns the accepted ones."""
    points = propose(n, rng)
    while len(points) < n:
        points = np.concatenate([points, propose(n, rng)])
    return points[:n]
