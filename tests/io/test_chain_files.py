"""`proxymix fit` on arrays, and on the output of samplers that the base install reads."""

import gzip
import json
import sys
from functools import partial

import numpy as np
import pytest

from tests.helpers.sample_files import COUNTS, X, assert_moments, fit_files, format_columns

ENERGY = np.array([2.5, 3.25, 2.25, 3.5, 2.75])
NESTED_WEIGHTS = np.array([1e-40, 0.2, 0.3, 0.25, 0.25])
WARMUP = "-90,0,50,50\n-80,0,40,40\n"
DRAWS = format_columns(np.ones((5, 2)), X, separator=",")
HEADER = "lp__,accept_stat__,a,b\n"
ADAPTED = "# Adaptation terminated\n# 1, 1\n"
SAVE_WARMUP = "# method = sample\n#   num_warmup = 3\n#   save_warmup = 1\n#   thin = 2\n"


@pytest.fixture
def fit(tmp_path):
    return partial(fit_files, tmp_path)


def test_arrays_are_read_and_pickles_are_not(fit, tmp_path):
    np.save(tmp_path / "chains.npy", np.stack([X, X]).astype(np.float32))
    assert_moments(fit({}, "chains.npy"))
    assert_moments(fit({}, "chains.npy", "--columns", "1"), X[:, 1:])
    np.save(tmp_path / "records.npy", np.rec.fromarrays(X.T, names="a,b"))
    assert_moments(fit({}, "records.npy", "--columns", "b,a"), X[:, ::-1])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    assert "objects.npy does not hold a table of real numbers" in fit({}, "objects.npy")


def test_burn_in_is_dropped_from_each_chain_of_an_array(fit, tmp_path):
    chains = np.stack([X, 2 * X, X[::-1]])
    np.save(tmp_path / "chains.npy", chains)
    assert_moments(fit({}, "chains.npy", "--burn-in", "0.4"), chains[:, 2:].reshape(-1, 2))


STAN_FILES = {
    "saved warm-up": SAVE_WARMUP + HEADER + WARMUP + ADAPTED + DRAWS + "# Elapsed Time: 0.1\n",
    "no saved warm-up": "# save_warmup = false\n" + HEADER + ADAPTED + DRAWS,
    "no adaptation": SAVE_WARMUP + HEADER + WARMUP + DRAWS,
    "fixed_param": SAVE_WARMUP + "#   algorithm = fixed_param\n" + HEADER + DRAWS,
    "rstan": "# warmup=2\n# save_warmup=0\n" + HEADER + WARMUP + ADAPTED + DRAWS,
    "variational": "# method = variational\nlp__,log_p__,a,b\n0,0,50,50\n" + DRAWS,
    "laplace": "# method = laplace\nlog_p__,log_q__,a,b\n" + DRAWS,
    "laplace 2.32": "# stan_version_major = 2\n# method = laplace\na,b,log_p,log_q\n"
    + format_columns(X, ENERGY, -ENERGY, separator=","),
}


@pytest.mark.parametrize("content", STAN_FILES.values(), ids=STAN_FILES)
def test_stan_gives_only_draws_of_parameters(fit, content):
    result = fit(content)
    assert_moments(result)
    assert result["names"] == ["a", "b"]


def test_stan_optimizer_iterations_are_rejected(fit):
    assert "method `optimize`, and has no draws" in fit("# method = optimize\n" + HEADER + DRAWS)


def test_files_are_concatenated_if_their_columns_agree(fit):
    rows = DRAWS.splitlines(keepends=True)
    files = {"1.csv": HEADER + "".join(rows[:2]), "2.csv": HEADER + "".join(rows[2:])}
    assert_moments(fit(files, *files))
    assert "have different columns" in fit("a,c\n1.5,2\n", "1.csv")


@pytest.mark.parametrize(
    "names", ["z.1,z.2", "z.real,z.imag", "z:1,z:2", "z.1:2.real,z.1:2.imag", '"z[1,1]",z[2]']
)
def test_columns_selects_the_elements_of_a_variable(fit, names):
    assert_moments(fit(f"lp__,zeta,{names}\n{DRAWS}", "--columns", "z"))


def test_getdist_chains_are_weighted_without_derived_parameters(fit):
    chain = format_columns(COUNTS, ENERGY, X, X.sum(axis=1))
    assert "no .paramnames file" in fit({"run_1.txt": chain}, "run_1.txt")
    assert_moments(fit({}, "run_1.txt", "--weights", "0", "--columns", "2,3"), weights=COUNTS)
    files = {
        "run_2.txt.gz": gzip.compress(chain.encode()),
        "run.paramnames": "a  \\alpha\nweight\t\\beta\ntotal*  a + b\n",
    }
    result = fit(files, "run")
    assert (result["names"], result["n"]) == (["a", "weight"], 2 * COUNTS.sum())
    assert_moments(result, weights=COUNTS)
    assert_moments(fit({}, "run", "--burn-in", "0.2"), X[1:], COUNTS[1:])
    assert "has 5 columns, expected 3" in fit({"run.paramnames": "a\n"}, "run")


def test_tempered_getdist_chain_is_reweighted(fit):
    files = {
        "run.txt": format_columns(COUNTS, ENERGY, X),
        "run.paramnames": "a\nb\n",
        "run.properties.ini": "sampler=mcmc\ntemperature=3\n",
    }
    assert_moments(fit(files, "run"), weights=COUNTS * np.exp(-2 * ENERGY))


