"""The description of a density that can be evaluated but not sampled."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from proxymix._numerics.bounds import Box
from proxymix._target.layout import Layout
from proxymix._target.named_points import NamedPoints
from proxymix._target.outputs import Outputs
from proxymix._target.prior import Prior
from proxymix._target.prior_parsing import (
    check_fitted_support,
    make_standard_normal_prior,
    parse_prior,
)
from proxymix._target.prior_transform import Transform
from proxymix._target.pushforward import TransformPrior
from proxymix._target.space import parse_space
from proxymix._target.user_function import UserFunction
from proxymix._target.validation import infer_dim, parse_names
from proxymix._utils.exceptions import ProxymixWarning, warn
from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import Dims, Names, check_count, get_display_names

type Function = Callable[[Any], Any]
type Bounds = ArrayLike | Sequence[Sequence[float | None]] | Mapping[str, Any]
type Start = ArrayLike | Mapping[str, Any] | Sequence[Mapping[str, float]]

MAX_BATCH_SIZE = 2**20  # Even one point is padded to `batch_size`, and a fit has fewer in all.


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Target:
    """A density known up to a constant Z, through a function that returns its logarithm.

    Args:
        log_density: Takes one point, (dim,), and returns a number; −inf is zero density. It is
            called only strictly inside the bounds, and may overwrite its argument.
        dim: The number of coordinates, if `bounds`, `start` and `names` do not imply it.
        bounds: A (low, high) per coordinate, or a dict of them by name; None means unbounded.
        start: One point or several that are known to have high density.
        names: A name per coordinate.
        periodic: The indices or names of the coordinates that wrap around their bounds.
        grad: The gradient of `log_density`, called in the same way.
        log_z: The true log Z, if known. It is still estimated, as a check.
        vectorized: Whether the functions take many points at once, (n, dim).
        batch_size: The number of points in every call of a vectorised function, so that JAX
            compiles it once. Short batches are padded, and the padding is not counted.
        derived: The names of values to keep for every draw. The function then returns
            (log value, dict of them), or a sequence in place of the dict.

    Raises:
        TypeError: If `log_density` or `grad` is not callable.
        ValueError: If the dimension is unknown, inconsistent or above 10,000, or if `bounds`,
            `start`, `names`, `periodic`, `batch_size` or `derived` is invalid.

    >>> Target(lambda x: -x @ x / 2, names=["a", "b"], bounds={"b": (0, None)})
    Target(a: (-inf, inf), b: (0, inf))
    """

    function: Function
    grad: Function | None
    vectorized: bool
    batch_size: int | None
    derived: tuple[str, ...]
    by_name: bool
    layout: Layout
    names: Names
    box: Box
    start: Floats
    log_z: float | None
    prior: Prior | None
    outputs: Outputs | None = None
    _posterior_options: Mapping[str, Any] | None = None  # as given to `posterior`
    extra_log_likelihoods: tuple[Function, ...] = ()  # added by `reweight`
    prior_warnings: tuple[str, ...] = ()  # why Z is not the evidence; each flags every log Z
    input_transform: Transform | None = None  # to the function's coordinates, if they differ

    def __init__(
        self,
        log_density: Function,
        dim: int | None = None,
        *,
        bounds: Bounds | None = None,
        start: Start | None = None,
        names: Sequence[str] | None = None,
        periodic: Dims | None = None,
        grad: Function | None = None,
        log_z: float | None = None,
        vectorized: bool = False,
        batch_size: int | None = None,
        derived: Sequence[str] | None = None,
    ) -> None:
        self._set_functions("log_density", log_density, grad, log_z, vectorized, batch_size)
        space = parse_space(parse_names(names), None, dim, bounds, start, periodic)
        vars(self).update(space._asdict(), prior=None, by_name=False)
        self._set_derived(derived)

    @classmethod
    def posterior(
        cls,
        log_likelihood: Function,
        prior: Any,
        *,
        dim: int | None = None,
        bounds: Bounds | None = None,
        start: Start | None = None,
        names: Sequence[str] | None = None,
        periodic: Dims | None = None,
        grad: Function | None = None,
        log_z: float | None = None,
        vectorized: bool = False,
        batch_size: int | None = None,
        derived: Sequence[str] | None = None,
    ) -> Self:
        """Return the target prior × likelihood, whose Z is the model's evidence.

        The keywords that are not listed here are those of `Target`.

        Args:
            log_likelihood: Takes one point, as a dict if `prior` is a dict, and returns a number.
            prior: A list of SciPy distributions of either style; a dict of them by name; a
                `GaussianMixture` or `TransformedMixture`; SciPy's `multivariate_normal`; an earlier
                fit, for its transformed mixture; or, with `dim`, a function from the unit cube that
                is called like the likelihood. Every prior is renormalised within the bounds.
                A list or a dict may hold discrete distributions, and numbers for fixed parameters,
                which the likelihood gets but which are not coordinates.
            grad: The gradient of the log-likelihood alone.

        Raises:
            TypeError: If `prior` has none of these forms.
            ValueError: If the prior's parameters are invalid, or `bounds` exclude nearly all of it.

        >>> from scipy import stats
        >>> Target.posterior(lambda p: -p["rate"], {"rate": stats.gamma(3)})
        Target.posterior(rate: (0, inf))
        """
        self = cls.__new__(cls)
        self._set_functions("log_likelihood", log_likelihood, grad, log_z, vectorized, batch_size)
        if _is_transform(prior):
            _reject_with_transform(bounds=bounds, periodic=periodic, grad=grad)
            self = self._init_from_transform(prior, dim, parse_names(names), start)
        else:
            self._set_prior(prior, parse_names(names), dim, bounds, start, periodic)
            vars(self).update(by_name=isinstance(prior, Mapping))
        self._set_derived(derived)
        options = {
            "prior": dict(prior) if isinstance(prior, Mapping) else None,
            "bounds": copy.deepcopy(bounds),
            "periodic": copy.deepcopy(periodic),
            "grad": grad,
            "vectorized": vectorized,
            "batch_size": batch_size,
            "derived": self.derived,
        }
        return self._replace(_posterior_options=options)

    def with_outputs(self, function: Function, names: Sequence[str]) -> Self:
        """Return a copy whose fits give their draws and summary as `function(points)`.

        The mixture stays on the target's own coordinates.

        Args:
            function: Maps the points `p` to (n, m), or to a dict of columns. `p` is an array,
                (n, dim), and `p[name]` is a parameter's column. It need not be invertible.
            names: The m names of the columns.

        Raises:
            TargetError: If `function` returns another shape.

        >>> target = Target(lambda x: -x @ x / 2, names=["log(rate)"])
        >>> target.with_outputs(np.exp, ["rate"]).outputs.names
        ('rate',)
        """
        labels = parse_names(names)
        if not (callable(function) and labels):
            raise TypeError("`with_outputs` takes a function, and a name for each of its columns.")
        _check_distinct(self.derived, labels)
        outputs = Outputs(function, labels, make_argument=self._make_named_points)
        point = self.start[0] if len(self.start) else self.box.get_interior_point()
        with np.errstate(all="ignore"):  # Report an error now, and not after a long fit.
            outputs(np.array([point, point]))
        return self._replace(outputs=outputs)

    def with_prior(self, prior: Any) -> Self:
        """Return the same likelihood, with the same options and outputs, under another prior.

        If both priors are dicts, the entries that `prior` omits are kept. Points of `start` that
        it excludes are dropped, and `log_z` is unknown.

        Raises:
            ValueError: If this target is not from `posterior`, or `prior` has other parameters.
        """
        if self._posterior_options is None:
            raise ValueError("The target has no prior to replace; create it with `posterior`.")
        options = dict(self._posterior_options)
        previous = options.pop("prior")
        if isinstance(prior, Mapping) and isinstance(previous, Mapping):
            prior = {**previous, **prior}
        size = (self.dim if _is_transform(prior) else self.argument_dim) + len(self.fixed)
        options |= {"names": self.layout.names, "dim": size}
        other = self.posterior(self.function, prior, **options)._replace(by_name=self.by_name)
        if other.prior and other.names == self.names and len(self.start):
            other = other._replace(start=self.start[other.prior.logpdf(self.start) > -np.inf])
        if self.outputs and self.outputs.function is not self.input_transform:
            return other.with_outputs(self.outputs.function, self.outputs.names)
        return other

    def to_latent_normal(self, start: Floats) -> Self:
        """Return the same posterior in z = Φ⁻¹(u), where u is the input of the prior transform."""
        if not isinstance(self.prior, TransformPrior):
            raise ValueError("The target's prior is not a function from the unit cube.")
        transform = self.prior.transform
        prior, names = (
            make_standard_normal_prior(transform.dim),
            tuple(f"probit(u{j})" for j in range(transform.dim)),
        )
        return self._replace(
            input_transform=transform, prior=prior, box=prior.box, names=names, start=start
        )

    def wrap_function(
        self, function: Function, label: str, shape: tuple[int, ...] = ()
    ) -> UserFunction:
        """Return a validated map of points, (n, dim), that calls `function` like the target's own.

        `label` names the function in errors, and `shape` is that of one result.
        """
        convention = self.vectorized, self.layout, self.by_name, self.batch_size
        return UserFunction(function, label, shape, *convention)

    def to_parameters(self, x: Floats) -> Floats:
        """Return a copy of `x`, (n, dim), with each discrete coordinate at its nearest value."""
        return self.layout.round(x)

    def compute_log_likelihood(self, x: Floats, log_density: Floats) -> Floats | None:
        """Return the log-likelihood, (n,), from the log-density at `x`; None if there is none."""
        return log_density - self.prior.logpdf(x) if self.prior and self.is_posterior else None

    def compute_log_jacobian(self, x: Floats) -> Floats:
        """Return the term, (n,), that a model's log-density gains on unconstrained coordinates."""
        return np.zeros(len(x))

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return len(self.box.low)

    @property
    def argument_dim(self) -> int:
        """The number of free parameters that the function gets: `dim`, or a transform's outputs."""
        return self.input_transform.n_outputs if self.input_transform else self.dim

    @property
    def fixed(self) -> dict[str, float]:
        """The value of each fixed parameter, by name."""
        names = self.layout.names or ()
        return {names[index]: value for index, value in self.layout.fixed.items()}

    @property
    def is_posterior(self) -> bool:
        """Whether `function` is a model's likelihood, and `prior` that model's prior."""
        return self._posterior_options is not None

    @property
    def low(self) -> Floats:
        """The lower limits, (dim,), of the intersection of the bounds and the prior's support."""
        return self.box.low

    @property
    def high(self) -> Floats:
        """The upper limits, (dim,), of the intersection of the bounds and the prior's support."""
        return self.box.high

    @property
    def periodic(self) -> Mask:
        """Which coordinates, (dim,), wrap around their bounds."""
        return self.box.periodic

    @property
    def has_gradient(self) -> bool:
        """Whether `grad` was given."""
        return self.grad is not None

    def holds(self, x: ArrayLike) -> Mask:
        """Return which rows of `x`, (n, dim), lie strictly inside the bounds."""
        return self.box.contains(np.asarray(x, dtype=float))

    def wrap(self, x: ArrayLike) -> Floats:
        """Return a copy of `x`, (n, dim), with its periodic coordinates wrapped into the bounds."""
        return self.box.wrap(np.asarray(x, dtype=float))

    def __repr__(self) -> str:
        ranges = [
            f"{name}: ({self.low[j]:g}, {self.high[j]:g}){' periodic' if self.periodic[j] else ''}"
            for j, name in enumerate(get_display_names(self.names, self.dim))
        ]
        ranges = ranges if self.dim <= 6 else [*ranges[:4], f"and {self.dim - 4} more"]
        return f"Target{'.posterior' if self.prior else ''}({', '.join(ranges)})"

    def _replace(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def _init_from_transform(
        self, function: Function, dim: int | None, names: Names, start: Any
    ) -> Self:
        dim = infer_dim(dim=len(names) if dim is None and names else dim)
        if dim is None:
            raise ValueError("`prior` is a function from the unit cube; pass the cube's `dim`.")
        transform = Transform.from_function(function, dim, names, self.vectorized, self.batch_size)
        vars(self).update(by_name=transform.by_name)
        if distributions := transform.to_distributions():
            self._set_prior(distributions, transform.names, dim, None, start, None)
            return self
        prior = TransformPrior(transform)
        space = parse_space(transform.names, None, transform.n_outputs, None, start, None)
        vars(self).update(space._asdict(), prior=prior)
        if prior.is_invertible:
            for point in self.start[prior.logpdf(self.start) == -np.inf]:
                raise ValueError(
                    f"`start` has the point {point.tolist()}, which `prior` never gives."
                )
            return self
        if len(self.start):
            raise ValueError("`start` needs a `prior` that is smooth and one-to-one; omit it.")
        warn(
            "`prior` could not be inverted: it rounds, is many-to-one, or has derived outputs. "
            "Fits give their draws as its outputs, but their mixture on the cube's normal scores.",
            ProxymixWarning,
        )
        outputs = Outputs(transform, get_display_names(transform.names, transform.n_outputs))
        return self.to_latent_normal(np.empty((0, dim)))._replace(outputs=outputs)

    def _set_functions(
        self,
        label: str,
        function: Function,
        grad: Function | None,
        log_z: Any,
        vectorized: bool,
        batch_size: Any,
    ) -> None:
        if not callable(function):
            raise TypeError(f"`{label}` must be a function, not {type(function).__name__}.")
        if not (grad is None or callable(grad)):
            raise TypeError(f"`grad` must be a function or None, not {type(grad).__name__}.")
        if not (log_z is None or (isinstance(log_z, Real) and np.isfinite(float(log_z)))):
            raise ValueError(f"`log_z` must be a finite number, or None if unknown; got {log_z!r}.")
        log_z = None if log_z is None else float(log_z)
        if batch_size is not None:
            batch_size = check_count(batch_size, 1, "batch_size", MAX_BATCH_SIZE)
            if not vectorized:
                raise ValueError(
                    "`batch_size` needs a function of batches; pass `vectorized=True`."
                )
        vars(self).update(function=function, grad=grad, log_z=log_z)
        vars(self).update(vectorized=bool(vectorized), batch_size=batch_size)

    def _set_prior(
        self, prior: Any, names: Names, dim: Any, bounds: Any, start: Any, periodic: Any
    ) -> None:
        source = parse_prior(prior, names)
        space = parse_space(source.names, source, dim, bounds, start, periodic)
        density = source.restrict_to(space.box)
        prior_warnings = check_fitted_support(prior, density)
        for message in prior_warnings:
            warn(message, ProxymixWarning)
        vars(self).update(space._asdict(), prior=density, prior_warnings=prior_warnings)

    def _set_derived(self, derived: Sequence[str] | None) -> None:
        names = parse_names(derived, "derived") or ()
        _check_distinct(names, get_display_names(self.layout.names, self.argument_dim))
        vars(self).update(derived=names)

    def _make_named_points(self, x: Floats) -> NamedPoints:
        """Return the function's parameters at `x`. Their array has fixed ones if its own does."""
        x, layout = self.input_transform(x) if self.input_transform else x, self.layout
        names = get_display_names(layout.names, x.shape[1])
        columns = dict(zip(names, layout.to_columns(x), strict=True))
        return NamedPoints(layout.round(x) if self.by_name else layout.to_array(x), columns)


def _is_transform(prior: Any) -> bool:
    """Return whether `prior` is a function from the unit cube. A SciPy family is also callable."""
    return callable(prior) and not hasattr(prior, "support")


def _check_distinct(derived: tuple[str, ...], names: tuple[str, ...]) -> None:
    if shared := [name for name in derived if name in names]:
        raise ValueError(f"`derived` has {shared}, which also name other columns; rename them.")


def _reject_with_transform(**options: Any) -> None:
    given = [name for name, value in options.items() if value is not None]
    if given:
        raise ValueError(
            f"`{given[0]}` does not go with a function from the unit cube, which alone defines the "
            "prior. Omit it, or give the prior as distributions."
        )
