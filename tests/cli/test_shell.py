"""The `proxymix` command on targets and on saved fits."""

import io
import json
import re
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import proxymix as pxm
from proxymix._cli import main
from tests.helpers import report_fits as fits

MODEL = """
import proxymix as pxm
from sibling import SHIFT

print("loading")
target = pxm.Target(lambda x: SHIFT - x @ x / 2, names=["a", "b"], bounds={"b": (0, None)})
raising = pxm.Target(lambda x: 1 / 0, 1)
undefined = pxm.Target(lambda x: float("nan"), 1)
if __name__ == "__main__":
    raise SystemExit("run as a script")
"""
FAILING_MODEL = """
import itertools, os
import proxymix as pxm

calls = itertools.count()

def log_density(x):
    if next(calls) == 200 and not os.path.exists("healthy"):
        {}
    return -x @ x / 2

target = pxm.Target(log_density, 2)
"""
LOG_Z = 3 + np.log(np.pi)
MIXTURE = pxm.GaussianMixture([1.0], [[1, 2]], [[[4, 3], [3, 9]]], names=["x", "y"])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a directory with a model and a mixture; return its status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "sibling.py").write_text("SHIFT = 3")
    pxm.save(MIXTURE, "mixture.json")
    yield lambda command: (main(command.split()), *capsys.readouterr())
    sys.modules.pop("sibling", None)


def test_a_target_is_fitted_saved_shown_and_resampled(run):
    status, stdout, _ = run("fit model.py:target -o fit.json --report fit.html --seed 1 --json")
    fit, fields = pxm.load("fit.json"), json.loads(stdout)
    assert status == 0
    assert fit.evidence.log_z == pytest.approx(LOG_Z, abs=3 * fit.evidence.se + 0.001)
    assert fields["evidence"]["log_z"] == fit.evidence.log_z
    assert json.loads(run("show fit.json --json")[1]) == fields
    assert fit.summary().split()[2] in Path("fit.html").read_text(encoding="utf-8")  # log Z
    assert run("show fit.json")[1] == fit.summary() + "\n"

    draws = pd.read_csv(io.StringIO(run("sample fit.json --draws -n 1000 --seed 0")[1]))
    assert draws["b"].min() > 0
    assert draws["b"].mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.07)
    assert "outside the target's bounds" in run("condition fit.json b=-1")[2]


def test_workers_and_checkpoint_do_not_change_the_result(run):
    command = "fit model.py:target --seed 1 --tol 0.1 --min-ess 100 -k 1 --json"
    status, expected, _ = run(command)
    assert status == 0
    assert run(f"{command} --workers 2 --checkpoint run.npz")[1] == expected
    Path("sibling.py").write_text("SHIFT = 4")
    del sys.modules["sibling"]
    assert "run.npz" in run(f"{command} --checkpoint run.npz")[2]  # It is another problem's.


def test_the_module_runs_as_a_program_and_fails_with_a_status(run):
    command = [sys.executable, "-m", "proxymix", "show", "model.py"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("proxymix: error: model.py is damaged, or is not a proxymix")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.py:target", "no file absent.py"),
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit mixture.json", "If it is a saved fit, use `proxymix show`"),
        ("fit model.py", "has 3 targets. Choose model.py:target or"),
        ("fit model.py:other", "defines no `other`"),
        ("fit model.py:SHIFT", "not a Target"),
        ("fit model.py:undefined", "returned NaN"),
        ("fit model.py:target --tol 0", "`tol` must be"),
        ("fit model.py:target --columns a", "`--columns` is only for samples"),
        ("fit samples.csv --max-evals 500", "`--max-evals` is only for a target"),
        ("fit samples.csv --report-rows", "needs `--report PATH`"),
        ("fit .", "is a directory"),
        ("show absent.json", "absent.json: No such file"),
        ("condition mixture.json z=1", "no coordinate 'z'; it has x, y"),
        ("condition mixture.json x=one", "write it like x=1.5"),
        ("condition mixture.json x=1 y=2", "leave one"),
        ("sample mixture.json --draws", "needs the fit of a target"),
        ("sample mixture.json -n 1000000000", "at most"),
        ("sample mixture.json -o mixture.json", "Cannot write mixture.json"),
        ("sample mixture.json -o draws.npz", "in that format; end it in .csv or"),
        ("fit model.py:target -o fit.csv", "in that format; end it in .json or .npz"),
        ("condition mixture.json x=1 -o given.pkl", "in that format"),
    ],
)
def test_bad_input_gets_one_line_and_no_traceback(run, command, message):
    status, stdout, stderr = run(command)
    assert (status, stdout) == (1, "")
    (line,) = stderr.replace("loading\n", "").splitlines()
    assert message in line


