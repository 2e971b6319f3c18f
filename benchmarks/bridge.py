"""Compare `evidence_from_draws` with a single-Gaussian bridge that makes as many evaluations.

Both get the same exact posterior draws. The Gaussian bridge is the usual one (Gronau et al. 2017):
unconstrain the coordinates, fit a Gaussian to half of the draws, and bridge with the other half.
It spends the rest of its evaluations on samples from the Gaussian.

    python -m benchmarks.bridge [--seeds 20] [--problems banana2 modes10]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import proxymix as pxm

from . import problems
from .problems import synthetic
from .problems.problem import Array, Function, Problem

DRAW_COUNT = 4000
LARGE = {
    "gauss200": lambda: synthetic.make_gaussians(200, [1], spread=3, min_width=0.03, seed=4),
}
PROBLEMS = [
    *("banana2", "donut2", "rosenbrock10", "funnel10", "banana20"),
    *("eggbox2", "shells5", "modes10", "loggamma10"),
    *("eight_schools", "gauss10", "gauss200"),
]


def unconstrain_draws(problem: Problem, x: Array) -> tuple[Array, Function]:
    """Return x after a probit on intervals and a log on half-lines, and its log-density."""
    low, high = np.array([prior.support() for prior in problem.prior]).T
    is_interval, is_half_line = np.isfinite(high), np.isfinite(low) & ~np.isfinite(high)
    width, y = (high - low)[is_interval], x.copy()
    y[:, is_interval] = special.ndtri((x[:, is_interval] - low[is_interval]) / width)
    y[:, is_half_line] = np.log(x[:, is_half_line] - low[is_half_line])

    def log_density(y: Array) -> Array:
        x = y.copy()
        x[:, is_interval] = low[is_interval] + width * special.ndtr(y[:, is_interval])
        x[:, is_half_line] = low[is_half_line] + np.exp(y[:, is_half_line])
        log_jacobian = (stats.norm.logpdf(y[:, is_interval]) + np.log(width)).sum(axis=1)
        log_jacobian += y[:, is_half_line].sum(axis=1)
        return problem.log_posterior(x) + problem.log_z + log_jacobian

    return y, log_density


def estimate_by_gaussian_bridge(
    problem: Problem, x: Array, budget: int, rng: np.random.Generator
) -> float:
    """Return log Z by the iteration of Meng and Wong (1996)."""
    y, log_density = unconstrain_draws(problem, x)
    training, held_out = np.array_split(y, 2)
    q = stats.multivariate_normal(training.mean(axis=0), np.cov(training.T))
    samples = q.rvs(budget - len(held_out), random_state=rng)
    held_out_ratios, proposal_ratios = (
        log_density(each) - q.logpdf(each) for each in (held_out, samples)
    )
    log_n, log_m, log_z = np.log(len(held_out)), np.log(len(samples)), np.median(held_out_ratios)
    for _ in range(200):
        numerator = proposal_ratios - np.logaddexp(log_n + proposal_ratios, log_m + log_z)
        denominator = -np.logaddexp(log_n + held_out_ratios, log_m + log_z)
        log_z, previous = (
            special.logsumexp(numerator) - log_m - special.logsumexp(denominator) + log_n,
            log_z,
        )
        if abs(log_z - previous) < 1e-8:
            break
    return float(log_z)


def measure_errors(problem: Problem, seed: int) -> dict[str, float]:
    """Return the errors of both estimators on one set of draws."""
    rng, sizes = np.random.default_rng(seed), []
    x = problem.draw(DRAW_COUNT, rng)

    def count_evaluations(points: Array) -> Array:
        sizes.append(len(points))
        return problem.log_likelihood(points)

    target = pxm.Target.posterior(count_evaluations, problem.prior, vectorized=True)
    start = time.process_time()
    result = pxm.evidence_from_draws(x, target, rng=rng)
    return {
        "cpu": time.process_time() - start,
        "error": result.log_z - problem.log_z,
        "se": result.se,
        "evaluations": sum(sizes),
        "flagged": result.flagged,
        "baseline": estimate_by_gaussian_bridge(problem, x, sum(sizes), rng) - problem.log_z,
    }


def summarise_runs(runs: pd.DataFrame) -> dict[str, str]:
    """Return the root mean square errors over the seeds, and the coverage."""
    error, stated, baseline = np.sqrt((runs[["error", "se", "baseline"]] ** 2).mean())
    return {
        "error": f"{error:.4f}",
        "stated": f"{stated:.4f}",
        "Gaussian bridge": f"{baseline:.4f}",
        "ratio": f"{error / baseline:.2f}",
        "within 2 se": f"{(runs['error'].abs() < 2 * runs['se']).sum()} of {len(runs)}",
        "flagged": str(runs["flagged"].sum()),
        "CPU s": f"{runs['cpu'].mean():.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--problems", nargs="+", default=PROBLEMS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", pxm.ProxymixWarning)
    table = {}
    for name in options.problems:
        problem = LARGE[name]() if name in LARGE else problems.get_problem(name)
        table[name] = summarise_runs(
            pd.DataFrame(measure_errors(problem, seed) for seed in range(options.seeds))
        )
    print(pd.DataFrame(table).T.to_string())


if __name__ == "__main__":
    main()
