"""Fits on processes and threads."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import loky
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import proxymix as pxm
from proxymix._evaluation.options import ExecutionOptions
from tests.helpers.pool_targets import (
    QUICK,
    assert_identical_fits,
    evaluate_points,
    make_banana_target,
)

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module")
def serial_fit():
    return pxm.fit(make_banana_target(), rng=7, **QUICK)


@pytest.fixture(scope="module")
def process_pool():
    with SPAWN.Pool(2) as pool:
        yield pool


def test_seed_determines_result(serial_fit):
    before = np.random.get_bit_generator().state["state"]
    assert_identical_fits(pxm.fit(make_banana_target(), rng=7, **QUICK), serial_fit)
    after = np.random.get_bit_generator().state["state"]
    assert np.array_equal(before["key"], after["key"])
    assert before["pos"] == after["pos"]
    assert pxm.fit(make_banana_target(), rng=8, **QUICK).evidence != serial_fit.evidence


@pytest.mark.parametrize(("count", "vectorized"), [(2, False), (3, True)])
def test_own_processes_match_serial_fit(serial_fit, count, vectorized):
    existing_children = set(multiprocessing.active_children())
    assert_identical_fits(
        pxm.fit(make_banana_target(vectorized=vectorized), rng=7, pool=count, **QUICK), serial_fit
    )
    assert set(multiprocessing.active_children()) <= existing_children


def test_user_pool_accepts_closure_and_stays_open(serial_fit, process_pool):
    fit = pxm.fit(make_banana_target(), rng=7, pool=process_pool, **QUICK)
    assert_identical_fits(fit, serial_fit)
    assert_identical_fits(
        fit.refine(min_ess=900, pool=process_pool), serial_fit.refine(min_ess=900)
    )
    assert process_pool.map(abs, [-1]) == [1]


def test_gradients_run_on_pool(process_pool):
    target = pxm.Target(np.sum, dim=1, grad=lambda x: [os.getpid()])
    with ExecutionOptions(process_pool, None, False).open(target, 1, 0) as (evaluator, _):
        evaluator(np.zeros((1, 1)))
        assert os.getpid() not in evaluator.gradient(np.zeros((4, 1)))


def test_unpicklable_function_is_rejected_except_on_threads(serial_fit, process_pool):
    lock = threading.Lock()
    target = make_banana_target(lambda: lock.locked())
    for pool in (2, process_pool):
        with pytest.raises(TypeError, match=r"cannot be pickled.*ThreadPoolExecutor"):
            pxm.fit(target, pool=pool)
    with ThreadPoolExecutor(3) as threads:
        assert_identical_fits(pxm.fit(target, rng=7, pool=threads, **QUICK), serial_fit)


def test_executor_matches_serial_fit(serial_fit):
    with ProcessPoolExecutor(1, SPAWN) as executor:
        assert_identical_fits(
            pxm.fit(make_banana_target(), rng=7, pool=executor, **QUICK), serial_fit
        )


def test_worker_exception_keeps_type_and_point(process_pool):
    class SolverError(Exception):
        def __init__(self, step, reason):
            super().__init__(f"step {step}: {reason}")
            self.step = step

    def solve(x):
        if x[0] > 2:
            raise SolverError(3, "stiff")
        return -x @ x

    points = [[0], [1], [3]]
    for pool in (2, process_pool):
        with pytest.raises(SolverError, match=r"(?s)step 3: stiff.*at \[3.0\]") as caught:
            evaluate_points(pxm.Target(solve, 1), points, pool)
        assert caught.value.step == 3
        assert "in solve" in str(caught.value.__cause__)
    with pytest.raises(pxm.TargetError, match=r"\+inf at \[3.0\]"):
        evaluate_points(pxm.Target(lambda x: np.inf if x[0] > 2 else 0.0, 1), points, process_pool)


def test_worker_crash_ends_fit():
    target = pxm.Target(lambda x: os._exit(1) if x[0] else 0.0, 1)
    with pytest.raises(loky.BrokenProcessPool):
        evaluate_points(target, [[0], [1]], pool=1)


def test_exception_stops_busy_workers():
    def block_or_raise(x):
        if x[0] == 1:
            raise KeyError("no table")
        time.sleep(600 * x[0])
        return 0.0

    existing_children = set(multiprocessing.active_children())
    with pytest.raises(KeyError, match="no table"):
        evaluate_points(pxm.Target(block_or_raise, 1), [[0], [1], [2], [3]], pool=2)
    assert set(multiprocessing.active_children()) <= existing_children


def test_own_workers_limit_threads_and_unpickle_once(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "64")
    log = tmp_path / "unpickling_log"

    def log_unpickling():
        threads = max(library["num_threads"] for library in threadpool_info())
        with log.open("a") as file:
            file.write(f"{os.getpid()} {threads} {'proxymix' in sys.modules:d}\n")

    class Data:
        def __reduce__(self):
            return log_unpickling, ()

    data, before = Data(), (dict(os.environ), threadpool_info())
    pxm.fit(make_banana_target(lambda: data), rng=7, pool=4, **QUICK)
    workers, threads, imported = np.loadtxt(log, ndmin=2).T
    assert len(set(workers)) == len(workers) <= 4
    assert threads.max() <= max(loky.cpu_count() // 4, 1)
    assert not imported.any()  # That would take most of a worker's start-up.
    assert (dict(os.environ), threadpool_info()) == before


@pytest.mark.parametrize("pool", [0, -1, True, 2.0, "4", ThreadPoolExecutor])
def test_invalid_pool_is_rejected(pool):
    with pytest.raises((TypeError, ValueError), match="`pool`"):
        pxm.fit(make_banana_target(), pool=pool)
