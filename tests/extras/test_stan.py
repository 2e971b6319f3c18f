"""Stan programs as targets, with the real compiler. Two programs are compiled."""

import json
import pickle
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import proxymix as pxm
from benchmarks.problems.published import EFFECTS, ERRORS, make_eight_schools
from proxymix import export
from proxymix._cli import main
from proxymix._evaluation.evaluator import Evaluator
from proxymix.models import from_stan
from proxymix.models._stan.build import CmdStan
from proxymix.models._stan.program import InseparablePriorError, StanProgram

SCHOOLS = Path(__file__).parents[2] / "examples" / "eight_schools.stan"
SCHOOLS_DATA = {"J": 8, "y": EFFECTS, "sigma": ERRORS}
PRIORS = Path(__file__).parent / "stan" / "priors.stan"
LOG_HALF = np.log(0.5)


@pytest.fixture(scope="module")
def schools():
    return from_stan(
        SCHOOLS, SCHOOLS_DATA, dims={"theta": ["school"]}, coords={"school": "ABCDEFGH"}
    )


def make_prior_target(path=PRIORS, derived=None, **data):
    zeros = dict.fromkeys(re.findall(r"\b(?:n|has)_\w+", PRIORS.read_text()), 0)
    return from_stan(
        path, zeros | {"index": 1, "y": 0, "threshold": np.inf} | data, derived=derived
    )


def assert_log_z_close(fit, expected):
    assert not fit.evidence.flagged
    assert fit.evidence.log_z == pytest.approx(expected, abs=4 * fit.evidence.se + 1e-5)


def test_eight_schools_gives_evidence_and_constrained_draws(schools):
    fit, expected = pxm.fit(schools, 2, rng=0), make_eight_schools()
    assert_log_z_close(fit, -31.3113)
    z = [f"z[{j}]" for j in range(8)]
    assert fit.mixture.names == ("mu", "log(tau)", *z)
    assert fit.draws.names == ("mu", "tau", *z, *(f"theta[{j}]" for j in range(8)))
    assert np.abs((fit.draws.mean()[:2] - expected.mean[8:]) / expected.sd[8:]).max() < 0.1
    posterior = export.to_arviz(fit, 10, rng=0).posterior
    np.testing.assert_allclose(
        posterior["theta"].sel(school="C"),
        posterior["mu"] + posterior["tau"] * posterior["z"][..., 2],
    )


def test_density_and_gradient_keep_constants(schools):
    def compute_log_density(u):
        mu, tau, z = u[:, :1], np.exp(u[:, 1:2]), u[:, 2:]
        local_terms = stats.norm.logpdf(z) + stats.norm.logpdf(EFFECTS, mu + tau * z, ERRORS)
        global_terms = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5)
        return local_terms.sum(axis=1) + global_terms[:, 0] + u[:, 1]

    u, evaluate = np.random.default_rng(0).normal(size=(5, 10)), Evaluator(schools)
    np.testing.assert_allclose(evaluate(u), compute_log_density(u), atol=1e-5)
    steps = 1e-5 * np.eye(10)
    gradients = [(compute_log_density(u + h) - compute_log_density(u - h)) / 2e-5 for h in steps]
    np.testing.assert_allclose(evaluate.gradient(u), np.transpose(gradients), atol=1e-7)


def test_target_is_picklable_and_thread_safe(schools):
    u, copy = (
        np.random.default_rng(0).normal(size=(8, 200, 10)),
        pickle.loads(pickle.dumps(schools)),
    )
    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(Evaluator(copy).gradient, u))
    np.testing.assert_array_equal(gradients, list(map(Evaluator(schools).gradient, u)))


def test_process_pool_gives_serial_result():
    target = make_prior_target(n_uniform=1)
    serial, parallel = (pxm.fit(target, 1, rng=0, pool=pool) for pool in (None, 2))
    assert parallel.evidence.log_z == serial.evidence.log_z


def test_json_file_and_pandas_data_give_same_density(schools, tmp_path):
    path = tmp_path / "data.json"
    path.write_text(json.dumps({"J": 8, "y": EFFECTS.tolist(), "sigma": ERRORS.tolist()}))
    mapping = {"J": np.int32(8), "y": pd.Series(EFFECTS), "sigma": list(ERRORS), "title": "unused"}
    for data in path, str(path), mapping:
        u = np.ones((1, 10))
        assert Evaluator(from_stan(SCHOOLS, data))(u) == Evaluator(schools)(u)


