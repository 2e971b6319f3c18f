"""The target made from a model's compiled functions, which all the adapters share."""

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._target import Outputs, Target
from proxymix._utils.exceptions import ProxymixWarning, warn
from proxymix._utils.labels import Layout
from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_finite_array
from proxymix.models._search_prior import StudentTSearchPrior

type PointFunction = Callable[[Floats], Any]
type BatchFunction = Callable[[Floats], Floats]

# The line search of `_is_overflow`. Empirical.
NEGLIGIBLE_LOG_RATIO = 12.0
PLATEAU_TOLERANCE = 0.01
BACKTRACK_FACTOR = 0.75
MAX_BACKTRACKS = 400

MODEL_LOCK = threading.Lock()  # PyTensor's buffers and NumPyro's handler stack are shared.


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """A model as functions of a batch of points u, (n, dim), on its unconstrained coordinates.

    Attributes:
        coordinate_names: The name of each column of u.
        output_names: The name of each element of the free and derived variables.
        free_shapes: The shape of each free variable on the model's scale.
        log_density: Includes the Jacobian and the constants that the library computes.
        gradient: The gradient of `log_density`; None if the model has none.
        constrain: Maps u to the outputs.
        unconstrain: Maps the concatenated free variables to u.
        start: The model's initial point, (dim,).
        prior_samples: (n, dim) values of u; None if the prior has no sampler.
        axes: From `describe_axes`.
        log_priors: Returns (n, 2): the prior's log-density on u, and that on the model's scale.
            None if the prior cannot be evaluated without the likelihood.
        log_prior_mass: What `log_density` subtracts from the library's to normalize the prior.
    """

    coordinate_names: Sequence[str]
    output_names: Sequence[str]
    free_shapes: Layout
    log_density: BatchFunction
    gradient: BatchFunction | None
    constrain: BatchFunction
    unconstrain: BatchFunction
    start: Floats
    prior_samples: Floats | None
    axes: Mapping[str, Any] | None
    log_priors: BatchFunction | None = None
    log_prior_mass: float = 0.0


class ModelTarget(Target):
    """A model on its unconstrained coordinates, whose fits give draws on the model's scale.

    The `from_` functions create it. The density is factored into a Student t
    approximation of the prior and a remainder, so that the mode search covers the prior. The
    product, and therefore Z, is exactly the model's.
    """

    _model: CompiledModel

    def __init__(self, model: CompiledModel, prior_warnings: tuple[str, ...]) -> None:
        angle_names = list(filter(is_angle, model.coordinate_names))
        super().__init__(
            partial(_evaluate_log_density, model),
            names=model.coordinate_names,
            bounds=dict.fromkeys(angle_names, (-np.pi, np.pi)) or None,
            periodic=angle_names or None,
            start=model.start,
            grad=model.gradient and partial(_evaluate_gradient, model.gradient),
            vectorized=True,
        )
        outputs = Outputs(model.constrain, tuple(model.output_names), model.axes)
        vars(self).update(_model=model, outputs=outputs, prior_warnings=prior_warnings)
        if model.prior_samples is not None and StudentTSearchPrior.can_fit(model.prior_samples):
            prior = StudentTSearchPrior(model.prior_samples, self.box)
            function = partial(_subtract_results, self.function, prior.logpdf_inside)
            grad = self.grad and partial(_subtract_results, self.grad, prior.gradient)
            vars(self).update(prior=prior, function=function, grad=grad)
        for message in prior_warnings:
            warn(message, ProxymixWarning)

    @property
    def log_prior_mass(self) -> float:
        """The log integral of a Stan program's prior, which the target subtracts; otherwise 0."""
        return self._model.log_prior_mass

    def compute_log_likelihood(self, x: Floats, log_density: Floats) -> Floats | None:
        """Return the log-density, (n,), minus the model's log prior; None if that is unknown."""
        log_priors = self._model.log_priors
        return None if log_priors is None else log_density - log_priors(x).reshape(-1, 2)[:, 0]

    def compute_log_jacobian(self, x: Floats) -> Floats:
        """Return the log Jacobian, (n,), of the map to the model's scale; 0 if it is unknown."""
        if self._model.log_priors is None:
            return super().compute_log_jacobian(x)
        unconstrained, constrained = self._model.log_priors(x).reshape(-1, 2).T
        log_jacobian: Floats = unconstrained - constrained
        return log_jacobian

    def unconstrain(self, draws: Mapping[str, ArrayLike]) -> Floats:
        """Convert draws on the model's scale to points of this target.

        Args:
            draws: An array (..., *shape) for each free variable, as in ArviZ's `posterior` and
                NumPyro's `get_samples()`.

        Returns:
            An array (..., dim).

        Raises:
            ValueError: If a free variable is missing, is not finite, or has the wrong shape.
        """
        free_shapes, batch_shapes, columns = self._model.free_shapes, set(), []
        for name, shape in free_shapes.items():
            if name not in draws:
                raise ValueError(f"`draws` lacks {name!r}; expected {list(free_shapes)}.")
            values = as_finite_array(draws[name], f"draws[{name!r}]")
            batch_shape = values.shape[: max(values.ndim - len(shape), 0)]
            batch_shapes.add(batch_shape)
            if len(batch_shapes) > 1 or values.shape != (*batch_shape, *shape):
                raise ValueError(
                    f"`draws[{name!r}]` has shape {values.shape}; expected the axes of the chains "
                    f"and draws, the same for every variable, and then {shape}."
                )
            columns.append(values.reshape(-1, math.prod(shape)))
        points = self._model.unconstrain(np.hstack(columns))
        return self.wrap(points).reshape(*batch_shapes.pop(), self.dim)


