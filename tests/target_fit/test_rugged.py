"""Fits of a period search, whose posterior has too many maxima for local searches."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm
from tests.helpers.pool_targets import assert_identical_fits
from tests.helpers.posteriors import assert_log_z_close

TIMES = np.random.default_rng(0).uniform(0, 40, 24)
DATA = 1.5 * np.sin(2.3 * TIMES + 1)
PRIOR = [stats.uniform(0.5, 5.5), stats.norm(0, 2), stats.norm(0, 2)]
OPTIONS = {"n_components": 1, "rng": 0}
SMALL_BUDGETS = [4000, 8000]  # they end the local searches, and the population's passes


def log_likelihood(x):
    """The parameters are an angular frequency, and the amplitudes of its sine and cosine."""
    model = x[:, 1:2] * np.sin(x[:, :1] * TIMES) + x[:, 2:] * np.cos(x[:, :1] * TIMES)
    return -0.5 * ((DATA - model) ** 2).sum(axis=1)


class PointCounter:
    """Counts the evaluated points, and interrupts the batch that would exceed `limit`."""

    def __init__(self, limit):
        self.count, self.limit = 0, limit

    def __call__(self, x):
        if self.count + len(x) > self.limit:
            raise KeyboardInterrupt
        self.count += len(x)


def make_target(on_call=lambda x: None):
    def log_observed_likelihood(x):
        on_call(x)
        return log_likelihood(x)

    return pxm.Target.posterior(log_observed_likelihood, PRIOR, vectorized=True)


@pytest.fixture(scope="module")
def log_z():
    """Integrate the amplitudes in closed form, and the frequency by the midpoint rule."""
    angles = np.outer(PRIOR[0].ppf((np.arange(5000) + 0.5) / 5000), TIMES)
    basis = 2 * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    precisions, projections = np.eye(2) + basis @ basis.mT, basis @ DATA
    gains = np.vecdot(projections, np.linalg.solve(precisions, projections[..., None])[..., 0])
    log_marginals = (gains - DATA @ DATA - np.linalg.slogdet(precisions)[1]) / 2
    return special.logsumexp(log_marginals, b=1 / 5000)


@pytest.fixture(scope="module")
def complete():
    return pxm.fit(make_target(), **OPTIONS)


@pytest.fixture(scope="module", params=SMALL_BUDGETS)
def truncated(request):
    with pytest.warns(pxm.FitWarning):
        return pxm.fit(make_target(), max_evals=request.param, **OPTIONS)


def test_default_fit_finds_frequency_and_evidence(complete, log_z):
    assert_log_z_close(complete, log_z, n_errors=4)
    assert complete.draws.mean()[0] == pytest.approx(2.3, abs=0.01)


def test_unfinished_search_is_flagged_with_wide_error(truncated):
    assert truncated.n_evals <= truncated.settings.max_evals
    assert truncated.flagged
    assert truncated.evidence.flagged
    assert not truncated.converged
    assert truncated.evidence.se > np.log(2)  # the effect of one missed mode of equal mass


def test_unfinished_search_is_advised_to_continue(truncated):
    advice = " ".join(truncated.doubts)
    assert "local maxima" in advice
    assert "refine(max_evals" in advice
    assert "non-centred" not in advice
    assert "Use the draws" not in advice


def test_refine_completes_unfinished_search(truncated, log_z):
    assert_log_z_close(truncated.refine(), log_z, n_errors=4)


def test_pool_gives_identical_fit(complete):
    with ThreadPoolExecutor(2) as pool:
        assert_identical_fits(pxm.fit(make_target(), pool=pool, **OPTIONS), complete)


@pytest.mark.parametrize("fraction", [0.5, 0.9])
def test_interrupted_fit_resumes_identically(complete, tmp_path, fraction):
    path, counter = tmp_path / "checkpoint.npz", PointCounter(fraction * complete.n_evals)
    with pytest.raises(KeyboardInterrupt):
        pxm.fit(make_target(counter), checkpoint=path, **OPTIONS)
    n_saved, counter.count, counter.limit = counter.count, 0, np.inf
    assert_identical_fits(pxm.fit(make_target(counter), checkpoint=path, **OPTIONS), complete)
    assert counter.count < complete.n_evals - 0.9 * n_saved


def test_progress_shows_each_stage_and_budget(capsys):
    pxm.fit(make_target(), max_evals=123_456, progress=True, **OPTIONS)
    lines = re.findall(r"\r(.+?): ([\d,]+) of at most 123,456", capsys.readouterr().err)
    stages = list(dict.fromkeys(stage for stage, _ in lines))
    counts = [int(count.replace(",", "")) for _, count in lines]
    assert {"searching for modes", "population search, pass 1", "sampling"} <= set(stages)
    assert counts == sorted(counts)
    assert counts[-1] > max(SMALL_BUDGETS)