def test_shell_fits_program_with_data_file(tmp_path):
    data, output = tmp_path / "data.json", tmp_path / "fit.npz"
    data.write_text(json.dumps({"J": 1, "y": [28], "sigma": [15]}))
    options = ["--data", str(data), "-o", str(output), "-k", "1", "--seed", "0"]
    assert main(["fit", str(SCHOOLS), *options]) == 0
    expected = stats.halfcauchy(0, 5).expect(
        lambda tau: stats.norm.pdf(28, 0, (250 + tau**2) ** 0.5)
    )
    assert_log_z_close(pxm.load(output), np.log(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"J": 7}, "mismatch in dimension.*variable name=y"),
        ({"sigma": -ERRORS}, r"sigma\[1\] is -15"),
        ({"J": 8.5}, "non-int values.*variable name=J"),
        ({"y": "text"}, r"`data\['y'\]` must hold only numbers"),
    ],
)
def test_invalid_data_raises(change, message):
    with pytest.raises(ValueError, match=message):
        from_stan(SCHOOLS, SCHOOLS_DATA | change)


def test_missing_inputs_raise(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"does not exist.*variable name=J"):
        from_stan(SCHOOLS)
    with pytest.raises(FileNotFoundError, match="no Stan program"):
        from_stan(tmp_path / "absent.stan")
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="set the environment variable CMDSTAN"):
        from_stan(SCHOOLS, SCHOOLS_DATA)


@pytest.mark.parametrize(
    ("code", "message"),
    [("parameters {\n real x }", "(?s)Syntax error.*line 2"), ("model {}", "no free parameters")],
)
def test_invalid_program_raises(code, message, tmp_path):
    (tmp_path / "model.stan").write_text(code)
    with pytest.raises(ValueError, match=message):
        from_stan(tmp_path / "model.stan")


def test_cache_depends_on_includes_and_flags_but_not_directory(tmp_path, monkeypatch):
    make_prior_target(n_half=1)
    directory = shutil.copytree(PRIORS.parent, tmp_path / "a copy")
    run_make = CmdStan._run_make

    def refuse_build(self, *arguments, build_directory=""):
        if build_directory:
            raise LookupError("cache miss")
        return run_make(self, *arguments)

    monkeypatch.setattr(CmdStan, "_run_make", refuse_build)
    assert make_prior_target(directory / PRIORS.name, n_half=2).dim == 2
    include = directory / "densities.stanfunctions"
    include.write_text(include.read_text().replace("abs", "sin"))
    with pytest.raises(LookupError, match="cache miss"):
        make_prior_target(directory / PRIORS.name, n_half=1)
    monkeypatch.setenv("O", "s")
    with pytest.raises(LookupError, match="cache miss"):
        make_prior_target(n_half=1)


def test_concurrent_builds_compile_once_and_failure_leaves_no_library(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "false")
        with pytest.raises(ChildProcessError, match="cannot compile C"):
            CmdStan.find().build_library("", "")
    assert not list(tmp_path.rglob("*.so"))
    directories, barrier = [], threading.Barrier(4, timeout=60)

    def run_make(self, *arguments, build_directory=""):
        if build_directory:
            directories.append(build_directory)
            Path(build_directory, "model.so").write_text("library")
        else:
            barrier.wait()
        return ""

    monkeypatch.setattr(CmdStan, "_run_make", run_make)
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: CmdStan.find().build_library("", ""), range(4)))
    assert [path.read_text() for path in paths] == ["library"]
    assert len(directories) == 1


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"n_half": 3}, 3 * LOG_HALF),
        ({"n_half": 3, "has_constant": True}, 0),
        ({"n_truncated": 2}, 0),
        ({"n_brms": 2}, 0),
        ({"n_brms": 2, "n_truncated": 1, "n_half": 1}, LOG_HALF),
        ({"n_uniform": 2}, np.log(100)),
        ({"n_vague": 1}, 0),
        ({"n_custom": 2}, 2 * LOG_HALF),
        ({"n_scale": 1, "n_centered": 85}, LOG_HALF),
        ({"n_child": 1}, stats.norm.logsf(1)),
        ({"n_walk": 30, "has_first_step": 1}, 0),
        ({"n_simplex": 1, "n_corr": 1, "n_half": 1}, LOG_HALF),
    ],
    ids=str,
)
def test_prior_mass_matches_closed_form(data, expected):
    assert make_prior_target(**data).log_prior_mass == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"n_flat": 1}, r"\['flat'\] are improper"),
        ({"n_walk": 60}, r"\['walk'\] are improper"),
        ({"n_scale": 1, "n_child": 2}, r"\['child'\] depend on other parameters"),
        ({"n_ordered": 2}, r"\['sorted'\] is -0\.(6[6-9]|7[0-2])"),
        ({"n_written": 1}, r"\['written'\] is -1\.39"),
        ({"n_half": 1, "has_constant": 1, "n_uniform": 1}, "another term of `target`"),
    ],
    ids=str,
)
def test_prior_without_known_mass_warns(data, message):
    with pytest.warns(pxm.ProxymixWarning, match=message):
        target = make_prior_target(**data)
    assert target.log_prior_mass == 0
    assert target.prior_warnings


