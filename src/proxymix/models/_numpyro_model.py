"""A NumPyro model as functions of one flat point."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from proxymix._utils.labels import Layout, make_labels, split_row
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Mask
from proxymix.models._target import is_angle, require_continuous, select_derived

TRANSFORM_NAMES = {"positive": "log", "nonnegative": "log", "unitinterval": "logodds"}


class FlatModel:
    """A model as functions of its flat unconstrained point u, for JAX to trace.

    For a site with `obs_mask`, NumPyro adds a latent site with the shape of all the data, and
    ignores its observed elements. Only the missing ones are part of u and of the outputs.

    NumPyro maps an angle to the real line, which splits a mode at ±π in two. The `target` methods
    take and return points that hold the angle itself, so that the target can be periodic.
    """

    def __init__(self, model: Callable[[], Any], derived: Sequence[str] | None) -> None:
        numpyro = import_optional("numpyro", "numpyro")
        self.model = model
        sites = self.trace_model(0, numpyro.infer.init_to_feasible)
        for name, site in sites.items():
            if site["type"] == "plate" and len(site["value"]) < site["args"][0]:
                raise ValueError(
                    f"`model` subsamples the plate {name!r}, so its density is not exact; "
                    "omit `subsample_size`."
                )
        latent = {n: s for n, s in sites.items() if s["type"] == "sample" and not s["is_observed"]}
        self.observed_names = [n for n, site in sites.items() if site.get("is_observed")]
        masks = {name: _get_used_elements(name, sites) for name in latent}
        supports = {name: latent[name]["fn"].support for name in latent if masks[name].any()}
        require_continuous([name for name in supports if supports[name].is_discrete], supports)
        unused = {name: latent[name]["value"] for name in latent if name not in supports}
        self.model = numpyro.handlers.condition(model, data=unused) if unused else model
        self.free_shapes = {name: np.shape(latent[name]["value"]) for name in supports}
        self.unconstrained_shapes = {
            name: numpyro.distributions.biject_to(supports[name]).inverse_shape(shape)
            for name, shape in self.free_shapes.items()
        }
        self.coordinate_masks = _expand_masks(masks, self.unconstrained_shapes)
        self.coordinate_mask = np.concatenate(list(self.coordinate_masks.values()))
        names = [_get_coordinate_name(name, support) for name, support in supports.items()]
        shapes = dict(zip(names, self.unconstrained_shapes.values(), strict=True))
        self.coordinate_names = list(compress(make_labels(shapes), self.coordinate_mask))
        self.angle_indices = np.flatnonzero(list(map(is_angle, self.coordinate_names)))

        self.free_masks = _expand_masks(masks, self.free_shapes)
        shapes = {n: np.shape(s["value"]) for n, s in sites.items() if s["type"] == "deterministic"}
        free_size = sum(int(mask.sum()) for mask in self.free_masks.values())
        self.output_shapes = {**self.free_shapes, **select_derived(derived, shapes, free_size)}
        self.output_mask = np.concatenate(list(_expand_masks(masks, self.output_shapes).values()))
        self.output_names = list(compress(make_labels(self.output_shapes), self.output_mask))
        self.dims = {name: _name_axes(sites[name]) for name in self.output_shapes}

    def trace_model(self, key: Any, get_value: Callable[[Any], Any]) -> Any:
        """Run the model and return its sites. `get_value(site)` replaces a sample, unless None."""
        handlers = import_optional("numpyro.handlers", "numpyro")
        model = handlers.substitute(handlers.seed(self.model, key), substitute_fn=get_value)
        return handlers.trace(model).get_trace()

    def compute_site_values(self, u: Any) -> Any:
        return _call_utility(
            "constrain_fn", self.model, self.unflatten(u), return_deterministic=True
        )

    def compute_target_log_density(self, point: Any) -> Any:
        return self._compute_log_density(self.model, point)

    def compute_target_log_priors(self, point: Any) -> Any:
        """Return the prior's log-density on the target's coordinates, and on the model's scale."""
        handlers = import_optional("numpyro.handlers", "numpyro")
        prior = handlers.block(self.model, hide=self.observed_names)
        values = _call_utility("constrain_fn", prior, self._unflatten_target_point(point))
        terms = (
            self._compute_log_density(prior, point),
            _call_utility("log_density", prior, values)[0],
        )
        return import_optional("jax.numpy", "numpyro").stack(terms)

    def _compute_log_density(self, model: Callable[[], Any], point: Any) -> Any:
        jnp = import_optional("jax.numpy", "numpyro")
        log_jacobian = jnp.log(2 * np.pi / (np.pi**2 - point[self.angle_indices] ** 2)).sum()
        values = self._unflatten_target_point(point)
        return log_jacobian - _call_utility("potential_energy", model, values)

    def _unflatten_target_point(self, point: Any) -> dict[str, Any]:
        return self.unflatten(self._from_target_point(point))

    def constrain_target_point(self, point: Any) -> Any:
        values = self.compute_site_values(self._from_target_point(point))
        return _flatten(values, self.output_shapes)[self.output_mask]

    def compute_target_point(self, x: Any) -> Any:
        """Return the target's point for the concatenated free variables x."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Continuous inference poorly handles circular")
            values = _call_utility("unconstrain_fn", self.model, split_row(x, self.free_shapes))
        return self.to_target_points(_flatten(values, self.free_shapes)[self.coordinate_mask])

    def to_target_points(self, u: Any) -> Any:
        jnp, indices = import_optional("jax.numpy", "numpyro"), self.angle_indices
        return jnp.asarray(u).at[..., indices].set(np.pi * jnp.tanh(u[..., indices] / 2))

    def _from_target_point(self, point: Any) -> Any:
        jnp, indices = import_optional("jax.numpy", "numpyro"), self.angle_indices
        return point.at[indices].set(2 * jnp.arctanh(point[indices] / np.pi))

    def unflatten(self, u: Any) -> dict[str, Any]:
        padded = import_optional("jax.numpy", "numpyro").zeros(len(self.coordinate_mask))
        return split_row(padded.at[self.coordinate_mask].set(u), self.unconstrained_shapes)


def _call_utility(function_name: str, model: Callable[[], Any], values: Any, **options: Any) -> Any:
    numpyro = import_optional("numpyro", "numpyro")
    function = getattr(numpyro.infer.util, function_name)
    return function(numpyro.handlers.seed(model, 0), (), {}, values, **options)


def _get_used_elements(name: str, sites: Mapping[str, Any]) -> Mask:
    """Return which of a site's batch elements are used: with `obs_mask`, the missing ones."""
    observed_name = name.removesuffix("_unobserved") + "_observed"
    if not (name.endswith("_unobserved") and observed_name in sites):
        return np.array(np.size(sites[name]["value"]) > 0)
    is_observed = np.ones(sites[name]["fn"].batch_shape, dtype=bool)
    distribution = sites[observed_name]["fn"]
    while distribution is not None:  # Plates and masks each wrap the distribution.
        is_observed &= np.asarray(getattr(distribution, "_mask", True))
        distribution = getattr(distribution, "base_dist", None)
    return ~is_observed


