"""`proxymix fit` on files that other libraries write, against those libraries' own results."""

import json
from decimal import Decimal
from functools import partial

import anesthetic
import arviz
import bilby
import emcee
import getdist
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.helpers.sample_files import X, assert_moments, fit_files, format_columns

FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.fixture
def fit(tmp_path):
    return partial(fit_files, tmp_path, {})


def write_workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(path)


def test_xlsx_sheet_with_numbers_is_read(fit, tmp_path):
    rows = [["Field trial"], [], [None, "a", "b"], *([None, *row] for row in X)]
    write_workbook(tmp_path / "one.xlsx", {"Notes": [["About the trial"]], "Data": rows})
    assert_moments(fit("one.xlsx"))
    write_workbook(tmp_path / "two.xlsx", {"Old": 2 * X, "New": rows})
    assert "['Old', 'New']; choose one with `--sheet`" in fit("two.xlsx")
    assert_moments(fit("two.xlsx", "--sheet", "New"))


@pytest.mark.parametrize(
    ("row", "message"),
    [(["#DIV/0!", 1], "line 7, column 'a': '#ERROR!'"), (X.sum(axis=0), "line 7 holds the total")],
)
def test_xlsx_gets_the_checks_of_a_text_table(fit, tmp_path, row, message):
    write_workbook(tmp_path / "table.xlsx", {"Data": [["a", "b"], *X, row]})
    assert message in fit("table.xlsx")


def test_oversized_xlsx_is_rejected(fit, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "sparse.xlsx")
    assert "the limit is 100,000,000 values" in fit("sparse.xlsx")


def test_parquet_gives_its_numeric_columns(fit, tmp_path):
    frame = FRAME.assign(
        b=FRAME.b.map(Decimal), site="north", day=pd.Timestamp("2020-01-01"), valid=True
    )
    frame.astype({"a": "Float64"}).set_axis([5, 3, 9, 1, 2]).to_parquet(tmp_path / "table.parquet")
    assert_moments(fit("table.parquet", "--columns", "a,b"))
    result = fit("table.parquet")
    assert_moments(result)
    assert "'site' holds text" in result["notes"]


@pytest.mark.parametrize("name", ["trace.nc", "trace.h5"])
def test_arviz_posterior_loses_the_burn_in_of_each_chain(fit, tmp_path, name):
    draws = np.random.default_rng(0).normal(size=(3, 20, 3))
    groups = {"posterior": {"mu": draws[..., 0], "z": draws[..., 1:]}, "prior": {"mu": X.T}}
    arviz.from_dict(groups).to_netcdf(tmp_path / name, engine="h5netcdf")
    result = fit(name, "--burn-in", "0.25")
    assert_moments(result, draws[:, 5:].reshape(-1, 3))
    assert result["names"] == ["mu", "z[0]", "z[1]"]
    assert_moments(fit(name, "--columns", "z"), draws[..., 1:].reshape(-1, 2))


def test_interrupted_emcee_run_gives_its_written_steps(fit, tmp_path):
    backend = emcee.backends.HDFBackend(tmp_path / "chain.h5", name="run")
    sampler = emcee.EnsembleSampler(6, 2, lambda x: -x @ x / 2, backend=backend)
    sampler.run_mcmc(np.random.default_rng(0).normal(size=(6, 2)), 20)
    backend.grow(30, None)
    assert_moments(fit("chain.h5", "--burn-in", "0.5"), backend.get_chain(discard=10, flat=True))


@pytest.mark.parametrize("suffix", ["json", "json.gz", "hdf5"])
def test_bilby_result_gives_its_sampled_parameters(fit, tmp_path, suffix):
    priors = {name: bilby.prior.Uniform(-5, 5000, name) for name in "ab"}
    bilby.result.Result(
        "run",
        str(tmp_path),
        search_parameter_keys=["a", "b"],
        priors=bilby.prior.PriorDict(priors),
        posterior=FRAME.assign(fixed=1.0, approximant="IMR", snr=1j, log_likelihood=-X[:, 1]),
    ).save_to_file(extension=suffix.removesuffix(".gz"), gzip=suffix.endswith(".gz"))
    result = fit(f"run_result.{suffix}")
    assert_moments(result)
    assert result["names"] == ["a", "b"]


