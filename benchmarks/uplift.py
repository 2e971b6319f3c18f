"""Conditional and average treatment effects, compared with a causal forest and a T-learner.

    python -m benchmarks.uplift [process ...] [--sets N] [--no-forest]

Each process gives a data frame and every row's true effect. Errors are over the fitted rows, and
intervals are at 95%. Baselines run on the first few data sets only. Times are CPU seconds on one
core, to fit and then to give all the estimates and intervals.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from proxymix.causal import fit_uplift

BASELINE_DATASET_COUNT = 4


def make_study(x, treated, y):
    return pd.DataFrame({"y": y, "t": treated} | {f"x{j + 1}": c for j, c in enumerate(x.T)})


def simulate_quadratic(rng, n=1000):
    """The set-up of the R package's article."""
    x = rng.normal(size=(n, 2))
    t, effect = rng.random(n) < expit(-0.5 + 0.5 * x[:, 0]), 1 + x[:, 0]
    return make_study(x, t, x[:, 0] + 0.5 * x[:, 1] ** 2 + effect * t + rng.normal(size=n)), effect


def simulate_step(rng, n=2000):
    """A steep effect; bounded, skewed, binary and unused covariates; heteroscedastic t noise."""
    x = np.c_[rng.random((n, 2)), rng.lognormal(0, 0.5, n), rng.random(n) < 0.4, rng.normal(size=n)]
    t = rng.random(n) < expit(-1 + 1.5 * x[:, 0] + 0.6 * x[:, 3])
    effect = 2 * expit(10 * (x[:, 0] - 0.5)) * (0.5 + x[:, 1]) - 0.5 * x[:, 3]
    noise = 0.77 * (0.5 + x[:, 1]) * rng.standard_t(5, n)
    return make_study(
        x, t, np.sin(4 * x[:, 0]) + np.log(x[:, 2]) + x[:, 3] + effect * t + noise
    ), effect


def simulate_conversion(rng, n=4000):
    """A randomised trial with a binary outcome, and three discrete covariates among five."""
    x = np.c_[rng.normal(size=(n, 2)), rng.random((n, 2)) < 0.3, rng.poisson(2, n)]
    t, base = rng.random(n) < 0.5, -1 + x[:, 0] + 0.5 * x[:, 2] - 0.2 * x[:, 4]
    control, treated = expit(base), expit(base + 0.3 + 0.6 * x[:, 1] + 0.5 * x[:, 3])
    return make_study(
        x, t, 1.0 * (rng.random(n) < np.where(t, treated, control))
    ), treated - control


def simulate_wide(rng, n=2000):
    """Fifteen covariates, of which three matter."""
    x = rng.normal(size=(n, 15))
    t, effect = rng.random(n) < expit(0.5 * (x[:, 0] - x[:, 2])), 1 + np.abs(x[:, 0])
    base = x[:, 0] + x[:, 2] + 0.5 * x[:, 1] ** 2
    return make_study(x, t, base + effect * t + rng.normal(size=n)), effect


def simulate_skewed(rng, n=2000):
    """Everything is linear in the log of a covariate whose values span four powers of ten."""
    logs = rng.normal(0, 1.5, n)
    x, t = np.c_[np.exp(logs), rng.normal(size=n)], rng.random(n) < expit(0.4 * logs)
    return make_study(x, t, logs + 0.5 * logs * t + rng.normal(size=n)), 0.5 * logs


def simulate_hidden_class(rng, n=2000):
    """A latent class that affects treatment and outcome, with overlapping covariate clusters."""
    high = rng.random(n) < 0.5
    x = rng.normal(size=(n, 2)) + np.outer(high, [2.5, 1])
    t = rng.random(n) < np.where(high, 0.75, 0.25)
    y = 4 * high + 0.5 * x[:, 0] + (1 + high) * t + rng.normal(size=n)
    return make_study(x, t, y), 1 + expit(x @ [2.5, 1] - 3.625)


def run_proxymix(data, seed, assume="ignorability"):
    model = fit_uplift(data, "y", "t", assume=assume, rng=seed)
    effect, average = model.effect(data), model.average_effect()
    return effect.value, effect.se, average.value, average.se


def run_proxymix_latent(data, seed):
    return run_proxymix(data, seed, "latent_confounder")


def run_causal_forest(data, seed):
    """econml's, with its defaults, and its doubly robust average."""
    from econml.dml import CausalForestDML

    x = data.filter(like="x").to_numpy()
    model = CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=seed)
    effect = model.fit(data["y"], data["t"].astype(int), X=x).effect_inference(x)
    return effect.point_estimate, effect.stderr, model.ate_.item(), model.ate_stderr_.item()


def run_t_learner(data, seed):
    """A random forest for each arm. It has no intervals."""
    from sklearn.ensemble import RandomForestRegressor

    x, forest = data.filter(like="x"), RandomForestRegressor(min_samples_leaf=10, random_state=seed)
    control, treated = (
        forest.fit(x[arm], data["y"][arm]).predict(x) for arm in (~data["t"], data["t"])
    )
    return treated - control, np.nan, np.mean(treated - control), np.nan


def compute_coverage(errors, se):
    return np.mean(np.heaviside(1.96 * se - np.abs(errors), 1))


def get_name(function):
    return function.__name__.partition("_")[2]


def print_result(process, method, n_datasets):
    true_average, scores = process(np.random.default_rng(0), 500_000)[1].mean(), []
    for seed in range(1000, 1000 + n_datasets):
        data, effects = process(np.random.default_rng(seed))
        start = time.process_time()
        value, se, average, average_se = method(data, seed + 10**6)
        seconds, errors, error = (
            time.process_time() - start,
            value - effects,
            average - true_average,
        )
        unit_scores = np.mean(errors**2), compute_coverage(errors, se)
        scores.append([*unit_scores, error**2, compute_coverage(error, average_se), seconds])
    mse, coverage, average_mse, average_coverage, _ = np.mean(scores, axis=0)
    seconds = np.median(scores, axis=0)[-1]
    print(
        f"| {get_name(process)} | {get_name(method)} | {n_datasets} | {mse**0.5:.3f} "
        f"| {coverage:.3f} | {average_mse**0.5:.3f} | {average_coverage:.3f} | {seconds:.2f} |",
        flush=True,
    )


DATASET_COUNTS = {
    simulate_quadratic: 200,
    simulate_step: 30,
    simulate_conversion: 30,
    simulate_hidden_class: 20,
    simulate_wide: 15,
    simulate_skewed: 15,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("processes", nargs="*")
    parser.add_argument("--sets", type=int, help="data sets of each process")
    parser.add_argument("--no-forest", action="store_true", help="omit econml's causal forest")
    options = parser.parse_args()
    baselines = [run_t_learner] if options.no_forest else [run_causal_forest, run_t_learner]
    print("| Process | Method | Sets | Unit RMSE | Coverage | ATE RMSE | Coverage | CPU, s |")
    for process, n_datasets in DATASET_COUNTS.items():
        if get_name(process) in options.processes or not options.processes:
            method = run_proxymix_latent if process is simulate_hidden_class else run_proxymix
            print_result(process, method, options.sets or n_datasets)
            for baseline in baselines:
                print_result(process, baseline, BASELINE_DATASET_COUNT)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)  # From econml's use of scikit-learn.
    with threadpool_limits(1):
        main()
