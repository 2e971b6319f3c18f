"""Fits to characteristic functions with known CDFs, and quantiles compared with SciPy's.

The true distance is along the first axis. Each figure is the worst over the seeds, but CPU time is
the median.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import proxymix as pxm
from proxymix.characteristic import fit_elliptical

from . import runs

LEVELS = (np.arange(4000) + 0.5) / 4000


def gamma_plus_uniform_cf(t):
    return (1 - 1j * t) ** -3 * np.sin(t) / t


def gamma_plus_uniform_cdf(x):
    def integrate_gamma_cdf(y):
        return y * stats.gamma.cdf(y, 3) - 3 * stats.gamma.cdf(y, 4)

    return (integrate_gamma_cdf(x + 1) - integrate_gamma_cdf(x - 1)) / 2


def compound_poisson_cdf(x):
    claims = np.arange(1, 80)
    return np.exp(-20) + stats.gamma.cdf(x[:, None], 2 * claims) @ stats.poisson.pmf(claims, 20)


def independent_gamma_cf(t):
    return ((1 - 1j * t) ** -6).prod(axis=1)


def cauchy_cf(t):
    return np.exp(-np.linalg.norm(t, axis=1))


DISTRIBUTIONS = {  # φ, its dimension, the first coordinate's CDF, the fitter, the component count
    "Gamma(3) + uniform": (gamma_plus_uniform_cf, 1, gamma_plus_uniform_cdf, pxm.fit, None),
    "The same, 4 components": (gamma_plus_uniform_cf, 1, gamma_plus_uniform_cdf, pxm.fit, 4),
    "Compound Poisson": (
        lambda t: np.exp(20 * (1 - 1j * t) ** -2 - 20),
        1,
        compound_poisson_cdf,
        pxm.fit,
        None,
    ),
    "Exponential": (lambda t: 1 / (1 - 1j * t), 1, stats.expon.cdf, pxm.fit, None),
    "Lévy": (lambda t: np.exp(-np.sqrt(-2j * t)), 1, stats.levy.cdf, pxm.fit, None),
    "Cauchy, 10-D, elliptical": (cauchy_cf, 10, stats.cauchy.cdf, fit_elliptical, None),
    "Gamma(6)s, 2-D": (independent_gamma_cf, 2, stats.gamma(6).cdf, pxm.fit, None),
    "Gamma(6)s, 4-D": (independent_gamma_cf, 4, stats.gamma(6).cdf, pxm.fit, None),
}


def compute_kolmogorov_distance(g, cdf):
    """Return the largest CDF error at 4,000 quantiles of `g`, refined around the worst one."""
    x = g.quantile(LEVELS)
    for _ in range(3):
        errors = np.abs(cdf(x) - g.cdf(x))
        worst = errors.argmax()
        x = np.linspace(x[max(worst - 1, 0)], x[min(worst + 1, len(x) - 1)], 101)
    return errors.max()


def measure_cpu_time(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def measure_fit(phi, dim, cdf, fitter, n_components, seed):
    fit, cpu = measure_cpu_time(
        fitter, pxm.CharacteristicFunction(phi, dim), n_components, rng=seed
    )
    return {
        "components": fit.mixture.n_components,
        "true distance": compute_kolmogorov_distance(fit.mixture.marginal(0), cdf),
        "upper bound": fit.distance.upper,
        "flagged": not fit.converged,
        "CPU, s": cpu,
    }


def measure_stable_quantiles(seeds):
    """100 quantiles of exp(−|t|^1.5), fit included. The last, at 0.999, is 34.321."""
    levels = np.linspace(0.51, 0.999, 100)
    source = pxm.CharacteristicFunction(lambda t: np.exp(-(np.abs(t) ** 1.5)), 1)
    tools = {
        "pxm.fit": lambda seed: pxm.fit(source, rng=seed).mixture.quantile(levels),
        "fit_elliptical": lambda seed: fit_elliptical(source, rng=seed).mixture.quantile(levels),
    }
    outcomes = {
        name: [measure_cpu_time(tool, seed) for seed in seeds] for name, tool in tools.items()
    }
    outcomes["scipy.stats.levy_stable"] = [measure_cpu_time(stats.levy_stable.ppf, levels, 1.5, 0)]
    rows = {
        name: {
            "error at 0.999": f"{max(abs(q[-1] / 34.321 - 1) for q, _ in each):.2%}",
            "CPU, s": f"{np.median([cpu for _, cpu in each]):.2f}",
        }
        for name, each in outcomes.items()
    }
    return pd.DataFrame(rows).T.rename_axis("tool")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=3, help="seeds for each distribution")
    seeds = range(parser.parse_args().n)
    warnings.simplefilter("ignore", pxm.FitWarning)
    rows = [
        {"distribution": name} | measure_fit(*problem, seed)
        for name, problem in DISTRIBUTIONS.items()
        for seed in seeds
    ]
    aggregations = dict.fromkeys(["components", "true distance", "upper bound"], "max")
    table = pd.DataFrame(rows).groupby("distribution", sort=False)
    results = table.agg(aggregations | {"flagged": "sum", "CPU, s": "median"})
    print(runs.format_markdown(results.round(5).round({"CPU, s": 2})))
    print(runs.format_markdown(measure_stable_quantiles(seeds)))


if __name__ == "__main__":
    main()
