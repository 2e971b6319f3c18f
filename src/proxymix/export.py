"""Fits and mixtures as data frames, and as the objects of ArviZ and GetDist."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from proxymix._mixture.mixture import GaussianMixture, require_mixture
from proxymix._numerics import linalg
from proxymix._sample_fit import SampleFit
from proxymix._target_fit import Draws, TargetFit
from proxymix._utils.labels import group_columns
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import get_display_names
from proxymix.models._axes import get_axes

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = [
    "component_table",
    "fit_table",
    "to_arviz",
    "to_frame",
    "to_getdist",
    "to_weighted_frame",
]

_FIT_COLUMNS = ("converged", "flagged", "n_evals", "n", "log_likelihood", "bic", "aic", "icl")
_EVIDENCE_COLUMNS = ("log_z", "se", "ess", "pareto_k")
_GETDIST_FORBIDDEN = re.compile(r"[\s*?]")


def to_frame(
    fit: TargetFit | Draws, n: int | None = None, *, rng: Seed | None = None
) -> "DataFrame":
    """Resample a fit's draws to equal weights.

    Args:
        fit: A fit to a target, or its `draws`.
        n: The number of rows. None is the effective sample size.
        rng: A seed or a generator.

    Returns:
        A data frame with a column for each parameter and derived value. Its `attrs["periodic"]`
        maps the name of each periodic parameter to its bounds.

    Raises:
        TypeError: If `fit` has no weighted draws.
    """
    draws = _get_draws(fit)
    return _make_frame(draws.resample(math.ceil(draws.ess) if n is None else n, rng), draws)


def to_weighted_frame(fit: TargetFit | Draws, weight: str = "weight") -> "DataFrame":
    """Return all the draws, as `to_frame` does, with their normalised weights in column `weight`.

    Raises:
        TypeError: If `fit` has no weighted draws.
        ValueError: If a parameter has the name `weight`.
    """
    draws = _get_draws(fit)
    frame = _make_frame(draws.points.copy(), draws)
    if weight in frame:
        raise ValueError(f"A parameter is called {weight!r}; pass another name as `weight`.")
    frame[weight] = draws.weights.copy()
    return frame


def to_arviz(fit: TargetFit | Draws, n: int | None = None, *, rng: Seed | None = None) -> Any:
    """Return equally weighted draws as one chain in ArviZ's `DataTree`.

    The arguments are as for `to_frame`. Columns such as theta[0], theta[1] become one array, with
    a model's dims and coords. A periodic parameter is moved into the period centred on its mean, so
    that ArviZ's statistics hold. The `posterior` group has the attributes `log_z`, `log_z_se` and,
    for any such parameters, `periodic`, which lists their names.

    Raises:
        TypeError: If `fit` has no weighted draws.
        ValueError: If a parameter is called "chain" or "draw".
    """
    arviz = import_optional("arviz", "arviz")
    draws = _get_draws(fit)
    frame = to_frame(replace(draws, points=draws.unwrap()), n, rng=rng)
    arrays = group_columns(frame.to_numpy(copy=True), list(frame.columns))
    if reserved := arrays.keys() & {"chain", "draw"}:
        raise ValueError(f"ArviZ reserves the names {sorted(reserved)} for its axes; rename them.")
    posterior = {name: values[None] for name, values in arrays.items()}
    dims, coords = get_axes(draws.axes, {name: x.shape[1:] for name, x in arrays.items()})
    data = arviz.from_dict({"posterior": posterior}, dims=dims, coords=coords)
    if isinstance(fit, TargetFit):
        data.posterior.attrs.update(log_z=fit.evidence.log_z, log_z_se=fit.evidence.se)
    if draws.periodic_ranges:
        data.posterior.attrs["periodic"] = list(frame.attrs["periodic"])
    return data


def to_getdist(fit: TargetFit | Draws, **options: Any) -> Any:
    """Return all the draws with their weights, as GetDist's `MCSamples`, which gets `options`.

    Periodic and derived parameters are flagged. A fit's bounds and log-densities are included,
    unless its draws are outputs on other coordinates. GetDist does not allow whitespace, * or ? in
    names, so they become underscores, and a suffix such as _2 keeps the result distinct.

    Raises:
        TypeError: If `fit` has no weighted draws.
    """
    getdist = import_optional("getdist", "getdist")
    draws = _get_draws(fit)
    given = list(options.pop("names", None) or ())
    names = [*given, *_make_getdist_names(_get_names(draws))[len(given) :]]
    free_count = len(names) - len((fit if isinstance(fit, Draws) else fit.draws).derived)
    marked = [*names[:free_count], *(name.rstrip("*") + "*" for name in names[free_count:])]
    ranges: dict[str, tuple[Any, ...]] = {}
    defaults = {"names": marked, "sampler": "uncorrelated", "ranges": ranges}
    if isinstance(fit, TargetFit) and fit.unmapped is None:
        ranges.update(zip(names, zip(fit.low, fit.high, strict=True), strict=False))
        defaults["loglikes"] = -draws.log_density
    ranges.update({names[j]: (low, high, True) for j, low, high in draws.periodic_ranges})
    samples, weights = draws.points.copy(), draws.weights.copy()
    return getdist.MCSamples(samples=samples, weights=weights, **defaults | options)


def component_table(mixture: GaussianMixture) -> "DataFrame":
    """Return a row for each component: its weight, and its mean and sd on each coordinate.

    Raises:
        TypeError: If `mixture` is not a `GaussianMixture`.

    >>> component_table(GaussianMixture([0.25, 0.75], [0, 2], [1, 4], names=["x"]))
       weight  mean(x)  sd(x)
    0    0.25      0.0    1.0
    1    0.75      2.0    2.0
    """
    import pandas as pd

    require_mixture(mixture, "mixture")
    names = get_display_names(mixture.names, mixture.dim)
    columns = ["weight", *(f"{moment}({name})" for moment in ("mean", "sd") for name in names)]
    sds = np.sqrt(linalg.diagonal(mixture.covariances))
    return pd.DataFrame(np.column_stack([mixture.weights, mixture.means, sds]), columns=columns)


def fit_table(fits: Mapping[str, TargetFit | SampleFit]) -> "DataFrame":
    """Return a row for each named fit: its size and diagnostics, with NaN for those that it lacks.

    Raises:
        TypeError: If `fits` is not a mapping from names to fits.
    """
    import pandas as pd

    if not isinstance(fits, Mapping) or not all(hasattr(f, "converged") for f in fits.values()):
        raise TypeError('`fits` must be a dict of fits by name, like {"a": fit_a, "b": fit_b}.')
    return pd.DataFrame([_make_fit_row(fit) for fit in fits.values()], index=list(fits))


def _make_fit_row(fit: TargetFit | SampleFit) -> dict[str, Any]:
    mixture, quality, evidence = fit.mixture, fit.mixture.quality, getattr(fit, "evidence", None)
    return {
        **({"regime": quality.regime, "kl": quality.kl} if quality else {}),
        "n_components": mixture.n_components,
        "dim": mixture.dim,
        **{name: getattr(fit, name) for name in _FIT_COLUMNS if hasattr(fit, name)},
        **{name: getattr(evidence, name) for name in _EVIDENCE_COLUMNS if evidence},
    }


def _get_draws(fit: object) -> Draws:
    draws = getattr(fit, "draws", fit)
    if not isinstance(draws, Draws):
        raise TypeError(
            f"`fit` is a {type(fit).__name__}, which has no weighted draws; pass the fit of a "
            "Target. To draw from a mixture, use its `sample`."
        )
    return draws.stack_derived()


def _get_names(draws: Draws) -> list[str]:
    return list(get_display_names(draws.names, draws.points.shape[1]))


def _make_frame(points: Floats, draws: Draws) -> "DataFrame":
    import pandas as pd

    names = _get_names(draws)
    frame = pd.DataFrame(points, columns=names)
    frame.attrs["periodic"] = {names[j]: (low, high) for j, low, high in draws.periodic_ranges}
    return frame


def _make_getdist_names(names: list[str]) -> list[str]:
    """Replace forbidden characters, and keep the names distinct. Valid names do not change."""
    result: list[str] = []
    for name in names:
        candidate = stem = _GETDIST_FORBIDDEN.sub("_", name)
        suffix = 2
        while candidate != name and candidate in (*names, *result):
            candidate, suffix = f"{stem}_{suffix}", suffix + 1
        result.append(candidate)
    return result
