"""The EM loop, accelerated by squared extrapolation (SQUAREM; Varadhan and Roland, 2008)."""

from dataclasses import dataclass

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.model import CovarianceModel
from proxymix._em.steps import SufficientStatistics, compute_expected_log_likelihood
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats

MAX_ITER = 1000

# The default tolerance. All empirical; check changes with `benchmarks.samples`.
_SAMPLING_ERROR_FRACTION = 0.05
_NEGLIGIBLE_TOTAL_LOSS = 10.0  # Log-likelihood, summed over a large table.
_MIN_TOL_RANGE, _MAX_TOL = (1e-5, 5e-5), 3e-4  # Log-likelihood per row.
_LARGE_TABLE_ROWS, _MIN_TOL_FACTOR, _MAX_NARROW_DIM = 20_000, 0.25, 20

# The estimate of the remaining gain, and the extrapolation. All empirical.
_MAX_GAIN_RATIO = 10.0  # Remaining gain over the gain of the last step.
_DEFICIT_FRACTION = 0.05  # A run is abandoned if it needs 200 more steps like the last.
_LARGE_GAIN_PER_VALUE = 0.25  # After such a gain, even certain labels may change.
_STEP_GROWTH, _MIN_STEP_LENGTH = 4.0, 1.1  # Step lengths are in EM steps.


@dataclass(frozen=True, eq=False)
class EMResult:
    """The state of EM after a step.

    Attributes:
        components: The result of the last M-step; packed if the model is diagonal.
        lower_bounds: A lower bound on Σ w log g(x) after each step; tight at convergence.
        converged: Whether the stopping rule is met.
        entropy: −Σ w r log r at the last E-step; NaN if it was not computed.
        min_log_density: A lower bound on log g(x) at the last E-step.
    """

    components: Components
    lower_bounds: tuple[float, ...]
    converged: bool = False
    entropy: float = np.nan
    min_log_density: float = -np.inf

    @property
    def log_likelihood(self) -> float:
        """The last lower bound."""
        return self.lower_bounds[-1]


def scale_tolerance(tol: float, dim: int) -> float:
    """Return a log-likelihood `tol` per row, enlarged in proportion to `dim` for wide rows."""
    return tol * max(dim / _MAX_NARROW_DIM, 1.0)


def compute_tolerance(data: Dataset, model: CovarianceModel, size: int) -> float:
    """Return a loss of log-likelihood per row that is small relative to the sampling error.

    With p parameters and n rows, sampling error costs the exact maximum about p / 2n. On few
    rows, passes are cheap, so the tolerance is tighter.
    """
    min_tol = min(max(_NEGLIGIBLE_TOTAL_LOSS / len(data), _MIN_TOL_RANGE[0]), _MIN_TOL_RANGE[1])
    tol = _SAMPLING_ERROR_FRACTION * model.count_parameters(size) / (2 * data.total_weight)
    factor = min(max(len(data) / model.sample_fraction / _LARGE_TABLE_ROWS, _MIN_TOL_FACTOR), 1.0)
    return min(max(tol, min_tol) * factor, scale_tolerance(_MAX_TOL, data.dim))


def run_em(
    start: Components,
    data: Dataset,
    model: CovarianceModel,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    *,
    accelerate: bool = True,
    prior: SufficientStatistics | None = None,
    lower_bounds: tuple[float, ...] = (),
    min_log_likelihood: float = -np.inf,
) -> EMResult:
    """Run EM from `start` for at most `max_iter` passes over `data`.

    Args:
        tol: Log-likelihood per row. None takes `compute_tolerance`.
        accelerate: If True, extrapolate, and stop when the estimated remaining gain is below `tol`.
            If False, take plain steps until one gains less than `tol`, as scikit-learn does.
        prior: Pseudo-rows to add to the statistics of each step. Needs `accelerate=False`.
        lower_bounds: Those of an earlier run that this one continues.
        min_log_likelihood: The value below which the caller discards the result. EM stops early
            if the estimated remaining gain is a small fraction of the deficit.
    """
    assert prior is None or not accelerate
    if tol is None:
        tol = compute_tolerance(data, model, start.size)
    start = model.pack(start)
    best = EMResult(start, lower_bounds)
    iterates, max_length = [start], _STEP_GROWTH
    for _ in range(max_iter):
        extrapolated, length = None, 0.0
        if accelerate and len(iterates) == 3:
            extrapolated, length = _extrapolate(iterates, model, max_length)
        if accelerate:
            old = extrapolated or best.components
            trial = _take_step(old, best.lower_bounds, data, model, tol, min_log_likelihood)
        else:
            trial = _take_plain_step(best, data, model, tol, prior)
        if extrapolated is None:
            best, iterates = trial, [*iterates[-2:], trial.components]
        elif trial.log_likelihood >= best.log_likelihood:
            best, iterates = trial, [trial.components]
            max_length *= _STEP_GROWTH if length == max_length else 1.0
        else:
            iterates, max_length = [best.components], max(length / _STEP_GROWTH, 2.0)
        if best.converged:
            break
    return best