def test_rejection_is_zero_density_and_generated_quantity_is_sampled():
    target = make_prior_target(n_uniform=1, threshold=1, derived=["replicate"])
    fit = pxm.fit(target, 1, rng=0)
    assert_log_z_close(fit, np.log((stats.norm.cdf(1) - stats.norm.cdf(-2)) / 10))
    assert fit.draws.names == ("uniform[0]", "replicate")
    assert stats.kstest(fit.draws["replicate"] - fit.draws["uniform[0]"], "norm").pvalue > 1e-3


def test_run_time_errors_give_reason_and_line():
    with pytest.raises(ValueError, match=r"rejects all.*mu exceeds the threshold"):
        make_prior_target(n_uniform=1, threshold=-5)
    with pytest.raises(pxm.TargetError, match=r"index 3 out of range.*priors\.stan', line \d+"):
        make_prior_target(n_uniform=1, index=3)


def test_arrays_of_matrices_keep_their_indices():
    target = make_prior_target(n_matrix=2)
    table = np.arange(1.0, 7).reshape(3, 2).T + np.array([10, 20])[:, None, None]
    mode = target.unconstrain({"table": table})
    np.testing.assert_allclose(Evaluator(target).gradient(mode[None]), 0, atol=1e-9)
    expected = {"table[{},{},{}]".format(*index): value for index, value in np.ndenumerate(table)}
    assert dict(zip(target.names, mode, strict=True)) == expected
    outputs = dict(zip(target.outputs.names, target.outputs(mode[None])[0], strict=True))
    assert outputs == expected | {"lprior": 0, "spread": 1}


def read_program(directory, parameters, model):
    path = directory / "model.stan"
    path.write_text(f"data {{ vector[3] y; }} parameters {{ {parameters} }} model {{ {model} }}")
    return StanProgram(CmdStan.find().format_file(path))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("s[1] ~ normal(0, 1); s[2] ~ cauchy(0, 1); y ~ normal(0, s[1]);", True),
        ("target += normal_lpdf(y | 0, s[1]) + normal_lpdf(s | 0, 1) + log(2);", True),
        ("vector[3] r = y / s[1]; r ~ std_normal(); target += -dot_self(r);", True),
        ("s ~ normal(0, 1); s ~ normal(y[1], 1);", False),
        ("s ~ normal(0, 1); s[1] ~ normal(y[1], 1);", False),
        ("log(s) ~ normal(0, 1);", False),
        ("target += 0.5 * normal_lpdf(s | 0, 1);", False),
    ],
)
def test_only_single_density_is_renormalized(model, expected, tmp_path):
    program = read_program(tmp_path, "vector<lower=0>[2] s;", model)
    assert program.is_truncated_density("s") == expected
    prior_code = program.write_prior_program()
    assert not re.search(r"\(y \||y ~| r ", prior_code)
    assert CmdStan.find().translate_priors(prior_code)


def test_bound_that_depends_on_parameter_is_not_integrated(tmp_path):
    program = read_program(tmp_path, "real<lower=0> a; real<upper=a> b;", "")
    with pytest.raises(InseparablePriorError, match="bounds of 'b' depend on a parameter"):
        program.write_prior_program()
