"""Fits to samples against scikit-learn: speed, held-out likelihood, accuracy and memory.

    python -m benchmarks.samples [SECTION ...]

The sections are fits, million, small, tails, diagonal, selection, csv, logpdf, accuracy, memory and
cores. `selection` and `csv` have no peer that fits; run them on two releases to compare those.

Both use their defaults, except for the size. Times are CPU seconds on one core, except in `cores`.
"Gain" is our held-out log-likelihood per row, minus scikit-learn's.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn.mixture import GaussianMixture as SklearnMixture
from threadpoolctl import threadpool_limits

import proxymix as pxm
from benchmarks.kernels import measure_cpu_time, to_sklearn
from proxymix.sklearn import GaussianMixture as ProxymixEstimator

FITS = [  # rows, dim, components
    (30_000, 2, 3),
    (30_000, 10, 5),
    (30_000, 30, 4),
    (30_000, 100, 3),
    (100_000, 2, 10),
    (100_000, 5, 20),
    (100_000, 20, 8),
]
MILLION = [(1_000_000, 2, 5), (1_000_000, 10, 5)]
SMALL = [(300, 1, 2), (300, 2, 3), (300, 5, 3), (300, 10, 2)]
DISTANCES = {"overlapping": 3.0, "separate": 20.0}
HELD_OUT_ROWS = 20_000
SHAPES = {  # cluster count, distance, and the distribution of a cluster's whitened rows
    "one Gaussian": (1, 0.0, "normal"),
    "overlapping": (5, 3.0, "normal"),
    "separate": (5, 20.0, "normal"),
    "skewed": (5, 6.0, "lognormal"),
    "one t": (1, 0.0, "t"),
    "independent t": (1, 0.0, "independent t"),
    "overlapping t": (5, 4.0, "t"),
    "separate t": (5, 15.0, "t"),
}
HEAVY_TAILED = ["one t", "independent t", "overlapping t", "separate t"]
MIXED = ["one Gaussian", "overlapping", "separate", "skewed", "separate t"]


def make_clusters(dim, size, distance, rng):
    """Return correlated components of about unit sd, about `distance` from the origin."""
    factors = 0.8 * np.eye(dim) + 0.4 * rng.normal(size=(size, dim, dim)) / np.sqrt(dim)
    means = distance * rng.normal(size=(size, dim)) / np.sqrt(dim)
    covariances = factors @ factors.mT + 0.1 * np.eye(dim)
    return pxm.GaussianMixture(rng.dirichlet(np.full(size, 5)), means, covariances)


def make_tables(shape, n, dim, seed, is_diagonal=False):
    """Return `n` rows of one of the `SHAPES`, and held-out rows. A t has 3 degrees of freedom."""
    (size, distance, family), rng = SHAPES[shape], np.random.default_rng([n, dim, seed])
    g, n_total = make_clusters(dim, size, distance, rng).components, n + min(n, HELD_OUT_ROWS)
    if is_diagonal or family == "independent t":
        g = replace(g, factors=np.eye(dim) * rng.uniform(0.6, 1.4, (size, 1, dim)))
    z = (
        rng.standard_t(3, (n_total, dim))
        if family == "independent t"
        else rng.normal(size=(n_total, dim))
    )
    if family == "t":
        z /= np.sqrt(rng.chisquare(3, (n_total, 1)) / 3)
    if family == "lognormal":
        z = np.exp(0.6 * z)
    return np.split(g.map_from_normal(rng.choice(size, n_total, p=g.weights), z), [n])


def time_call(call):
    start = time.process_time()
    result = call()
    return result, time.process_time() - start


def compare_fit(n, dim, size, distance, seed):
    """Return the CPU seconds of proxymix and of scikit-learn, and the gain."""
    rng = np.random.default_rng([n, dim, seed])
    truth = make_clusters(dim, size, distance, rng)
    x, held_out = truth.sample(n, rng), truth.sample(HELD_OUT_ROWS, rng)
    fit, fit_time = time_call(partial(pxm.fit, x, size, rng=seed))
    reference, sklearn_time = time_call(partial(SklearnMixture(size, random_state=seed).fit, x))
    return fit_time, sklearn_time, fit.mixture.logpdf(held_out).mean() - reference.score(held_out)


def benchmark_fits(shapes, repeats):
    compare_fit(300, 2, 2, 3.0, 0)  # Both libraries load code on first use.
    print("| rows | dim | k | clusters | ms | scikit-learn, ms | speed-up | mean gain | min gain |")
    print("|---" * 9 + "|")
    ratios = []
    for n, dim, size in shapes:
        for layout, distance in DISTANCES.items():
            runs = np.array([compare_fit(n, dim, size, distance, seed) for seed in range(repeats)])
            fit_time, sklearn_time, gain = runs.mean(axis=0)
            ratios.append(sklearn_time / fit_time)
            times = f"{1e3 * fit_time:.1f} | {1e3 * sklearn_time:.1f} | {ratios[-1]:.1f}×"
            gains = f"{gain:+.4f} | {runs[:, 2].min():+.4f}"
            print(f"| {n:,} | {dim} | {size} | {layout} | {times} | {gains} |", flush=True)
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.1f}×, minimum {min(ratios):.1f}×")


def compare_shape(shape, n, dim, size, covariance, seed):
    """Return the CPU seconds of `pxm.fit`, of our estimator and of scikit-learn's, and the gain."""
    x, held_out = make_tables(shape, n, dim, seed, covariance == "diag")
    fit, fit_time = time_call(partial(pxm.fit, x, size, covariance=covariance, rng=seed))
    (_, estimator_time), (reference, sklearn_time) = (
        time_call(partial(estimator(size, covariance_type=covariance, random_state=seed).fit, x))
        for estimator in (ProxymixEstimator, SklearnMixture)
    )
    gain = fit.mixture.logpdf(held_out).mean() - reference.score(held_out)
    return fit_time, estimator_time, sklearn_time, gain


