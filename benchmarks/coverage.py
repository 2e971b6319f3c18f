"""Is proxymix's standard error of log Z calibrated?

Over many seeds, about 95 % of the intervals of two standard errors should cover the reference, and
the stated error should be near the real scatter. The reference's own error widens the intervals.
The families of benchmarks.trust and benchmarks.modes also get new data for each seed.
"""

import argparse

import numpy as np
import pandas as pd

from . import runs
from .catalog import CATALOG

PROBLEMS = ["banana2", "bod", "eggbox2", "student5", "eight_schools", "modes10", "funnel10"]


def measure_calibration(name: str, seeds: range) -> dict[str, str]:
    """Return one problem's row of the table. An unfinished run counts as not covering."""
    measured = [
        runs.measure_run("proxymix-evidence", name, CATALOG[name](seed), seed) for seed in seeds
    ]
    results = runs.score_runs(pd.DataFrame(measured))
    stated, scatter = np.sqrt((results["se"] ** 2).mean()), results["error"].std()
    bias, bias_se = results["error"].agg(["mean", "sem"])
    return {
        "problem": name,
        "covered": f"{results['covered'].sum()} of {len(results)}",
        "stated error": f"{stated:.4f}",
        "real scatter": f"{scatter:.4f}",
        "stated ÷ real": f"{stated / scatter:.2f}",
        "bias": f"{bias:+.4f} ± {bias_se:.4f}",
        "silently wrong": f"{results['wrong'].sum()}",
        "flagged or unfinished": f"{(results['status'] != 'sure').sum()}",
        "median evaluations": f"{results['evaluations'].median():,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=CATALOG, default=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=100, help="runs per problem")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    table = pd.DataFrame([measure_calibration(name, seeds) for name in options.problems])
    print(runs.format_markdown(table.set_index("problem")))


if __name__ == "__main__":
    main()
