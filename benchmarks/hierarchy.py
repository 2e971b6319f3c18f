"""Fit multilevel models with known evidence, and compare with NUTS and `evidence_from_draws`.

    python -m benchmarks.hierarchy kinds [--seeds 3]
    python -m benchmarks.hierarchy pymc [--groups 85 300]
    python -m benchmarks.hierarchy numpyro [--groups 85 300]

`kinds` fits each kind of model with and without gradients. The others fit varying intercepts
written in that library, with default settings. NUTS runs its library's default warm-up and draws in
four chains, one after another. Times are CPU seconds on one thread. Each method first runs once
untimed, which compiles the model.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import proxymix as pxm
from proxymix import models

from .problems.multilevel import COEFFICIENT_SD, MultilevelModel, simulate_model
from .runs import format_markdown

CHAIN_COUNT, DRAW_COUNT = 4, 1000
KINDS = {
    "intercepts, centred": partial(simulate_model, 85),
    "intercepts, non-centred": partial(simulate_model, 85, form="noncentred"),
    "intercepts, scale near zero": partial(simulate_model, 85, form="zero-mean", scale=0.02),
    "Poisson": partial(simulate_model, 40, "poisson"),
    "logistic": partial(simulate_model, 40, "logistic", "noncentred", scale=1.0),
    "slopes": partial(simulate_model, 30, second_term="slopes"),
    "crossed": partial(simulate_model, 30, form="noncentred", second_term="crossed"),
    "nested": partial(simulate_model, 40, second_term="nested"),
}

type DrawSampler = Callable[[int], dict[str, Any]]


def measure_kinds(seed_count: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each kind, with and without gradients."""
    for name, simulate in KINDS.items():
        problems = [simulate(seed=seed) for seed in range(seed_count)]
        for has_gradient in (True, False):
            results = []
            for seed, model in enumerate(problems):
                grad = model.grad if has_gradient else None
                target = pxm.Target.posterior(
                    model.log_likelihood, model.prior, grad=grad, vectorized=True
                )
                fit, cpu = _time_call(partial(pxm.fit, target, 1, rng=seed))
                error = abs(fit.evidence.log_z - model.log_z)
                is_right = error < 4 * fit.evidence.se + 0.01 and not fit.flagged
                results.append([is_right, error, fit.n_evals, fit.n_gradients, cpu])
            right, errors, evaluations, gradients, cpus = np.array(results).T
            yield {
                "model": name,
                "dim": target.dim,
                "right": f"{right.sum():.0f} of {seed_count}",
                "largest error": f"{errors.max():.3f}",
                "evaluations": f"{np.median(evaluations):,.0f}",
                "gradients": f"{np.median(gradients):,.0f}",
                "CPU, s": f"{np.median(cpus):.1f}",
            }


def make_pymc_model(problem: MultilevelModel) -> tuple[Any, DrawSampler]:
    """Return the target, and a function from a number of draws per chain to those of NUTS."""
    import pymc as pm

    groups, group_count = problem.design.indices, problem.design.shape[1]
    with pm.Model() as model:
        mean, slope = pm.Normal("mean", 0, COEFFICIENT_SD), pm.Normal("slope", 0, COEFFICIENT_SD)
        scale, noise = pm.HalfNormal("scale"), pm.HalfNormal("noise")
        if problem.form == "centred":
            effects = pm.Normal("effects", mean, scale, shape=group_count)
        else:
            effects = mean + scale * pm.Normal("effects", shape=group_count)
        predictors = effects[groups] + slope * problem.covariates[:, 1]
        pm.Normal("data", predictors, noise, observed=problem.data)
        step = pm.NUTS()

    def sample(count: int) -> dict[str, Any]:
        options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
        result = pm.sample(
            count, tune=count, chains=CHAIN_COUNT, cores=1, step=step, model=model, **options
        )
        return dict(result.posterior.data_vars)

    return models.from_pymc(model), sample


def make_numpyro_model(problem: MultilevelModel) -> tuple[Any, DrawSampler]:
    """Do the same in NumPyro."""
    import jax
    import numpyro
    from numpyro.distributions import HalfNormal, Normal
    from numpyro.infer import MCMC, NUTS

    groups, group_count = problem.design.indices, problem.design.shape[1]
    arrays = groups, problem.covariates[:, 1], problem.data

    def model(groups: Any, covariate: Any, data: Any) -> None:
        mean, slope = (
            numpyro.sample(name, Normal(0, COEFFICIENT_SD)) for name in ("mean", "slope")
        )
        scale, noise = (numpyro.sample(name, HalfNormal()) for name in ("scale", "noise"))
        with numpyro.plate("groups", group_count):
            if problem.form == "centred":
                effects = numpyro.sample("effects", Normal(mean, scale))
            else:
                effects = mean + scale * numpyro.sample("effects", Normal())
        predictors = effects[groups] + slope * covariate
        numpyro.sample("data", Normal(predictors, noise), obs=data)

    mcmc = MCMC(NUTS(model), num_warmup=DRAW_COUNT, num_samples=DRAW_COUNT, progress_bar=False)

    def sample_chain(key: Any) -> dict[str, Any]:
        mcmc.run(key, *map(jax.numpy.array, deepcopy(arrays)))
        return dict(mcmc.get_samples())

    sample_chains = jax.jit(lambda keys: jax.lax.map(sample_chain, keys))

    def sample(_: int) -> dict[str, Any]:  # The count is compiled into the chains.
        return dict(jax.device_get(sample_chains(jax.random.split(jax.random.key(0), CHAIN_COUNT))))

    return models.from_numpyro(partial(model, *arrays)), sample


def compare_with_nuts(library: str, group_counts: list[int]) -> Iterator[dict[str, Any]]:
    """Yield a row for each size and parametrisation."""
    make_model = make_pymc_model if library == "pymc" else make_numpyro_model
    for group_count in group_counts:
        for form in ("centred", "noncentred"):
            problem = simulate_model(group_count, form=form)
            target, sample = make_model(problem)
            pxm.fit(target, 1, tol=0.1, min_ess=100, rng=1)
            fit, fit_cpu = _time_call(partial(pxm.fit, target, rng=0))
            sample(10)
            draws, nuts_cpu = _time_call(partial(sample, DRAW_COUNT))
            bridge = partial(pxm.evidence_from_draws, target.unconstrain(draws), target, rng=0)
            evidence, bridge_cpu = _time_call(bridge)
            yield {
                "model": f"{library}, {group_count} groups, {form}",
                "fit: error": _format_error(fit.evidence, problem.log_z),
                "fit: CPU, s": f"{fit_cpu:.1f}",
                "NUTS and bridge: error": _format_error(evidence, problem.log_z),
                "NUTS and bridge: CPU, s": f"{nuts_cpu:.1f} + {bridge_cpu:.1f}",
                "warnings of the fit": len(fit.doubts),
            }


def _time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def _format_error(evidence: Any, log_z: float) -> str:
    return f"{evidence.log_z - log_z:+.3f} ± {evidence.se:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["kinds", "pymc", "numpyro"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--groups", type=int, nargs="+", default=[85, 300])
    options = parser.parse_args()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if options.table == "kinds":
            rows = list(measure_kinds(options.seeds))
        else:
            rows = list(compare_with_nuts(options.table, options.groups))
    print(format_markdown(pd.DataFrame(rows).set_index("model")))


if __name__ == "__main__":
    main()
