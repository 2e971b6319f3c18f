"""Compare proxymix with nautilus, dynesty, pocoMC and PyVBMC on problems with known log Z.

Runs what the results file lacks, each run in a new process, and prints the tables of
docs/benchmarks.md. In `--tools`, a library stands for all its settings. To repeat only proxymix:

    python -m benchmarks.evidence --again --tools proxymix
"""

import argparse
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from . import problems, runs
from .problems import applications, hierarchies, shapes
from .samplers import TOOLS, get_library

# A run this near to log Z is right whatever its stated error, as PyVBMC returns a lower bound and
# nautilus's error excludes its bias. 10% of Z does not change a model comparison.
NEGLIGIBLE_ERROR = 0.1
# Smaller errors count as this, the accuracy of the references, so that no ratio rests on them.
MIN_ERROR = 0.001


@dataclass(frozen=True)
class Group:
    problems: tuple[str, ...]
    tools: tuple[str, ...]  # in the order of execution
    cpu_limit: float = 180  # seconds per run


DEFAULT_PEERS = ("nautilus", "dynesty", "pocomc")
GROUPS = {
    "smooth": Group(
        ("bod", "logistic6", "gauss10"),
        (*DEFAULT_PEERS, "nautilus-tuned", "dynesty-single", "pocomc-noflow", "proxymix"),
    ),
    "rugged": Group(
        ("funnel_modes3", "chirp4", "shells5"),
        (*DEFAULT_PEERS, "nautilus-tuned", "dynesty-rslice", "proxymix"),
    ),
    "hierarchical": Group(
        ("eight_schools", "centred10"),
        (*DEFAULT_PEERS, "nautilus-tuned", "dynesty-rslice", "proxymix"),
    ),
    "costly": Group(
        ("banana2", "bod", "logistic3", "student5", "logistic6", "gauss10"),
        ("pyvbmc", "proxymix-budget"),
        cpu_limit=400,
    ),
}
BUILDERS = {
    **{name: partial(problems.get_problem, name) for name in problems.NAMES},
    # Selected because proxymix misses one of its modes in benchmarks/modes.py.
    "funnel_modes3": partial(shapes.make_problem, 10053),
    "chirp4": partial(applications.make_chirp, 0),
    "centred10": partial(hierarchies.make_centred_hierarchy, 0),
}


def run_group(group: Group, options: argparse.Namespace) -> None:
    """Record the runs of the selected libraries on the problems of `group`."""
    options = argparse.Namespace(
        **vars(options) | {"cpu_limit": options.cpu_limit or group.cpu_limit}
    )
    for name, tool in product(group.problems, group.tools):
        library = get_library(tool)
        if library not in options.tools:
            continue
        tool_options = {}
        if tool == "proxymix-budget":
            peer_runs = runs.select_runs(options.results, tool=["pyvbmc"], problem=[name])
            tool_options["max_evals"] = int(peer_runs["evaluations"].min())
        for seed in range(options.seeds if library == "proxymix" else options.peer_seeds):
            runs.record_run(options, tool, name, BUILDERS[name], seed, **tool_options)


def classify_runs(results: pd.DataFrame) -> pd.DataFrame:
    """Return scored runs with the column `outcome`, by one rule for all tools."""
    is_negligible = results["error"].abs() <= NEGLIGIBLE_ERROR
    return runs.assign_outcomes(results.assign(wrong=results["wrong"] & ~is_negligible))


def summarize_runs(results: pd.DataFrame) -> pd.DataFrame:
    """Return the medians over seeds and the RMS error, indexed by tool and problem."""
    groups = results.groupby(["tool", "problem"], observed=True)
    errors = groups["error"].agg(lambda error: np.sqrt((error**2).mean())).clip(MIN_ERROR)
    return groups[["evaluations", "cpu", "ess", "se"]].median().assign(error=errors)


def compute_cost_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """Return a peer's cost ÷ proxymix's at equal error and ESS, from the runs that are right.

    The cost of proxymix is taken as proportional to its ESS and to its stated error^−2. It is
    scaled up until it matches the peer in both, and never down. A peer's cost is as measured.
    """
    summary = summarize_runs(results[results["outcome"] == "right"])
    ratios = summary.drop("proxymix").div(summary.loc["proxymix"], level="problem").dropna()
    scale = np.maximum(ratios["ess"], ratios["se"] ** -2).clip(lower=1)
    return ratios.assign(evaluations=ratios["evaluations"] / scale, cpu=ratios["cpu"] / scale)


