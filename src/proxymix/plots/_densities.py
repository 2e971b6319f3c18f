"""Plots of a mixture's marginal densities, over the draws."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proxymix._mixture import GaussianMixture
from proxymix._target_fit.boundary import evaluate_log_density
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Dims, resolve_dims
from proxymix.plots._canvas import (
    COMPONENT_COLOR,
    MIXTURE_COLOR,
    POINT_COLOR,
    TRUTH_COLOR,
    ensure_axes,
    import_pyplot,
    set_name_label,
)
from proxymix.plots._data import PlotData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTOUR_PROBABILITIES = np.array([0.99, 0.95, 0.8, 0.5])
_N_LEVEL_SAMPLES = 10_000  # They set each contour's probability to within about 0.005.
_RADIUS_95 = np.sqrt(-2 * np.log(0.05))  # of a standard bivariate normal
_TRUTH_MARGIN = 0.03  # of the axis, between a line and the frame. Chosen by eye.
_MAX_DEFAULT_CORNER_DIM = 12  # Beyond it, the figure is too large for a screen.


def marginal(
    source: Any, dim: int | str = 0, *, samples: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot one coordinate's density and each component's term, over a histogram of the draws.

    For a fit to a target, the mixture is smoothed and reflected at a sharp edge such as a bound,
    and is wrapped around a period. Pass `fit.mixture` to see it without that correction.

    Args:
        source: A mixture; a fit, with its draws if it has any; or `fit.draws` alone.
        dim: An index or a name.
        samples: Points (n, dim) on all the coordinates, to show in place of the draws.
        ax: The axes to draw on. None creates a figure.

    Returns:
        The axes.

    Raises:
        TypeError: If `source` is of another type.
        ValueError: If `dim` is not one coordinate, or `samples` has the wrong shape.
    """
    data, ax = PlotData.from_source(source, samples).select_dims(dim, 1), ensure_axes(ax)
    x = data.make_grid(300)
    _draw_marginal(data, x, ax)
    if (mixture := data.mixture) is not None and mixture.n_components > 1:
        for k, weight in enumerate(mixture.weights):
            component = GaussianMixture([1], mixture.means[[k]], mixture.covariances[[k]])
            density = weight * np.exp(evaluate_log_density(component, data.boundaries, x))
            ax.plot(x, density, color=COMPONENT_COLOR, linewidth=0.9, zorder=1.5)
    ax.set_ylabel("density")
    return ax


