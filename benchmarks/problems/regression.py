"""Bayesian logistic regression on simulated data, in any dimension."""

import numpy as np
from scipy import special, stats

from .problem import Array, Problem, log_normal

BLOCK_SIZE = 5000


def make_logistic(dim: int, seed: int = 0, n_draws: int = 100_000) -> Problem:
    """An intercept and dim − 1 correlated covariates, 100 + 4 dim rows, standard normal priors.

    The reference comes from `n_draws` importance draws, and `log_z_se` is their standard error.
    """
    rng = np.random.default_rng([seed, dim])
    rows = _simulate_rows(100 + 4 * dim, dim, rng)

    def log_likelihood(x: Array) -> Array:
        margin = x @ rows.T
        return np.asarray((np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))).sum(axis=1))

    def grad(x: Array) -> Array:
        return np.asarray(special.expit(-x @ rows.T) @ rows)

    # The posterior's tails are no heavier than its Gaussian prior's, so a t bounds the weights.
    proposal = stats.multivariate_t(*_fit_variational_gaussian(rows), df=10 + 2 * dim, seed=rng)
    points = np.reshape(proposal.rvs(n_draws), (n_draws, dim))
    log_weights = np.concatenate(
        [
            log_likelihood(x) + log_normal(x).sum(axis=1) - proposal.logpdf(x)
            for x in np.array_split(points, 1 + n_draws // BLOCK_SIZE)
        ]
    )
    weights = special.softmax(log_weights)
    mean = weights @ points
    return Problem(
        prior=(stats.norm(),) * dim,
        log_likelihood=log_likelihood,
        grad=grad,
        log_z=float(special.logsumexp(log_weights) - np.log(n_draws)),
        log_z_se=float(np.sqrt(weights @ weights - 1 / n_draws)),
        mean=mean,
        sd=np.sqrt(weights @ (points - mean) ** 2),
    )


def _simulate_rows(n: int, dim: int, rng: np.random.Generator) -> Array:
    """Return rows of the design matrix, (n, dim), each multiplied by its label, +1 or −1."""
    design = 0.8 * rng.standard_normal((n, dim)) + 0.6 * rng.standard_normal((n, 1))
    design[:, 0] = 1
    coefficients = rng.normal(0, 2 / np.sqrt(dim), dim)
    return np.asarray(design * np.sign(design @ coefficients + rng.logistic(size=n))[:, None])


def _fit_variational_gaussian(rows: Array) -> tuple[Array, Array]:
    """Return the mean and covariance, by Newton steps on the expected gradient and Hessian."""
    nodes, weights = special.roots_hermitenorm(20)
    weights = weights / weights.sum()
    identity = np.eye(rows.shape[1])
    mean, covariance = np.zeros(len(identity)), np.zeros_like(identity)
    for _ in range(30):
        margin_sd = np.sqrt((rows @ covariance * rows).sum(axis=1))
        error_probability = special.expit(np.outer(nodes, margin_sd) - rows @ mean)
        covariance = np.linalg.inv(
            identity + rows.T * (weights @ (error_probability * (1 - error_probability))) @ rows
        )
        mean = mean + 0.5 * covariance @ (weights @ error_probability @ rows - mean)
    return mean, covariance
