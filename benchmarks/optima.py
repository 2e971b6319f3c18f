"""Compare how often `optima` and SciPy's global optimisers find every global minimum.

A run succeeds if each global minimum has a reported point within a ten-thousandth of the box
(0.001 on Himmelblau's). Every tool calls the objective one point at a time.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, stats

import proxymix as pxm

from . import runs


@dataclass(frozen=True)
class Problem:
    objective: Callable
    bounds: np.ndarray
    minima: np.ndarray
    budget: int


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def branin(x):
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def rastrigin(x):
    return (x * x - 10 * np.cos(2 * np.pi * x) + 10).sum()


def ackley(x):
    return -20 * np.exp(-0.2 * np.sqrt(x @ x / len(x))) - np.exp(np.cos(2 * np.pi * x).mean())


def griewank(x):
    return x @ x / 4000 - np.cos(x / np.sqrt(1 + np.arange(len(x)))).prod()


def schwefel(x):
    return -x @ np.sin(np.sqrt(np.abs(x)))


def make_box(half_width, dim):
    return np.tile([-half_width, half_width], (dim, 1))


def make_rotated_problem(function, half_width, dim, budget, rng):
    """Return `function`, whose minimum is at 0, rotated and shifted at random."""
    rotation = stats.ortho_group.rvs(dim, random_state=rng)
    centre = rng.uniform(-0.5, 0.5, dim) * half_width
    return Problem(
        lambda x: function(rotation @ (x - centre)), make_box(half_width, dim), [centre], budget
    )


def make_wells_problem(dim, count, budget, rng):
    """Return a problem with equally deep, rotated wells of different widths."""
    centres = rng.uniform(-0.8, 0.8, (count, dim))
    shapes = stats.ortho_group.rvs(dim, count, rng) * 2 ** rng.uniform(0, 2, (count, dim, 1))

    def objective(x):
        return np.log1p(np.square(shapes @ (x - centres)[..., None]).sum(axis=(1, 2)).min())

    return Problem(objective, make_box(1, dim), centres, budget)


HIMMELBLAU = [[3, 2], [-2.805118, 3.131313], [-3.779310, -3.283186], [3.584428, -1.848127]]
BRANIN = [[-np.pi, 12.275], [np.pi, 2.275], [3 * np.pi, 2.475]]
SHIFT = np.array([1.7, -2.3])
PROBLEMS = {
    "Himmelblau": lambda _: Problem(himmelblau, make_box(5, 2), HIMMELBLAU, 2000),
    "Rastrigin, shifted": lambda _: Problem(
        lambda x: rastrigin(x - SHIFT), make_box(5.12, 2), [SHIFT], 5000
    ),
    "Branin": lambda _: Problem(branin, np.array([[-5, 10], [0, 15]]), BRANIN, 2000),
    "6 wells, 4-D": lambda rng: make_wells_problem(4, 6, 10_000, rng),
    "Griewank, 2-D": lambda rng: make_rotated_problem(griewank, 50, 2, 5000, rng),
    "Rastrigin, 4-D": lambda rng: make_rotated_problem(rastrigin, 5.12, 4, 10_000, rng),
    "Ackley, 6-D": lambda rng: make_rotated_problem(ackley, 32, 6, 15_000, rng),
    "Rosenbrock, 8-D": lambda rng: make_rotated_problem(
        lambda x: optimize.rosen(x + 1), 3, 8, 20_000, rng
    ),
    "Schwefel, 4-D": lambda _: Problem(schwefel, make_box(500, 4), [[420.968746] * 4], 10_000),
}


def run_proxymix(objective, problem, seed):
    return pxm.optima(objective, problem.bounds, max_evals=problem.budget, rng=seed).points


def run_evolution(objective, problem, seed):
    generations = problem.budget // (15 * len(problem.bounds)) - 2
    options = {"maxiter": generations, "tol": 0, "rng": seed}
    return optimize.differential_evolution(objective, problem.bounds, **options).x[None]


def run_shgo(objective, problem, seed):
    """It has no seed. Larger samples than these take it minutes in six dimensions or more."""
    n = 256 if len(problem.bounds) <= 4 else 32
    return optimize.shgo(objective, problem.bounds, n=n, sampling_method="sobol").xl


TOOLS = {"proxymix": run_proxymix, "differential_evolution": run_evolution, "shgo": run_shgo}


def run_trial(tool, problem, seed):
    calls = 0

    def count_calls(x):
        nonlocal calls
        calls += 1
        return problem.objective(x)

    start = time.process_time()
    points = tool(count_calls, problem, seed)
    cpu = time.process_time() - start
    errors = np.abs(points - np.array(problem.minima)[:, None]) / np.ptp(problem.bounds, axis=1)
    found = np.linalg.norm(errors, axis=2).min(axis=1) < 1e-4
    return {"all found": found.all(), "evaluations": calls, "CPU, ms": 1000 * cpu}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=20, help="runs of each problem")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    options = parser.parse_args()
    rows = [
        {"problem": name, "tool": tool}
        | run_trial(TOOLS[tool], PROBLEMS[name](np.random.default_rng([1, seed])), seed)
        for name in options.problems
        for tool in options.tools
        for seed in range(options.n)
    ]
    table = pd.DataFrame(rows).groupby(["problem", "tool"], sort=False)
    summary = table.agg({"all found": "sum", "evaluations": "median", "CPU, ms": "median"})
    print(runs.format_markdown(summary.round().astype(int)))


if __name__ == "__main__":
    main()