def is_angle(coordinate_name: str) -> bool:
    """Return True if the coordinate is periodic on (−π, π)."""
    return coordinate_name.startswith("circular(")


def require_continuous(discrete_names: Collection[str], free_names: Collection[str]) -> None:
    """Raise ValueError if a model has discrete parameters, or no parameters."""
    if discrete_names:
        raise ValueError(
            f"`model` has the discrete parameters {list(discrete_names)}, and all must be "
            "continuous. Marginalize them, as a mixture distribution does, or fit a model for each "
            "value and `compare` the fits."
        )
    if not free_names:
        raise ValueError("`model` has no free parameters, so there is nothing to fit.")


def select_derived(derived: Sequence[str] | None, shapes: Layout, max_size: int) -> Layout:
    """Return the `shapes` named in `derived`; by default, those of at most `max_size` elements."""
    if derived is None:
        return {name: shape for name, shape in shapes.items() if math.prod(shape) <= max_size}
    if isinstance(derived, str) or not shapes.keys() >= set(derived):
        raise ValueError(f"`derived` must be a list of names from {list(shapes)}; got {derived!r}.")
    return {name: shapes[name] for name in derived}


def map_rows(function: PointFunction, x: Floats) -> Floats:
    """Apply `function` to each row of x and stack the results, with overflow warnings off."""
    with MODEL_LOCK, np.errstate(all="ignore"):
        return np.array([function(row) for row in np.array(x, float, order="C")], dtype=float)


def _subtract_results(minuend: BatchFunction, subtrahend: BatchFunction, x: Floats) -> Floats:
    return minuend(x) - subtrahend(x)


def _evaluate_log_density(model: CompiledModel, x: Floats) -> Floats:
    values = model.log_density(x)
    for row in np.flatnonzero(~(values < np.inf)):
        if not _is_overflow(model, x[row]):
            break
        values[row] = -np.inf
    return values


def _is_overflow(model: CompiledModel, point: Floats) -> bool:
    """Return True if the NaN or +inf at `point` lies where the density is negligible.

    The arithmetic of any model overflows far enough in its tails. Backtrack towards the initial
    point: the density is negligible if it rises by `NEGLIGIBLE_LOG_RATIO` from its first valid
    value, or if it is constant outside the range of the prior's samples, as in a funnel's neck.
    Any other invalid value is an error in the model.
    """
    first_valid = previous = np.inf
    for step in range(1, MAX_BACKTRACKS):
        u = model.start + BACKTRACK_FACTOR**step * (point - model.start)
        value = model.log_density(u[None])[0]
        first_valid = first_valid if first_valid < np.inf else value
        if first_valid == -np.inf or first_valid + NEGLIGIBLE_LOG_RATIO < value < np.inf:
            return True
        is_plateau = previous - PLATEAU_TOLERANCE < value < previous + PLATEAU_TOLERANCE
        if is_plateau and _is_outside_range(model.prior_samples, u):
            return True
        previous = value
    return False


def _is_outside_range(samples: Floats | None, u: Floats) -> bool:
    return samples is not None and bool(((u < samples.min(0)) | (u > samples.max(0))).any())


def _evaluate_gradient(gradient: BatchFunction, x: Floats) -> Floats:
    """Replace overflow by 0, which is safe because no estimate of log Z uses gradients."""
    values = gradient(x)
    return np.where(np.isfinite(values), values, 0.0)
