"""With `batch_size`, JAX traces a likelihood and its gradient once."""

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm

jax = pytest.importorskip("jax")


def test_likelihood_and_gradient_are_compiled_once():
    traced = []

    def log_likelihood(p):
        """Not quadratic, so that the search for the mode needs the gradient."""
        return -((p["a"] - p["centre"]) ** 4) / 2, {"square": p["a"] ** 2}

    def compile_batched(label, function):
        return jax.jit(lambda p: traced.append(label) or jax.vmap(function)(p))

    target = pxm.Target.posterior(
        compile_batched("value", log_likelihood),
        {"a": stats.norm(), "centre": 1.0},
        grad=compile_batched("gradient", jax.grad(lambda p: log_likelihood(p)[0])),
        vectorized=True,
        batch_size=128,
        derived=["square"],
    )
    fit = pxm.fit(target, rng=0)
    assert sorted(traced) == ["gradient", "value"]
    expected = np.log(stats.norm.expect(lambda a: np.exp(-((a - 1) ** 4) / 2)))
    assert fit.evidence.log_z == pytest.approx(expected, abs=0.01)
    np.testing.assert_allclose(fit.draws["square"], fit.draws["a"] ** 2, rtol=1e-6)
