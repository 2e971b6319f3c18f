"""NumPyro models as targets, and mixtures as NumPyro priors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from proxymix._mixture.mixture import GaussianMixture, require_mixture
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats
from proxymix.models._axes import Coords, Dims, describe_axes
from proxymix.models._numpyro_model import FlatModel
from proxymix.models._numpyro_priors import NumPyroPriors
from proxymix.models._prior_check import (
    check_priors,
    stack_samples,
)
from proxymix.models._target import (
    MODEL_LOCK,
    BatchFunction,
    CompiledModel,
    ModelTarget,
    PointFunction,
)

BUFFER_ROW_COUNT = 64  # Empirical: calling JAX costs as much as evaluating a few rows.


def from_numpyro(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    derived: Sequence[str] | None = None,
    dims: Dims | None = None,
    coords: Coords | None = None,
) -> ModelTarget:
    """Convert a NumPyro model to a target, with its constants, Jacobian, gradient and names.

    The target runs in double precision, without changing JAX's global setting. If a prior does not
    integrate to 1, this warns, and every estimate of the evidence is flagged.

    Args:
        model: The function, which is called as `model(*args, **kwargs)`.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        derived: The `deterministic` sites to add to the draws. None selects each that is no larger
            than the free variables together.
        dims: For ArviZ, the names of a site's axes. By default they are those of its plates, and
            then those in its `infer={"event_dims": [...]}`.
        coords: For ArviZ, the labels along each named axis.

    Returns:
        A target on the model's unconstrained coordinates.

    Raises:
        TypeError: If `model` is not callable, or `args` is not a tuple or a list.
        ValueError: If the model has no latent site, one that is discrete or has a point mass, or a
            subsampled plate; or if `derived`, `dims` or `coords` do not match its sites.
    """
    jax = import_optional("jax", "numpyro")
    if not callable(model):
        raise TypeError(f"`model` must be a function, not {type(model).__name__}.")
    if not isinstance(args, tuple | list):
        raise TypeError("`args` must be a tuple of the model's arguments; write (data,) for one.")
    with jax.enable_x64(True):
        flat = FlatModel(partial(model, *args, **(kwargs or {})), derived)
        priors = NumPyroPriors(flat)
        start, prior_warnings = priors.start, check_priors(priors)
        samples = stack_samples(priors.joint_samples)
        compiled = CompiledModel(
            coordinate_names=flat.coordinate_names,
            output_names=flat.output_names,
            free_shapes=flat.free_shapes,
            log_density=_compile(flat.compute_target_log_density, start),
            gradient=_compile_gradient(flat.compute_target_log_density, start),
            constrain=_compile(flat.constrain_target_point, start),
            unconstrain=partial(_call_in_chunks, _jit_row_loop(flat.compute_target_point)),
            start=start,
            prior_samples=None if samples is None else np.asarray(flat.to_target_points(samples)),
            axes=describe_axes(flat.output_shapes, {**flat.dims, **(dims or {})}, coords or {}),
            log_priors=_compile(flat.compute_target_log_priors, start),
        )
    return ModelTarget(compiled, prior_warnings)


def numpyro_prior(name: str, mixture: GaussianMixture) -> Any:
    """Add a sample site with a mixture as its prior to the NumPyro model that is running.

    Args:
        name: The site's name.
        mixture: Its prior.

    Returns:
        The site's value, of shape (dim,).

    Raises:
        TypeError: If `mixture` is not a `GaussianMixture`.
    """
    numpyro = import_optional("numpyro", "numpyro")
    require_mixture(mixture, "mixture")
    dist = numpyro.distributions
    components = dist.MultivariateNormal(mixture.means, scale_tril=mixture.components.factors)
    return numpyro.sample(
        name, dist.MixtureSameFamily(dist.Categorical(mixture.weights), components)
    )


def _compile(function: PointFunction, example: Floats) -> BatchFunction:
    """Trace `function` now, so that it ignores later changes to the variables that it reads."""
    jitted = _jit_row_loop(function)
    jitted.lower(np.zeros((BUFFER_ROW_COUNT, len(example))), 0)
    return partial(_call_in_chunks, jitted)


def _compile_gradient(function: PointFunction, example: Floats) -> BatchFunction | None:
    """Return None if JAX cannot differentiate `function`, as with a callback or a while loop."""
    with suppress(ValueError, NotImplementedError):
        return _compile(import_optional("jax", "numpyro").grad(function), example)
    return None


def _jit_row_loop(function: PointFunction) -> Any:
    """Return a function of (buffer, row_count) that applies `function` to the buffer's first rows.

    The loop's length is an argument, so one compilation serves every batch size. Unlike `vmap`, it
    evaluates no padding, and its rounding does not depend on the batch.
    """
    jax = import_optional("jax", "numpyro")

    def apply_to_rows(buffer: Any, row_count: Any) -> Any:
        jitted = jax.jit(function)  # `eval_shape` and the loop then share one trace.
        results = jax.numpy.zeros((len(buffer), *jax.eval_shape(jitted, buffer[0]).shape))
        return jax.lax.fori_loop(
            0, row_count, lambda row, results: results.at[row].set(jitted(buffer[row])), results
        )

    return jax.jit(apply_to_rows)


def _call_in_chunks(row_loop: Any, x: Floats) -> Floats:
    """Apply a result of `_jit_row_loop` to x, (n, dim), in double precision."""
    buffer, results = np.zeros((BUFFER_ROW_COUNT, x.shape[1])), []
    with MODEL_LOCK, import_optional("jax", "numpyro").enable_x64(True):
        for chunk in np.split(x, range(BUFFER_ROW_COUNT, len(x), BUFFER_ROW_COUNT)):
            buffer[: len(chunk)] = chunk
            results.append(np.asarray(row_loop(buffer, len(chunk)))[: len(chunk)])
    return np.concatenate(results)
