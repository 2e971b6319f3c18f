"""The coverage of pooled intervals, and the speed of imputation compared with scikit-learn's.

    python -m benchmarks.imputation [coverage] [skewed] [speed] [--sets N]

Times are CPU seconds on one core. Every data set has its own seed, so a shorter run repeats the
start of a longer one.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import expit, ndtr, ndtri
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

import proxymix as pxm
from proxymix.imputation import Censored, NotAtRandom, pool


def make_two_clusters(means, correlations):
    return pxm.GaussianMixture([0.5, 0.5], means, [[[1, r], [r, 1]] for r in correlations])


SEPARATED = make_two_clusters([[1.5, 2], [-1.5, -1.5]], [-0.3, 0.6])
OVERLAPPING = make_two_clusters([[0, 0], [1.5, 0.5]], [0.6, 0.6])


def mask_last_column(table, is_missing):
    """Return `table` with NaN in its last column where `is_missing`."""
    return np.c_[table[:, :-1], np.where(is_missing, np.nan, table[:, -1])]


def simulate_at_random(rng):
    table = SEPARATED.sample(500, rng)
    return mask_last_column(table, rng.random(500) < expit(0.4 + 0.6 * table[:, 0]))


def simulate_not_at_random(rng):
    table = OVERLAPPING.sample(300, rng)
    return mask_last_column(table, rng.random(300) < expit(-0.5 + 0.7 * table[:, 1]))


def simulate_censored(rng):
    x = rng.normal(size=300)
    y = -np.sqrt(2) * ndtri(0.3) + x + rng.normal(size=300)
    return mask_last_column(np.c_[x, y], y < 0)


def simulate_few_rows(rng):
    """Seven predictors and an outcome, of which 40% is missing, on 60 rows."""
    x = rng.normal(size=(60, 7))
    return mask_last_column(np.c_[x, x[:, 0] + rng.normal(size=60)], rng.random(60) < 0.4)


def simulate_zero_inflated(rng):
    """An outcome that is exactly zero in half of the rows, more often where x is small."""
    x = rng.normal(size=300)
    y = np.where(rng.random(300) < expit(x), 3 + rng.normal(size=300), 0.0)
    return mask_last_column(np.c_[x, y], rng.random(300) < expit(x - 0.5))


def simulate_binary(rng):
    """An outcome of zeros and ones, with mean 0.2."""
    x = rng.normal(size=300)
    y = x + rng.normal(size=300) > np.sqrt(2) * ndtri(0.8)
    return mask_last_column(np.c_[x, y], rng.random(300) < expit(0.5 * x - 0.5))


def simulate_copula(distribution, rng, n=300):
    """A normal column, and one of `distribution` whose normal scores correlate with it by 0.6."""
    x = rng.normal(size=n)
    return np.c_[x, distribution.ppf(ndtr(0.6 * x + 0.8 * rng.normal(size=n)))]


def simulate_skewed(distribution, mechanism, rng):
    table = simulate_copula(distribution, rng)
    x, y = table.T
    if isinstance(mechanism, Censored):
        return mask_last_column(table, y > mechanism.above)
    log_odds = mechanism.slope * (y - distribution.mean()) - 0.8 if mechanism else x - 0.5
    return mask_last_column(table, rng.random(len(table)) < expit(log_odds))


def simulate_random_patterns(n, dim, rng):
    """Two clusters with correlated columns, and a tenth of all the values missing."""
    table = rng.normal(size=(n, dim)) @ rng.normal(size=(dim, dim))
    table += 3 * rng.normal(size=dim) * (rng.random((n, 1)) < 0.4)
    return np.where(rng.random((n, dim)) < 0.1, np.nan, table)


def pool_slope(tables):
    """The first column's coefficient in the least-squares fit of the last on all the others."""
    centred = tables - tables.mean(axis=1, keepdims=True)
    inverse, df = np.linalg.inv(centred.mT @ centred), tables.shape[1] - tables.shape[2]
    slopes = -inverse[:, 0, -1] / inverse[:, -1, -1]
    return pool(slopes, (inverse[:, 0, 0] / inverse[:, -1, -1] - slopes**2) / df, df=df)


def pool_mean(tables):
    y, n = tables[..., -1], tables.shape[1]
    return pool(y.mean(axis=1), y.var(axis=1, ddof=1) / n, df=n - 1)


@dataclass(frozen=True)
class Setting:
    simulate: Callable
    estimate: Callable
    true_value: float
    m: int
    mechanism: Censored | NotAtRandom | None = None


