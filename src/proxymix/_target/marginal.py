"""One interface to SciPy's two styles of univariate distribution."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from proxymix._target.discrete import DiscreteMarginal, is_discrete, parse_discrete
from proxymix._utils.types import Floats

type ArrayFunction = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Marginal:
    """The prior of one coordinate. Its functions take only points inside the support.

    `key` is "uniform", "normal" (possibly truncated), or a value that only identical distributions
    share. `loc` and `scale` are defined for a normal.
    """

    key: Hashable
    support: tuple[float, float]
    logpdf: ArrayFunction
    cdf: ArrayFunction
    sf: ArrayFunction
    ppf: ArrayFunction
    isf: ArrayFunction
    has_closed_form_ppf: bool
    loc: float = math.nan
    scale: float = math.nan


def parse_marginal(distribution: Any, label: str) -> Marginal | DiscreteMarginal:
    """Validate a user's distribution, which messages call `label`."""
    from scipy import stats

    family = getattr(distribution, "dist", distribution)
    if is_discrete(distribution):
        return parse_discrete(distribution, label)
    if isinstance(family, stats.rv_continuous) and family is not distribution:
        return _parse_frozen(distribution, label)
    if isinstance(family, stats.rv_continuous) and not family.shapes:
        return _parse_frozen(family.freeze(), label)
    if hasattr(distribution, "iccdf") and not isinstance(distribution, type):
        return _parse_random_variable(distribution, label)
    raise TypeError(
        f"{label} is {distribution!r}; give a univariate SciPy distribution with its "
        "parameters, such as stats.gamma(2), stats.uniform(0, 1) or stats.Normal(mu=0, sigma=1), "
        "or a number to fix the parameter."
    )


def _parse_frozen(frozen: Any, label: str) -> Marginal:
    from scipy import stats

    family, name = frozen.dist, frozen.dist.name
    keys = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1, **dict(zip(keys, frozen.args, strict=False)), **frozen.kwds}
    *shapes, loc, scale = (_as_scalar(given[key], label) for key in keys)
    if not (abs(loc) < np.inf and 0 < scale < np.inf):
        raise ValueError(f"{label} has loc={loc}, scale={scale}; give a finite loc and scale > 0.")
    if type(family) is type(stats.vonmises) and np.isinf(family.b):
        raise ValueError(
            f"{label} is stats.vonmises, which repeats along the whole line; "
            "use stats.vonmises_line, and list the coordinate in `periodic`."
        )
    support, key, source = _get_support(frozen, label), frozen, frozen
    if type(family) is type(getattr(stats, name, None)):  # not a subclass of the user's
        special_keys = {"uniform": "uniform", "norm": "normal", "truncnorm": "normal"}
        key = special_keys.get(name, (name, *shapes, loc, scale))
        source = _UncheckedDistribution(family, shapes, loc, scale)
    functions = source.logpdf, source.cdf, source.sf, source.ppf, source.isf
    has_closed_form_ppf = type(family)._ppf is not stats.rv_continuous._ppf
    return Marginal(key, support, *functions, has_closed_form_ppf, loc, scale)


@dataclass(frozen=True, eq=False)
class _UncheckedDistribution:
    """A frozen distribution, called through the methods that SciPy documents for subclasses.

    The public methods spend most of their time validating the parameters again.
    """

    family: Any
    shapes: list[float]
    loc: float
    scale: float

    def logpdf(self, x: Floats) -> Floats:
        return self._call(self.family._logpdf, (x - self.loc) / self.scale) - math.log(self.scale)

    def cdf(self, x: Floats) -> Floats:
        return self._call(self.family._cdf, (x - self.loc) / self.scale)

    def sf(self, x: Floats) -> Floats:
        return self._call(self.family._sf, (x - self.loc) / self.scale)

    def ppf(self, u: Floats) -> Floats:
        if self.family.name == "beta":  # SciPy 1.18's beta(0.5, 3).ppf(1e-16) returns 0.5.
            return self.loc + self.scale * betaincinv(self.shapes[0], self.shapes[1], u)
        return self.loc + self.scale * self._call(self.family._ppf, u)

    def isf(self, u: Floats) -> Floats:
        return self.loc + self.scale * self._call(self.family._isf, u)

    def _call(self, method: Callable[..., Any], values: Floats) -> Floats:
        shapes = (np.full(values.size, shape) for shape in self.shapes)
        return np.reshape(method(values.ravel(), *shapes), values.shape)


def _parse_random_variable(variable: Any, label: str) -> Marginal:
    from scipy import stats

    support = _get_support(variable, label)
    functions = variable.logpdf, variable.cdf, variable.ccdf, variable.icdf, variable.iccdf
    if isinstance(variable, stats.Normal):
        loc, scale = _as_scalar(variable.mu, label), _as_scalar(variable.sigma, label)
        return Marginal("normal", support, *functions, True, loc, scale)
    key = "uniform" if isinstance(variable, stats.Uniform) else variable
    try:
        variable.icdf(0.5, method="formula")
    except NotImplementedError:
        return Marginal(key, support, *functions, has_closed_form_ppf=False)
    return Marginal(key, support, *functions, has_closed_form_ppf=True)


def _get_support(distribution: Any, label: str) -> tuple[float, float]:
    low, high = (_as_scalar(end, label) for end in distribution.support())
    if not low < high:
        raise ValueError(f"{label} has parameters that SciPy rejects; check their ranges.")
    return low, high


def _as_scalar(value: Any, label: str) -> float:
    array = np.asarray(value, dtype=float)
    if array.size != 1:
        raise ValueError(f"{label} has array parameters; give one distribution per coordinate.")
    return float(array.item())