@pytest.mark.parametrize("option", ["-o", "--report", "--checkpoint"])
@pytest.mark.parametrize("path", ["absent/fit.json", ".", "model.py", "model.py/fit.json"])
def test_a_path_that_cannot_be_written_is_refused_before_the_model_runs(run, option, path):
    status, _, stderr = run(f"fit model.py:target {option} {path}")
    assert status == 1
    assert stderr.startswith(f"proxymix: error: Cannot write {path}")


def test_exception_in_user_function_keeps_its_traceback(run):
    status, _, stderr = run("fit model.py:raising")
    assert status == 1
    assert 'Traceback (most recent call last):\n  File "model.py", line 7' in stderr
    assert "ZeroDivisionError" in stderr


@pytest.mark.parametrize(("code", "error"), [("int('x')", "ValueError"), ("def", "SyntaxError")])
def test_exception_in_model_file_keeps_its_traceback(run, tmp_path, code, error):
    (tmp_path / "broken.py").write_text(f"\n{code}\n")
    status, _, stderr = run("fit broken.py:target")
    assert status == 1
    assert 'broken.py", line 2' in stderr
    assert error in stderr


def test_an_interrupt_leaves_no_traceback_and_no_file(run, tmp_path):
    (tmp_path / "slow.py").write_text("raise KeyboardInterrupt")
    assert run("fit slow.py -o fit.json") == (130, "", "proxymix: interrupted\n")
    assert not (tmp_path / "fit.json").exists()


@pytest.mark.filterwarnings("default")
def test_flagged_fit_is_saved_with_a_warning(run):
    command = "fit model.py:target --max-evals 3e2 --seed 0 --json -o fit.json"
    status, stdout, stderr = run(command)
    assert status == 0
    assert json.loads(stdout)["flagged"]
    assert json.loads(stdout)["n_evals"] <= 300
    assert "proxymix: warning:" in stderr
    assert "proxymix: warning:" in run("sample fit.json --draws")[2]


def test_flagged_mixture_warns_whenever_it_is_used(run):
    pxm.save(fits.fit_with_exhausted_budget(), "fit.json")
    _, stdout, stderr = run("condition fit.json x0=1 --json -o given.json")
    assert json.loads(stdout)["quality"]["flagged"]
    assert "warning: The mixture was flagged" in stderr
    assert "warning: The mixture was flagged" in run("sample given.json")[2]
    assert run("sample mixture.json")[2] == ""


def test_pages_are_written_for_samples_and_for_the_tutorial(run):
    pxm.save(MIXTURE.rename(["depth", "width"]), "mixture.json")
    run("sample mixture.json -n 50 --seed 0 -o rows.csv")
    with Path("rows.csv").open("a") as rows:
        rows.write("1.5,\n")
    for command in (
        "fit rows.csv -k 1 --report rows.html --report-rows",
        "tutorial -o tutorial.html",
    ):
        status, _, stderr = run(command)
        assert status == 0, stderr
    assert "depth" in Path("rows.html").read_text(encoding="utf-8")
    assert "without the 1 with a" in Path("rows.html").read_text(encoding="utf-8")
    assert "</html>" in Path("tutorial.html").read_text(encoding="utf-8")


def test_conditioning_gives_the_closed_form(run):
    fields = json.loads(run("condition mixture.json x=-1 --json -o given.json")[1])
    assert fields["names"] == ["y"]
    assert fields["mean"] == pytest.approx([2 + 3 / 4 * (-1 - 1)])
    assert pxm.load("given.json").cov()[0, 0] == pytest.approx(9 - 3**2 / 4)
    assert run("show given.json")[1].split()[-5:] == ["y", "0.50", "2.60", "-4.59", "5.59"]


def test_draws_keep_every_digit_in_each_format(run, tmp_path):
    expected = MIXTURE.sample(5, rng=3)
    command = "sample mixture.json -n 5 --seed 3"
    run(f"{command} -o draws.npy"), run(f"{command} -o draws.tsv")
    assert np.array_equal(np.load("draws.npy"), expected)
    assert np.array_equal(np.loadtxt("draws.tsv", delimiter="\t", skiprows=1), expected)
    assert json.loads(run(f"{command} --json")[1]) == {
        "names": ["x", "y"],
        "points": expected.tolist(),
    }


