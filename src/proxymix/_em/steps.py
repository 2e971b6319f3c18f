"""The E-step and the M-step of weighted EM (Dempster, Laird and Rubin, 1977)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxymix._numerics import linalg, quadratic
from proxymix._numerics.components import Components, exponentiate_in_place
from proxymix._utils.types import Floats

# A variance below this fraction of the second moment is rounding error. Empirical.
_CANCELLATION_THRESHOLD = 1e3 * linalg.EPS


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Sums over points x with weights w and responsibilities r, about the current means μ.

    Attributes:
        mass: Σ w r, (k,).
        first: Σ w r (x − μ), (k, d).
        second: Σ w r (x − μ)(x − μ)ᵀ, (k, d, d); packed if the components are.
        log_likelihood: Σ w log g(x), for the mixture g.
        min_log_density: A lower bound on log g(x), which shows whether there are outliers.
    """

    mass: Floats
    first: Floats
    second: Floats
    log_likelihood: float
    min_log_density: float = -np.inf

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(
            self.mass + other.mass,
            self.first + other.first,
            self.second + other.second,
            self.log_likelihood + other.log_likelihood,
            min(self.min_log_density, other.min_log_density),
        )


def compute_sufficient_statistics(
    components: Components, x: Floats, weights: Floats | None = None
) -> SufficientStatistics:
    """Run the E-step on points `x` (n, d). `weights` (n,) default to ones, and may be negative."""
    g, offset = components, components.log_peaks.max()
    kernel = quadratic.select_kernel(
        g.log_peaks - offset, g.means, g.factors, g.inverse_factors, len(x)
    )
    return sum_statistics(kernel, offset, x, weights)


def sum_statistics(
    kernel: quadratic.Kernel, offset: float, x: Floats, weights: Floats | None
) -> SufficientStatistics:
    """Run the E-step in one blocked pass. The `kernel` gives the log terms minus `offset`."""
    log_likelihood: Any = offset * (len(x) if weights is None else weights.sum())
    min_log = np.inf

    def iter_responsibilities() -> Iterator[tuple[Floats, Floats]]:
        nonlocal log_likelihood, min_log
        for rows, block in quadratic.iter_blocks(kernel, x):
            terms = kernel.compute_exponents(block)
            totals, logs = exponentiate_in_place(terms)
            log_likelihood += logs.sum(dtype=float) if weights is None else weights[rows] @ logs
            min_log = min(min_log, float(logs.min()))
            terms *= np.divide(1.0 if weights is None else weights[rows], totals, out=totals)
            yield block, terms

    with quadratic.kernel_context():
        moments = kernel.sum_moments(iter_responsibilities())
    return SufficientStatistics(*moments, float(log_likelihood), offset + min_log)


def run_m_step(
    components: Components,
    statistics: SufficientStatistics,
    ridge: Floats | float = 0.0,
    constrain: Callable[[Floats, Floats], Floats] | None = None,
) -> Components:
    """Return the components that maximize the expected log-likelihood of `statistics`.

    `ridge` (d,) is added to every component's variances, in the data's units. A variance that is
    lost to cancellation keeps its previous value, and a component with no mass keeps its mean and
    covariance. `constrain` maps the new weights and covariances to the covariances to use.
    """
    has_mass = statistics.mass > 0
    mass = np.where(has_mass, statistics.mass, np.inf)
    shifts = statistics.first / mass[:, None]
    identity = linalg.get_identity(statistics.second)
    second_moments = statistics.second / mass[:, None, None] + ridge * identity
    if not has_mass.all():
        second_moments[~has_mass] = components.covariances[~has_mass]
    rows = shifts[:, None]
    covariances = second_moments - rows * (rows if components.is_packed else rows.mT)
    variances = linalg.diagonal(second_moments)
    cancelled = linalg.diagonal(covariances) <= _CANCELLATION_THRESHOLD * variances
    if cancelled.any():
        previous = cancelled * linalg.diagonal(components.covariances)
        covariances += previous[:, None] * identity
        variances = np.abs(variances) + previous
    weights = np.maximum(statistics.mass, 0.0)
    weights /= weights.sum()
    if constrain is not None:
        covariances = constrain(weights, covariances)
    factors = linalg.jittered_cholesky(covariances, variances)
    return Components(weights, components.means + shifts, factors)


def compute_expected_log_likelihood(
    components: Components, statistics: SufficientStatistics, after_m_step: bool = False
) -> float:
    """Return EM's Q function, Σ w r log(weight × density).

    `components` are those that gave `statistics` or, if `after_m_step`, those fitted to them.
    """
    mass, has_mass = statistics.mass, statistics.mass > 0
    squares = np.vdot(components.precisions, statistics.second)
    if after_m_step:
        first = linalg.multiply(components.inverse_factors, statistics.first[:, :, None])
        squares -= np.vdot(first, first / np.where(has_mass, mass, np.inf)[:, None, None])
    return float(mass[has_mass] @ components.log_peaks[has_mass] - squares / 2)


def run_em_step(
    components: Components, x: Floats, weights: Floats | None = None, ridge: Floats | float = 0.0
) -> tuple[Components, SufficientStatistics]:
    """Return the next components, and the statistics of the current ones."""
    statistics = compute_sufficient_statistics(components, x, weights)
    return run_m_step(components, statistics, ridge), statistics
