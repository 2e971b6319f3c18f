"""How close are the plain and the transformed mixture to a target?

Each KL divergence is a mean over 20,000 exact samples, which no fit has seen. The columns for
samples are for fits to 5,000 other exact samples.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import proxymix as pxm

from . import runs
from .problems import get_problem
from .problems.problem import Array, Function, Sampler

N_HELD_OUT, N_ROWS = 20_000, 5000

type Case = tuple[pxm.Target, Function, Sampler]
"""A target, its normalised log-density, and an exact sampler."""


def make_product(distribution: Any, dim: int) -> Case:
    def log_density(x: Array) -> Array:
        return np.asarray(distribution.logpdf(x).sum(axis=1))

    target = pxm.Target(log_density, bounds=[distribution.support()] * dim, vectorized=True)
    return target, log_density, lambda n, rng: distribution.rvs((n, dim), random_state=rng)


def make_posterior(name: str) -> Case:
    problem = get_problem(name)
    assert problem.draw is not None
    target = pxm.Target.posterior(problem.log_likelihood, problem.prior, vectorized=True)
    return target, problem.log_posterior, problem.draw


CASES: dict[str, Callable[[], Case]] = {
    "beta8": partial(make_product, stats.beta(1.5, 4), 8),
    "laplace12": partial(make_product, stats.laplace(), 12),
    "student1": partial(make_product, stats.t(3), 1),
    **{
        name: partial(make_posterior, name)
        for name in ("banana2", "funnel10", "loggamma10", "loggamma30")
    },
}


def measure_case(name: str, seed: int) -> dict[str, str]:
    """Return one row of the table."""
    target, log_density, draw = CASES[name]()
    rng = np.random.default_rng(seed)
    x, row = draw(N_HELD_OUT, rng), {"problem": name}
    for kind, source in ("target", target), ("samples", draw(N_ROWS, rng)):
        fit, start = pxm.fit(source, rng=seed), time.process_time()
        transformed = fit.transformed_mixture
        seconds = time.process_time() - start
        for label, mixture in ("plain", fit.mixture), ("transformed", transformed):
            kl = np.mean(log_density(x) - mixture.logpdf(x))
            row[f"{kind}: {label}"] = f"{kl:.3f} ({mixture.n_components})"
            if name == "student1":
                print(f"P(x > 100), {kind}, {label}: {mixture.sf(100):.2g}")
        row[f"{kind}: CPU, s"] = f"{seconds:.1f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = pd.DataFrame([measure_case(name, options.seed) for name in options.problems])
    print(runs.format_markdown(table.set_index("problem")))


if __name__ == "__main__":
    main()
