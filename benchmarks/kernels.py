"""Time one EM iteration and the log-density against scikit-learn, on one core.

    python -m benchmarks.kernels

Both libraries start from the same mixture on the same points, and must agree. An iteration of
scikit-learn is its own E-step and M-step, without the checks and the last E-step of its `fit`.
Times are the minimum CPU time of several alternating runs. Memory is the peak of one call.
"Single" is the iteration on a standardised single-precision copy of the points, made beforehand,
which a long fit uses until its last pass.
"""

import time
import tracemalloc
from functools import partial

import numpy as np
import sklearn
from sklearn.mixture import GaussianMixture as SklearnMixture
from threadpoolctl import threadpool_limits

import proxymix as pxm
from proxymix._em import run_m_step
from proxymix._em.data import Dataset
from proxymix._numerics.components import Components

SIZES = [  # dim, components, points
    (2, 8, 500),
    (2, 2, 100_000),
    (2, 8, 100_000),
    (10, 3, 100_000),
    (10, 16, 100_000),
    (10, 64, 50_000),
    (30, 2, 50_000),
    (30, 16, 20_000),
    (100, 4, 20_000),
]
SEPARATIONS = {"overlapping": 0.5, "separate": 30.0}
REPEATS = 4


def random_mixture(dim, size, separation, rng):
    """Return components of about unit variance, at about `separation` from the origin."""
    roots = np.eye(dim) + 0.3 * rng.normal(size=(size, dim, dim)) / dim
    means = separation * rng.normal(size=(size, dim)) / np.sqrt(dim)
    return pxm.GaussianMixture(np.full(size, 1 / size), means, roots @ roots.mT)


def to_sklearn(g):
    model = SklearnMixture(g.n_components, reg_covar=0.0)
    model.weights_, model.means_ = g.weights, g.means
    model.precisions_cholesky_ = g.components.inverse_factors.mT.copy()
    return model


def run_proxymix_iteration(g, dataset):
    uncached = Components(g.weights, g.means, g.components.factors)
    return run_m_step(uncached, dataset.run_e_step(uncached)[0]).covariances


def run_sklearn_iteration(g, x):
    model = to_sklearn(g)
    model._m_step(x, model._e_step(x)[1])
    return model.covariances_


def measure_cpu_time(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def measure_peak_megabytes(call):
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def compare_times(call, reference_call, tolerance=1e-9):
    """Check that the results agree, and format `call`'s milliseconds and its speed-up."""
    np.testing.assert_allclose(call(), reference_call(), rtol=1e-7, atol=tolerance)
    best = np.min(
        [(measure_cpu_time(call), measure_cpu_time(reference_call)) for _ in range(REPEATS)], axis=0
    )
    return f"{1e3 * best[0]:.2f} | {best[1] / best[0]:.1f}×"


def main():
    print(f"NumPy {np.__version__}, scikit-learn {sklearn.__version__}\n")
    print("| dim | k | n | clusters | EM, ms | speed-up | single, ms | speed-up |", end=" ")
    print("logpdf, ms | speed-up | EM, MB | scikit-learn, MB |")
    print("|---" * 12 + "|")
    rng = np.random.default_rng(0)
    for dim, size, n in SIZES:
        for layout, separation in SEPARATIONS.items():
            g = random_mixture(dim, size, separation, rng)
            x = g.sample(n, rng)
            call, reference_call = (
                partial(run_proxymix_iteration, g, Dataset(x)),
                partial(run_sklearn_iteration, g, x),
            )
            em = compare_times(call, reference_call)
            single = compare_times(
                partial(run_proxymix_iteration, g, Dataset(x).to_float32()), reference_call, 1e-3
            )
            density = compare_times(partial(g.logpdf, x), partial(to_sklearn(g).score_samples, x))
            memory = (
                f"{measure_peak_megabytes(call):.1f} | {measure_peak_megabytes(reference_call):.1f}"
            )
            print(f"| {dim} | {size} | {n:,} | {layout} | {em} | {single} | {density} | {memory} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
