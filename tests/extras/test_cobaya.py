"""The Cobaya sampler, run by Cobaya itself."""

import inspect
import subprocess
import sys
from pathlib import Path

import cobaya
import getdist
import numpy as np
import pytest
import yaml
from scipy import special, stats

import proxymix as pxm
from proxymix.cobaya import _FIT_OPTIONS, Proxymix

SAMPLER = "proxymix.cobaya.Proxymix"
EXPECTED_LOG_Z = stats.norm.logpdf(1, 0, np.hypot(2, 0.5)) - np.log(20)
CALLS = []


def compute_log_likelihood(a, b, width):
    CALLS.append(a)
    return -((a - 1) ** 2 + (b - 2) ** 2) / (2 * width**2) - np.log(2 * np.pi * width**2), {
        "product": a * b
    }


def make_info(**options):
    return {
        "likelihood": {
            "normal": {"external": compute_log_likelihood, "output_params": ["product"]}
        },
        "params": {
            "a": {"prior": {"dist": "norm", "loc": 0, "scale": 2}, "latex": r"\alpha"},
            "b": {"prior": {"min": -10, "max": 10}, "ref": 2},
            "width": 0.5,
            "product": None,
            "total": {"derived": "lambda a, b: a + b"},
        },
        "sampler": {SAMPLER: {"n_components": 1, "min_ess": 500, **options}},
    }


def run_cobaya(info, **options):
    CALLS.clear()
    return cobaya.run(info, no_mpi=True, stop_at_error=True, **options)[1]


def assert_log_z_close(products, expected, suffix=""):
    se = products["logZstd" + suffix]
    assert se <= 0.01
    assert products["logZ" + suffix] == pytest.approx(expected, abs=4 * se + 1e-6)


def test_sampled_fixed_and_derived_parameters_reach_chain(tmp_path):
    sampler = run_cobaya(make_info(seed=0), output=str(tmp_path / "run"))
    products = sampler.products()
    assert_log_z_close(products, EXPECTED_LOG_Z)
    assert len(CALLS) <= products["fit"].n_evals
    sample = products["sample"].data
    a, b = sample["a"], sample["b"]
    np.testing.assert_allclose(sample[["product", "total"]], np.column_stack([a * b, a + b]))
    log_likelihood = stats.norm.logpdf(a, 1, 0.5) + stats.norm.logpdf(b, 2, 0.5)
    np.testing.assert_allclose(sample["chi2__normal"], -2 * log_likelihood)
    log_prior = stats.norm.logpdf(a, 0, 2) - np.log(20)
    np.testing.assert_allclose(sample["minuslogpost"], -log_likelihood - log_prior)

    chain = getdist.loadMCSamples(str(tmp_path / "run"), no_cache=True)
    assert chain.numrows == len(sample)
    assert chain.paramNames.parWithName("a").label == r"\alpha"
    for samples in chain, sampler.products(to_getdist=True)["sample"]:
        np.testing.assert_allclose(samples.mean(["a", "total"]), [16 / 17, 2 + 16 / 17], atol=0.1)
    assert len(cobaya.load_samples(str(tmp_path / "run"))[0]) == len(sample)
    assert yaml.safe_load((tmp_path / "run.logZ").read_text())["logZ"] == products["logZ"]
    assert pxm.load(tmp_path / "run.fit.npz").evidence.log_z == products["logZ"]


def test_resume_replays_evaluations_and_force_repeats_them(tmp_path):
    info = make_info() | {"output": str(tmp_path / "run")}
    first, first_count = run_cobaya(info).products(), len(CALLS)
    with pytest.raises(cobaya.log.LoggedError, match="Delete the previous output"):
        run_cobaya(info)
    (tmp_path / "run.1.txt").unlink()  # as after a kill
    assert run_cobaya(info, resume=True).products()["logZ"] == first["logZ"]
    assert len(CALLS) < first_count / 4
    longer = run_cobaya(info | make_info(min_ess=3000), resume=True).products()
    assert longer["fit"].draws.ess >= 3000
    assert len(np.loadtxt(tmp_path / "run.1.txt")) == len(longer["sample"])
    forced = run_cobaya(info, force=True).products()
    assert len(CALLS) > 0.9 * forced["fit"].n_evals


def test_external_prior_is_included_and_its_integral_reported():
    info = make_info(seed=0) | {"prior": {"cut": "lambda b: 0 if b > 2 else -np.inf"}}
    products = run_cobaya(info).products()
    assert_log_z_close(products, EXPECTED_LOG_Z - np.log(2))
    assert_log_z_close(products, np.log(0.4), "_prior")
    assert products["sample"]["b"].min() > 2
    assert min(len(CALLS), products["fit"].n_evals - len(CALLS)) > 0


def test_periodic_parameter_wraps():
    info = {
        "likelihood": {"von_mises": "lambda angle: 8 * np.cos(angle)"},
        "params": {"angle": {"prior": [0, 2 * np.pi], "periodic": True}},
        "sampler": {SAMPLER: {"seed": 0, "n_components": 1, "min_ess": 500}},
    }
    products = run_cobaya(info).products()
    assert_log_z_close(products, np.log(special.i0(8)))
    assert products["fit"].n_modes == 1


def test_mpi_run_gives_serial_result(tmp_path):
    info = make_info(seed=0) | {"likelihood": {"normal": "lambda a, b, width: -(a - b)**2 / width"}}
    del info["params"]["product"]
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(info))
    launcher = Path(sys.executable).with_name("mpiexec")
    command = [
        launcher,
        "-n",
        "2",
        sys.executable,
        "-m",
        "cobaya",
        "run",
        "model.yaml",
        "-o",
        "run",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    expected = run_cobaya(info).products()["logZ"]
    assert yaml.safe_load((tmp_path / "run.logZ").read_text())["logZ"] == expected


def test_defaults_are_those_of_fit():
    parameters = inspect.signature(pxm._target_fit.fit_target).parameters
    assert all(getattr(Proxymix, name) == parameters[name].default for name in _FIT_OPTIONS)
