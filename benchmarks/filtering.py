"""The filter compared with a particle filter, and the size and power of the end-of-sample test.

    python -m benchmarks.filtering [speed] [tracking] [breaks]

Times are CPU seconds on one core. Those for one series are medians of alternating runs.
"""

import sys
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import proxymix as pxm
from proxymix.filtering import end_of_sample_test

N_SERIES, N_STEPS, N_PARTICLES = 100, 200, 10_000
PRIOR = pxm.GaussianMixture([1], [0], [10])
NOISE = pxm.GaussianMixture([0.9, 0.1], [0, 0], [1, 25])
STEP_SD = 0.5


def run_mixture_filter(y, noise=NOISE):
    model = pxm.Linear(1, STEP_SD**2), pxm.Linear(1, noise)
    return pxm.filter_series(PRIOR, y[..., None], *model, max_components=4).means[..., 0]


def run_kalman_filter(y):
    return run_mixture_filter(y, NOISE.cov())


def run_particle_filter(y, rng):
    """A bootstrap filter that resamples systematically, and when the ESS falls below half."""
    particles, weights = PRIOR.sample(N_PARTICLES, rng)[:, 0], np.ones(N_PARTICLES)
    means = np.empty(len(y))
    for t, observation in enumerate(y):
        particles += rng.normal(0, STEP_SD, N_PARTICLES)
        squares = (observation - particles) ** 2
        weights *= 0.9 * np.exp(-squares / 2) + 0.1 / 5 * np.exp(-squares / 50)
        weights /= weights.sum()
        means[t] = weights @ particles
        if weights @ weights > 2 / N_PARTICLES:
            ends = (N_PARTICLES * weights.cumsum() + rng.random()).astype(int)
            particles = np.repeat(particles, np.diff(ends, prepend=0))
            weights = np.ones(N_PARTICLES)
    return means


def measure_cpu_time(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def measure_speed():
    rng = np.random.default_rng(0)
    states = PRIOR.sample(N_SERIES, rng) + rng.normal(0, STEP_SD, (N_SERIES, N_STEPS)).cumsum(
        axis=1
    )
    y = states + NOISE.sample(states.size, rng).reshape(states.shape)
    filters = {
        "proxymix, 4 components": run_mixture_filter,
        f"NumPy, {N_PARTICLES:,} particles": partial(
            np.apply_along_axis, run_particle_filter, -1, rng=rng
        ),
        "proxymix, 1 component (Kalman)": run_kalman_filter,
    }
    single_times = np.median(
        [[measure_cpu_time(f, row)[1] for f in filters.values()] for row in y[:21]], axis=0
    )
    print(f"| Filter | RMSE | One series, ms | {N_SERIES} series, s |\n|---|---|---|---|")
    for (name, function), single_time in zip(filters.items(), single_times, strict=True):
        means, seconds = measure_cpu_time(function, y)
        error = np.sqrt(np.mean((means - states) ** 2))
        print(f"| {name} | {error:.4f} | {1e3 * single_time:.1f} | {seconds:.2f} |")


def measure_tracking(n_steps=1000):
    """Time one series whose state is a position and a velocity along each of 1 or 2 axes."""
    rng = np.random.default_rng(0)
    print(f"| State dimension | `max_components` | {n_steps:,} steps, s |\n|---|---|---|")
    for n_axes, max_components in (1, 2), (1, 4), (1, 8), (1, 16), (2, 4):
        dim, identity = 2 * n_axes, np.eye(n_axes)
        noise = pxm.GaussianMixture([0.9, 0.1], np.zeros((2, n_axes)), [identity, 25 * identity])
        velocities = rng.normal(0, STEP_SD, (n_steps, n_axes)).cumsum(axis=0)
        y = velocities.cumsum(axis=0) + noise.sample(n_steps, rng)
        prior = pxm.GaussianMixture([1], [np.zeros(dim)], [10 * np.eye(dim)])
        dynamics = pxm.Linear(np.eye(dim) + np.eye(dim, k=n_axes), STEP_SD**2)
        model = dynamics, pxm.Linear(np.eye(n_axes, dim), noise)
        _, seconds = measure_cpu_time(pxm.filter_series, prior, y, *model, max_components)
        print(f"| {dim} | {max_components} | {seconds:.2f} |")


def compute_p_values(y, methods):
    """Test `y` with and without a break in its last value, under an AR(1) fitted to the others."""
    slope, intercept = np.polyfit(y[:-2], y[1:-1], 1)
    variance = np.var(y[1:-1] - slope * y[:-2])
    prior = pxm.GaussianMixture([1], [y[:-1].mean()], [y[:-1].var()])
    both = np.array([y, [*y[:-1], y[-1] + 3]])[..., None]
    model = pxm.Linear(slope, variance, intercept), pxm.Linear(1, 0)
    return [
        end_of_sample_test(prior, both, *model, method=m, n_estimated=2).p_value for m in methods
    ]


def measure_break_test(n_series=2000, n_steps=100):
    methods = "f", "chi2", "andrews"
    y = np.random.default_rng(0).normal(size=(n_series, n_steps))
    y[:, 0] /= np.sqrt(1 - 0.6**2)
    for t in range(1, n_steps):
        y[:, t] += 0.6 * y[:, t - 1]
    rates = np.mean([np.less_equal(compute_p_values(row, methods), 0.05) for row in y], axis=0)
    print("| Method | Size | Power |\n|---|---|---|")
    for method, method_rates in zip(methods, rates, strict=True):
        cells = (f"{p:.3f} ± {np.sqrt(p * (1 - p) / n_series):.3f}" for p in method_rates)
        print(f"| {method} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parts = {"speed": measure_speed, "tracking": measure_tracking, "breaks": measure_break_test}
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
            print()
