"""Deterministic annealing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import proxymix as pxm


@pytest.mark.parametrize("size", [2, 3, 5])
def test_phase_scan_counts_the_clusters(size):
    angles = 2 * np.pi * np.arange(size) / size + 0.5
    truth = pxm.GaussianMixture(
        np.full(size, 1 / size), 9 * np.c_[np.cos(angles), np.sin(angles)], size * [np.eye(2)]
    )
    x = truth.sample(600, 0)
    scan, critical = pxm.phase_scan(x, scale=1), np.linalg.eigvalsh(np.cov(x.T, ddof=0))[-1]
    assert scan.n_components == size
    assert scan.critical_temperature == pytest.approx(critical)
    assert 0.8 * critical < scan.split_temperatures[0] < critical
    assert_array_equal(pxm.phase_scan(x * [1e-9, 1e9]).counts, pxm.phase_scan(x).counts)
    assert pxm.fit(x, size, anneal=True, rng=0).log_likelihood > truth.logpdf(x).sum()


def test_gaussian_has_one_cluster():
    assert pxm.phase_scan(np.random.default_rng(0).normal(size=(1000, 2))).n_components == 1