def format_number(value: float) -> str:
    """Return two significant digits, with no exponent."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def tabulate_outcomes(results: pd.DataFrame) -> pd.DataFrame:
    """Return each tool's right runs by group, and the totals of its other outcomes."""
    is_right = (results["outcome"] == "right").groupby([results["tool"], results["group"]])
    right_counts = is_right.agg(lambda right: f"{right.sum()} of {len(right)}").unstack()
    totals = pd.crosstab(results["tool"], results["outcome"])
    return right_counts[list(GROUPS)].join(totals.reindex(columns=runs.OUTCOMES[1:], fill_value=0))


def tabulate_cost_ratios(ratios: pd.DataFrame) -> pd.DataFrame:
    """Return the geometric mean and the range of each ratio over the problems."""

    def format_ratios(values: pd.Series) -> str:
        mean, low, high = map(format_number, (stats.gmean(values), values.min(), values.max()))
        return f"{mean} ({low} to {high})" if len(values) > 1 else mean

    groups = ratios.groupby("tool", observed=True)
    table = groups[["evaluations", "cpu", "error"]].agg(format_ratios)
    return pd.concat([groups.size().rename("problems"), table], axis=1).rename(
        columns={"cpu": "CPU", "error": "actual error"}
    )


def format_cell(results: pd.DataFrame) -> str:
    """Return evaluations / CPU seconds / RMS error of one tool on one problem, and its failures."""
    (summary,) = summarize_runs(results).itertuples()
    if (results["status"] == "stopped").all():
        return f"> {summary.evaluations:,.0f} / > {summary.cpu:.0f} / unfinished"
    is_on_budget = (results["tool"] == "proxymix-budget").all()
    expected_outcome = "flagged" if is_on_budget else "right"
    failures = results["outcome"].value_counts().drop(expected_outcome, errors="ignore")
    notes = "".join(f", **{count} {outcome}**" for outcome, count in failures.items())
    return f"{summary.evaluations:,.0f} / {format_number(summary.cpu)} / {summary.error:.3f}{notes}"


def tabulate_group(results: pd.DataFrame, group: Group) -> pd.DataFrame:
    """Return a row for each tool and a column for each problem."""
    cells = {key: format_cell(rows) for key, rows in results.groupby(["tool", "problem"])}
    table = pd.Series(cells).unstack().reindex(columns=group.problems)
    tools = pd.Index([tool for tool in TOOLS if tool in group.tools], name="tool")
    return table.reindex(tools).fillna("not run").rename_axis(columns="problem")


def format_budget_summary(results: pd.DataFrame) -> str:
    """Return PyVBMC's error and CPU relative to proxymix's, and the coverage of each."""
    summary = summarize_runs(results)[["error", "cpu"]]
    ratios = (summary.loc["pyvbmc"] / summary.loc["proxymix-budget"]).dropna()
    error, cpu = map(format_number, stats.gmean(ratios))
    lines = [f"PyVBMC ÷ proxymix on {len(ratios)} problems: error {error}, CPU {cpu}"]
    for tool, covered in results.dropna(subset="error").groupby("tool")["covered"]:
        lines.append(f"{tool}: {covered.sum()} of {len(covered)} within two stated errors")
    return "\n".join(lines)


def print_report(results: pd.DataFrame) -> None:
    """Print the tables for the runs in `results` that belong to `GROUPS`."""
    cases = pd.DataFrame(
        [
            (name, *case)
            for name, group in GROUPS.items()
            for case in product(group.problems, group.tools)
        ],
        columns=["group", "problem", "tool"],
    )
    results = classify_runs(results.merge(cases))
    results["tool"] = pd.Categorical(results["tool"], list(TOOLS))
    is_costly = results["group"] == "costly"
    print("Runs that are right, and the other outcomes\n")
    print(runs.format_markdown(tabulate_outcomes(results)))
    print("Peer ÷ proxymix, with costs at equal error and ESS\n")
    print(runs.format_markdown(tabulate_cost_ratios(compute_cost_ratios(results[~is_costly]))))
    for name, group in GROUPS.items():
        table = tabulate_group(results[results["group"] == name], group)
        print(f"{name}: evaluations / CPU seconds / RMS error of log Z\n")
        print(runs.format_markdown(table.T if name == "costly" else table))
    print(format_budget_summary(results[is_costly]))


def main() -> None:
    parser = runs.make_parser(__doc__, list(map(get_library, TOOLS)), "evidence.csv")
    parser.set_defaults(cpu_limit=None)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS), help="to run")
    parser.add_argument("--seeds", type=int, default=5, help="runs of proxymix per problem")
    parser.add_argument("--peer-seeds", type=int, default=1, help="runs of a peer per problem")
    options = parser.parse_args()
    for name in options.groups:
        run_group(GROUPS[name], options)
    print_report(runs.select_runs(options.results))


if __name__ == "__main__":
    main()
