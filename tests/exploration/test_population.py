"""One pass of the population search, on likelihoods whose evidence is known."""

import numpy as np
import pytest
from scipy import special, stats

from proxymix._exploration.harmonics import propose_harmonics
from proxymix._exploration.symmetry import SourceSet, Symmetry
from tests.helpers.posteriors import log_normal, make_symmetrized_normal
from tests.helpers.stages import make_scores, make_search

pytestmark = pytest.mark.usefixtures("in_fitter_context")

CUBE = [stats.uniform()] * 3
CHAIN_COUNT, PASS_COUNT = 128, 6


def run_passes(search):
    return [search.run(CHAIN_COUNT, np.random.default_rng(seed)) for seed in range(PASS_COUNT)]


def assert_mean_log_z_close(passes, expected, information):
    """Allow four times Skilling's error √(H / n), counting only one live point for each chain."""
    tolerance = 4 * np.sqrt(information / CHAIN_COUNT / len(passes))
    assert np.mean([each.log_z for each in passes]) == pytest.approx(expected, abs=tolerance)


def test_pass_estimates_evidence_and_moments_of_normal_posterior():
    prior, mean = [stats.norm(0, 5), stats.uniform(-10, 20), stats.expon(0, 4)], [3, -2, 6]
    search = make_search(lambda x: log_normal(x, mean, 0.1).sum(axis=1), prior)
    passes = run_passes(search)
    log_z = sum(p.logpdf(value) for p, value in zip(prior, mean, strict=True))
    assert_mean_log_z_close(passes, log_z, information=12)
    x = np.vstack([each.resample(200, np.random.default_rng(0)).x for each in passes])
    np.testing.assert_allclose(x.mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(x.std(axis=0), 0.1, rtol=0.2)
    np.testing.assert_allclose(passes[0].log_f, search.log_f(passes[0].x), atol=1e-6)


@pytest.mark.parametrize("radius", [0.3, 0.1])
def test_pass_estimates_volume_of_ball_with_zero_likelihood_outside(radius):
    def log_likelihood(x):
        return np.where(np.linalg.norm(x - 0.5, axis=1) < radius, 0.0, -np.inf)

    passes = run_passes(make_search(log_likelihood, CUBE))
    assert_mean_log_z_close(passes, np.log(4 / 3 * np.pi * radius**3), information=8)


def test_pass_estimates_evidence_of_nested_plateaus():
    sides, levels = np.array([1, 0.6, 0.25, 0.1]), np.array([0.0, 3.0, 6.0, 9.0])

    def log_likelihood(x):
        return levels[(2 * np.abs(x - 0.5).max(axis=1)[:, None] < sides[1:]).sum(axis=1)]

    log_z = special.logsumexp(levels, b=-np.diff(sides**3, append=0))
    assert_mean_log_z_close(run_passes(make_search(log_likelihood, CUBE)), log_z, information=5)


def test_pass_on_constant_likelihood_returns_its_value():
    passes = run_passes(make_search(lambda x: np.full(len(x), -7.0), CUBE))
    np.testing.assert_allclose([each.log_z for each in passes], -7, atol=0.05)


def test_pass_without_finite_likelihood_returns_zero_evidence():
    search = make_search(lambda x: np.full(len(x), -np.inf), CUBE)
    assert search.run(16, np.random.default_rng(0)).log_z == -np.inf


def test_pass_keeps_mass_ratio_of_two_modes():
    def log_likelihood(x):
        light, heavy = (log_normal(x, mean, 0.02).sum(axis=1) for mean in (0.25, 0.75))
        return np.logaddexp(np.log(0.25) + light, np.log(0.75) + heavy)

    passes = run_passes(make_search(log_likelihood, CUBE))
    fractions = [special.softmax(each.log_weights) @ (each.x[:, 0] > 0.5) for each in passes]
    assert np.mean(fractions) == pytest.approx(0.75, abs=0.15)
    assert_mean_log_z_close(passes, 0, information=7)


def test_pass_in_one_labelling_counts_evidence_of_all():
    means = np.array([[0.2], [0.5], [0.8]])
    symmetry = Symmetry((SourceSet.from_point(np.arange(3)[:, None], means.ravel()),))
    passes = run_passes(make_search(make_symmetrized_normal(means, 0.01), CUBE, symmetry))
    assert_mean_log_z_close(passes, np.log(6), information=8)


def test_pass_continues_from_higher_jump():
    narrow_mean = np.full((1, 3), 0.9)

    def log_likelihood(x):
        wide, narrow = log_normal(x, 0.3, 0.05), log_normal(x, narrow_mean, 1e-4)
        return np.logaddexp(wide.sum(axis=1), narrow.sum(axis=1))

    search = make_search(log_likelihood, CUBE, propose_jumps=lambda *_: narrow_mean + 2e-4)
    points = search.run(CHAIN_COUNT, np.random.default_rng(0))
    np.testing.assert_allclose(points.x[points.log_f.argmax()], 0.9, atol=1e-4)


def propose_from_population(widths):
    """Return the jumps from a period of 6 in (1, 13), a phase of 0.3 and a depth of 2."""
    rng, best = np.random.default_rng(0), np.array([6.0, 0.3, 2.0])
    scores = make_scores([stats.loguniform(1, 13), stats.uniform(), stats.norm(0, 4)])
    return propose_harmonics(best, rng.normal(best, widths, (200, 3)), scores, rng)


def test_harmonics_scale_sharp_period_and_scan_phase():
    jumps = propose_from_population([1e-3, 0.02, 0.5])
    assert {2, 3, 12} <= set(jumps[:, 0].round(9))
    assert ((jumps[:, :2] > [1, 0]) & (jumps[:, :2] < [13, 1])).all()
    assert (jumps[:, 2] == 2).all()
    phases = np.sort(jumps[np.isclose(jumps[:, 0], 3), 1])
    assert np.diff(phases, prepend=0, append=1).max() < 0.05


def test_harmonics_are_empty_without_sharp_coordinate():
    assert propose_from_population([1, 0.1, 0.5]).shape == (0, 3)
