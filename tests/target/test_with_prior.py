"""Replacing the prior of a target."""

import numpy as np
import pytest

import proxymix as pxm


def test_new_transform_keeps_the_cubes_dimension_if_it_has_more_outputs():
    def append_sum(u):
        a, b = u
        return np.array([a, b, a + b])

    with pytest.warns(pxm.ProxymixWarning, match="could not be inverted"):
        target = pxm.Target.posterior(lambda x: -(x[2] ** 2), append_sum, dim=2)
    with pytest.warns(pxm.ProxymixWarning, match="could not be inverted"):
        wider = target.with_prior(lambda u: append_sum(2 * u))
    assert wider.dim == 2
    np.testing.assert_allclose(wider.outputs(np.zeros((1, 2))), [[1, 1, 2]])
