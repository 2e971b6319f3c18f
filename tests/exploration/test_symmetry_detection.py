"""Detection of symmetries in models whose symmetry group is known."""

import numpy as np
import pytest
from scipy import stats

from proxymix._exploration.symmetry import SourceSet, Symmetry
from proxymix._exploration.symmetry_detection import (
    add_involutions,
    find_exchangeable_sources,
    find_periodic_coordinates,
    is_invariant,
)
from tests.helpers.posteriors import log_normal, make_posterior

pytestmark = pytest.mark.usefixtures("in_fitter_context")

GRID = np.linspace(0, 1, 60)
POSITION, AMPLITUDE, PHASE = stats.uniform(), stats.uniform(0, 10), stats.uniform(0, 2 * np.pi)
SEEDS = range(10)


def compute_lines(x, widths=0.04):
    """Return the spectrum (n, 60) of (position, amplitude) pairs."""
    return (x[:, 1::2, None] * np.exp(-0.5 * ((GRID - x[:, ::2, None]) / widths) ** 2)).sum(axis=1)


def make_lines_mode(n_sources):
    return np.column_stack([np.linspace(0.15, 0.85, n_sources), 3 + np.arange(n_sources)]).ravel()


def make_likelihood(model, mode):
    """Return the log-likelihood of the noise-free data at `mode`."""
    data = model(np.array([mode], dtype=float))
    return lambda x: -0.5 * ((model(x) - data) ** 2).sum(axis=1)


def detect_symmetry(log_likelihood, prior, mode, seed, periodic=None):
    target, log_f = make_posterior(log_likelihood, prior, periodic=periodic)
    x = np.vstack([mode, target.prior.sample(3, np.random.default_rng(seed))])
    symmetry = find_exchangeable_sources(log_f, target, x, target.box)
    return add_involutions(symmetry, log_f, target, x, target.box)


def normalize_tables(tables):
    """Return the sets of sources in sorted order.

    With two sources, every pairing of their parameters gives the same permutation, so only the
    columns of the table are determined.
    """
    groups = (table.T if len(table) == 2 else table for table in map(np.array, tables))
    return sorted(sorted(np.sort(each).tolist()) for each in groups)


def detect_shuffled_sources(log_likelihood, prior, mode, seed):
    """Return the sets of sources, in the original indices, found with shuffled parameters."""
    order = np.random.default_rng(seed).permutation(len(mode))
    symmetry = detect_symmetry(
        lambda x: log_likelihood(x[:, np.argsort(order)]),
        [prior[index] for index in order],
        np.asarray(mode)[order],
        seed,
    )
    return normalize_tables(order[table] for table in symmetry.tables)


def list_involutions(symmetry):
    return sorted(
        (np.flatnonzero(each.reflected).tolist(), np.flatnonzero(each.shifted).tolist())
        for each in symmetry.involutions
    )


@pytest.mark.parametrize("n_sources", [2, 3, 4, 5])
def test_lines_are_exchangeable_in_any_parameter_order(n_sources):
    mode, prior = make_lines_mode(n_sources), [POSITION, AMPLITUDE] * n_sources
    expected = normalize_tables([np.arange(2 * n_sources).reshape(-1, 2)])
    for seed in SEEDS:
        sources = detect_shuffled_sources(make_likelihood(compute_lines, mode), prior, mode, seed)
        assert sources == expected


@pytest.mark.parametrize("n_sources", [2, 3, 4])
def test_x_and_y_with_one_prior_are_paired_by_source(n_sources):
    def compute_image(x):
        rows, columns = (np.exp(-50 * (GRID[::5] - x[:, j::2, None]) ** 2) for j in (0, 1))
        return 5 * (rows.mT @ columns).reshape(len(x), GRID[::5].size ** 2)

    mode = np.array([0.2, 0.3, 0.8, 0.55, 0.45, 0.9, 0.6, 0.1])[: 2 * n_sources]
    log_likelihood, prior = make_likelihood(compute_image, mode), [POSITION] * len(mode)
    expected = normalize_tables([np.arange(len(mode)).reshape(-1, 2)])
    for seed in SEEDS:
        assert detect_shuffled_sources(log_likelihood, prior, mode, seed) == expected


@pytest.mark.parametrize("second_count", [2, 3])
def test_two_independent_sets_with_same_priors_are_kept_apart(second_count):
    def compute_spectra(x):
        return np.hstack([compute_lines(x[:, :4]), compute_lines(x[:, 4:], widths=0.07)])

    mode = np.concatenate([[0.3, 6, 0.6, 2], make_lines_mode(second_count)])
    prior = [POSITION, AMPLITUDE] * (2 + second_count)
    expected = normalize_tables(np.split(np.arange(len(mode)).reshape(-1, 2), [2]))
    for seed in SEEDS:
        sources = detect_shuffled_sources(make_likelihood(compute_spectra, mode), prior, mode, seed)
        assert sources == expected


def test_source_with_other_width_is_left_out_of_set():
    mode, widths = make_lines_mode(3), np.array([[0.04], [0.06], [0.04]])
    log_likelihood = make_likelihood(lambda x: compute_lines(x, widths), mode)
    for seed in SEEDS:
        sources = detect_shuffled_sources(log_likelihood, [POSITION, AMPLITUDE] * 3, mode, seed)
        assert sources == normalize_tables([[[0, 1], [4, 5]]])


