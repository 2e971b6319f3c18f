"""Generalised linear mixed models on simulated data, with gradients and known evidence.

The coordinates are the regression coefficients, a scale for each term, the noise sd of a normal
model, and then the effects of each term. Given the first three, the effects are integrated exactly
for a normal model, and on a grid for the others. The reference integrates the rest by quasi-Monte
Carlo, in at most five dimensions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import linalg, optimize, sparse, special, stats

from .problem import LOG_2PI, Array, Function, log_normal

COEFFICIENT_SD, NOISE_SD = 3.0, 0.75
TRUE_COEFFICIENTS = np.array([0.5, -0.4])  # intercept and slope
EFFECT_BOUND = 30.0  # of the flat prior of a centred effect; the posterior is far inside
EFFECT_GRID = np.linspace(-6, 6, 97)  # standard normal deviates


@dataclass(frozen=True, eq=False)
class MultilevelModel:
    """A regression on `covariates` (n_rows, 2), plus a term of effects for each of `designs`.

    Attributes:
        designs: A sparse matrix (n_rows, n_groups) for each term.
        form: The effects are standardised if "noncentred". If "zero-mean", they have the term's
            scale. If "centred", those of the first term also have the intercept as their mean.
    """

    family: Literal["normal", "poisson", "logistic"]
    form: Literal["noncentred", "zero-mean", "centred"]
    covariates: Array
    designs: tuple[Any, ...]
    data: Array

    @cached_property
    def design(self) -> Any:
        return sparse.hstack(self.designs, format="csr")

    @cached_property
    def terms(self) -> Array:
        """The term of each effect."""
        return np.repeat(np.arange(len(self.designs)), [each.shape[1] for each in self.designs])

    @property
    def scale_count(self) -> int:
        return len(self.designs) + (self.family == "normal")

    @property
    def prior(self) -> tuple[Any, ...]:
        flat = stats.uniform(-EFFECT_BOUND, 2 * EFFECT_BOUND)
        effects = (stats.norm() if self.form == "noncentred" else flat,) * len(self.terms)
        return (
            (stats.norm(0, COEFFICIENT_SD),) * 2 + (stats.halfnorm(),) * self.scale_count + effects
        )

    def log_likelihood(self, x: Array) -> Array:
        """Unless non-centred, include the ratio of the effects' prior to their flat one."""
        scales, standardized, predictors = self._predict(x)
        values: Array = self._compute_row_terms(predictors, scales[:, -1:]).sum(axis=1)
        if self.form == "noncentred":
            return values
        terms = log_normal(standardized) + np.log(2 * EFFECT_BOUND / scales[:, self.terms])
        return np.asarray(values + terms.sum(axis=1))

    def grad(self, x: Array) -> Array:
        scales, standardized, predictors = self._predict(x)
        by_scale, sds = np.zeros(scales.shape), scales[:, self.terms]
        if self.family == "normal":
            residuals = (self.data - predictors) / scales[:, -1:] ** 2
            by_scale[:, -1] = (residuals**2 * scales[:, -1:] - 1 / scales[:, -1:]).sum(axis=1)
        else:
            residuals = self.data - (np.exp if self.family == "poisson" else special.expit)(
                predictors
            )
        by_coefficient, by_effect = residuals @ self.covariates, residuals @ self.design
        if self.form == "noncentred":
            by_sd, by_effect = by_effect * standardized, by_effect * sds
        else:
            by_sd, by_effect = (standardized**2 - 1) / sds, by_effect - standardized / sds
        if self.form == "centred":
            by_coefficient[:, 0] = (standardized / sds) @ (self.terms == 0)
        by_scale += by_sd @ (self.terms[:, None] == np.arange(self.scale_count))
        return np.hstack([by_coefficient, by_scale, by_effect])

    @cached_property
    def log_z(self) -> float:
        if self.family == "normal":
            return _integrate(self._log_marginal_of_scales, self.scale_count)
        return _integrate(self._log_marginal_of_intercepts, 3)

    def _predict(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the scales, the standardised effects and the linear predictors."""
        coefficients, scales, effects = np.split(x, [2, 2 + self.scale_count], axis=1)
        scales = np.maximum(scales, 1e-100)  # keeps the squares finite at the bound
        if self.form == "centred":
            effects = effects - coefficients[:, :1] * (self.terms == 0)
        standardized = effects if self.form == "noncentred" else effects / scales[:, self.terms]
        offsets = (standardized * scales[:, self.terms]) @ self.design.T
        return scales, standardized, coefficients @ self.covariates.T + offsets

    def _compute_row_terms(self, predictors: Array, noise_sd: Array | float = 1.0) -> Array:
        if self.family == "normal":
            return np.asarray(log_normal((self.data - predictors) / noise_sd) - np.log(noise_sd))
        if self.family == "logistic":
            return np.asarray(self.data * predictors - np.logaddexp(0, predictors))
        rates = np.exp(predictors.clip(max=300))
        return np.asarray(self.data * predictors - rates - special.gammaln(self.data + 1))

    def _log_marginal_of_scales(self, log_scales: Array) -> Array:
        """Return the log-density of the data and the log scales, for a normal model."""
        design = np.hstack([self.covariates, self.design.toarray()])
        gram, products, values = design.T @ design, self.data @ design, []
        for scales in np.exp(log_scales):
            ratios = np.r_[COEFFICIENT_SD, COEFFICIENT_SD, scales[self.terms]] / scales[-1]
            factor = np.linalg.cholesky(gram * np.outer(ratios, ratios) + np.eye(len(ratios)))
            explained = linalg.solve_triangular(factor, ratios * products, lower=True)
            squares = (self.data @ self.data - explained @ explained) / scales[-1] ** 2
            log_normalizer = len(self.data) * (np.log(scales[-1]) + LOG_2PI / 2)
            values.append(-squares / 2 - np.log(factor.diagonal()).sum() - log_normalizer)
        return np.asarray(values + _log_scale_prior(log_scales))

    def _log_marginal_of_intercepts(self, theta: Array) -> Array:
        """Return the log-density of the data, the coefficients and the log scale of one term."""
        log_weights, values = special.log_softmax(log_normal(EFFECT_GRID))[:, None], []
        for point in theta:
            predictors = self.covariates @ point[:2] + np.exp(point[2]) * EFFECT_GRID[:, None]
            by_group = self._compute_row_terms(predictors) @ self.design
            values.append(special.logsumexp(by_group + log_weights, axis=0).sum())
        log_prior = (log_normal(theta[:, :2] / COEFFICIENT_SD) - np.log(COEFFICIENT_SD)).sum(axis=1)
        return np.asarray(values + log_prior + _log_scale_prior(theta[:, 2:]))


def simulate_model(
    group_count: int,
    family: Literal["normal", "poisson", "logistic"] = "normal",
    form: Literal["noncentred", "zero-mean", "centred"] = "centred",
    second_term: Literal["slopes", "crossed", "nested"] | None = None,
    scale: float = 0.5,
    seed: int = 0,
) -> MultilevelModel:
    """Return varying intercepts with the sd `scale`, and perhaps a second term, with their data."""
    rng = np.random.default_rng([20, seed])
    groups = np.repeat(
        np.arange(group_count), np.ceil(rng.lognormal(1.7, 1, group_count)).astype(int)
    )
    covariates = np.column_stack([np.ones(len(groups)), rng.normal(size=len(groups))])
    labels = {"slopes": groups, "crossed": rng.integers(8, size=len(groups)), "nested": groups // 5}
    columns = [(covariates[:, 0], groups)]
    if second_term:
        columns.append((covariates[:, int(second_term == "slopes")], labels[second_term]))
    designs = tuple(sparse.csr_array((x, (np.arange(len(x)), index))) for x, index in columns)
    predictors = covariates @ TRUE_COEFFICIENTS
    predictors += sum(design @ rng.normal(0, scale, design.shape[1]) for design in designs)
    data = {
        "normal": rng.normal(predictors, NOISE_SD),
        "poisson": rng.poisson(np.exp(predictors)),
        "logistic": rng.random(len(groups)) < special.expit(predictors),
    }
    return MultilevelModel(family, form, covariates, designs, data[family].astype(float))


def _log_scale_prior(log_scales: Array) -> Array:
    return np.asarray((log_normal(np.exp(log_scales)) + np.log(2) + log_scales).sum(axis=1))


def _integrate(log_density: Function, dim: int) -> float:
    """Return the log of the integral, from Sobol points under a product of Student t densities."""
    result = optimize.minimize(lambda point: -log_density(point[None])[0], np.full(dim, -0.5))
    centre, covariance = result.x, result.hess_inv
    for depth in (7, 8, 11):
        t = stats.t.ppf(stats.qmc.Sobol(dim, rng=0).random_base2(depth), 4)
        factor = np.linalg.cholesky(covariance)
        points = centre + t @ factor.T
        log_weights = log_density(points.clip(-30, 4)) - stats.t.logpdf(t, 4).sum(axis=1)
        log_weights[points.min(axis=1) < -30] = -np.inf
        weights = special.softmax(log_weights)
        centre, covariance = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
    return float(special.logsumexp(log_weights) + np.log(factor.diagonal()).sum() - np.log(len(t)))
