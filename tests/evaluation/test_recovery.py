"""Evaluations survive an interruption, an exception or a failed write, with default settings."""

import ast
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import proxymix as pxm
from proxymix._evaluation import checkpoint_writer
from tests.helpers.pool_targets import (
    QUICK,
    CallCounter,
    assert_identical_fits,
    evaluate_points,
    make_banana_target,
)

POINTS = np.arange(6000.0)[:, None]


@pytest.fixture(autouse=True)
def recovery_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "proxymix"


def parse_checkpoint_path(message):
    return ast.literal_eval(re.search(r"checkpoint=('.*?')", message)[1])


def read_saved_values(path):
    with np.load(path) as archive:
        return archive["value"][:, -1].tolist()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError, SystemExit])
def test_exception_saves_every_completed_evaluation(error):
    counter = CallCounter(5000, error)
    with pytest.raises(error, match="4999 evaluations are saved") as caught:
        evaluate_points(pxm.Target(lambda x: counter() or x[0], 1), POINTS)
    assert read_saved_values(parse_checkpoint_path(caught.value.__notes__[-1])) == [*range(4999)]


@pytest.mark.parametrize("invalid", [np.nan, np.inf])
@pytest.mark.parametrize("vectorized", [False, True])
def test_invalid_value_is_not_saved(invalid, vectorized):
    target = pxm.Target(lambda x: np.where(x == 5000, invalid, x), 1, vectorized=vectorized)
    with pytest.raises(pxm.TargetError) as caught:
        evaluate_points(target, POINTS)
    values = read_saved_values(parse_checkpoint_path(caught.value.__notes__[-1]))
    assert values[:5001] == [*range(5000), 5001]


@pytest.mark.parametrize("use_threads", [False, True])
def test_exception_on_pool_saves_preceding_evaluations(use_threads):
    target = pxm.Target(lambda x: x[0] if x[0] != 5000 else 1 / 0, 1)
    with ThreadPoolExecutor(2) as threads, pytest.raises(ZeroDivisionError) as caught:
        evaluate_points(target, POINTS, pool=threads if use_threads else 2)
    values = read_saved_values(parse_checkpoint_path(caught.value.__notes__[-1]))
    assert values[:5000] == [*range(5000)]


def test_fit_resumes_from_recovery_file_as_instructed():
    with pytest.raises(KeyboardInterrupt, match="and rng=None") as caught:
        pxm.fit(make_banana_target(CallCounter(500)), rng=np.random.default_rng(7), **QUICK)
    path, counter = parse_checkpoint_path(caught.value.__notes__[-1]), CallCounter()
    fit = pxm.fit(make_banana_target(counter), checkpoint=path, **QUICK)
    assert_identical_fits(fit, pxm.fit(make_banana_target(), rng=7, **QUICK))
    assert counter.calls < fit.n_evals - 300


def test_long_run_saves_periodically_and_deletes_file_on_success(recovery_directory, monkeypatch):
    monkeypatch.setattr(checkpoint_writer, "RECOVERY_INTERVAL", 0.0)
    target = pxm.Target(lambda x: float(len(list(recovery_directory.glob("*.npz")))), 1)
    assert evaluate_points(target, POINTS[:40])[[0, -1]].tolist() == [0, 1]
    assert not list(recovery_directory.iterdir())


def test_failed_checkpoint_write_falls_back_to_recovery_file(tmp_path, recovery_directory):
    path = tmp_path / "scratch" / "run.npz"
    path.parent.mkdir()
    target = pxm.Target(lambda x: shutil.rmtree(path.parent, ignore_errors=True) or x[0], 1)
    with pytest.warns(pxm.ProxymixWarning, match=r"Cannot write.*run\.npz") as caught:
        assert evaluate_points(target, POINTS[:9], checkpoint=path).tolist() == [*range(9)]
    (recovery_path,) = recovery_directory.iterdir()
    assert [str(recovery_path) in str(each.message) for each in caught] == [True]
    assert read_saved_values(recovery_path) == [*range(9)]


def test_run_completes_when_no_file_can_be_written(tmp_path, monkeypatch):
    def raise_file_too_large(descriptor):
        raise OSError(errno.EFBIG, "File too large")

    target = pxm.Target(lambda x: monkeypatch.setattr(os, "fsync", raise_file_too_large) or x[0], 1)
    with pytest.warns(pxm.ProxymixWarning, match=r"run\.npz.*File too large.*are not saved"):
        values = evaluate_points(target, POINTS[:9], checkpoint=tmp_path / "run.npz")
    assert values.tolist() == [*range(9)]


def test_signal_handlers_of_program_are_preserved():
    handlers = []
    target = pxm.Target(lambda x: handlers.append(signal.getsignal(signal.SIGTERM)) or 0.0, 1)
    original = signal.signal(signal.SIGTERM, print)
    try:
        evaluate_points(target, [[0]])
    finally:
        signal.signal(signal.SIGTERM, original)
    evaluate_points(target, [[0]])
    assert handlers[0] is print
    assert signal.getsignal(signal.SIGTERM) is original


SCRIPT = """
import os, sys, time
import numpy as np
import proxymix as pxm
from proxymix._evaluation.options import ExecutionOptions

def log_density(x):
    if x[0] == -1:
        print("blocked", flush=True)
        time.sleep(600)
    return x[0]

with ExecutionOptions(2, None, False).open(pxm.Target(log_density, 1), 999, 0) as (evaluate, _):
    evaluate(np.arange(100.0)[:, None])
    evaluate(np.array([[-1.0]]))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_signal_stops_workers_and_saves_if_catchable(number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    script = f"import signal; signal.signal(2, signal.default_int_handler)\n{SCRIPT}"
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline() == "blocked\n"
        process.send_signal(number)
        _, message = process.communicate(timeout=120)  # returns when the workers close the pipes
    assert process.returncode == -number
    if number != signal.SIGKILL:
        assert read_saved_values(parse_checkpoint_path(message)) == [*range(100)]
