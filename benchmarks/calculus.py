"""Benchmark conditional means against gmr, the scaling of reduction, and entropy estimates.

    python -m benchmarks.calculus [regression] [reduction] [entropy]

Times are the minimum CPU time of several runs, on one core.
"""

import sys
from functools import partial

import gmr
import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma
from threadpoolctl import threadpool_limits

import proxymix as pxm

from .kernels import compare_times, measure_cpu_time, random_mixture

REGRESSIONS = [  # inputs, outputs, components, rows
    (1, 1, 2, 200_000),
    (1, 1, 8, 200_000),
    (2, 1, 5, 200_000),
    (3, 3, 10, 200_000),
    (9, 1, 3, 200_000),
    (5, 5, 30, 200_000),
    (30, 2, 4, 200_000),
    (2, 1, 5, 100),
]
NEIGHBOURS = 10


def compute_conditional_means(g, dims, x):
    return g.regression(dims).mean(x)


def benchmark_regression():
    print("| Inputs | Outputs | k | Rows | ms | Speed-up over gmr |\n" + "|---" * 6 + "|")
    rng = np.random.default_rng(0)
    for inputs, outputs, size, n in REGRESSIONS:
        g, dims = random_mixture(inputs + outputs, size, 3.0, rng), np.arange(inputs)
        x = g.marginal(dims).sample(n, rng)
        reference = gmr.GMM(size, g.weights, g.means, g.covariances)
        times = compare_times(
            partial(compute_conditional_means, g, dims, x), partial(reference.predict, dims, x)
        )
        print(f"| {inputs} | {outputs} | {size} | {n:,} | {times} |")


def benchmark_reduction():
    print("| dim | 300 to 10, s | 3,000 to 10, s | Ratio |\n" + "|---" * 4 + "|")
    rng = np.random.default_rng(0)
    for dim in 1, 2, 5:
        mixtures = [random_mixture(dim, size, 5.0, rng) for size in (300, 3000)]
        small_time, large_time = (
            min(measure_cpu_time(partial(g.reduce, 10)) for _ in range(2)) for g in mixtures
        )
        print(f"| {dim} | {small_time:.3f} | {large_time:.2f} | {large_time / small_time:.0f} |")


def estimate_by_mixture(x, rng):
    g = pxm.fit(x, rng=rng).mixture
    return g.entropy(2048, rng=rng).value, g.mutual_information(0, 1, 2048, rng=rng).value


def estimate_by_neighbours(x):
    """Kozachenko and Leonenko's entropy, and the information of Kraskov et al., in the plane."""
    radii = KDTree(x).query(x, [NEIGHBOURS + 1], p=np.inf)[0]
    counts = [(np.abs(column - column[:, None]) < radii).sum(axis=1) for column in x.T]
    return (
        digamma(len(x)) - digamma(NEIGHBOURS) + 2 * np.log(2 * radii).mean(),
        digamma(len(x)) + digamma(NEIGHBOURS) - digamma(counts).sum(axis=0).mean(),
    )


def benchmark_entropy(n_datasets=100, rows=500):
    g = pxm.GaussianMixture(
        [0.4, 0.35, 0.25],
        [[-2, 0], [2, 1], [0, 3]],
        [[[1, 0.5], [0.5, 1]], [[1.5, -0.6], [-0.6, 0.8]], [[0.5, 0], [0, 1.2]]],
    )
    rng = np.random.default_rng(0)
    expected = g.entropy(2**20, rng=rng).value, g.mutual_information(0, 1, 2**20, rng=rng).value
    samples = g.sample(n_datasets * rows, rng).reshape(n_datasets, rows, 2)
    print("| Method | Entropy | Mutual information |\n" + "|---" * 3 + "|")
    methods = {
        "A fitted mixture": partial(estimate_by_mixture, rng=rng),
        "10 neighbours": estimate_by_neighbours,
    }
    for name, method in methods.items():
        errors = np.abs(np.array([method(x) for x in samples]) - expected)
        cells = (f"{e.mean():.4f} ± {e.std() / np.sqrt(n_datasets):.4f}" for e in errors.T)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parts = {
        "regression": benchmark_regression,
        "reduction": benchmark_reduction,
        "entropy": benchmark_entropy,
    }
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
            print()
