"""What is lost when one stage of the fitter is switched off?

Each switch runs on the problems that its stage is meant for, or on --problems. The whole fitter
runs on the same problems and seeds, and counts are given as "whole fitter → without the stage".
The ratio of evaluations is a geometric mean over the runs.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from proxymix._evaluation.options import ExecutionOptions
from proxymix._exploration.symmetry import Symmetry
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.stages import Stages
from proxymix._mode_search.multistart import MultistartSteps
from proxymix._mode_search.simplicity import Difficulty
from proxymix._mode_search.start_ranking import StartRanker
from proxymix._target_fit.fit import fit_target, run_fit

from . import runs, samplers
from .catalog import CATALOG, RANDOM_TARGETS
from .problems import Problem


class DesignOrderRanker(StartRanker):
    """Selects starts in the quasi-random order of the design, with no tests."""

    def select_starts(self, registry, is_unused, n_tested, n_starts):
        return np.flatnonzero(is_unused)[:n_starts]


@dataclass(frozen=True)
class Switch:
    """The fitter without one stage, and the names of the problems that the stage is meant for."""

    stages: Stages
    problems: tuple[str, ...]


def make_switch(problems: str, **changes: object) -> Switch:
    return Switch(replace(Stages(), **changes), tuple(problems.split()))


def make_multistart_switch(problems: str, **changes: object) -> Switch:
    return make_switch(problems, multistart=replace(MultistartSteps(), **changes))


SWITCHES = {
    "make_ranker": make_multistart_switch(
        "modes-1-100 modes-0.1-1 modes-shapes", make_ranker=DesignOrderRanker
    ),
    "take_newton_step": make_multistart_switch(
        "modes-1-100 modes-0.1-1 modes-shapes",
        take_newton_step=lambda _objective, x, value, _curvatures: (x, value),
    ),
    "search_near_modes": make_multistart_switch(
        "eggbox2 loggamma10 modes-0.1-1", search_near_modes=lambda registry, *_: registry
    ),
    # Exchangeable sources, a probe and flows that stall still start the population search.
    "classify": make_switch(
        "sinusoid sharp_transit one_planet chirp modes-0.1-1",
        classify=lambda *_: Difficulty.SIMPLE,
    ),
    "find_sources": make_switch(
        "two_sinusoids extra_line mixture_means five_lines", find_sources=lambda *_: Symmetry()
    ),
    "add_involutions": make_switch(
        "factor_model chirp source_location", add_involutions=lambda symmetry, *_: symmetry
    ),
    "find_periodic": make_switch(
        "sinusoid two_sinusoids one_planet", find_periodic=lambda _log_f, _x, box: box.periodic
    ),
    "propose_jumps": make_switch(
        "sharp_transit one_planet", propose_jumps=lambda _best, population, *_: population[:0]
    ),
    "refit_flows": make_switch(
        "bod eight_schools loggamma10 rosenbrock10 banana20", refit_flows=lambda flows, *_: flows
    ),
    "has_underfit_mode": make_switch(
        "modes-funnels modes-shapes", has_underfit_mode=lambda *_: False
    ),
    "probe": make_switch("slab6 spectral_line modes-funnels", probe=lambda *_: False),
    "propose_candidates": make_switch(
        "wave2 extra_line changepoints product_sheet winding_ridge",
        propose_candidates=lambda *_: (),
    ),
    "propose_trials": make_switch(
        "extra_line two_decays product_sheet winding_ridge", propose_trials=lambda *_: iter(())
    ),
    "defensive_fraction": make_switch(
        "spectral_line extra_line changepoints point_sources", defensive_fraction=0.0
    ),
}


def run_stages(stages: Stages, problem: Problem, seed: int) -> samplers.Estimate:
    """Fit with `stages` and the default settings, but with a mixture of one component."""
    names = ("tol", "min_ess", "max_evals", "search", "objective")
    settings = Settings(1, **{name: fit_target.__kwdefaults__[name] for name in names})
    options = ExecutionOptions(pool=None, checkpoint=None, progress=False)
    target = samplers.make_target(problem)
    return samplers.summarize_fit(run_fit(target, settings, None, options, stages, seed))


@cache
def make_problem(name: str, seed: int) -> Problem:
    return CATALOG[name](seed)


@cache
def measure_case(stages: Stages, name: str, seed: int, cpu_limit: float) -> runs.Run:
    problem, sampler = make_problem(name, seed), partial(run_stages, stages)
    return runs.measure_run("proxymix", name, problem, seed, cpu_limit, sampler)


def compare_results(baseline: pd.DataFrame, ablated: pd.DataFrame) -> dict[str, str]:
    """Return one row of the table, from scored runs of the same problems and seeds."""
    log_ratios = np.log(ablated["evaluations"] / baseline["evaluations"])
    ratios_by_problem = np.exp(log_ratios.groupby(ablated["problem"], sort=False).mean())
    tables = (baseline, ablated)
    return {
        "runs": str(len(ablated)),
        "evaluations ratio": f"{np.exp(log_ratios.mean()):.2f}",
        "silently wrong": " → ".join(str(each["wrong"].sum()) for each in tables),
        "flagged or unfinished": " → ".join(
            str((each["status"] != "sure").sum()) for each in tables
        ),
        "evaluations ratio by problem": ", ".join(
            f"{name} {ratio:.2f}" for name, ratio in ratios_by_problem.items()
        ),
    }


def measure_switch(switch: Switch, options: argparse.Namespace) -> dict[str, str]:
    cases = [
        (name, options.first_seed + offset)
        for name in options.problems or switch.problems
        for offset in range(options.targets if name in RANDOM_TARGETS else options.seeds)
    ]
    baseline, ablated = (
        runs.score_runs(
            pd.DataFrame([measure_case(stages, *case, options.cpu_limit) for case in cases])
        )
        for stages in (Stages(), switch.stages)
    )
    return compare_results(baseline, ablated)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = partial(parser.add_argument, metavar="NAME", nargs="+", help="%(choices)s")
    add("--without", choices=SWITCHES, default=list(SWITCHES))
    add("--problems", choices=CATALOG)
    parser.add_argument("--seeds", type=int, default=4, help="runs per problem")
    parser.add_argument("--targets", type=int, default=30, help="runs per modes-* family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cpu-limit", type=float, default=60, help="seconds per run")
    return parser.parse_args()


def main() -> None:
    options, rows = parse_arguments(), {}
    for name in options.without:
        rows[name] = measure_switch(SWITCHES[name], options)
        print(name, rows[name], file=sys.stderr)
    print(runs.format_markdown(pd.DataFrame(rows).T.rename_axis("switched off")))


if __name__ == "__main__":
    main()