def test_a_name_is_never_written_as_a_spreadsheet_formula(run):
    pxm.save(MIXTURE.rename(["=1+1", "a,b"]), "mixture.json")
    assert run("sample mixture.json -n 1")[1].splitlines()[0] == '\'=1+1,"a,b"'


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize(
    "names",
    [
        ["=1+1", "'=1+1"],
        ["#n", "$x$"],
        ["a b", "a_b"],
        ["2.5", "-1"],
        ["inf", "NA"],
        ['5" nail', "a;b,c\td"],
        ["Größe", "θ[1,2]"],
    ],
)
def test_names_survive_sample_and_fit(run, names, suffix):
    pxm.save(MIXTURE.rename(names), "mixture.json")
    run(f"sample mixture.json -n 20 --seed 0 -o rows.{suffix}")
    fields = json.loads(run(f"fit rows.{suffix} -k 1 --json")[1])
    assert (fields["names"], fields["n"]) == (names, 20)
    assert fields["mean"] == pytest.approx(MIXTURE.sample(20, rng=0).mean(axis=0))


def test_long_json_output_is_valid(run):
    points = json.loads(run("sample mixture.json -n 60000 --seed 0 --json")[1])["points"]
    assert np.array_equal(points, MIXTURE.sample(60_000, rng=0))


def test_periodic_value_is_wrapped(run):
    target = pxm.Target(
        lambda x: 8 * np.cos(x[0]) - (x[1] - np.sin(x[0])) ** 2,
        names=["t", "y"],
        bounds={"t": (0, 2 * np.pi)},
        periodic=["t"],
    )
    pxm.save(pxm.fit(target, 2, tol=0.1, min_ess=200, rng=0), "fit.json")
    below, inside = (run(f"condition fit.json t={t} --json")[1] for t in (-0.5, 2 * np.pi - 0.5))
    assert json.loads(below)["mean"] == pytest.approx(json.loads(inside)["mean"])
    assert json.loads(below)["mean"] == pytest.approx([np.sin(-0.5)], abs=0.2)


def test_report_holds_the_rows_only_on_request(run):
    x = np.random.default_rng(0).normal(size=(300, 2))
    np.savetxt("rows.csv", x, delimiter=",")
    run("fit rows.csv -k 1 --seed 0 --report default.html")
    run("fit rows.csv -k 1 --seed 0 --report rows.html --report-rows")
    pxm.report(pxm.fit(x, 1, rng=0), "expected.html")
    default, rows, expected = (
        Path(f"{n}.html").stat().st_size for n in ("default", "rows", "expected")
    )
    assert default == pytest.approx(expected, abs=50)
    assert rows > default + x.size


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ("raise KeyboardInterrupt", 130),
        ("1 / 0", 1),
        ("raise SystemExit(0)", 1),
        ("return float('nan')", 1),
    ],
)
def test_failed_fit_says_how_to_resume(run, failure, status):
    Path("failing.py").write_text(FAILING_MODEL.format(failure))
    command = "fit failing.py --seed 1 --tol 0.1 --min-ess 300 -k 1 --json"
    Path("healthy").touch()
    expected = run(command)[1]
    Path("healthy").unlink()
    actual_status, _, stderr = run(command)
    assert actual_status == status
    checkpoint = re.search(r"--checkpoint (\S+\.npz)", stderr)[1]
    Path("healthy").touch()
    assert run(f"{command} --checkpoint {checkpoint}")[1] == expected


@contextmanager
def limit_file_size(n_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("option", ["-o", "--report"])
def test_fit_is_kept_if_its_directory_disappears(run, option):
    Path("out").mkdir()
    Path("late.py").write_text(MODEL + "import os; os.rmdir('out')")
    status, stdout, stderr = run(f"fit late.py:target --tol 0.1 --json {option} out/fit")
    assert status == 1
    assert "Cannot write out/fit" in stderr
    recovered = pxm.load(re.search(r"The fit is saved in (\S+)\.", stderr)[1])
    assert recovered.evidence.log_z == json.loads(stdout)["evidence"]["log_z"]


def test_mixture_is_kept_if_the_fit_is_too_large_to_write(run):
    with limit_file_size(10_000):
        status, stdout, stderr = run("fit model.py:target --tol 0.1 -k 1 --json -o fit.json")
    assert status == 1
    assert "Cannot write fit.json: File too large" in stderr
    recovered = pxm.load(re.search(r"mixture is saved in (\S+)\.", stderr)[1])
    assert recovered.mean().tolist() == json.loads(stdout)["mean"]


def test_version_1_file_loads(run):
    """The target was exp(3 − x²/2) for x > 0."""
    shutil.copy(Path(__file__).parents[1] / "data" / "target_fit_v1.json", "old.json")
    fields = json.loads(run("show old.json --json")[1])
    log_z, se = fields["evidence"]["log_z"], fields["evidence"]["se"]
    assert log_z == pytest.approx(3 + np.log(np.pi / 2) / 2, abs=3 * se)
    assert (fields["names"], len(fields["weights"])) == (["rate"], 2)
    draws = pxm.load("old.json").draws
    assert draws.log_density == pytest.approx(3 - draws.points[:, 0] ** 2 / 2)
    assert run("show old.json")[1].startswith("log Z")