SETTINGS = {
    "At random": Setting(
        simulate_at_random, pool_slope, SEPARATED.cov()[0, 1] / SEPARATED.cov()[0, 0], 20
    ),
    "Not at random": Setting(simulate_not_at_random, pool_mean, 0.25, 10, NotAtRandom(1, 0.7)),
    "Censored": Setting(simulate_censored, pool_slope, 1.0, 10, Censored(1, below=0)),
    "Zero-inflated": Setting(simulate_zero_inflated, pool_mean, 1.5, 10),
    "Binary": Setting(simulate_binary, pool_mean, 0.2, 10),
    "Few rows": Setting(simulate_few_rows, pool_slope, 1.0, 20),
}


def make_skewed_setting(distribution, mechanism=None):
    simulate = partial(simulate_skewed, distribution, mechanism)
    return Setting(simulate, pool_mean, distribution.mean(), 20, mechanism)


def make_censored_setting(distribution):
    return make_skewed_setting(distribution, Censored(1, above=distribution.ppf(0.8)))


SKEWED_SETTINGS = {
    "Log-normal, censored": make_censored_setting(stats.lognorm(1)),
    "Gamma, censored": make_censored_setting(stats.gamma(2)),
    "Weibull, censored": make_censored_setting(stats.weibull_min(1.5, scale=5)),
    "Log-normal, at random": make_skewed_setting(stats.lognorm(1)),
    "Log-normal, not at random": make_skewed_setting(stats.lognorm(1), NotAtRandom(1, 0.3)),
    "Counts, at random": make_skewed_setting(stats.nbinom(2, 0.3)),
}


def run_trial(setting, seed):
    rng = np.random.default_rng(seed)
    result = pxm.impute(setting.simulate(rng), setting.m, mechanism=setting.mechanism, rng=rng)
    pooled = setting.estimate(np.array(result.completions))
    covered = pooled.low <= setting.true_value <= pooled.high
    return pooled.estimate - setting.true_value, covered, bool(result.doubts)


def measure_coverage(n_datasets, settings):
    print("| Setting | Bias | RMSE | Coverage | Warned | ms per set |\n|---|---|---|---|---|---|")
    for name, setting in settings.items():
        start = time.process_time()
        errors, covered, warned = np.array(
            [run_trial(setting, seed) for seed in range(n_datasets)]
        ).T
        seconds, rmse = (time.process_time() - start) / n_datasets, np.sqrt(np.mean(errors**2))
        rmse_error = np.std(errors**2) / (2 * rmse * np.sqrt(n_datasets))
        print(
            f"| {name} | {errors.mean():+.4f} | {rmse:.4f} ± {rmse_error:.4f} "
            f"| {covered.mean():.3f} ± {covered.std() / np.sqrt(n_datasets):.3f} "
            f"| {warned.sum():.0f} | {1e3 * seconds:.0f} |",
            flush=True,
        )


def measure_cpu_time(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def run_iterative_imputer(table, seed):
    """One completion. Skipping complete columns halves its time on the smallest table."""
    imputer = IterativeImputer(sample_posterior=True, skip_complete=True, random_state=seed)
    return imputer.fit_transform(table)


def measure_speed(m=20):
    """IterativeImputer refits for each completion, so its time is m times the median of three."""
    rng = np.random.default_rng(0)
    shapes = [(100, 4), (600, 20), (3000, 8), (50_000, 5)]
    pxm.impute(simulate_at_random(rng))  # Loads what is imported on first use.
    print("| Rows × columns | proxymix, s | IterativeImputer, s | Ratio |\n|---|---|---|---|")
    for table in [
        simulate_at_random(rng),
        *(simulate_random_patterns(n, dim, rng) for n, dim in shapes),
    ]:
        proxymix_time = measure_cpu_time(lambda table: pxm.impute(table, m, rng=0), table)
        baseline_time = m * np.median(
            [measure_cpu_time(run_iterative_imputer, table, seed) for seed in range(3)]
        )
        shape = f"{len(table):,} × {table.shape[1]}"
        ratio = baseline_time / proxymix_time
        print(f"| {shape} | {proxymix_time:.2f} | {baseline_time:.2f} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["coverage", "skewed", "speed"])
    parser.add_argument("--sets", type=int, default=2000)
    options = parser.parse_args()
    parts = {
        "coverage": lambda: measure_coverage(options.sets, SETTINGS),
        "skewed": lambda: measure_coverage(options.sets, SKEWED_SETTINGS),
        "speed": measure_speed,
    }
    warnings.simplefilter("ignore", pxm.FitWarning)  # They are counted.
    with threadpool_limits(1):
        for part in options.parts:
            parts[part]()
            print()
