"""Writing, verifying and resuming from the `checkpoint` file."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import proxymix as pxm
from proxymix._evaluation import checkpoint_cache, checkpoint_writer
from proxymix._evaluation.options import ExecutionOptions
from tests.helpers.pool_targets import (
    QUICK,
    CallCounter,
    assert_identical_fits,
    evaluate_points,
    make_banana_target,
)

MAX_CHECK_CALLS = 54  # for an unchanged function in two dimensions


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.fixture(scope="module")
def complete_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("complete") / "run.npz"
    fit = pxm.fit(make_banana_target(CallCounter()), rng=7, checkpoint=path, **QUICK)
    return fit, path.read_bytes()


def count_saved(path):
    with np.load(path) as archive:
        return len(archive["value"])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_repeatedly_interrupted_fit_resumes_to_identical_result(complete_run, path, error):
    counts = []
    for fail_at in (1, 60, 200):
        target = make_banana_target(CallCounter(fail_at, error))
        with pytest.raises(error):
            pxm.fit(target, rng=7, checkpoint=path, **QUICK)
        counts.append(count_saved(path))
    assert counts[:2] == [0, 59]
    assert 59 + 199 - 30 < counts[2] <= 59 + 199
    fit = pxm.fit(make_banana_target(CallCounter()), rng=7, checkpoint=path, **QUICK)
    assert_identical_fits(fit, complete_run[0])
    assert count_saved(path) == fit.n_evals


@pytest.mark.parametrize("bit_generator", [None, np.random.MT19937])
def test_resume_without_rng_uses_recorded_seed(path, bit_generator):
    rng, counter = bit_generator and np.random.Generator(bit_generator(3)), CallCounter()
    fit = pxm.fit(make_banana_target(CallCounter()), rng=rng, checkpoint=path, **QUICK)
    assert_identical_fits(pxm.fit(make_banana_target(counter), checkpoint=str(path), **QUICK), fit)
    assert 0 < counter.calls <= MAX_CHECK_CALLS


def test_other_seed_and_settings_give_their_own_result(complete_run, path):
    path.write_bytes(complete_run[1])
    target, options = make_banana_target(CallCounter()), {**QUICK, "min_ess": 900, "rng": 1}
    assert_identical_fits(pxm.fit(target, checkpoint=path, **options), pxm.fit(target, **options))


def test_refine_and_pool_share_file(complete_run, path):
    target = make_banana_target()
    with ThreadPoolExecutor(3) as pool:
        pxm.fit(target, rng=7, pool=pool, checkpoint=path, **QUICK).refine(0.01, checkpoint=path)
    count = count_saved(path)
    resumed = pxm.fit(target, rng=7, checkpoint=path, **QUICK).refine(0.01, checkpoint=path)
    assert_identical_fits(resumed, complete_run[0].refine(0.01))
    assert count_saved(path) == count == resumed.n_evals


def test_gradients_are_replayed(path):
    counter, points = CallCounter(), np.arange(12.0).reshape(4, 3)
    target = pxm.Target(np.sum, dim=3, grad=lambda x: counter() or -x)
    for _ in range(2):
        with ExecutionOptions(None, path, False).open(target, 1, 0) as (evaluator, _):
            assert_array_equal(evaluator.gradient(points), -points)
    assert counter.calls == 4


@pytest.mark.parametrize("vectorized", [False, True])
def test_file_lags_under_15_seconds_within_batch(path, monkeypatch, vectorized):
    """A point takes half a second of simulated time."""
    clock, history = [0.0], []

    def log_density(x):
        history.append((clock[0], count_saved(path) / 2))
        clock[0] += np.size(x) / 2
        return x[..., 0]

    for module in (checkpoint_cache, checkpoint_writer):
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])
    target = pxm.Target(log_density, 1, vectorized=vectorized)
    evaluate_points(target, np.arange(120)[:, None], checkpoint=path)
    assert max(later - saved for (_, saved), (later, _) in itertools.pairwise(history)) < 15


def test_unwritable_file_fails_at_start_and_stays_intact(complete_run, path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(complete_run[1])
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"Cannot write.*run\.npz.*No space"):
        pxm.fit(make_banana_target(CallCounter()), checkpoint=path, **QUICK)
    assert path.read_bytes() == complete_run[1]
    assert list(path.parent.iterdir()) == [path]


def test_second_fit_on_locked_file_is_rejected(path):
    target, alias = pxm.Target(np.sum, 1), path.with_name("alias.npz")
    alias.symlink_to(path)
    with ExecutionOptions(None, path, False).open(target, 1, 0):
        for name in (path, alias, path):
            with pytest.raises(BlockingIOError, match=r"run\.npz is in use by another"):
                pxm.fit(target, checkpoint=name)
    assert evaluate_points(target, [[2]], checkpoint=path) == [2]


@pytest.mark.parametrize(
    ("target", "part"),
    [
        (make_banana_target(centre=1.001), "function"),
        (make_banana_target(prior=[stats.uniform(-5, 15), stats.truncnorm(-1, 2, 0, 5)]), "prior"),
        (make_banana_target(periodic=0), "bounds"),
        (pxm.Target(np.sum, bounds=[(-5, 10)] * 2), "prior"),
        (pxm.Target(np.sum, bounds=[(0, 1)] * 3), "dimension"),
    ],
)
def test_other_problem_is_rejected(complete_run, path, target, part):
    path.write_bytes(complete_run[1])
    with pytest.raises(ValueError, match=f"run.npz belongs to another problem.*the {part}"):
        pxm.fit(target, checkpoint=path)
    assert path.read_bytes() == complete_run[1]


def make_normal_target(is_allowed):
    return pxm.Target(
        lambda x: np.where(is_allowed(*x.T), -(x**2).sum(axis=1) / 2, -np.inf), 2, vectorized=True
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "constraint",
    [
        lambda a, b: a < 1.64,
        lambda a, b: b > -3,
        lambda a, b: a + b < 2.33,
        lambda a, b: np.hypot(a - 0.5, b) > 0.35,
    ],
    ids=["5% tail", "0.1% tail", "5% diagonal tail", "5% hole"],
)
@pytest.mark.parametrize("is_added", [True, False])
def test_added_or_removed_constraint_is_rejected(path, seed, constraint, is_added):
    points = np.random.default_rng(seed).normal(scale=1.2, size=(2500, 2))
    targets = [make_normal_target(lambda a, b: True), make_normal_target(constraint)]
    before, after = targets if is_added else targets[::-1]
    evaluate_points(before, points, checkpoint=path)
    with pytest.raises(ValueError, match="differs in the function"):
        evaluate_points(after, points, checkpoint=path)


def test_changed_captured_data_enlarges_check(path):
    points, counter, limit = np.random.default_rng(0).normal(size=(2500, 2)), CallCounter(), [99.0]
    target, counts = pxm.Target(lambda x: counter() or min(x[0], limit[0]), 2), []
    for limit[0] in (99.0, 99.0, 98.0):
        counter.calls = 0
        evaluate_points(target, points, checkpoint=path)
        counts.append(counter.calls)
    assert counts[1] <= MAX_CHECK_CALLS < 256 <= counts[2] < 400


def test_edited_code_with_equal_values_resumes_with_warning(path):
    points = np.arange(100.0)[:, None]
    with pytest.raises(ZeroDivisionError):
        evaluate_points(pxm.Target(lambda x: 1 / float(x[0] - 90), 1), points, checkpoint=path)
    fixed = pxm.Target(lambda x: 1 / float(x[0] - 90) if x[0] != 90 else 0.0, 1)
    with pytest.warns(pxm.ProxymixWarning, match="code has changed.* of its 90 values"):
        assert evaluate_points(fixed, points, checkpoint=path)[90] == 0


def test_changed_prior_transform_is_rejected(path):
    original, same, other = (
        make_banana_target(prior=lambda u, width=width: width * u**2 - 5, dim=2, vectorized=True)
        for width in (15, 15, 16)
    )
    fit = pxm.fit(original, checkpoint=path, **QUICK)
    assert_identical_fits(pxm.fit(same, checkpoint=path, **QUICK), fit)
    with pytest.raises(ValueError, match="differs in the prior"):
        pxm.fit(other, checkpoint=path)


def test_damaged_or_foreign_file_is_rejected_and_kept(complete_run, path):
    fit, content = complete_run
    pxm.save(fit, path)
    middle = len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    for invalid in (path.read_bytes(), content[:middle], flipped, b"a,b\n1,2\n"):
        path.write_bytes(invalid)
        with pytest.raises(ValueError, match=r"run\.npz is damaged, or is not"):
            pxm.fit(make_banana_target(), checkpoint=path)
        assert path.read_bytes() == invalid


def test_invalid_path_is_rejected_before_any_evaluation(tmp_path):
    counter = CallCounter()
    for invalid in (tmp_path, tmp_path / "missing" / "run.npz", True):
        with pytest.raises((OSError, TypeError), match=r"Cannot write|`checkpoint`"):
            pxm.fit(make_banana_target(counter), checkpoint=invalid)
    assert counter.calls == 0


def test_version_1_file_is_verified_and_replayed(path):
    shutil.copy(Path(__file__).parents[1] / "data" / "checkpoint_v1.npz", path)
    with np.load(path) as archive:
        rows, counter = archive["value"], CallCounter()
    with pytest.raises(ValueError, match="another problem"):
        pxm.fit(pxm.Target(lambda x: -x @ x, bounds=[(-9, 9)]), checkpoint=path)
    target = pxm.Target(lambda x: counter() or -x @ x / 2, bounds=[(-9, 9)])
    assert_array_equal(evaluate_points(target, rows[:, :1], checkpoint=path), rows[:, 1])
    assert counter.calls < len(rows) / 2
