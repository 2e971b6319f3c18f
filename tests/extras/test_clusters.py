"""Fits on a real Dask cluster and on MPI processes, and one whose process is killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from schwimmbad import SerialPool

import proxymix as pxm
from tests.helpers.pool_targets import (
    QUICK,
    assert_identical_fits,
    evaluate_points,
    make_banana_target,
)

ROOT = Path(__file__).parents[2]
SCRIPT = """
import sys, time
sys.path.insert(0, ".")
import proxymix as pxm
from tests.helpers.pool_targets import QUICK, make_banana_target
"""
RESUMABLE = """
calls = []
target = make_banana_target(lambda: calls.append(time.sleep(float(sys.argv[2]))))
fit = pxm.fit(target, rng=7, checkpoint=sys.argv[1], **QUICK)
pxm.save(fit, sys.argv[1].removesuffix("npz") + "json")
print(len(calls))
"""
ON_MPI = """
from mpi4py.futures import MPIPoolExecutor
if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        pxm.save(pxm.fit(make_banana_target(), rng=7, pool=pool, **QUICK), sys.argv[1])
"""


@pytest.fixture(scope="module")
def serial_fit():
    return pxm.fit(make_banana_target(), rng=7, **QUICK)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    directory = str(tmp_path_factory.mktemp("dask"))
    cluster = LocalCluster(n_workers=2, local_directory=directory, **options)
    with cluster, Client(cluster) as client:
        yield client


def test_dask_survives_killed_worker_and_unpickles_once(client, serial_fit, tmp_path):
    unpickling_log, killed, calls = tmp_path / "unpickling_log", tmp_path / "killed", []

    caller_pid = os.getpid()

    def log_unpickling():
        with unpickling_log.open("a") as file:
            file.write(f"{os.getpid()}\n")
        return np.zeros(10**6)

    class Data:
        def __reduce__(self):
            return log_unpickling, ()

    def kill_worker_once(data=Data()):  # noqa: B008
        calls.append(data)
        if len(calls) == 100 and os.getpid() != caller_pid and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    assert_identical_fits(
        pxm.fit(make_banana_target(kill_worker_once), rng=7, pool=client, **QUICK), serial_fit
    )
    assert killed.exists()
    workers = unpickling_log.read_text().split()
    assert 2 <= len(workers) == len(set(workers))
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "proxymix" not in str(plugins)


def test_dask_exception_keeps_type_and_point(client):
    with pytest.raises(ZeroDivisionError, match="called your function at"):
        evaluate_points(pxm.Target(lambda x: 1 / float(x[0]), 1), [[1], [0]], pool=client)
    assert client.submit(abs, -1).result() == 1


def test_lazy_pool_of_size_zero_matches_serial_fit(serial_fit):
    assert_identical_fits(
        pxm.fit(make_banana_target(), rng=7, pool=SerialPool(), **QUICK), serial_fit
    )


def test_mpi_executor_matches_serial_fit(serial_fit, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(SCRIPT + ON_MPI)
    launcher, result = Path(sys.executable).with_name("mpiexec"), tmp_path / "fit.npz"
    command = [launcher, "-n", "3", sys.executable, "-m", "mpi4py.futures", program, result]
    subprocess.run(command, cwd=ROOT, check=True, timeout=120)
    assert_identical_fits(pxm.load(result), serial_fit)


def test_killed_process_resumes_to_identical_result(serial_fit, tmp_path):
    path, program = tmp_path / "run.npz", tmp_path / "program.py"
    program.write_text(SCRIPT + RESUMABLE)
    with subprocess.Popen([sys.executable, program, path, "0.02"], cwd=ROOT) as process:
        while process.poll() is None and not (path.exists() and len(np.load(path)["value"]) > 20):
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    command = [sys.executable, "-W", "error", program, path, "0"]
    call_count = int(subprocess.check_output(command, cwd=ROOT))
    assert_identical_fits(pxm.load(path.with_suffix(".json")), serial_fit)
    assert call_count < serial_fit.n_evals - 10
