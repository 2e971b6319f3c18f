"""The shell's tables, reweighting and queries, on a model with every kind of parameter."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import proxymix as pxm
from proxymix._cli import main

MODEL = """
import numpy as np
from scipy import stats
import proxymix as pxm

def log_likelihood(p):
    assert len(p["rate"]) == 64
    return np.log(p["k"]) - p["time"] * p["rate"], {"lifetime": 1 / p["rate"]}

prior = {"rate": stats.gamma(2), "time": 3.0, "k": stats.randint(1, 3)}
target = pxm.Target.posterior(
    log_likelihood, prior, derived=["lifetime"], vectorized=True, batch_size=64
)
"""
RATE = stats.gamma(2, scale=1 / 4)  # the posterior
LOG_Z = np.log(1.5 / 16)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run a command beside the model and its saved fit; return its status and output."""

    def run(command):
        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
            return main(command.split()), stdout.getvalue(), stderr.getvalue()

    with chdir(tmp_path_factory.mktemp("results")), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        Path("model.py").write_text(MODEL)
        assert run("fit model.py -o fit.npz --seed 0")[0] == 0
        yield run


def test_tables_follow_level_and_format(run):
    fit = pxm.load("fit.npz")
    assert run("show fit.npz --level 0.5")[1] == fit.summary(0.5) + "\n"
    assert "Fixed: time = 3." in fit.summary()
    assert "Discrete: P(k = 1) = 0.33" in fit.summary()
    assert run("show fit.npz --latex")[1] == fit.to_latex() + "\n"
    modes = pd.read_csv(io.StringIO(run("show fit.npz --modes")[1]))
    assert modes["probability"] @ modes["mean(k)"] == pytest.approx(5 / 3, abs=0.02)
    draws = json.loads(run("show fit.npz --json --level 0.5")[1])["draws"]
    assert (draws["names"], draws["fixed"]) == (["rate", "k", "lifetime"], {"time": 3})
    assert draws["interval"][0] == pytest.approx(RATE.interval(0.5), abs=0.02)


def test_refit_prints_maximum(run):
    command = "fit model.py --proposal fit.npz --maximum posterior --seed 1 --json"
    fields = json.loads(run(command)[1])
    assert fields["evidence"]["log_z"] == pytest.approx(LOG_Z, abs=0.03)
    assert fields["n_evals"] < pxm.load("fit.npz").n_evals / 2
    assert fields["maximum"]["point"] == pytest.approx({"rate": 0.25, "time": 3, "k": 2}, abs=1e-4)


def test_saved_fit_is_reweighted(run):
    Path("more.py").write_text("def extra_log_likelihood(p): return -p['rate']")
    assert run("reweight fit.npz more.py -o more.npz --seed 0")[0] == 0
    assert pxm.load("more.npz").evidence.log_z == pytest.approx(np.log(1.5 / 25), abs=0.03)


@pytest.mark.parametrize("option", ["", "--draws"])
def test_samples_are_possible_values(run, option):
    rows = pd.read_csv(io.StringIO(run(f"sample fit.npz -n 2000 --seed 0 {option}")[1]))
    assert rows["rate"].min() > 0
    assert set(rows["k"]) == {1, 2}
    assert stats.kstest(rows["rate"], RATE.cdf).statistic < 0.04
    if option:
        np.testing.assert_allclose(rows["lifetime"], 1 / rows["rate"])


def test_conditional_respects_bounds(run):
    fields = json.loads(run("condition fit.npz k=2 --json -o given.json")[1])
    assert fields["mean"] == pytest.approx([RATE.mean()], abs=0.02)
    assert pxm.load("given.json").cdf(0) == 0
    assert run("show given.json")[1].startswith("A transformed mixture")
    assert "means" in json.loads(run("condition fit.npz k=2 --json --plain")[1])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("condition fit.npz k=1.2 --plain", "not one of its values"),
        ("condition fit.npz rate=-1 --plain", "outside the target's bounds"),
        ("reweight fit.npz absent.py", "no file"),
        ("fit rows.csv --latex", "`--latex` is only for a target"),
        ("fit model.py --latex --maximum posterior", "omit one of them"),
    ],
)
def test_invalid_request_is_an_error(run, command, message):
    status, _, stderr = run(command)
    assert status == 1
    assert message in stderr
