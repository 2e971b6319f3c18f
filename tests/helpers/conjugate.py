"""Normal models with evidences in closed form, whose likelihood counts its evaluations."""

import numpy as np
from scipy import special, stats

import proxymix as pxm
from tests.helpers.posteriors import log_normal


class NormalLikelihood:
    """A weighted sum of normal densities of the parameters "a" and "b", with one `sd`."""

    def __init__(self, means=((0.5, -1.0),), sd=0.2, log_weights=0.0):
        self.means, self.sd, self.log_weights = np.array(means), sd, log_weights
        self.call_count = 0

    def __call__(self, p):
        x = np.column_stack([p["a"], p["b"]])
        self.call_count += len(x)
        terms = log_normal(x[:, None], self.means, self.sd).sum(axis=2)
        return special.logsumexp(terms + self.log_weights, axis=1)

    def make_target(self, distribution, **options):
        return pxm.Target.posterior(self, make_prior(distribution), vectorized=True, **options)

    def fit(self, distribution, rng=0, **options):
        """Return a fit with `distribution` as the prior of each parameter, and reset the count."""
        fit = pxm.fit(self.make_target(distribution), rng=rng, **options)
        self.call_count = 0
        return fit

    def compute_log_z(self, distribution):
        """Return the evidence under a normal or a uniform `distribution` for each parameter."""
        if distribution.dist.name == "norm":
            sd = np.hypot(self.sd, distribution.std())
            terms = log_normal(self.means, distribution.mean(), sd)
        else:
            low, high = distribution.support()
            normal = stats.norm(self.means, self.sd)
            with np.errstate(divide="ignore"):
                terms = np.log((normal.cdf(high) - normal.cdf(low)) / (high - low))
        return special.logsumexp(terms.sum(axis=1) + self.log_weights)


def make_prior(distribution):
    return {"a": distribution, "b": distribution}


def assert_within_error(fit, expected):
    assert fit.converged
    assert not fit.flagged
    assert abs(fit.evidence.log_z - expected) < 4 * fit.evidence.se + 0.002


def reload(fit, tmp_path, suffix=".npz"):
    pxm.save(fit, tmp_path / f"fit{suffix}")
    return pxm.load(tmp_path / f"fit{suffix}")
