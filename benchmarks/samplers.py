"""proxymix and its peers behind one signature, with the settings that are compared.

Peers get a vectorised likelihood and the periodic coordinates wherever they accept them.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
from scipy import special

import proxymix as pxm

from .problems import Problem
from .problems.problem import Array, Function

STANDARD_QUANTILES: dict[str, Function] = {
    "uniform": lambda u: u,
    "norm": special.ndtri,
    "halfnorm": lambda u: np.sqrt(2) * special.erfinv(u),
    "rayleigh": lambda u: np.sqrt(-2 * np.log1p(-u)),
    "halfcauchy": lambda u: np.tan(np.pi / 2 * u),
}


@dataclass(frozen=True)
class Estimate:
    log_z: float
    se: float
    ess: float
    is_trusted: bool = True  # the tool converged and gave no warning


type Sampler = Callable[..., Estimate]  # (problem, seed, **options)


def make_target(problem: Problem) -> pxm.Target:
    return pxm.Target.posterior(
        problem.log_likelihood, problem.prior, periodic=problem.periodic or None, vectorized=True
    )


def summarize_fit(fit: pxm.TargetFit) -> Estimate:
    is_trusted = fit.converged and not fit.flagged
    return Estimate(
        fit.evidence.log_z, fit.evidence.se, _compute_ess(fit.draws.weights), is_trusted
    )


def run_proxymix(problem: Problem, seed: int, **options: Any) -> Estimate:
    return summarize_fit(pxm.fit(make_target(problem), rng=seed, progress=False, **options))


def run_nautilus(
    problem: Problem, seed: int, run_options: dict[str, Any] | None = None, **options: Any
) -> Estimate:
    """nautilus returns no error of log Z; its manual gives ESS^−½."""
    import nautilus

    sampler = nautilus.Sampler(
        make_prior_transform(problem),
        problem.log_likelihood,
        n_dim=problem.dim,
        periodic=np.array(problem.periodic) if problem.periodic else None,
        vectorized=True,
        seed=seed,
        **options,
    )
    is_finished = sampler.run(**run_options or {})
    return Estimate(sampler.log_z, sampler.n_eff**-0.5, sampler.n_eff, is_finished)


def run_dynesty(problem: Problem, seed: int, **options: Any) -> Estimate:
    """Run the static sampler, which spends its points on log Z rather than on the posterior."""
    import dynesty

    sampler = dynesty.NestedSampler(
        lambda x: problem.log_likelihood(x[None])[0],
        make_prior_transform(problem),
        problem.dim,
        periodic=list(problem.periodic) or None,
        rstate=np.random.default_rng(seed),
        **options,
    )
    sampler.run_nested(print_progress=False)
    results = sampler.results
    return Estimate(
        results.logz[-1], results.logzerr[-1], _compute_ess(results.importance_weights())
    )


def run_pocomc(problem: Problem, seed: int, **options: Any) -> Estimate:
    """Without its flow, pocoMC returns no error of log Z, so ESS^−½ is used instead."""
    import pocomc

    sampler = pocomc.Sampler(
        pocomc.Prior(list(problem.prior)),
        problem.log_likelihood,
        periodic=list(problem.periodic) or None,
        vectorize=True,
        random_state=seed,
        **options,
    )
    sampler.run(progress=False)
    log_z, se = sampler.evidence()
    ess = _compute_ess(sampler.posterior(trim_importance_weights=False)[1])
    return Estimate(log_z, se or ess**-0.5, ess)


def run_pyvbmc(problem: Problem, seed: int) -> Estimate:
    """Return the ELBO, from a start at the prior's median.

    The plausible bounds are the prior's 16th and 84th percentiles, as the manual advises.
    """
    import pyvbmc

    quantiles = np.array([p.ppf([0.5, 0, 1, 0.16, 0.84]) for p in problem.prior]).T
    _, result = pyvbmc.VBMC(
        lambda x: problem.log_likelihood(np.atleast_2d(x))[0],
        *quantiles,
        prior=list(problem.prior),
        options={"display": "off", "show_tips": False},
        seed=seed,
    ).optimize()
    return Estimate(result["elbo"], result["elbo_sd"], np.nan, result["success_flag"])


def get_library(tool: str) -> str:
    """Return the name of the module that a tool needs, which starts the tool's name."""
    return tool.partition("-")[0]


def import_tool(tool: str) -> str:
    """Import all that a tool needs, so that no run is timed with it, and return its version."""
    library = get_library(tool)
    if library == "pocomc":
        importlib.import_module("torch._dynamo")  # torch's optimisers load it on first use
    module = importlib.import_module(library)
    return metadata.version(library) if library == "pyvbmc" else str(module.__version__)


def _compute_ess(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def make_prior_transform(problem: Problem) -> Function:
    """Return the prior's quantile function in NumPy, without the overhead of scipy.stats."""
    families = np.array([p.dist.name for p in problem.prior])
    groups = [(STANDARD_QUANTILES[f], np.flatnonzero(families == f)) for f in set(families)]
    scale = np.array([(p.ppf(0.75) - p.median()) for p in problem.prior])
    scale /= [p.dist.ppf(0.75) - p.dist.median() for p in problem.prior]
    shift = np.array([p.median() for p in problem.prior])
    shift -= scale * [p.dist.median() for p in problem.prior]

    def transform(u: Array) -> Array:
        standard = np.empty_like(u)
        for quantile, columns in groups:
            standard[..., columns] = quantile(u[..., columns])
        return np.asarray(shift + scale * standard)

    return transform


TOOLS: dict[str, Sampler] = {
    "proxymix": run_proxymix,
    # The same evidence, bit for bit, without the time to fit a larger mixture.
    "proxymix-evidence": partial(run_proxymix, n_components=1),
    "proxymix-budget": run_proxymix,  # called with `max_evals`
    "nautilus": run_nautilus,
    # Its manual advises discarding the exploration for an unbiased log Z, and fewer networks on
    # few cores. `n_live` is half the default, and `n_eff` is proxymix's default `min_ess`.
    "nautilus-tuned": partial(
        run_nautilus,
        n_live=1000,
        n_networks=1,
        run_options={"discard_exploration": True, "n_eff": 2000},
    ),
    "dynesty": run_dynesty,
    # Its manual advises one ellipsoid for a simple mode. For several modes or a curved posterior,
    # it advises more live points, and slice sampling.
    "dynesty-single": partial(run_dynesty, bound="single", sample="unif"),
    "dynesty-rslice": partial(run_dynesty, nlive=1000, sample="rslice"),
    "pocomc": run_pocomc,
    # Its manual says that one mode with no strong curvature needs no flow.
    "pocomc-noflow": partial(run_pocomc, precondition=False),
    "pyvbmc": run_pyvbmc,
}