def _take_plain_step(
    previous: EMResult,
    data: Dataset,
    model: CovarianceModel,
    tol: float,
    prior: SufficientStatistics | None,
) -> EMResult:
    """Run one step, and test whether the log-likelihood changed by less than `tol` per row."""
    statistics = data.compute_statistics(previous.components)
    new = model.run_m_step(previous.components, statistics + prior if prior else statistics)
    bounds = *previous.lower_bounds, statistics.log_likelihood
    converged = len(bounds) > 1 and abs(bounds[-1] - bounds[-2]) < tol * data.total_weight
    return EMResult(new, bounds, bool(converged))


def _take_step(
    old: Components,
    bounds: tuple[float, ...],
    data: Dataset,
    model: CovarianceModel,
    tol: float,
    min_log_likelihood: float,
) -> EMResult:
    """Run one step, and test whether the gain that remains is below `tol` per row."""
    statistics, entropy = data.run_e_step(old)
    new = model.run_m_step(old, statistics)
    gain = compute_expected_log_likelihood(new, statistics, after_m_step=True)
    if data.incomplete_fraction:
        gain -= compute_expected_log_likelihood(old, statistics)
    else:
        gain -= statistics.log_likelihood - entropy
    # The ratio of the remaining gain to this step's grows with the fraction of missing
    # information: in all the rows, in the lightest component, and as the last two gains imply.
    gain_ratio = max(
        (_MAX_GAIN_RATIO * (entropy / data.total_weight + data.incomplete_fraction)) ** 2,
        2 * entropy / max(statistics.mass.min(), 1.0),
        old.size > 1 and abs(gain) > _LARGE_GAIN_PER_VALUE * old.dim * data.total_weight,
    )
    if model.sample_fraction < 1:
        change = data.total_weight * _approximate_kl(old, new)
    else:
        change = abs(gain)
        if bounds and gain > 0:
            gain_decrease = statistics.log_likelihood - bounds[-1] - gain
            gain_ratio = max(gain_ratio, gain / max(gain_decrease, gain / _MAX_GAIN_RATIO))
    bounds = *bounds, statistics.log_likelihood + gain
    deficit = min_log_likelihood - bounds[-1] if len(bounds) > 1 else 0.0
    inflation = np.vecdot(new.variances, linalg.diagonal(new.precisions))  # Large if near singular.
    rounding_error = linalg.EPS * (statistics.mass @ inflation)
    limit = max(
        tol * data.total_weight, _DEFICIT_FRACTION * deficit, _MAX_GAIN_RATIO * rounding_error
    )
    converged = bool(change * min(gain_ratio, _MAX_GAIN_RATIO) <= limit)
    return EMResult(new, bounds, converged, entropy, statistics.min_log_density)


def _approximate_kl(old: Components, new: Components) -> float:
    """Return the KL divergence of a step to second order. Without shrinkage it equals the gain."""
    changes = (b - a for a, b in zip(_get_parameters(old), _get_parameters(new), strict=True))
    return _compute_squared_norm(new, *changes) / 2


def _get_parameters(g: Components) -> tuple[Floats, Floats, Floats]:
    return np.sqrt(g.weights), g.means, g.covariances


def _extrapolate(
    iterates: list[Components], model: CovarianceModel, max_length: float
) -> tuple[Components | None, float]:
    """Return the extrapolation of three successive `iterates`, if any, and its step length."""
    last = iterates[-1]
    parameters = [_get_parameters(g) for g in iterates]
    first = [b - a for a, b, _ in zip(*parameters, strict=True)]
    second = [(c - b) - (b - a) for a, b, c in zip(*parameters, strict=True)]
    curvature = max(_compute_squared_norm(last, *second), linalg.EPS**2)
    length = min((_compute_squared_norm(last, *first) / curvature) ** 0.5, max_length)
    while length > _MIN_STEP_LENGTH:
        sqrt_weights, means, covariances = (
            a + 2 * length * r + length**2 * v
            for a, r, v in zip(parameters[0], first, second, strict=True)
        )
        weights = sqrt_weights**2 / (sqrt_weights @ sqrt_weights)
        if linalg.is_positive_definite(covariances - last.covariances / 2):
            covariances = model.constrain(weights, covariances)
            return Components.from_covariances(weights, means, covariances), length
        length = (1 + length) / 2
    return None, 0.0


@np.errstate(over="ignore", invalid="ignore")
def _compute_squared_norm(
    g: Components, sqrt_weights: Floats, means: Floats, covariances: Floats
) -> float:
    """Measure a change of parameters in the Fisher metric at `g`, which has no units."""
    means = linalg.multiply(g.inverse_factors, means[:, :, None])
    covariances = linalg.transform_covariances(g.inverse_factors, covariances)
    weights = g.weights[:, None, None]
    squares = np.vdot(weights * means, means) + np.vdot(weights * covariances, covariances) / 2
    return float(4 * sqrt_weights @ sqrt_weights + squares)