def test_tempered_getdist_chain_has_the_cooled_moments(fit, tmp_path):
    x = np.random.default_rng(0).normal(0, np.sqrt(2), size=(500, 2))
    samples = getdist.MCSamples(
        samples=x, loglikes=(x**2).sum(axis=1) / 4, names=["a", "b"], temperature=2
    )
    samples.saveAsText(str(tmp_path / "run"))
    samples.cool()
    assert fit("run")["sd"] == pytest.approx(np.sqrt(samples.getVars()), rel=1e-5)


@pytest.fixture(scope="module")
def nested_run():
    """Exact nested sampling of N(0.5, 0.05²) in U(0, 1): points, log L and log L at birth."""
    rng, n_live = np.random.default_rng(0), 200

    def sample_point(radius):
        x = 0.5 + radius * rng.uniform(-1, 1)
        return [x, -(((x - 0.5) / 0.05) ** 2) / 2]

    live, dead = np.array([[*sample_point(0.5), -1e30] for _ in range(n_live)]), []
    for _ in range(7 * n_live):
        index = live[:, 1].argmin()
        dead.append(live[index].copy())
        live[index] = [*sample_point(abs(live[index, 0] - 0.5)), live[index, 1]]
    return np.array(dead), live


def assert_nested_posterior(result):
    assert isinstance(result, dict), result
    assert result["mean"] == pytest.approx([0.5], abs=0.006)  # 3 standard errors
    assert result["sd"] == pytest.approx([0.05], abs=0.005)


@pytest.mark.parametrize("source", ["pc", "pc_dead-birth.txt", "pc_phys_live-birth.txt"])
def test_polychord_dead_points_are_weighted(tmp_path, nested_run, source):
    dead, live = (format_columns(rows[:, 0], 2 * rows[:, 0], rows[:, 1:]) for rows in nested_run)
    files = {"pc_dead-birth.txt": dead, "pc_phys_live-birth.txt": live, "pc.paramnames": "a\nb*\n"}
    assert_nested_posterior(fit_files(tmp_path, files, source))


@pytest.mark.parametrize("source", ["run_", "run_dead-birth.txt", "run_ev.dat"])
def test_multinest_dead_points_are_weighted(tmp_path, nested_run, source):
    dead, live = nested_run
    mode, log_volume = np.ones(len(dead)), -np.arange(len(dead)) / len(live)
    files = {
        "run_ev.dat": format_columns(dead[:, :2], log_volume, mode),
        "run_phys_live.points": format_columns(live[:, :2], mode[: len(live)]),
    }
    if "birth" in source:
        files["run_dead-birth.txt"] = format_columns(dead, log_volume, mode)
        files["run_phys_live-birth.txt"] = format_columns(live, mode[: len(live)])
    assert_nested_posterior(fit_files(tmp_path, files, source))


def test_ultranest_points_are_weighted(tmp_path, nested_run):
    x, log_likelihood, birth = np.vstack(nested_run).T
    (tmp_path / "out/results").mkdir(parents=True)
    with h5py.File(tmp_path / "out/results/points.hdf5", "w") as file:
        file["points"] = np.column_stack([birth, log_likelihood, np.ones_like(x), x, x])
    files = {"out/info/results.json": json.dumps({"paramnames": ["a"]})}
    assert_nested_posterior(fit_files(tmp_path, files, "out"))


def test_anesthetic_csv_is_weighted(fit, tmp_path):
    weights = np.array([1, 3, 2, 1, 4])
    samples = anesthetic.MCMCSamples(FRAME, weights=weights, logL=-X[:, 1], labels=["A", "B"])
    samples.to_csv(tmp_path / "chain.csv")
    assert_moments(fit("chain.csv"), weights=weights)
