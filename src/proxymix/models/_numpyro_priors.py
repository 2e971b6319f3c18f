"""The samples and the conditional densities of a NumPyro model's priors, for `check_priors`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats
from proxymix.models._numpyro_model import FlatModel
from proxymix.models._prior_check import SAMPLE_COUNT, ConditionalPrior, PriorSamples

type SiteSamples = dict[
    str, tuple[Any, Any]
]  # each site's flat constrained and unconstrained value

UNOPTIMIZED = {
    "xla_backend_optimization_level": 0
}  # These functions run too few times to repay it.


class NumPyroPriors:
    """The `PriorModel` of a NumPyro model. Use it with JAX in double precision."""

    def __init__(self, model: FlatModel) -> None:
        self.model = model
        self.start = np.zeros(len(model.coordinate_names))
        self.joint_samples = self._collect_samples(self._sample_jointly)

    def condition_priors(self, u: Floats) -> dict[str, ConditionalPrior]:
        starts = self.model.unflatten(u)
        values = {n: x for n, x in self.model.compute_site_values(u).items() if n in starts}
        sites = self.model.trace_model(0, lambda site: values.get(site["name"]))
        samples = dict(self.joint_samples or {})
        # Compiling a sampler is slow, so sites without parents reuse the joint samples.
        for name in self._find_dependent_sites(values) if samples else values:
            samples |= self._collect_samples(partial(_resample_site, sites[name])) or {}
        return {n: self._condition_prior(sites[n], starts[n], samples.get(n)) for n in starts}

    def _collect_samples(
        self, sample: Callable[[Any], SiteSamples]
    ) -> dict[str, PriorSamples] | None:
        """Call `sample(key)` with many keys. Return None if a distribution has no sampler."""
        jax, model = import_optional("jax", "numpyro"), self.model
        keys = np.random.default_rng(0).integers(2**32, size=(SAMPLE_COUNT, 2), dtype=np.uint32)
        try:
            pairs = jax.jit(partial(jax.lax.map, sample), compiler_options=UNOPTIMIZED)(keys)
        except NotImplementedError, ImportError:  # Some samplers need TensorFlow Probability.
            return None
        return {
            name: PriorSamples(
                np.asarray(pairs[name][0], dtype=float)[:, model.free_masks[name]],
                np.asarray(pairs[name][1], dtype=float)[:, model.coordinate_masks[name]],
            )
            for name in model.free_shapes  # JAX sorts the keys of `pairs`.
            if name in pairs
        }

    def _sample_jointly(self, key: Any) -> SiteSamples:
        sites = self.model.trace_model(key, lambda site: None)
        return {n: _flatten_value(sites[n], sites[n]["value"]) for n in self.model.free_shapes}

    def _find_dependent_sites(self, values: dict[str, Any]) -> list[str]:
        """Return the latent sites whose distributions depend on any of `values`."""

        def resample_sites(**values: Any) -> Any:
            sites = self.model.trace_model(0, lambda site: values.get(site["name"]))
            key = import_optional("jax", "numpyro").random.key(0)
            return {name: _resample_site(sites[name], key)[name][1] for name in values}

        provenance = import_optional("numpyro.ops.provenance", "numpyro")
        parents = provenance.eval_provenance(resample_sites, **values)
        return [name for name in values if parents[name]]

    def _condition_prior(
        self, site: Any, start: Any, samples: PriorSamples | None
    ) -> ConditionalPrior:
        jax, name, prior = import_optional("jax", "numpyro"), site["name"], site["fn"]
        transform = _get_transform(site)
        batch_shape = site["value"].shape[: site["value"].ndim - prior.event_dim]
        block_count = math.prod(batch_shape)
        is_used = self.model.coordinate_masks[name].reshape(block_count, -1)[:, 0]
        blocks = start.reshape(block_count, -1)

        def compute_term(used_blocks: Any) -> Any:
            u = blocks.at[is_used].set(used_blocks).reshape(start.shape)
            x = transform(u)
            log_jacobian = transform.log_abs_det_jacobian(u, x).reshape(block_count, -1).sum(axis=1)
            scale = 1.0 if site["scale"] is None else site["scale"]
            return ((scale * prior.log_prob(x)).ravel() + log_jacobian)[is_used]

        log_density = jax.jit(jax.vmap(compute_term), compiler_options=UNOPTIMIZED)
        return ConditionalPrior(
            lambda u: np.asarray(log_density(u)), np.asarray(blocks)[is_used], samples
        )


def _resample_site(site: Any, key: Any) -> SiteSamples:
    prior, value = site["fn"], site["value"]
    sample_shape = value.shape[: value.ndim - len(prior.shape())]
    return {site["name"]: _flatten_value(site, prior.sample(key, sample_shape))}


def _flatten_value(site: Any, x: Any) -> tuple[Any, Any]:
    jnp = import_optional("jax.numpy", "numpyro")
    return jnp.ravel(x), jnp.ravel(_get_transform(site).inv(x))


def _get_transform(site: Any) -> Any:
    return import_optional("numpyro.distributions", "numpyro").biject_to(site["fn"].support)
