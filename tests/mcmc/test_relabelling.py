"""The evidence of symmetric targets, from draws that cover only some of their equal modes."""

import math
from itertools import permutations

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm

DRAW_COUNT = 1200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_source_density(means):
    """Return the normalised density of unit normals at every permutation of the rows of `means`."""
    modes = np.array(list(permutations(means))).reshape(-1, np.size(means))
    log_normalizer = np.log(len(modes)) + modes.shape[1] / 2 * np.log(2 * np.pi)
    return lambda x: (
        special.logsumexp(x @ modes.T, axis=1)
        - (np.vecdot(x, x) + np.sum(np.square(means))) / 2
        - log_normalizer
    )


def sample_labellings(means, n_labellings, rng):
    """Return one chain in each of the first `n_labellings`, concatenated."""
    modes = np.array(list(permutations(means))).reshape(-1, np.size(means))[:n_labellings]
    return rng.normal(modes.repeat(DRAW_COUNT // n_labellings, axis=0))


def assert_log_z_close(draws, log_density, expected=0.0, **options):
    target = pxm.Target(log_density, draws.shape[1], vectorized=True, **options)
    result = pxm.evidence_from_draws(draws, target, n=2000, rng=0)
    assert abs(result.log_z - expected) < 4 * result.se < 0.15
    assert not result.flagged


@pytest.mark.parametrize("n_labellings", [1, 2, 6])
def test_log_z_is_independent_of_labellings_visited(rng, n_labellings):
    means = [[1, 30], [12, 25], [20, 27]]
    assert_log_z_close(sample_labellings(means, n_labellings, rng), make_source_density(means))


def test_five_sources_in_shuffled_columns_give_whole_evidence(rng):
    means = np.c_[[3, 15, 24, 38, 50], [41, 44, 40, 47, 43]]
    log_density, order = make_source_density(means), rng.permutation(10)
    draws = sample_labellings(means, 1, rng)[:, order]
    assert_log_z_close(draws, lambda x: log_density(x[:, np.argsort(order)]))


def test_overlapping_sources_are_not_counted_twice(rng):
    """The chain exchanges the first two sources, and never the third."""
    means = [[5], [6], [20]]
    draws = sample_labellings(means, 1, rng)
    draws[:, :2] = rng.permuted(draws[:, :2], axis=1)
    assert_log_z_close(draws, make_source_density(means))


def test_sources_that_no_single_parameter_separates_give_whole_evidence(rng):
    means = [[5, 20], [5, 32], [17, 20]]
    assert_log_z_close(sample_labellings(means, 1, rng), make_source_density(means))


def test_connected_symmetric_mass_is_integrated_whole(rng):
    """Every permutation and change of sign preserves this shell, whose radius² is a chi-square."""
    dim, df = 8, 24
    radii = np.sqrt(rng.chisquare(df, (DRAW_COUNT, 1)))
    draws = radii * stats.uniform_direction.rvs(dim, DRAW_COUNT, random_state=rng)
    log_z = (
        dim / 2 * np.log(np.pi) + df / 2 * np.log(2) + math.lgamma(df / 2) - math.lgamma(dim / 2)
    )

    def log_density(x):
        return special.xlogy((df - dim) / 2, np.vecdot(x, x)) - np.vecdot(x, x) / 2

    assert_log_z_close(draws, log_density, log_z)


def test_sign_symmetry_gives_whole_evidence(rng):
    mean = np.array([6, -3, 2])

    def log_density(x):
        return np.logaddexp(*(stats.norm.logpdf(x, sign * mean).sum(axis=1) for sign in (1, -1)))

    assert_log_z_close(rng.normal(mean, size=(DRAW_COUNT, 3)), log_density, np.log(2))


@pytest.mark.parametrize("violation", ["zero", "nan", "exception"])
def test_ordering_constraint_is_not_corrected(rng, violation):
    means = [[3], [15]]
    symmetric = make_source_density(means)

    def log_density(x):
        is_ordered = x[:, 0] < x[:, 1]
        if violation == "exception" and not is_ordered.all():
            raise RuntimeError("The sources must be ordered.")
        return np.where(is_ordered, symmetric(x), np.nan if violation == "nan" else -np.inf)

    assert_log_z_close(sample_labellings(means, 1, rng), log_density, -np.log(2))


class SimplexTarget(pxm.Target):
    """Three means, then three weights as log ratios to the last, like a model's target."""

    def unconstrain(self, draws):
        return np.c_[draws["means"], np.log(draws["weights"][:, :2] / draws["weights"][:, 2:])]


def test_mixture_with_simplex_weights_gives_whole_evidence(rng):
    means, concentrations = np.array([-10, 2, 15]), np.array([5, 10, 7])
    log_beta = special.gammaln(concentrations).sum() - special.gammaln(concentrations.sum())

    def compute_outputs(x):
        """The powers are derived, and have as many elements as there are components."""
        powers = x[:, :3].sum(axis=1, keepdims=True) ** np.arange(3)
        return np.c_[powers, x[:, :3], special.softmax(np.c_[x[:, 3:], np.zeros(len(x))], axis=1)]

    def log_density(x):
        log_weights = special.log_softmax(np.c_[x[:, 3:], np.zeros(len(x))], axis=1)
        terms = [
            stats.norm.logpdf(x[:, :3], means[order]).sum(axis=1)
            + log_weights @ concentrations[order]
            for order in map(list, permutations(range(3)))
        ]
        return special.logsumexp(terms, axis=0) - log_beta

    names = [f"{name}[{index}]" for name in ("powers", "means", "weights") for index in range(3)]
    target = SimplexTarget(log_density, 5, vectorized=True).with_outputs(compute_outputs, names)
    draws = {
        "means": rng.normal(means, size=(600, 3)),
        "weights": rng.dirichlet(concentrations, 600),
    }
    result = pxm.evidence_from_draws(target.unconstrain(draws), target, n=1000, rng=0)
    assert abs(result.log_z - np.log(6)) < 4 * result.se < 0.1
    assert not result.flagged


def test_unequal_priors_are_not_corrected(rng):
    means = [[3], [15]]
    prior = [stats.uniform(-5, 14), stats.uniform(-5, 30)]
    target = pxm.Target.posterior(make_source_density(means), prior, vectorized=True)
    result = pxm.evidence_from_draws(sample_labellings(means, 1, rng), target, rng=0)
    assert abs(result.log_z + np.log(2 * 14 * 30)) < 4 * result.se < 0.05


def test_partial_symmetry_is_flagged(rng):
    means = [[3], [15]]
    symmetric = make_source_density(means)
    target = pxm.Target(lambda x: symmetric(x) - 9 * (x[:, 0] > 16), 2, vectorized=True)
    with pytest.warns(pxm.FitWarning, match="only some of `draws`"):
        assert pxm.evidence_from_draws(sample_labellings(means, 1, rng), target, rng=0).flagged
