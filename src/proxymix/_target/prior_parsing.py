"""The forms in which a prior may be given."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._numerics.bounds import Box
from proxymix._target.discrete import DiscreteMarginal
from proxymix._target.marginal import Marginal, parse_marginal
from proxymix._target.mixture_prior import MixturePrior
from proxymix._target.prior import Prior
from proxymix._target.univariate_prior import IndependentPrior
from proxymix._target.validation import parse_names
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Names, get_display_names

MAX_EXCLUDED_MASS = 0.02  # twice the default `tol`, as a fit's `outside` is itself an estimate


@dataclass(frozen=True, eq=False)
class PriorSource:
    """A validated prior. `restrict_to` restricts it to a box inside its `support`, (dim, 2).

    Attributes:
        names: The names of all the parameters, fixed ones included.
        periodic: The indices of the coordinates that were periodic in an earlier fit.
        fixed: The value of each fixed parameter, by its index among all the parameters.
        discrete: The prior of each discrete parameter, by its index among the coordinates.
    """

    names: Names
    support: Floats
    restrict_to: Callable[[Box], Prior]
    periodic: tuple[int, ...] = ()
    fixed: Mapping[int, float] = field(default_factory=dict)
    discrete: Mapping[int, DiscreteMarginal] = field(default_factory=dict)


def parse_prior(prior: Any, names: Names) -> PriorSource:
    """Validate a prior; if it has names of its own, put its coordinates in the order of `names`."""
    if getattr(getattr(prior, "draws", None), "discrete", ()):
        raise ValueError(
            "`prior` is a fit with discrete parameters, which its mixture treats as continuous. "
            "Fit both likelihoods together, or use the fit's `reweight`."
        )
    if getattr(prior, "unmapped", None) is not None:
        raise ValueError(
            "`prior` is a fit whose draws and mixture are on different coordinates. Pass its "
            f"`mixture`, and write the likelihood on its coordinates: {prior.mixture.names}."
        )
    if (mixture := _get_mixture(prior)) is not None:
        order = match_name_order(mixture.names, names, "`prior`") or list(range(mixture.dim))
        ordered = mixture.marginal(order)
        support = np.column_stack([ordered.low, ordered.high])
        indices = tuple(np.flatnonzero(ordered.periodic).tolist())
        return PriorSource(names or mixture.names, support, partial(MixturePrior, ordered), indices)
    if type(prior).__name__ == "multivariate_normal_frozen":
        return parse_prior(GaussianMixture([1.0], [prior.mean], [prior.cov]), names)
    if isinstance(prior, Mapping):
        prior_names = parse_names(list(prior))
        match_name_order(prior_names, names, "`prior`")
        names = names or prior_names
        return _parse_independent({name: prior[name] for name in names or ()}, names)
    if hasattr(prior, "support"):
        return _parse_independent({0: prior}, names)
    if isinstance(prior, Iterable) and not isinstance(prior, str | set | frozenset):
        return _parse_independent(dict(enumerate(prior)), names)
    raise TypeError(
        f"`prior` is {prior!r}; give a list or a dict of SciPy distributions, a GaussianMixture, "
        "a TransformedMixture, an earlier fit, or a function from the unit cube."
    )


def _get_mixture(prior: Any) -> TransformedMixture | None:
    """Return the most accurate mixture of a fit, or `prior` if it is a mixture."""
    mixture = getattr(prior, "transformed_mixture", getattr(prior, "mixture", prior))
    if isinstance(mixture, GaussianMixture):
        return TransformedMixture.from_mixture(mixture)
    return mixture if isinstance(mixture, TransformedMixture) else None


def check_fitted_support(fit: Any, prior: Prior) -> tuple[str, ...]:
    """Return a warning if an earlier fit's mixture has mass that the fit's target excluded.

    Renormalising within the bounds removes only the mass beyond them, and not that beyond a
    constraint in the earlier likelihood or the range of its prior transform.
    """
    mixture = getattr(fit, "transformed_mixture", fit)
    quality = mixture.quality if isinstance(mixture, TransformedMixture) else None
    excess = ((quality and quality.outside) or 0.0) - (1 - getattr(prior, "mass", 1.0))
    if excess <= MAX_EXCLUDED_MASS:
        return ()
    return (
        f"`prior` is a fit whose mixture has {excess:.0%} of its mass inside `bounds` but where "
        "its target was zero, which biases the posterior and log Z. Pass `bounds` that exclude "
        "that region, or fit both likelihoods together.",
    )


def make_standard_normal_prior(dim: int) -> Prior:
    """Return the prior of `dim` independent standard normal coordinates."""
    from scipy import stats

    return parse_prior([stats.norm()] * dim, None).restrict_to(Box.unbounded(dim))


def match_name_order(names: Names, target_names: Names, argument: str) -> list[int] | None:
    """Return the index in `names` of each of `target_names`; None if either is None."""
    if names is None or target_names is None:
        return None
    if set(names) != set(target_names):
        raise ValueError(
            f"{argument} has the coordinates {list(names)}, but the target has "
            f"{list(target_names)}; give them the same names."
        )
    return [names.index(name) for name in target_names]


def _parse_independent(entries: Mapping[Any, Any], names: Names) -> PriorSource:
    parsed: dict[int, Marginal | DiscreteMarginal] = {}
    marginals, fixed = [], {}
    for index, (key, entry) in enumerate(entries.items()):
        value = entry.item() if getattr(entry, "ndim", None) == 0 else entry
        if isinstance(value, Real):
            if not np.isfinite(float(value)):
                raise ValueError(f"`prior[{key!r}]` is {value}; a fixed value must be finite.")
            fixed[index] = value if isinstance(value, int) else float(value)
            continue
        if id(entry) not in parsed:
            parsed[id(entry)] = parse_marginal(entry, f"`prior[{key!r}]`")
        marginals.append(parsed[id(entry)])
    if fixed and not marginals:
        raise ValueError(
            "`prior` has only fixed numbers, so there is nothing to fit; give a SciPy distribution "
            "for at least one parameter."
        )
    return PriorSource(
        get_display_names(names, len(entries)) if fixed else names,
        np.array([marginal.support for marginal in marginals]),
        partial(IndependentPrior, marginals),
        fixed=fixed,
        discrete={j: m for j, m in enumerate(marginals) if isinstance(m, DiscreteMarginal)},
    )
