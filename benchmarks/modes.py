"""How often is the evidence silently wrong on random multimodal targets?

Three families are defined by their smallest basin, in per cent of the prior; two more have modes of
unlike shapes. A run is silently wrong when it is off by more than four stated errors + 0.01, yet
converged and was not flagged. It uses its target's seed. For a sample of the same targets with
nautilus, a minute or so each:

    python -m benchmarks.modes --tools nautilus-tuned --families 1-100 -n 8 --max-dim 10
"""

from functools import partial
from itertools import count, islice

import pandas as pd

from . import runs
from .problems import multimodal, shapes

FAMILIES = {
    "1-100": ("basin 1-100%", multimodal.make_problem),
    "0.1-1": ("basin 0.1-1%", partial(multimodal.make_problem, band=(0.001, 0.01))),
    "0.01-0.1": ("basin 0.01-0.1%", partial(multimodal.make_problem, band=(0.0001, 0.001))),
    "shapes": ("unlike shapes", partial(shapes.make_problem, funnels=False)),
    "funnels": ("unlike shapes, with a funnel", shapes.make_problem),
}


def tabulate_rates(results: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each family and tool."""
    results = results.assign(flagged=results["status"] == "flagged")
    results = results.assign(unfinished=results["status"].isin(["stopped", "crashed"]))
    groups = results.groupby([results["problem"].rename("targets"), "tool"], sort=False)

    def format_count(column: str) -> pd.Series:
        return groups[column].agg(lambda hits: f"{hits.sum()} ({hits.mean():.1%})")

    columns = {
        "runs": groups.size(),
        "silently wrong": format_count("wrong"),
        "flagged": format_count("flagged"),
        "unfinished": format_count("unfinished"),
        "median evaluations": groups["evaluations"].median().map("{:,.0f}".format),
        "most evaluations": groups["evaluations"].max().map("{:,}".format),
        "median CPU, s": groups["cpu"].median().map("{:.2f}".format),
    }
    return pd.DataFrame(columns)


def print_failures(results: pd.DataFrame) -> None:
    failures = results[results["wrong"] | (results["status"] != "sure")]
    failures = failures.assign(status=failures["status"].replace("sure", "silently wrong"))
    line = "{tool}, {problem}, seed {seed}, {dim} dimensions: {status}, {error:.3f} ± {se:.3f}"
    for _, run in failures.sort_values(["tool", "problem", "status", "seed"]).iterrows():
        print(line.format_map(run))


def main() -> None:
    parser = runs.make_parser(__doc__, ["proxymix-evidence"], "modes.csv")
    add = parser.add_argument
    add("-n", type=int, default=200, help="targets in each family")
    add("--first-seed", type=int, default=0)
    add("--max-dim", type=int, choices=range(2, 21), default=20, metavar="DIM")
    add("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    eligible_seeds = (
        s for s in count(options.first_seed) if multimodal.get_dim(s) <= options.max_dim
    )
    seeds = list(islice(eligible_seeds, options.n))
    families = dict(FAMILIES[key] for key in options.families)
    for name, make_problem in families.items():
        for seed in seeds:
            runs.record_runs(options, name, partial(make_problem, seed), seed)

    results = runs.select_runs(options.results, problem=families, seed=seeds)
    print(runs.format_markdown(tabulate_rates(results)))
    print_failures(results)


if __name__ == "__main__":
    main()
