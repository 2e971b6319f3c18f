"""Central differences against the exact derivatives of exp(a·x)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from proxymix._numerics.finite_difference import (
    estimate_derivatives,
    estimate_gradients,
    extrapolate_hessians,
)


@pytest.mark.parametrize("scales", [[1.0], [1e-8, 1.0, 1e8]])
def test_derivatives_match_the_closed_form(scales):
    rng, scales = np.random.default_rng(0), np.array(scales)
    a, x = rng.uniform(0.5, 1, len(scales)) / scales, rng.normal(size=(5, len(scales))) * scales

    def function(points):
        return np.exp(points @ a)

    gradients = function(x)[:, None] * a
    hessians = gradients[:, None] * a[:, None]
    derivatives = estimate_derivatives(function, x, 1e-3 * scales)
    assert_allclose(derivatives.values, function(x))
    assert_allclose(derivatives.gradients, gradients, rtol=1e-6)
    assert_allclose(derivatives.hessians, hessians, rtol=1e-5)
    assert_allclose(estimate_gradients(function, x, 1e-5 * scales), gradients, rtol=1e-9)
    assert_allclose(extrapolate_hessians(function, x, 1e-2 * scales), hessians, rtol=1e-8)
