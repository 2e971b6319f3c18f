"""How often are `reweight` and `fit(proposal=fit)` wrong after a random change, and at what cost?

Each seed has a likelihood of one to three normal modes in 1 to 8 dimensions, whose masses differ by
up to e²⁰, and which may lie outside the first prior. The evidence has a closed form. A run is wrong
when it is off by more than four stated errors + 0.01, and is not flagged. The cost is the median
number of evaluations, as a fraction of a new fit's.

    python -m benchmarks.reweight --seeds 100
"""

import argparse
import pickle
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import proxymix as pxm
from proxymix._utils.types import Floats


@dataclass(frozen=True)
class Likelihood:
    """A sum of normal densities with `means` and `sds`, (k, dim) each, and `log_weights`, (k,)."""

    means: Floats
    sds: Floats
    log_weights: Floats

    def __call__(self, x: Floats) -> Any:
        terms = -(((x[:, None] - self.means) / self.sds) ** 2) / 2 - np.log(self.sds)
        constant = x.shape[1] * np.log(2 * np.pi) / 2
        return special.logsumexp(terms.sum(axis=2) + self.log_weights, axis=1) - constant

    def multiply(self, other: Likelihood) -> Likelihood:
        """Return the product with `other`, which has one mode."""
        sds = (self.sds**-2 + other.sds**-2) ** -0.5
        means = sds**2 * (self.means / self.sds**2 + other.means / other.sds**2)
        overlaps = stats.norm.logpdf(self.means, other.means, np.hypot(self.sds, other.sds))
        return Likelihood(means, sds, self.log_weights + other.log_weights + overlaps.sum(axis=1))

    def compute_log_z(self, prior: Any) -> float:
        """Return the evidence when each coordinate has the normal or uniform `prior`."""
        if prior.dist.name == "norm":
            terms = stats.norm.logpdf(self.means, prior.mean(), np.hypot(self.sds, prior.std()))
        else:
            low, high = prior.support()
            far, near = high - prior.mean(), np.abs(self.means - prior.mean())
            log_cdfs = [special.log_ndtr((end - near) / self.sds) for end in (far, -far)]
            terms = log_cdfs[0] + np.log1p(-np.exp(log_cdfs[1] - log_cdfs[0])) - np.log(high - low)
        return float(special.logsumexp(terms.sum(axis=1) + self.log_weights))

    def make_target(self, prior: Any) -> pxm.Target:
        return pxm.Target.posterior(self, [prior] * self.means.shape[1], vectorized=True)


def make_prior(is_uniform: bool, mean: float, sd: float) -> Any:
    return stats.uniform(mean - 2 * sd, 4 * sd) if is_uniform else stats.norm(mean, sd)


def run_seed(seed: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each change and each method."""
    rng = np.random.default_rng(seed)
    dim, count, is_uniform = rng.integers(1, 9), rng.integers(1, 4), bool(rng.integers(2))
    means = rng.normal(size=(count, dim)) * np.array([[0.6], [1], [2]])[:count]
    sds = rng.uniform(0.05, 0.2) * rng.uniform(0.7, 1.4, (count, dim))
    likelihood = Likelihood(means, sds, np.r_[0, rng.uniform(-20, 0, count - 1)])
    prior = make_prior(is_uniform, 0, 1)
    first = pxm.fit(likelihood.make_target(prior), rng=seed)
    centre, width = first.draws.resample(1, rng), sds[:1] * 10 ** rng.uniform(-0.5, 1)
    data = Likelihood(centre + width * rng.normal(size=dim) / 2, width, np.zeros(1))
    moved = replace(likelihood, means=means + 0.3 * sds * rng.normal(size=means.shape))
    changes = {
        "none": (prior, None, likelihood),
        "narrower prior": (make_prior(False, 0, rng.uniform(0.4, 0.9)), None, likelihood),
        "shifted prior": (make_prior(is_uniform, rng.normal(0, 0.7), 1), None, likelihood),
        "wider prior": (make_prior(is_uniform, 0, rng.uniform(1, 3)), None, likelihood),
        "more data": (prior, data, likelihood.multiply(data)),
        "moved modes": (prior, None, moved),
    }
    for change, (new_prior, extra, changed) in changes.items():
        target, expected = changed.make_target(new_prior), changed.compute_log_z(new_prior)
        fresh = pxm.fit(target, 1, rng=seed + 1)
        fits = {"new fit": (fresh, 0), "refit": (pxm.fit(target, 1, proposal=first, rng=seed), 0)}
        loaded = pickle.loads(pickle.dumps(first))
        fits["refit, loaded"] = pxm.fit(target, 1, proposal=loaded, rng=seed), 0
        if extra or new_prior is not prior:
            reweighted = first.reweight(None if extra else [new_prior] * dim, extra)
            fits["reweight"] = reweighted, first.n_evals
        for method, (fit, n_earlier) in fits.items():
            error, se = fit.evidence.log_z - expected, fit.evidence.se
            yield {
                "seed": seed,
                "change": change,
                "method": method,
                "wrong": abs(error) > 4 * se + 0.01 and not fit.flagged,
                "flagged": fit.flagged,
                "free": fit.n_evals == n_earlier,
                "cost": (fit.n_evals - n_earlier) / fresh.n_evals,
                "z": error / se,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    with warnings.catch_warnings(action="ignore", category=pxm.ProxymixWarning):
        runs = pd.DataFrame(r for seed in range(parser.parse_args().seeds) for r in run_seed(seed))
    table = runs.groupby(["change", "method"], sort=False).agg(
        wrong=("wrong", "sum"),
        flagged=("flagged", "sum"),
        without_evaluations=("free", "sum"),
        cost=("cost", "median"),
        median_error_over_se=("z", lambda z: z.abs().median()),
    )
    print(table.round(2).to_string(), runs[runs["wrong"]].round(2).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