def benchmark_shapes(shapes, n, dim, sizes, covariance):
    compare_shape("separate", 300, 2, 2, covariance, 0)
    print("| data | k | ms | scikit-learn, ms | speed-up | of the estimator | mean gain |")
    print("|---" * 7 + "|")
    ratios = []
    for shape, size in product(shapes, sizes):
        runs = [compare_shape(shape, n, dim, size, covariance, seed) for seed in range(4)]
        fit_time, estimator_time, sklearn_time, gain = np.mean(runs, axis=0)
        ratios.append(sklearn_time / np.array([fit_time, estimator_time]))
        times = f"{1e3 * fit_time:.0f} | {1e3 * sklearn_time:.0f}"
        speedups = " | ".join(f"{ratio:.1f}×" for ratio in ratios[-1])
        print(f"| {shape} | {size} | {times} | {speedups} | {gain:+.3f} |", flush=True)
    print("\nGeometric means", np.exp(np.log(ratios).mean(axis=0)).round(1))


def benchmark_selection():
    print("| rows | dim | missing | data | s | size | held-out log-likelihood |")
    print("|---" * 7 + "|")
    for n, dim, fraction, shapes in (2000, 20, 0.1, MIXED), (100_000, 5, 0.0, HEAVY_TAILED):
        for shape in shapes:
            x, held_out = make_tables(shape, n, dim, 0)
            x[np.random.default_rng(0).random(x.shape) < fraction] = np.nan
            fit, seconds = time_call(partial(pxm.fit, x, rng=0))
            quality = f"{fit.mixture.n_components} | {fit.mixture.logpdf(held_out).mean():.3f}"
            print(f"| {n:,} | {dim} | {fraction:.0%} | {shape} | {seconds:.1f} | {quality} |")