def test_montepython_chain_mixes_spaces_and_tabs(fit):
    rows = [
        f"{n}  {e}\t{a:e}\t{b:e}\t{a + b:e}\t\n"
        for n, e, (a, b) in zip(COUNTS, ENERGY, X, strict=True)
    ]
    files = {
        "day_5__1.txt": "".join([*rows[:2], "# After 2 accepted steps: update\n", *rows[2:]]),
        "day_5_.paramnames": "a \t a \nb \t b \ntotal \t t \n",
        "log.param": "data.parameters['a'] = [1, None, None, 1, 1, 'cosmo']\n"
        "#data.parameters['b'] = [1, None, None, 0, 1, 'derived']\n"
        "data.parameters['total'] = [1, None, None, 0, 1, 'derived']\n",
    }
    assert_moments(fit(files, "day_5_"), weights=COUNTS)


@pytest.mark.parametrize("temperature", [1, 2])
def test_cobaya_chain_is_reweighted_without_derived_parameters(fit, temperature):
    prior, chi2 = np.full(5, 2.0), 2 * (ENERGY - 2)
    header = (
        "#  weight  minuslogpost  a  b  total  minuslogprior  minuslogprior__0  chi2  chi2__x\n"
    )
    rows = format_columns(COUNTS, ENERGY / temperature, X, X.sum(axis=1), prior, prior, chi2, chi2)
    info = (
        "params:\n  a:\n    prior: {min: 0, max: 3000}\n  b:\n    prior: [-5, 5]\n"
        "  total:\n    derived: 'lambda a, b: a + b'\n  fixed:\n    value: 1\n"
    )
    result = fit({"run.1.txt": header + rows, "run.updated.yaml": info}, "run")
    assert_moments(result, weights=COUNTS * np.exp(ENERGY / temperature - ENERGY))
    assert result["names"] == ["a", "b"]


NESTED_ROWS = format_columns(NESTED_WEIGHTS, ENERGY, X)
NESTED_RUNS = {
    "multinest file": ({"1-.txt": NESTED_ROWS}, "1-.txt"),
    "multinest root": ({"1-.txt": NESTED_ROWS, "1-stats.dat": ""}, "1-"),
    "multinest directory": ({"out/.txt": NESTED_ROWS}, "out"),
    "multinest dead points": (
        {"run_.txt": NESTED_ROWS, "run_ev.dat": "1 2 3\n", "run_phys_live.points": ""},
        "run_ev.dat",
    ),
    "polychord root": (
        {"pc.txt": format_columns(NESTED_WEIGHTS / 0.3, ENERGY, X), "pc.stats": ""},
        "pc",
    ),
    "polychord dead points": (
        {"pc.txt": NESTED_ROWS, "pc.paramnames": "a\nb\n", "pc.stats": "", "pc_dead.txt": "1 2\n"},
        "pc_dead.txt",
    ),
    "ultranest": ({"out/chains/weighted_post.txt": "weight logl a b\n" + NESTED_ROWS}, "out"),
}


@pytest.mark.parametrize(("files", "source"), NESTED_RUNS.values(), ids=NESTED_RUNS)
def test_nested_samples_are_weighted_and_have_no_burn_in(fit, files, source):
    assert_moments(fit(files, source), weights=NESTED_WEIGHTS)
    assert "have no burn-in" in fit({}, source, "--burn-in", "0.3")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("1-post_equal_weights.dat", format_columns(X, ENERGY)),
        (
            "run_posterior_samples.dat",
            "a b log_likelihood log_prior\n" + format_columns(X, ENERGY, ENERGY),
        ),
        ("elev.dat", format_columns(X)),
        ("trees_dead.txt", format_columns(X)),
    ],
)
def test_equally_weighted_file_gives_only_its_parameters(fit, name, content):
    assert_moments(fit({name: content}, name))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pc.txt", format_columns(NESTED_WEIGHTS / 0.3, ENERGY, X)),
        ("run.csv", "logl logwt a b\n" + format_columns(ENERGY, -ENERGY, X)),
    ],
)
def test_possible_sampler_output_needs_columns(fit, name, content):
    assert "looks like" in fit({name: content}, name)


def test_plain_table_is_not_taken_for_a_chain(fit):
    assert_moments(
        fit({"data.txt": format_columns(X, ENERGY), "data.stats": ""}, "data.txt"), np.c_[X, ENERGY]
    )
    mixed = format_columns(["1", "2", "A3", "4", "5"], X)
    assert_moments(fit({"data_1.txt": mixed}, "data_1.txt", "--columns", "1,2"))


def test_bilby_json_gives_sampled_parameters_and_calls_nothing(fit, tmp_path):
    posterior = {"total": X.sum(axis=1).tolist(), "b": X[:, 1].tolist(), "a": X[:, 0].tolist()}
    prior = {"__prior__": True, "__module__": "os", "__name__": "mkdir", "kwargs": {"path": "made"}}
    result = {
        "priors": {"a": prior},
        "search_parameter_keys": ["a", "b"],
        "posterior": {"__dataframe__": True, "content": posterior},
    }
    assert_moments(fit({"run_result.json": json.dumps(result)}, "run_result.json"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("table.xlsx", "openpyxl", "xlsx"),
        ("table.parquet", "pyarrow.parquet", "parquet"),
        ("trace.nc", "h5netcdf", "arviz"),
        ("chain.h5", "h5py", "emcee"),
        ("run_result.hdf5", "h5py", "bilby"),
        ("pc_dead-birth.txt", "anesthetic", "anesthetic"),
        ("1-phys_live.points", "anesthetic", "anesthetic"),
        ("out/results/points.hdf5", "anesthetic", "anesthetic"),
    ],
)
def test_missing_extra_is_named(fit, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    error = fit({name: format_columns(X, ENERGY, ENERGY)}, name)
    assert error.startswith(f"proxymix: error: {name}")
    assert f"proxymix[{extra}]" in error
