"""How close is log Z when `max_evals` is a small multiple of dim + 2?

An error bar covers the reference if it is within three standard errors.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import proxymix as pxm

from . import runs
from .problems import NAMES, get_problem

PROBLEMS = [
    *("banana2", "bod", "donut2", "logistic3", "student5", "logistic6"),
    *("eight_schools", "gauss10", "funnel10", "rosenbrock10"),
]


def measure_problem(name: str, multiple: int, seeds: range) -> dict[str, str]:
    """Return one problem's row of the table."""
    problem, start = get_problem(name), time.process_time()
    target = pxm.Target.posterior(problem.log_likelihood, problem.prior, vectorized=True)
    budget = multiple * (problem.dim + 2)
    with warnings.catch_warnings(action="ignore", category=pxm.ProxymixWarning):
        estimates = [pxm.fit(target, max_evals=budget, rng=seed).evidence for seed in seeds]
    errors = np.abs([each.log_z - problem.log_z for each in estimates])
    stated = np.hypot([each.se for each in estimates], problem.log_z_se)
    return {
        "problem": name,
        "evaluations": str(budget),
        "median error": f"{np.median(errors):.4f}",
        "median stated error": f"{np.median(stated):.3f}",
        "covered": f"{(errors < 3 * stated).sum()} of {len(seeds)}",
        "CPU, s": f"{(time.process_time() - start) / len(seeds):.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=NAMES, default=PROBLEMS)
    parser.add_argument("--multiple", type=int, default=25, help="max_evals over dim + 2")
    parser.add_argument("--seeds", type=int, default=9, help="runs per problem")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    rows = [measure_problem(name, options.multiple, seeds) for name in options.problems]
    print(runs.format_markdown(pd.DataFrame(rows).set_index("problem")))


if __name__ == "__main__":
    main()
