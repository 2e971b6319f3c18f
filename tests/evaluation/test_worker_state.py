"""Workers must evaluate the same function as the calling process."""

import importlib
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proxymix as pxm
from proxymix._evaluation import pools
from tests.helpers.pool_targets import evaluate_points

MODULES = {
    "worker_config": "limit = 100.0",
    "worker_model": """
import threading
import numpy as np
import worker_config

data = np.zeros(5)
lock = threading.Lock()
MISSING = object()

def loglik(x):
    return -np.sum((data - x[0]) ** 2) / 2

class Model:
    scale = 1.0

    def loglik(self, x, weight=MISSING):
        assert weight is MISSING
        with lock:
            return self.scale * loglik(x) if x[0] < worker_config.limit else -np.inf
""",
}
DATA = np.array([3.0, 4, 2, 5, 3])
POINTS = np.arange(8.0)[:, None]
LOG_LIKELIHOODS = -np.sum((DATA - POINTS) ** 2, axis=1) / 2


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modules")
    for name, source in MODULES.items():
        (directory / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield directory


@pytest.fixture
def model(module_directory):
    yield importlib.import_module("worker_model")
    for name in MODULES:
        del sys.modules[name]


@pytest.fixture(scope="module")
def process_pool(module_directory):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield pool


@pytest.fixture(params=["own", "user"])
def pool(request):
    return 2 if request.param == "own" else request.getfixturevalue("process_pool")


def test_fit_on_workers_uses_modified_module_variable(model):
    model.data = DATA
    fit = pxm.fit(pxm.Target(model.loglik, bounds=[(-10, 10)]), rng=0, pool=2)
    assert fit.draws.mean() == pytest.approx([3.4], abs=0.02)
    assert fit.evidence.log_z == pytest.approx(np.log(2 * np.pi / 5) / 2 - 2.6, abs=0.02)


def test_workers_receive_class_attributes_and_other_modules(model, pool):
    model.data[:], model.Model.scale, model.worker_config.limit = DATA, 2.0, 5.5
    values = evaluate_points(pxm.Target(model.Model().loglik, 1), POINTS, pool)
    assert_allclose(values, np.where(POINTS[:, 0] < 5.5, 2 * LOG_LIKELIHOODS, -np.inf))


def test_reused_pool_receives_each_modification(model, process_pool):
    for offset in (1, 0, 1):
        model.data = DATA + offset
        values = evaluate_points(pxm.Target(model.loglik, 1), POINTS + offset, process_pool)
        assert_allclose(values, LOG_LIKELIHOODS)


def test_modified_variable_too_large_to_send_is_detected(model, process_pool):
    model.data = np.ones(pools.MAX_VARIABLE_BYTES_PER_TASK)
    with pytest.raises(ValueError, match="on a worker of `pool`, but"):
        evaluate_points(pxm.Target(model.loglik, 1), POINTS, process_pool)


def test_differing_worker_is_detected_after_points_of_zero_density(pool):
    target = pxm.Target(lambda x: float(os.getpid()) * 1e3 if x[0] > 2 else -np.inf, 1)
    with pytest.raises(ValueError, match=rf"At \[3.0\].* but {os.getpid()}000.0 in the calling"):
        evaluate_points(target, POINTS, pool)


def test_threads_make_no_additional_calls():
    calls, lock = [], threading.Lock()

    def log_density(x):
        with lock:
            calls.append(x[0])
        return x[0]

    with ThreadPoolExecutor(3) as threads:
        assert_array_equal(evaluate_points(pxm.Target(log_density, 1), POINTS, threads), range(8))
    assert sorted(calls) == list(range(8))
