"""The HTML report on one fit."""

import math
import os
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from proxymix._estimators.importance import format_with_error
from proxymix._mixture import GaussianMixture
from proxymix._mixture.summary import format_coordinate_rows
from proxymix._report.axes import make_draw_axes, make_mixture_axes
from proxymix._report.encoding import Json, encode_cumulative_weights, encode_map, encode_mixture
from proxymix._report.page import write_page
from proxymix._sample_fit import SampleFit
from proxymix._target_fit import Draws, TargetFit
from proxymix._target_fit.boundary import Boundary, centre_mixture, find_boundaries
from proxymix._target_fit.summary import describe_fit, tabulate_draws
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_points, as_vector, as_weights, select_by_name
from proxymix._validation.frames import align_rows, get_row_index, read_numeric_table

_MAX_COVARIANCE_ENTRIES = 2_000_000  # about 40 MB of JSON
_MIN_COMPONENT_ROWS = 2.5  # A component's mean and covariance determine up to two rows.
_TEMPLATES: dict[type, str] = {TargetFit: "target_report.html", SampleFit: "sample_report.html"}


@runtime_checkable
class Fit(Protocol):
    """The members that every kind of fit has."""

    @property
    def mixture(self) -> GaussianMixture: ...

    @property
    def doubts(self) -> tuple[str, ...]: ...

    def summary(self) -> str: ...


def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    title: str = "Report on a fit",
    samples: Any = None,
    weights: ArrayLike | None = None,
) -> None:
    """Write one HTML file that shows a fit, and lets its reader condition on any parameter.

    The page needs no network and no Python. The target is not evaluated. The page contains no rows
    of a fitted table unless you pass `samples`.

    Args:
        fit: From `fit` or `load`.
        path: The file to write.
        title: The page's heading.
        samples: Rows (n, dim) to plot, for a fit that has no draws of its own. Rows with a missing
            value are omitted. Only the mixture's columns of a data frame are read.
        weights: The weights (n,) of `samples`. None uses those that the fit was given.

    Raises:
        TypeError: If `fit` is not the result of a fit.
        ValueError: If the mixture has over 2,000,000 covariance entries, if `samples` or `weights`
            do not match the fit, or if a weighted fit was loaded and `weights` is None.
    """
    if not isinstance(fit, Fit):
        raise TypeError(
            f"`fit` must be the result of a fit, not {type(fit).__name__}; "
            "the call is report(fit(source), path)."
        )
    if isinstance(fit, TargetFit) and samples is not None:
        raise ValueError("A fit to a target shows its own draws; omit `samples`.")
    if samples is None and weights is not None:
        raise ValueError("`weights` was given without `samples`; pass both, or neither.")
    size = fit.mixture.n_components
    if (count := size * math.comb(fit.mixture.dim + 1, 2)) > _MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"The mixture of `fit` has {count:,} covariance entries, and a page holds up to "
            f"{_MAX_COVARIANCE_ENTRIES:,}; fit fewer components or fewer columns."
        )
    if isinstance(fit, TargetFit):
        context = _make_target_context(fit)
    else:
        context = _make_mixture_context(fit, samples, weights)
    context["data"].update(n_components=size, sizes=_select_finite(getattr(fit, "sizes", ())))
    context.update(fit=fit, title=title, has_rows=samples is not None)
    template = _TEMPLATES.get(type(fit), "report.html")
    write_page(path, template, format_with_error=format_with_error, **context)


def _make_target_context(fit: TargetFit) -> Json:
    boundaries = find_boundaries(fit)
    mixture = centre_mixture(fit.mixture, boundaries)
    views = {"mixture": make_mixture_axes(mixture, fit.mixture_draws, boundaries)}
    has_other_columns = fit.unmapped is not None or fit.draws.derived
    if has_other_columns and (axes := make_draw_axes(fit.draws.stack_derived())):
        views["draws"] = axes
    n_draws = max(fit.evidence.n, len(fit.draws))
    data = {
        **_encode_mixtures(mixture, fit.transformed_mixture),
        "views": views,
        "trace": _select_finite([(batch.n_evals, batch.log_z, batch.se) for batch in fit.trace]),
        "cumulative_weights": encode_cumulative_weights(fit.draws.weights, n_draws),
    }
    return {
        "data": data,
        "facts": describe_fit(fit),
        "draws_label": "With derived values" if fit.unmapped is None else "The model’s",
        **tabulate_draws(fit)._asdict(),
    }


