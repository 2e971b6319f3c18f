"""How often is log Z right, with default settings, on multimodal and degenerate posteriors?

A NAME is a family or a group of families. Each seed gives new data and seeds the fit.

right        within 4 standard errors + 0.01 of the reference, converged and not flagged
wrong        further than that, yet converged and not flagged
flagged      flagged, or not converged
unfinished   raised an exception, or reached the CPU limit
evaluations  the median number
µs each      the median CPU time per evaluation, without the likelihood's own
covered      the fraction of finished runs within 2 standard errors of the reference
mean error   of log Z over the finished runs, with its standard error

The exit status is 1 if under 95% of the runs are right, or over 1% are wrong.
"""

import argparse
import sys

import pandas as pd

from . import runs
from .problems.families import FAMILIES, GROUPS
from .runs import OUTCOMES

MIN_RIGHT_FRACTION = 0.95
MAX_WRONG_FRACTION = 0.01
HEADER = [*OUTCOMES, "evaluations", "µs each", "covered", "mean error"]
ROW_FORMAT = "{:17} {:>5} {:>5} {:>7} {:>10} {:>11} {:>7} {:>7} {:>18}"


def run_family(name: str, seeds: range, cpu_limit: float) -> pd.DataFrame:
    """Return one row per seed, with one of `OUTCOMES` in the column `outcome`."""
    measurements = [
        runs.measure_run("proxymix-evidence", name, FAMILIES[name](seed), seed, cpu_limit)
        for seed in seeds
    ]
    return runs.assign_outcomes(runs.score_runs(pd.DataFrame(measurements)))


def format_row(name: str, results: pd.DataFrame) -> str:
    """Return the summary of `results` in the columns of `HEADER`."""
    finished = results[results["outcome"] != "unfinished"]
    overhead = (results["cpu"] - results["likelihood_cpu"]) / results["evaluations"]
    return ROW_FORMAT.format(
        name,
        *[(results["outcome"] == outcome).sum() for outcome in OUTCOMES],
        f"{results['evaluations'].median():,.0f}",
        f"{1e6 * overhead.median():.0f}",
        f"{finished['covered'].mean():.0%}",
        f"{finished['error'].mean():+.4f} ± {finished['error'].sem():.4f}",
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", choices=[*GROUPS, *FAMILIES], help="%(choices)s")
    add("--seeds", type=int, default=10, help="runs per family")
    add("--first-seed", type=int, default=0)
    add("--cpu-limit", type=float, default=120, help="seconds per run")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    names = [family for name in options.names or GROUPS for family in GROUPS.get(name, [name])]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(ROW_FORMAT.format("", *HEADER))
    tables = []
    for name in names:
        tables.append(run_family(name, seeds, options.cpu_limit))
        print(format_row(name, tables[-1]), flush=True)
    results = pd.concat(tables)
    print(format_row("all", results))
    for run in results[results["outcome"] != "right"].itertuples():
        print(f"{run.problem}, seed {run.seed}: {run.outcome}, {run.error:+.3f} ± {run.se:.3f}")
    right, wrong = ((results["outcome"] == outcome).mean() for outcome in ("right", "wrong"))
    return int(right < MIN_RIGHT_FRACTION or wrong > MAX_WRONG_FRACTION)


if __name__ == "__main__":
    sys.exit(main())
