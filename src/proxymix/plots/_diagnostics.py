"""Plots of a fit's convergence and weights, and of a filtered series."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from proxymix._target_fit import TargetFit
from proxymix._validation.arrays import as_array_with_missing, get_display_names, resolve_dims
from proxymix.filtering import Filtered
from proxymix.plots._canvas import (
    COMPONENT_COLOR,
    MIXTURE_COLOR,
    POINT_COLOR,
    ensure_axes,
    set_name_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trace(fit: TargetFit, *, ax: "Axes | None" = None) -> "Axes":
    """Plot log Z ± 2 standard errors after each batch of draws, against the evaluation count.

    Returns:
        `ax`, or the axes of a new figure if it is None.

    Raises:
        TypeError: If `fit` is not a fit to a target.
    """
    _check_type(fit, TargetFit, "fit")
    ax = ensure_axes(ax)
    rows = [(batch.n_evals, batch.log_z, batch.se) for batch in fit.trace]
    n_evals, log_z, se = np.reshape(rows, (-1, 3)).T
    label = "log Z ± 2 se"
    ax.errorbar(n_evals, log_z, 2 * se, fmt="o-", color=MIXTURE_COLOR, markersize=4, label=label)
    if fit.true_log_z is not None:
        ax.axhline(fit.true_log_z, color=COMPONENT_COLOR, ls="--", linewidth=1, label="declared")
    ax.set(xlabel="evaluations", ylabel="log Z", xlim=(0, 1.04 * fit.n_evals))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.legend(frameon=False)
    return ax


def weight_tail(fit: TargetFit, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the fraction of draws whose importance weight exceeds each value, on log axes.

    The weights' variance is finite if the curve ends more steeply than the dashed line, which is a
    Pareto tail with k = 0.5. The return value and the exceptions are as for `trace`.
    """
    _check_type(fit, TargetFit, "fit")
    ax, n = ensure_axes(ax), len(fit.draws)
    largest = np.sort(n * fit.draws.weights)[n // 2 :][::-1]
    fractions = np.arange(1, len(largest) + 1) / n
    label = f"weights, Pareto k = {fit.evidence.pareto_k:.2f}"
    ax.loglog(largest, fractions, ".-", color=MIXTURE_COLOR, ms=4, linewidth=0.8, label=label)
    tail_start = len(largest) // 10
    line_y = fractions[[tail_start, 0]]
    line_x = largest[tail_start] * np.sqrt(line_y[0] / line_y)
    ax.plot(line_x, line_y, "--", color=COMPONENT_COLOR, linewidth=1, label="k = 0.5")
    ax.set(xlabel="weight / mean weight", ylabel="share of draws above")
    ax.legend(frameon=False)
    return ax


def filtered(
    result: Filtered,
    dim: int | str = 0,
    *,
    y: ArrayLike | None = None,
    series: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the mean of one coordinate of a filtered state, in a band of ± 1.96 sd.

    Args:
        result: From `filter_series`.
        dim: An index or a name.
        y: Observations or true values, (n_steps,), to show as dots.
        series: The index of the series, if `result` holds a batch.
        ax: The axes to draw on. None creates a figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `result` is of another type.
        ValueError: If `series` is missing or unexpected, or `y` has the wrong shape.
    """
    _check_type(result, Filtered, "result")
    if (result.means.ndim == 3) != (series is not None):
        raise ValueError("`series` is required for a batch of series, and not allowed otherwise.")
    names = get_display_names(result.names, result.means.shape[-1])
    [j] = resolve_dims([dim], len(names), names)
    row = ... if series is None else series
    mean, half_width = result.means[row][:, j], ndtri(0.975) * result.sds[row][:, j]
    steps, ax = np.arange(len(mean)), ensure_axes(ax)
    if y is not None:
        observations = as_array_with_missing(y, "y")
        if observations.shape not in (mean.shape, (len(mean), 1)):
            raise ValueError(f"`y` has shape {observations.shape}, expected {mean.shape}.")
        ax.plot(steps, observations, ".", color=POINT_COLOR, markersize=4, label="y")
    low, high = mean - half_width, mean + half_width
    ax.fill_between(steps, low, high, color=MIXTURE_COLOR, alpha=0.2, linewidth=0)
    ax.plot(steps, mean, color=MIXTURE_COLOR, label="filtered mean")
    ax.set_xlabel("step")
    set_name_label(ax.yaxis, names[j])
    return ax


def _check_type(value: object, expected: type, argument: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"`{argument}` must be a {expected.__name__}, not {type(value).__name__}.")
