"""How much faster a slow likelihood is fitted on many workers, search and start-up included.

    python -m benchmarks.workers [--workers 16] [--seconds 0.05] [--serial]

The likelihood sleeps, so that a machine with few cores can stand for one with many. Unless
`--serial` is given, the time on one worker is taken as evaluations × seconds, which it must exceed.
"ceiling" is the speed-up that the sizes of the batches allow, if nothing else took any time.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import stats

import proxymix as pxm


def log_curved(x):
    a, b, c, d = x.T
    return -0.5 * (a**2 + ((b - a**2) / 0.3) ** 2 + ((c - 1) / 0.5) ** 2 + ((d + 2) / 0.2) ** 2)


def log_two_modes(x):
    return np.logaddexp(-2 * ((x - 2) ** 2).sum(axis=-1), -8 * ((x + 2) ** 2).sum(axis=-1))


def log_normal(x):
    return -2 * ((x - 1) ** 2).sum(axis=-1)


BOX = stats.uniform(-5, 10)
PROBLEMS = {
    "normal, 2-D": (log_normal, [BOX] * 2),
    "two modes, 3-D": (log_two_modes, [BOX] * 3),
    "curved, 4-D": (log_curved, [BOX, stats.uniform(-5, 35), BOX, BOX]),
    "normal, 10-D": (log_normal, [BOX] * 10),
}


def record_batch_sizes(function, prior):
    """Return the size of each batch that the fit evaluates."""
    sizes = []

    def record_batch(x):
        sizes.append(len(x))
        return function(x)

    pxm.fit(pxm.Target.posterior(record_batch, prior, vectorized=True), rng=0)
    return np.array(sizes)


def measure_wall_time(function, prior, seconds, pool):
    """Return the seconds that a fit takes, and its number of evaluations."""

    def sleep_and_evaluate(x):
        time.sleep(seconds)
        return function(x)

    start_time = time.perf_counter()
    fit = pxm.fit(pxm.Target.posterior(sleep_and_evaluate, prior), rng=0, pool=pool)
    return time.perf_counter() - start_time, fit.n_evals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=0.05)
    parser.add_argument("--serial", action="store_true")
    options = parser.parse_args()
    print("| Problem | Evaluations | Batches | Ceiling | Processes | Threads |")
    print("|---|---|---|---|---|---|")
    for name, problem in PROBLEMS.items():
        sizes = record_batch_sizes(*problem)
        ceiling = sizes.sum() / np.ceil(sizes / options.workers).sum()
        process_seconds, n_evals = measure_wall_time(*problem, options.seconds, options.workers)
        with ThreadPoolExecutor(options.workers) as threads:
            thread_seconds, _ = measure_wall_time(*problem, options.seconds, threads)
        serial_seconds = n_evals * options.seconds
        if options.serial:
            serial_seconds, _ = measure_wall_time(*problem, options.seconds, None)
        speedups = [
            f"{speedup:.1f}"
            for speedup in (
                ceiling,
                serial_seconds / process_seconds,
                serial_seconds / thread_seconds,
            )
        ]
        print(f"| {name} | {n_evals:,} | {len(sizes)} | {' | '.join(speedups)} |", flush=True)


if __name__ == "__main__":
    main()
