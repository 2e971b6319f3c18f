"""Measure a tool on a problem, and keep the measurements in a CSV file."""

import argparse
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .problems import Problem
from .problems.problem import Array, Function
from .samplers import TOOLS, Estimate, Sampler, import_tool

RESULTS = Path(__file__).parent / "results"
KEY_COLUMNS = ["tool", "problem", "seed"]
OUTCOMES = ["right", "wrong", "flagged", "unfinished"]
CPU_LIMIT = 600.0


@dataclass(frozen=True)
class Run:
    tool: str
    problem: str
    seed: int
    version: str
    dim: int
    status: str  # "sure" (not flagged by the tool), "flagged", "stopped" (CPU limit), "crashed"
    evaluations: int
    cpu: float  # seconds, the likelihood's included
    likelihood_cpu: float
    error: float  # of log Z
    se: float  # as stated by the tool
    truth_se: float
    ess: float


class CpuLimitExceeded(BaseException):
    """Not an `Exception`, so that the tool under test does not catch it."""


class MeteredLikelihood:
    """A likelihood that counts its points and its CPU seconds."""

    def __init__(self, function: Function) -> None:
        self.function, self.evaluations, self.cpu = function, 0, 0.0

    def __call__(self, x: Array) -> Array:
        start = time.process_time()
        values = self.function(x)
        self.evaluations += len(x)
        self.cpu += time.process_time() - start
        return values


@contextmanager
def limit_cpu(seconds: float) -> Iterator[None]:
    """Raise `CpuLimitExceeded` in the block after `seconds` of CPU. Needs a POSIX system."""

    def raise_limit(*_: object) -> None:
        raise CpuLimitExceeded

    signal.signal(signal.SIGPROF, raise_limit)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def measure_run(
    tool: str,
    name: str,
    problem: Problem,
    seed: int,
    cpu_limit: float = CPU_LIMIT,
    sampler: Sampler | None = None,
) -> Run:
    """Run `sampler`, by default `TOOLS[tool]`, once on one thread."""
    version = import_tool(tool)
    estimate = Estimate(np.nan, np.nan, np.nan)
    likelihood = MeteredLikelihood(problem.log_likelihood)
    metered_problem = replace(problem, log_likelihood=likelihood)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        try:
            with limit_cpu(cpu_limit):
                estimate = (sampler or TOOLS[tool])(metered_problem, seed)
            status = "sure" if estimate.is_trusted else "flagged"
        except CpuLimitExceeded:
            status = "stopped"
        except Exception:
            traceback.print_exc()
            status = "crashed"
        cpu = time.process_time() - start
    cost = likelihood.evaluations, cpu, likelihood.cpu
    quality = estimate.log_z - problem.log_z, estimate.se, problem.log_z_se, estimate.ess
    return Run(tool, name, seed, version, problem.dim, status, *cost, *quality)


def score_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Add `covered` (within two stated errors) and `wrong` (unflagged, and beyond four + 0.01)."""
    se = np.hypot(runs["se"], runs["truth_se"])
    return runs.assign(
        covered=runs["error"].abs() <= 2 * se,
        wrong=(runs["status"] == "sure") & ~(runs["error"].abs() <= 4 * se + 0.01),
    )


def assign_outcomes(runs: pd.DataFrame) -> pd.DataFrame:
    """Add the column `outcome`, with one of `OUTCOMES`, to scored runs."""
    outcomes = runs["status"].map({"sure": "right", "flagged": "flagged"}).fillna("unfinished")
    return runs.assign(outcome=outcomes.mask(runs["wrong"], "wrong"))


def read_runs(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=[field.name for field in fields(Run)])
    return pd.read_csv(path, dtype={"version": str})


def record_run(
    options: argparse.Namespace,
    tool: str,
    name: str,
    build: Callable[[], Problem],
    seed: int,
    **tool_options: object,
) -> None:
    """Run a tool in a new process and append its row to the file, unless the row is there."""
    runs = read_runs(options.results)
    is_same_run = (runs[KEY_COLUMNS] == [tool, name, seed]).all(axis=1)
    if is_same_run.any() and not options.again:
        return
    sampler = partial(TOOLS[tool], **tool_options)
    with ProcessPoolExecutor(1) as executor:
        arguments = tool, name, build, seed, options.cpu_limit, sampler
        run = executor.submit(_build_and_measure, *arguments).result()
    rows = pd.DataFrame([*runs[~is_same_run].to_dict("records"), asdict(run)])
    options.results.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(options.results, index=False, float_format="%.5g")
    print(
        f"{tool} on {name}, seed {seed}: {run.status}, error {run.error:.4f} ± {run.se:.4f}, "
        f"{run.evaluations:,} evaluations, {run.cpu:.2f} s",
        file=sys.stderr,
    )


def record_runs(
    options: argparse.Namespace, name: str, build: Callable[[], Problem], seed: int
) -> None:
    """Call `record_run` for each of `options.tools`."""
    for tool in options.tools:
        record_run(options, tool, name, build, seed)


def _build_and_measure(
    tool: str,
    name: str,
    build: Callable[[], Problem],
    seed: int,
    cpu_limit: float,
    sampler: Sampler,
) -> Run:
    """A problem holds closures, which cannot be pickled, so the new process builds it."""
    return measure_run(tool, name, build(), seed, cpu_limit, sampler)


def select_runs(path: Path, **allowed: Iterable[object]) -> pd.DataFrame:
    """Return the scored runs in a file whose columns have the given values."""
    runs = read_runs(path)
    for column, values in allowed.items():
        runs = runs[runs[column].isin(list(values))]
    if runs.empty:
        sys.exit(f"{path} has no such runs to report; name some --tools to run")
    return score_runs(runs)


def make_parser(description: str | None, tools: list[str], file: str) -> argparse.ArgumentParser:
    """Return a parser with the options of every benchmark that keeps its runs."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--tools", nargs="*", choices=TOOLS, default=tools, help="none: only report")
    add("--again", action="store_true", help="repeat finished runs")
    add("--results", type=Path, default=RESULTS / file, help="the CSV file of runs")
    add("--cpu-limit", type=float, default=CPU_LIMIT, help="seconds for one run")
    return parser


def format_markdown(table: pd.DataFrame) -> str:
    """Return a table of strings as Markdown, with its index as the first column."""
    table = table.fillna("").reset_index()
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
