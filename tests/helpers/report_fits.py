"""Cached fits of many kinds, for the tests of summaries, reports, plots and exports."""

import dataclasses
import functools
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import proxymix as pxm
from proxymix._transformed.maps import CoordinateMap
from tests.helpers.random_mixtures import random_mixture

MARKUP_NAMES = ("</script><b>", "<!--<script> \"&amp;' {{ 7*7 }} θ")
ANGLE_SD = 0.366  # of the von Mises distribution with concentration 8, by quadrature
TWO_MODES = pxm.GaussianMixture([0.7, 0.3], [[-4, 0], [4, 2]], [np.eye(2) / 4] * 2, ["a", "b"])


@functools.cache
def fit_banana():
    logpdf = pxm.targets.banana().logpdf
    return pxm.fit(pxm.Target(logpdf, 2, names=MARKUP_NAMES, vectorized=True), 3, rng=0)


@functools.cache
def fit_with_exhausted_budget():
    with warnings.catch_warnings(action="ignore", category=pxm.ProxymixWarning):
        return pxm.fit(pxm.targets.donut(), 1, max_evals=600, rng=0)


@functools.cache
def fit_truncated_exponential():
    return pxm.fit(pxm.Target(lambda x: -x[:, 0], bounds=[(0, 1)], vectorized=True), rng=0)


@functools.cache
def fit_eight_schools():
    """The posterior of tau has its maximum at the bound, 0."""
    effects, errors = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def log_likelihood(p):
        sds = np.hypot(errors, p["tau"][:, None])
        return stats.norm.logpdf(effects, p["mu"][:, None], sds).sum(axis=1)

    prior = {"tau": stats.halfcauchy(0, 5), "mu": stats.norm(0, 5)}
    return pxm.fit(pxm.Target.posterior(log_likelihood, prior, vectorized=True), rng=0)


@functools.cache
def fit_angle():
    """phi is von Mises with its peak at 0.1 on (0, 2π), and b | phi is N(3 sin phi, 1)."""
    target = pxm.Target(
        lambda x: 8 * np.cos(x[:, 0] - 0.1) - (x[:, 1] - 3 * np.sin(x[:, 0])) ** 2 / 2,
        names=["phi", "b"],
        bounds={"phi": (0, 2 * np.pi)},
        periodic="phi",
        vectorized=True,
    )
    return pxm.fit(target, 16, rng=0)


@functools.cache
def fit_two_modes():
    target = pxm.Target(
        TWO_MODES.logpdf, names=TWO_MODES.names, bounds=[(-10, 10)] * 2, vectorized=True
    )
    return pxm.fit(target, rng=0)


@functools.cache
def fit_with_outputs():
    """mu and log(tau) are standard normal; the outputs are mu, tau and a constant."""
    target = pxm.Target(
        lambda x: -(x**2).sum(axis=1) / 2, names=["mu", "log(tau)"], vectorized=True
    ).with_outputs(
        lambda x: np.c_[x[:, 0], np.exp(x[:, 1]), np.zeros(len(x))], ["mu", "tau", "zero"]
    )
    return pxm.fit(target, 1, rng=0)


def make_table():
    """Return columns in extreme units, with one missing value."""
    x = random_mixture(np.random.default_rng(0), 3, 2).sample(300, rng=1)
    x[0, 0] = np.nan
    return pd.DataFrame(x * [1e-8, 1, 1e8] + [0, 1e8, 0], columns=["tiny", "offset", "huge"])


@functools.cache
def fit_table():
    return pxm.fit(make_table(), rng=0)


@functools.cache
def make_transformed_fit():
    """Return a fit with a bounded, a positive and a heavy-tailed coordinate, all correlated."""
    maps = (
        CoordinateMap(0.0, 2.0, margin=0.7, location=1.0, shapes=(2.0, 5.0)),
        CoordinateMap(0.0, margin=1e6, location=-1.4e7, scale=5e5),
        CoordinateMap(shapes=(3.0, 4.0), heavy_tails=True),
    )
    covariance = np.array([[1, 0.95, 0.2], [0.95, 1, 0.3], [0.2, 0.3, 1]])
    means = [[0, 0, 0], [1, -1, 0.5]]
    latent = pxm.GaussianMixture([0.6, 0.4], means, [covariance, np.eye(3) / 2])
    transformed = pxm.TransformedMixture(latent, maps)
    fit = make_sample_fit(pxm.fit(transformed.sample(2000, rng=0), 2, rng=0).mixture)
    vars(fit)["transformed_mixture"] = transformed
    return fit


@functools.cache
def fit_constant_column():
    rows = np.c_[np.random.default_rng(0).normal(size=50), np.full(50, 1e6)]
    with warnings.catch_warnings(action="ignore", category=pxm.FitWarning):
        return pxm.fit(rows, 2, rng=0)


def make_sample_fit(mixture, n=1e9):
    return dataclasses.replace(fit_table(), mixture=mixture, n=n, sizes=(), _rows=None)


@functools.cache
def make_large_fit():
    return make_sample_fit(random_mixture(np.random.default_rng(2), 30, 50))


@functools.cache
def make_long_name_fit():
    names = [f"treatment_effect_school_model[{j}]" for j in range(12)]
    return make_sample_fit(random_mixture(np.random.default_rng(3), 12, 2).rename(names))


@functools.cache
def make_extreme_scale_fit():
    """The first ticks of the last two axes, 30 and -2, are at the edges of their ranges."""
    means, sds = [2459000.12499, 3.52474859012, 3.96e-9, 47.2, 1.44], [1e-3, 4e-9, 1e-9, 5, 1]
    names = ["t0", "period", "flux", "a", "b"]
    return make_sample_fit(pxm.GaussianMixture([1], [means], [np.diag(np.square(sds))], names))