@pytest.mark.parametrize("error", [np.linalg.LinAlgError, ZeroDivisionError, None])
def test_sources_are_found_if_likelihood_fails_where_they_coincide(error):
    mode = [0.2, 3, 0.7, 4]
    regular = make_likelihood(compute_lines, mode)

    def log_likelihood(x):
        is_singular = x[:, 0] == x[:, 2]
        if error and is_singular.any():
            raise error
        return np.where(is_singular, -np.inf, regular(x))

    for seed in SEEDS:
        assert detect_symmetry(log_likelihood, [POSITION, AMPLITUDE] * 2, mode, seed).order == 2


NEAR_SYMMETRIES = {
    "tilt": lambda x: 0.05 * x[:, 0],
    "ordering constraint": lambda x: np.where(x[:, 0] < x[:, 2], 0.0, -np.inf),
    "tilt far from the mode": lambda x: 0.05 * x[:, 0] * (np.abs(x[:, 1] - 3.5) > 0.6),
}


@pytest.mark.parametrize("name", NEAR_SYMMETRIES)
def test_permutation_is_rejected_with_asymmetric_term(name):
    mode, term = make_lines_mode(2), NEAR_SYMMETRIES[name]
    symmetric, prior = make_likelihood(compute_lines, mode), [POSITION, AMPLITUDE] * 2
    for seed in SEEDS:
        assert detect_symmetry(lambda x: symmetric(x) + term(x), prior, mode, seed).order == 1


def test_permutation_is_rejected_if_widths_differ_by_one_percent():
    mode, widths = make_lines_mode(2), np.array([[0.04], [0.0404]])
    log_likelihood = make_likelihood(lambda x: compute_lines(x, widths), mode)
    for seed in SEEDS:
        assert detect_symmetry(log_likelihood, [POSITION, AMPLITUDE] * 2, mode, seed).order == 1


def test_permutation_is_rejected_if_priors_differ():
    mode, prior = make_lines_mode(2), [POSITION, stats.norm(0, 5), POSITION, stats.norm(0, 5.5)]
    for seed in SEEDS:
        assert detect_symmetry(make_likelihood(compute_lines, mode), prior, mode, seed).order == 1


def test_permutation_that_fixes_mode_is_ignored():
    prior = [stats.norm(0, 5)] * 3
    assert detect_symmetry(lambda x: -((x - 1) ** 2).sum(axis=1), prior, [1, 1, 1], 0).order == 1


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda x: np.column_stack([x[:, 0] ** 2, x[:, 1], x[:, 2]]), [([0], [])]),
        (lambda x: np.column_stack([x[:, 0] ** 2, x[:, 1], x[:, 2] ** 2]), [([0], []), ([2], [])]),
        (lambda x: np.column_stack([x[:, 0], x[:, 1] * x[:, 2], x[:, 2] ** 2]), [([1, 2], [])]),
        (lambda x: (x[:, None] * x[:, :, None]).reshape(-1, 9), [([0, 1, 2], [])]),
        (lambda x: np.column_stack([x[:, 0] ** 2 + 0.05 * x[:, 0], x[:, 1], x[:, 2]]), []),
    ],
    ids=["single", "two singles", "pair", "all", "nearly even"],
)
def test_sign_flips_are_found_exactly(model, expected):
    mode, prior = [2, 3, -4], [stats.norm(0, 3)] * 3
    for seed in SEEDS:
        symmetry = detect_symmetry(make_likelihood(model, mode), prior, mode, seed)
        assert list_involutions(symmetry) == expected
        assert symmetry.order == 2 ** len(expected)


def compute_waves(x):
    """Return the sum (n, 60) of sinusoids with (frequency, amplitude, phase)."""
    return (x[:, 1::3, None] * np.sin(40 * x[:, ::3, None] * GRID + x[:, 2::3, None])).sum(axis=1)


@pytest.mark.parametrize(("n_sources", "order"), [(1, 2), (2, 8), (3, 48)])
def test_amplitude_flip_with_phase_shift_is_found_for_each_source(n_sources, order):
    mode = [0.3, 2, 1, 0.8, 1.5, 4, 0.55, -3, 2.5][: 3 * n_sources]
    prior, phases = [POSITION, stats.norm(0, 3), PHASE] * n_sources, list(range(2, len(mode), 3))
    for seed in SEEDS:
        symmetry = detect_symmetry(make_likelihood(compute_waves, mode), prior, mode, seed, phases)
        assert list_involutions(symmetry) == [([j - 1], [j]) for j in phases]
        assert symmetry.order == order


@pytest.mark.parametrize(
    ("phase_prior", "expected"),
    [(PHASE, True), (stats.uniform(-np.pi, 2 * np.pi), True), (stats.uniform(0, 6), False)],
)
def test_undeclared_angle_is_periodic_only_over_whole_period(phase_prior, expected):
    log_likelihood = make_likelihood(compute_waves, [0.3, 2, 1])
    target, log_f = make_posterior(log_likelihood, [POSITION, AMPLITUDE, phase_prior])
    periodic = find_periodic_coordinates(log_f, np.array([0.3, 2, 1]), target.box)
    assert periodic.tolist() == [False, False, expected]


def test_equal_values_at_bounds_do_not_make_coordinate_periodic():
    target, log_f = make_posterior(lambda x: log_normal(x[:, 0], 0.5, 0.1), [POSITION] * 2)
    assert not find_periodic_coordinates(log_f, np.array([0.5, 0.3]), target.box).any()


def test_is_invariant_detects_asymmetry_at_given_points():
    rng = np.random.default_rng(0)
    x = rng.random((16, 2))
    symmetry = Symmetry((SourceSet.from_point(np.array([[0], [1]]), x[0]),))
    for weights, expected in ([1, 1], True), ([1, 1.1], False):
        assert is_invariant(symmetry, lambda x, w=weights: x @ w, x, x @ weights, rng) == expected