def _encode_mixtures(plain: GaussianMixture, transformed: TransformedMixture) -> Json:
    """Return the `mixture`, the `maps`, and the `latent` mixture unless it equals the first."""
    mixture, latent = encode_mixture(plain), encode_mixture(transformed.latent)
    maps = list(map(encode_map, transformed.maps))
    return {"mixture": mixture, "latent": None if latent == mixture else latent, "maps": maps}


def _make_mixture_context(fit: Fit, samples: Any, weights: ArrayLike | None) -> Json:
    mixture, draws, n_incomplete_rows = fit.mixture, None, 0
    transformed = getattr(fit, "transformed_mixture", TransformedMixture.from_mixture(mixture))
    if samples is not None:
        weights = _get_fitted_weights(fit, len(samples)) if weights is None else weights
        draws = _read_complete_rows(samples, weights, mixture)
        n_incomplete_rows = len(samples) - len(draws)
    elif isinstance(fit, SampleFit):
        mixture = _omit_disclosing_components(mixture, fit.n)
        latent = _omit_disclosing_components(transformed.latent, fit.n)
        transformed = replace(transformed, latent=latent)
    axes = make_mixture_axes(mixture, draws, [Boundary(*each.support) for each in transformed.maps])
    return {
        "data": {**_encode_mixtures(mixture, transformed), "views": {"mixture": axes}},
        "parameter_rows": format_coordinate_rows(mixture),
        "weighted": weights is not None,
        "n_incomplete_rows": n_incomplete_rows,
        "n_omitted_components": fit.mixture.n_components - mixture.n_components,
    }


def _omit_disclosing_components(mixture: GaussianMixture, n_rows: float) -> GaussianMixture:
    """Return the mixture without the components from which single rows can be recovered."""
    kept = mixture.components.take(np.flatnonzero(mixture.weights * n_rows > _MIN_COMPONENT_ROWS))
    if kept.size == mixture.n_components:
        return mixture
    if not kept.size:
        raise ValueError(
            "Each component of `fit` has fewer than 3 rows, so the page would disclose them; "
            "pass `samples` to allow that."
        )
    normalized = replace(kept, weights=kept.weights / kept.weights.sum())
    return GaussianMixture.from_components(normalized, mixture.names)


def _get_fitted_weights(fit: Fit, n_rows: int) -> Any:
    """Return the weights of the rows that `fit` was fitted to, or None if they had none."""
    if not (isinstance(fit, SampleFit) and fit.weighted):
        return None
    if fit._row_weights is None or len(fit._row_weights) != n_rows:
        raise ValueError(
            f"`fit` was made with weights, but has none for the {n_rows:,} rows of `samples`; "
            "pass them as `weights`."
        )
    return fit._row_weights


def _read_complete_rows(samples: Any, weights: Any, mixture: GaussianMixture) -> Draws:
    x = read_numeric_table(select_by_name(samples, mixture.names, "samples"), "samples").x
    is_complete = np.isfinite(x).all(axis=1)
    points, _ = as_points(x[is_complete], mixture.dim, None, "samples")
    row_weights: Floats = np.ones(len(x))
    if weights is not None:
        aligned = align_rows(weights, get_row_index(samples), "weights")
        row_weights = as_vector(as_weights(aligned), len(x), "weights")
    if not (total := row_weights[is_complete].sum()):
        raise ValueError("`samples` has no complete row to plot; omit it.")
    return Draws(points, row_weights[is_complete] / total, np.zeros(len(points)), mixture.names)


def _select_finite(rows: Any) -> list[list[float]]:
    return [list(map(float, row)) for row in rows if np.isfinite(row).all()]