def _name_axes(site: Mapping[str, Any]) -> list[str | None]:
    """Return the name of each axis of a site's value: its plate, its event axis, or None."""
    shape, event_names = np.shape(site["value"]), site.get("infer", {}).get("event_dims", [])
    event_dim = site["fn"].event_dim if site["type"] == "sample" else 0
    names: list[str | None] = [None] * len(shape)
    for plate in site["cond_indep_stack"]:
        axis = len(shape) - event_dim + plate.dim
        if axis >= 0 and shape[axis] == plate.size:  # A deterministic site need not be broadcast.
            names[axis] = plate.name
    return [*names[: len(shape) - len(event_names)], *event_names]


def _expand_masks(masks: Mapping[str, Mask], shapes: Layout) -> dict[str, Mask]:
    """Repeat each mask over its site's event axes, and flatten it. A missing mask is all True."""
    return {
        name: np.repeat(mask := masks.get(name, True), math.prod(shape) // np.size(mask))
        for name, shape in shapes.items()
    }


def _flatten(values: Mapping[str, Any], shapes: Layout) -> Any:
    jnp = import_optional("jax.numpy", "numpyro")
    return jnp.concatenate([jnp.ravel(values[name]) for name in shapes])


def _get_coordinate_name(name: str, support: Any) -> str:
    """Return `name` wrapped in the name of its transform, or else of its constraint."""
    kind = type(getattr(support, "base_constraint", support)).__name__.strip("_").lower()
    return name if kind == "real" else f"{TRANSFORM_NAMES.get(kind, kind)}({name})"
