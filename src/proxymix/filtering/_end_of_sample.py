"""A test for a structural break in the last observations of a series."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from proxymix._mixture import GaussianMixture
from proxymix._mixture.quality import warn_if_flagged
from proxymix._numerics import linalg
from proxymix._utils.types import Floats
from proxymix._validation.arrays import check_choice, check_count
from proxymix.filtering._problem import FilterProblem, Model
from proxymix.filtering._recursion import run_filter


@dataclass(frozen=True, eq=False)
class EndOfSample:
    """The result of `end_of_sample_test`. For a batch, each field has shape (series,).

    Attributes:
        statistic: Σ eₜᵀ Vₜ⁻¹ eₜ over the window.
        p_value: Its upper tail probability if there is no break.
    """

    statistic: float | Floats
    p_value: float | Floats


def end_of_sample_test(
    prior: GaussianMixture,
    y: ArrayLike,
    dynamics: Model,
    measurement: Model,
    *,
    window: int = 1,
    method: Literal["f", "chi2", "andrews"] = "f",
    n_estimated: int = 0,
) -> EndOfSample:
    """Test whether the Kalman filter's last innovations eₜ are too large for their covariances Vₜ.

    Args:
        prior: As in `filter_series`, with one component.
        y: As in `filter_series`, with no missing values.
        dynamics: As in `filter_series`, with Gaussian noise.
        measurement: As in `filter_series`, with Gaussian noise.
        window: The number of final observations to test.
        method: "f" divides by the mean square of the earlier innovations, which allows for an
            estimated noise scale. "chi2" assumes a known model. "andrews" ranks the window among
            the earlier windows (Andrews, 2003), and does not assume normal innovations.
        n_estimated: For "f", the number of parameters fitted to the earlier observations,
            excluding the noise scale. Each removes one degree of freedom.

    Returns:
        The statistic and its p-value.

    Raises:
        ValueError: If the model is not Gaussian, `y` has missing values, or the series is too
            short for `window` or `n_estimated`.
    """
    problem = FilterProblem.from_arguments(prior, y, dynamics, measurement)
    _check_gaussian_and_complete(problem)
    check_choice(method, ("f", "chi2", "andrews"), "method")
    n_steps, _, dim = problem.observations.shape
    window = check_count(window, 1, "window")
    max_window = n_steps // 2 if method == "andrews" else n_steps - 1
    if window > max_window:
        raise ValueError(f"`window` is {window}; {n_steps} steps allow at most {max_window}.")
    n_earlier = (n_steps - window) * dim
    df = n_earlier - check_count(n_estimated, 0, "n_estimated")
    if df < 1:
        raise ValueError(
            f"`n_estimated` must be less than the {n_earlier} values before the window; "
            f"got {n_estimated}."
        )
    warn_if_flagged("The test", *problem.qualities)
    steps = run_filter(problem, None)
    distances = problem.restore_axes(np.array([step.distances for step in steps]))
    earlier, statistic = distances[..., :-window], distances[..., -window:].sum(axis=-1)
    if method == "andrews":
        sums = sliding_window_view(earlier, window, axis=-1).sum(axis=-1)
        p_value = (1 + (sums >= statistic[..., None]).sum(axis=-1)) / (1 + sums.shape[-1])
    elif method == "chi2":
        p_value = chdtrc(window * dim, statistic)
    else:
        mean_square = np.maximum(earlier.sum(axis=-1) / df, linalg.EPS)
        p_value = fdtrc(window * dim, df, statistic / (window * dim) / mean_square)
    if problem.is_batch:
        return EndOfSample(statistic, p_value)
    return EndOfSample(float(statistic), float(p_value))


def _check_gaussian_and_complete(problem: FilterProblem) -> None:
    if np.isnan(problem.observations).any():
        raise ValueError("`y` has missing values; the test requires a complete series.")
    if problem.exact_component_count > 1:
        raise ValueError(
            "The test requires a `prior` and noises of one component each. `reduce(1)` gives the "
            'Gaussian with the same moments, and `method="andrews"` does not assume normality.'
        )