def time_python(*arguments):
    """Return the CPU seconds of a new Python process."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def benchmark_csv():
    """Whole processes, with their imports: the best of three runs."""
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "rows.csv"))
        x, _ = make_tables("overlapping", 200_000, 10, 0)
        pd.DataFrame(x).add_prefix("x").to_csv(path, index=False)
        commands = {
            "pandas.read_csv": ["-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", path],
            "proxymix fit -k 5": ["-m", "proxymix", "fit", path, "-k", "5", "--seed", "0"],
            "proxymix fit": ["-m", "proxymix", "fit", path, "--seed", "0"],
        }
        times = np.min([[time_python(*run) for run in commands.values()] for _ in range(3)], axis=0)
    for name, seconds in zip(commands, times, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / times[0]:.1f}×")


def benchmark_logpdf():
    print("| dim | k | speed-up, one point | a million |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    for dim, size in [(2, 3), (10, 5), (30, 4)]:
        g = make_clusters(dim, size, 3.0, rng)
        x, calls = g.sample(1_000_000, rng), (g.logpdf, to_sklearn(g).score_samples)
        single = [min(measure_cpu_time(partial(call, x[:1])) for _ in range(200)) for call in calls]
        million = [measure_cpu_time(partial(call, x)) for call in calls]
        print(f"| {dim} | {size} | {single[1] / single[0]:.1f}× | {million[1] / million[0]:.1f}× |")


def print_mean(label, values):
    print(f"{label}: {np.mean(values):.4f} ± {np.std(values) / np.sqrt(len(values)):.4f}")


def compute_squared_error(f, g):
    """∫ (f − g)², exactly."""
    return sum(c * np.exp(a.product(b).log_z) for c, a, b in [(1, f, f), (-2, f, g), (1, g, g)])


def benchmark_accuracy():
    rng, target = np.random.default_rng(0), pxm.targets.mixture()
    held_out = target.sample(100_000, rng)
    truth = target.logpdf(held_out)
    for n in (200, 1000):
        fits = (pxm.fit(target.sample(n, rng), 3, rng=rng) for _ in range(300))
        print_mean(f"KL, {n} rows", [np.mean(truth - fit.mixture.logpdf(held_out)) for fit in fits])
    g = pxm.GaussianMixture(
        [0.35, 0.35, 0.3],
        [[-2, 0], [2, 1], [0, 4]],
        [np.eye(2), [[1, 0.5], [0.5, 1]], 0.6 * np.eye(2)],
    )
    tables = [g.sample(500, rng) for _ in range(100)]
    for label, source in {"samples": np.asarray, "compressed KDE": pxm.KDE}.items():
        fits = (pxm.fit(source(x), 3, rng=rng) for x in tables)
        print_mean(
            f"1000 × squared error, {label}",
            [1e3 * compute_squared_error(g, f.mixture) for f in fits],
        )


def benchmark_memory():
    rng = np.random.default_rng(0)
    g = make_clusters(10, 5, 5.0, rng)
    with tempfile.TemporaryDirectory() as directory:
        x = np.memmap(Path(directory, "rows"), dtype=float, mode="w+", shape=(10_000_000, 10))
        for part in np.split(x, 100):
            part[:] = g.sample(len(part), rng)
        tracemalloc.start()
        _, seconds = time_call(partial(pxm.fit, x, 5, rng=0))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(f"10 million rows × 10, memory-mapped: {seconds:.1f} s, peak {peak / 1e6:.0f} MB")


def benchmark_cores():
    """Wall time, so it needs an idle machine."""
    rng = np.random.default_rng(0)
    for n, dim, size in [(1_000_000, 2, 5), (1_000_000, 10, 5), (100_000, 100, 4)]:
        x, seconds = make_clusters(dim, size, 5.0, rng).sample(n, rng), {1: np.inf, 2: np.inf}
        for threads in 3 * [1, 2]:
            with threadpool_limits(threads):
                start = time.perf_counter()
                pxm.fit(x, size, rng=0)
                seconds[threads] = min(seconds[threads], time.perf_counter() - start)
        print(f"{n:,} × {dim}: {seconds[1]:.2f} s on one core, {seconds[2]:.2f} s on two")


SECTIONS = {
    "fits": partial(benchmark_fits, FITS, 2),
    "million": partial(benchmark_fits, MILLION, 1),
    "small": partial(benchmark_fits, SMALL, 30),
    "tails": partial(benchmark_shapes, HEAVY_TAILED, 10_000, 5, (3, 5, 8), "full"),
    "diagonal": partial(benchmark_shapes, MIXED, 5000, 200, (5,), "diag"),
    "selection": benchmark_selection,
    "csv": benchmark_csv,
    "logpdf": benchmark_logpdf,
    "accuracy": benchmark_accuracy,
    "memory": benchmark_memory,
    "cores": benchmark_cores,
}

if __name__ == "__main__":
    print(f"NumPy {np.__version__}, scikit-learn {sklearn.__version__}")
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n## {name}\n")
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=pxm.FitWarning),
        ):
            SECTIONS[name]()
