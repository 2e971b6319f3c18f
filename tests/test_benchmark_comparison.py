"""The measurement and scoring behind the comparison with other samplers."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

from benchmarks import evidence, problems, runs, samplers
from benchmarks.problems import hierarchies

DEFAULT_RUN = {
    "tool": "proxymix",
    "problem": "bod",
    "status": "sure",
    "evaluations": 1000,
    "cpu": 1.0,
    "error": 0.01,
    "se": 0.01,
    "truth_se": 0.0,
    "ess": 2000,
}


def make_results(*rows):
    return evidence.classify_runs(runs.score_runs(pd.DataFrame([DEFAULT_RUN | r for r in rows])))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"error": -0.09, "se": 0.001}, "right"),
        ({"error": 0.7, "se": 0.2}, "right"),
        ({"error": -0.11}, "wrong"),
        ({"error": np.nan}, "wrong"),
        ({"error": 5.0, "status": "flagged"}, "flagged"),
        ({"error": np.nan, "status": "stopped"}, "unfinished"),
        ({"error": np.nan, "status": "crashed"}, "unfinished"),
    ],
)
def test_run_is_classified(row, expected):
    assert make_results(row)["outcome"].item() == expected


def test_cost_of_proxymix_is_only_scaled_up_and_only_right_runs_count():
    peer = {"evaluations": 20_000, "cpu": 100.0}
    results = make_results(
        {},
        peer | {"tool": "larger-ess", "ess": 10_000},
        peer | {"tool": "smaller-error", "se": 0.005},
        peer | {"tool": "worse", "se": 0.1, "ess": 200},
        peer | {"tool": "wrong", "error": 1.0},
        peer | {"tool": "worse", "problem": "unmatched"},
    )
    ratios = evidence.compute_cost_ratios(results)
    assert_allclose(ratios[["evaluations", "cpu"]], [[4, 20], [5, 25], [20, 100]])


@pytest.mark.parametrize("name", ["eight_schools", "chirp4", "centred10"])
def test_prior_transform_of_peers_matches_scipy(name):
    problem = evidence.BUILDERS[name]()
    u = np.random.default_rng(0).random((20, problem.dim))
    expected = np.column_stack([p.ppf(c) for p, c in zip(problem.prior, u.T, strict=True)])
    assert_allclose(samplers.make_prior_transform(problem)(u), expected, atol=1e-9)


def test_cpu_limit_stops_sampler_that_catches_exceptions():
    def run_forever(problem, seed):
        while True:
            try:
                problem.log_likelihood(np.zeros((100, 2)))
            except Exception:
                continue

    run = runs.measure_run("proxymix", "", problems.get_problem("banana2"), 0, 0.02, run_forever)
    assert run.status == "stopped"


def test_recorded_run_is_not_repeated(tmp_path):
    options = argparse.Namespace(results=tmp_path / "runs.csv", again=False, cpu_limit=60)
    record = partial(runs.record_run, options, "proxymix-budget", "banana2", seed=0, max_evals=200)
    record(build=evidence.BUILDERS["banana2"])
    record(build=None)
    (run,) = runs.read_runs(options.results).itertuples()
    assert 0 < run.evaluations <= 200
    assert abs(run.error) < 0.5


@pytest.mark.parametrize(
    ("make_problem", "scale_indices", "node_count"),
    [
        (hierarchies.make_centred_hierarchy, [1], 200),
        (hierarchies.make_noncentred_hierarchy, [1, 2], 60),
    ],
)
def test_hierarchy_reference_matches_laplace_integral(make_problem, scale_indices, node_count):
    """Given the scales, the log-posterior is quadratic, so the Laplace integral is exact."""
    problem = make_problem(0)
    others = np.delete(np.arange(problem.dim), scale_indices)
    means, sds = np.transpose([(problem.prior[i].mean(), problem.prior[i].std()) for i in others])
    is_normal = np.array([problem.prior[i].dist.name == "norm" for i in others])
    log_prior_peak = sum(problem.prior[i].logpdf(m) for i, m in zip(others, means, strict=True))
    steps = np.vstack([np.zeros(len(others)), np.eye(len(others))])

    def integrate_others(scales):
        x = np.empty((len(steps) ** 2, problem.dim))
        x[:, scale_indices], x[:, others] = scales, (steps + steps[:, None]).reshape(len(x), -1)
        f = problem.log_likelihood(x).reshape(len(steps), -1)
        curvature = f[1:, :1] + f[:1, 1:] - f[1:, 1:] - f[0, 0]
        gradient = f[0, 1:] - f[0, 0] + np.diag(curvature) / 2
        precision = curvature + np.diag(is_normal / sds**2)
        log_volume = -np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
        return f[0, 0] + gradient @ np.linalg.solve(precision, gradient) / 2 + log_volume

    u = (np.arange(node_count) + 0.5) / node_count
    grid = np.meshgrid(*[problem.prior[i].ppf(u) for i in scale_indices])
    values = [integrate_others(scales) for scales in np.reshape(grid, (len(grid), -1)).T]
    expected = log_prior_peak + special.logsumexp(values) - np.log(len(values))
    assert problem.log_z == pytest.approx(expected, abs=0.002)
