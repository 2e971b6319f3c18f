"""Two posteriors of published data."""

import numpy as np
from scipy import special, stats

from .grid import make_grid_problem
from .problem import Array, Problem, log_normal

# Biochemical oxygen demand in mg/l: Marske (1967), as given by Bates and Watts (1988).
DAYS = np.array([1.0, 2, 3, 4, 5, 7])
DEMAND = np.array([8.3, 10.3, 19.0, 16.0, 15.6, 19.8])

# The effect of coaching on test scores in eight schools, with standard errors: Rubin (1981).
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
MU_SD = 5.0


def make_bod() -> Problem:
    """Demand = limit × (1 − exp(−rate × days)) + noise, over (limit, rate).

    The noise's scale is integrated out, with the constant of DiCiccio et al. (1997).
    """

    def log_likelihood(x: Array) -> Array:
        limit, rate = x[:, :1], x[:, 1:]
        squares = ((DEMAND - limit * (1 - np.exp(-rate * DAYS))) ** 2).sum(axis=1)
        return np.asarray(3 * np.log(2 / (np.pi * squares)))

    return make_grid_problem(log_likelihood, (60, 6))


def make_eight_schools() -> Problem:
    """The non-centred model over (z₁, ..., z₈, μ, τ): school j has the effect μ + τ zⱼ.

    Given τ the model is linear and Gaussian, so the reference needs only a quadrature over τ.
    """
    tau_prior = stats.halfcauchy(scale=5)
    n_nodes = 2000

    def log_likelihood(x: Array) -> Array:
        z, mu, tau = np.split(x, [8, 9], axis=1)
        return np.asarray((log_normal((EFFECTS - mu - tau * z) / ERRORS) - np.log(ERRORS)).sum(1))

    def draw(n: int, rng: np.random.Generator) -> Array:
        tau = tau_prior.ppf((rng.choice(n_nodes, n, p=weights) + rng.random(n)) / n_nodes)
        _, mu_mean, mu_variance = _condition_on_tau(tau)
        mu = rng.normal(mu_mean, np.sqrt(mu_variance))
        gain, z_variance = _condition_z_on_mu(tau)
        z = rng.normal(gain * (EFFECTS - mu[:, None]), np.sqrt(z_variance))
        return np.column_stack([z, mu, tau])

    nodes = tau_prior.ppf((np.arange(n_nodes) + 0.5) / n_nodes)
    log_marginal, mu_mean, mu_variance = _condition_on_tau(nodes)
    gain, z_variance = _condition_z_on_mu(nodes)
    means = np.c_[gain * (EFFECTS - mu_mean[:, None]), mu_mean, nodes]
    variances = np.c_[z_variance + gain**2 * mu_variance[:, None], mu_variance, np.zeros(n_nodes)]
    weights = special.softmax(log_marginal)
    mean = weights @ means
    return Problem(
        prior=(*[stats.norm()] * 8, stats.norm(scale=MU_SD), tau_prior),
        log_likelihood=log_likelihood,
        log_z=float(special.logsumexp(log_marginal) - np.log(n_nodes)),
        mean=mean,
        sd=np.sqrt(weights @ (variances + (means - mean) ** 2)),
        draw=draw,
    )


def _condition_on_tau(tau: Array) -> tuple[Array, Array, Array]:
    """Return, for each τ, log p(data | τ), and the posterior mean and variance of μ."""
    total_sd = np.hypot(ERRORS, tau[:, None])
    variance = 1 / (MU_SD**-2 + (total_sd**-2).sum(axis=1))
    mean = variance * (EFFECTS / total_sd**2).sum(axis=1)
    at_zero = (log_normal(EFFECTS / total_sd) - np.log(total_sd)).sum(axis=1)
    return at_zero + 0.5 * (mean**2 / variance + np.log(variance / MU_SD**2)), mean, variance


def _condition_z_on_mu(tau: Array) -> tuple[Array, Array]:
    """Return the gain and variance, each (n, 8), in z | μ, τ ~ N(gain × (effect − μ), variance)."""
    total = ERRORS**2 + tau[:, None] ** 2
    return tau[:, None] / total, ERRORS**2 / total