def contours(
    source: Any, dims: Dims = (0, 1), *, samples: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the regions with 50, 80, 95 and 99% of the mixture on two `dims`, over the draws.

    Each component is marked by its mean and its 95% ellipse, which is thicker for a larger weight.
    The other arguments, the return value and the exceptions are as for `marginal`.
    """
    data, ax = PlotData.from_source(source, samples).select_dims(dims, 2), ensure_axes(ax)
    _draw_joint(data, data.select_dims(0).make_grid(100), data.select_dims(1).make_grid(100), ax)
    if data.mixture is not None:
        _draw_ellipses(data.mixture, ax)
    return ax


def corner(
    source: Any,
    dims: Dims | None = None,
    *,
    truths: Mapping[str, float] | Sequence[float | None] | None = None,
    samples: ArrayLike | None = None,
    axes: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Plot each coordinate's marginal on the diagonal, and each pair's contours below it.

    Args:
        source: As for `marginal`.
        dims: The indices or names of n coordinates or derived values. None selects all, if there
            are at most 12.
        truths: Values to mark with lines: some by name, or a list for all the columns of `source`.
        samples: As for `marginal`.
        axes: An array (n, n) of axes to draw on. None creates a figure.

    Returns:
        The array of axes, (n, n).

    Raises:
        ValueError: If `dims` is None for more than 12 coordinates, `axes` has another shape, or
            `truths` has an unknown name.
    """
    data = PlotData.from_source(source, samples)
    if dims is None and len(data.names) > _MAX_DEFAULT_CORNER_DIM:
        raise ValueError(f"There are {len(data.names)} coordinates; select some with `dims`.")
    fixed = getattr(getattr(source, "draws", source), "fixed", ())
    marks = data.locate_truths({} if truths is None else truths, fixed)
    all_dims = range(len(data.names))
    indices = resolve_dims(all_dims if dims is None else dims, len(all_dims), data.names).tolist()
    n = len(indices)
    axes = _create_axes_grid(n) if axes is None else np.atleast_2d(axes)
    if axes.shape != (n, n):
        raise ValueError(f"`axes` has shape {axes.shape}, expected ({n}, {n}).")
    grids = {j: data.select_dims(j).make_grid(40) for j in indices}
    for (row, column), ax in np.ndenumerate(axes):
        if row < column:
            ax.set_visible(False)
            continue
        i, j = indices[row], indices[column]
        if row == column:
            _draw_marginal(data.select_dims(j), data.select_dims(j).make_grid(150), ax)
            ax.set_yticks([])
        else:
            _draw_joint(data.select_dims([j, i]), grids[j], grids[i], ax)
            _draw_truth(marks[i], ax.axhline, ax.get_ylim(), ax.set_ylim)
        _draw_truth(marks[j], ax.axvline, ax.get_xlim(), ax.set_xlim)
        ax.locator_params(axis="x" if row == column else "both", nbins=4)
        ax.label_outer()
    return axes


def _create_axes_grid(n: int) -> NDArray[Any]:
    size = 1.5 + 1.4 * n  # inches
    figure, margin = import_pyplot().figure(figsize=(size, size)), 0.8 / size
    figure.subplots_adjust(margin, margin, right=0.98, top=0.98, wspace=0.07, hspace=0.07)
    axes: NDArray[Any] = figure.subplots(n, n, squeeze=False)
    return axes


def _draw_marginal(data: PlotData, x: Floats, ax: "Axes") -> None:
    if (draws := data.draws) is not None:
        edges = np.linspace(x[0], x[-1], 1 + int(np.clip(np.sqrt(draws.ess), 10, 60)))
        heights = np.histogram(draws.points[:, 0], edges, weights=draws.weights)[0] / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=POINT_COLOR, alpha=0.3, label="draws")
    if data.mixture is not None:
        density = np.exp(evaluate_log_density(data.mixture, data.boundaries, x))
        ax.plot(x, density, color=MIXTURE_COLOR, linewidth=1.8, label="mixture")
    ax.set_xlim(x[0], x[-1])
    ax.set_ylim(bottom=0, auto=True)
    set_name_label(ax.xaxis, data.names[0])


def _draw_joint(data: PlotData, x: Floats, y: Floats, ax: "Axes") -> None:
    style: dict[str, Any] = {"s": 3, "alpha": 0.4, "linewidths": 0, "rasterized": True}
    ax.scatter(*data.resample_points().T, color=POINT_COLOR, **style)
    if (mixture := data.mixture) is not None:
        logpdf = partial(evaluate_log_density, mixture, data.boundaries)
        sampled = logpdf(mixture.sample(_N_LEVEL_SAMPLES, rng=0))
        levels = np.quantile(sampled, 1 - _CONTOUR_PROBABILITIES)
        values = logpdf(np.stack(np.meshgrid(x, y), axis=-1))
        values = np.maximum(values, 2 * levels[0] - levels[-1])
        colors = [(MIXTURE_COLOR, alpha) for alpha in (0.07, 0.16, 0.3, 0.48)]
        ax.contourf(x, y, values, [*levels, np.inf], colors=colors)
        ax.contour(x, y, values, levels, colors=MIXTURE_COLOR, linewidths=0.6, linestyles="solid")
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    set_name_label(ax.xaxis, data.names[0])
    set_name_label(ax.yaxis, data.names[1])


def _draw_truth(
    value: float,
    draw_line: Callable[..., Any],
    limits: tuple[float, float],
    set_limits: Callable[..., Any],
) -> None:
    """Draw a line at `value`, if it is finite, and extend the axis if the line is outside it."""
    if np.isfinite(value):
        draw_line(value, color=TRUTH_COLOR, linewidth=1, linestyle="--")
        margin = _TRUTH_MARGIN * np.ptp([*limits, value])
        set_limits(min(limits[0], value - margin), max(limits[1], value + margin))


def _draw_ellipses(mixture: GaussianMixture, ax: "Axes") -> None:
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = _RADIUS_95 * np.array([np.cos(angles), np.sin(angles)])
    scales = np.sqrt(mixture.weights / mixture.weights.max())
    for mean, factor, scale in zip(mixture.means, mixture.components.factors, scales, strict=True):
        ellipse = mean[:, None] + factor @ circle
        ax.plot(*ellipse, color=COMPONENT_COLOR, linewidth=0.4 + 1.3 * scale)
    x, y = mixture.means.T
    ax.scatter(x, y, s=8 + 24 * scales, color=COMPONENT_COLOR, zorder=3)
