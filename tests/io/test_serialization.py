"""`load` returns exactly what `save` wrote, and its errors name the file."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proxymix as pxm
from proxymix._io.serialization import STORABLE
from proxymix._mixture import Quality
from proxymix._utils.atomic import atomic_writer
from tests.helpers.random_mixtures import random_mixture

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
QUALITY = Quality("density", converged=True, flagged=False, ess=2000.0, kl=np.inf)
G = pxm.GaussianMixture.from_components(
    random_mixture(np.random.default_rng(0), 2, 3).components, ["μ", 'a "b"'], QUALITY
)


@dataclass(frozen=True)
class Result:
    values: tuple


@pytest.fixture(params=["saved.json", "saved.npz"])
def path(request, tmp_path):
    return tmp_path / request.param


def assert_identical(g, h):
    assert (g.names, g.quality) == (h.names, h.quality)
    for field in "weights", "log_weights", "means", "covariances":
        assert_array_equal(getattr(g, field), getattr(h, field))
    assert_array_equal(g.sample(5, rng=0), h.sample(5, rng=0))


@pytest.mark.parametrize(
    "g",
    [G, G.observe([1, 1], 0, 1e-22).mixture, pxm.mix([G, G], [1, 0])],
    ids=["plain", "thin", "zero"],
)
def test_mixture_round_trip_is_exact(g, path):
    pxm.save(g, path)
    assert_identical(pxm.load(path), g)


def test_round_trip_keeps_nested_results_and_special_values(path, monkeypatch):
    monkeypatch.setitem(STORABLE, "Result", Result)
    large = np.random.default_rng(0).normal(size=(3, 9000)).T
    arrays = (
        large,
        np.array([np.nan, -np.inf, -0.0]),
        np.arange(3),
        np.ones(2, bool),
        np.ones((0, 4)),
    )
    plain = None, "text", 2**100, np.int64(3), np.True_, -np.inf, ((), (0.1,))
    pxm.save(Result((arrays, plain, G.product(G))), path)
    loaded_arrays, loaded_plain, update = pxm.load(path).values
    for loaded, array in zip(loaded_arrays, arrays, strict=True):
        assert_array_equal(loaded, array, strict=True)
    assert loaded_plain == plain
    assert_identical(update.mixture, G.product(G).mixture)


def test_json_is_strict(tmp_path):
    pxm.save(pxm.mix([G, G], [1, 0]), tmp_path / "g.json")
    document = json.loads((tmp_path / "g.json").read_bytes(), parse_constant=pytest.fail)
    assert document["version"] == 2


@pytest.mark.parametrize("name", ["mixture_v1.json", "mixture_v1.npz"])
def test_load_reads_version_1_mixture(name):
    g = pxm.load(DATA_DIRECTORY / name)
    assert (g.names, g.quality) == (("x", "y"), QUALITY)
    assert_allclose(g.pdf([0.2, -0.3]), 0.04293135227)


def test_load_reads_version_1_target_fit():
    path = DATA_DIRECTORY / "target_fit_v1.json"
    fit, stored = pxm.load(path), json.loads(path.read_bytes())["content"]["fields"]
    assert fit.evidence.log_z == stored["evidence"]["fields"]["log_z"]
    assert_array_equal(fit.draws.points, stored["draws"]["fields"]["points"]["values"])
    assert_array_equal(fit.periodic, np.zeros(fit.mixture.dim, dtype=bool), strict=True)
    assert fit.exchangeable == fit.draws.periodic_ranges == ()
    assert "97.5%" in fit.summary()


def test_round_trip_keeps_periodic_and_exchangeable(path):
    target = pxm.Target(
        lambda x: 8 * np.cos(x - 3).sum(axis=1),
        bounds=[(0, 2 * np.pi)] * 2,
        periodic=[0, 1],
        vectorized=True,
    )
    fit = replace(pxm.fit(target, 1, rng=0), exchangeable=(((0,), (1,)),))
    pxm.save(fit, path)
    loaded = pxm.load(path)
    assert_array_equal(loaded.periodic, [True, True], strict=True)
    assert loaded.draws.periodic_ranges == ((0, 0, 2 * np.pi), (1, 0, 2 * np.pi))
    assert loaded.exchangeable == (((0,), (1,)),)
    assert loaded.summary() == fit.summary()
    with pytest.raises(ValueError, match="no longer has its target"):
        loaded.resize(2)


def test_load_refuses_archive_that_expands_beyond_limit(tmp_path):
    path = tmp_path / "large.npz"
    pxm.save(G, path)
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("zeros.npy", "w") as member,
    ):
        for _ in range(300):
            member.write(bytes(1_000_000))
    with pytest.raises(ValueError, match=r"large\.npz.*expands.*limit is 256 MiB"):
        pxm.load(path)


def test_load_names_truncated_file(path):
    pxm.save(G, path)
    content = path.read_bytes()
    for length in 0, 1, len(content) // 2, len(content) - 5:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            pxm.load(path)


def test_load_detects_corrupted_npz_array(tmp_path):
    path = tmp_path / "g.npz"
    pxm.save(G, path)
    path.write_bytes(path.read_bytes().replace(G.means.tobytes(), (G.means + 1).tobytes()))
    with pytest.raises(ValueError, match=r"g\.npz is damaged"):
        pxm.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "upgrade proxymix"),
        ('"proxymix"', '"other"', "not a proxymix file"),
        ('"Quality"', '"Novelty"', "'Novelty' that this version cannot read"),
        ('"means"', '"centres"', "damaged"),
        ('"<f8"', '"O"', "not of real numbers"),
        (str(G.covariances[0, 0, 0]), "-1.0", "do not match"),
        (str(G.weights[0]), "0.9", "sum to"),
    ],
)
def test_load_refuses_modified_file(tmp_path, old, new, message):
    path = tmp_path / "g.json"
    pxm.save(G, path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"g\.json.*{message}"):
        pxm.load(path)


@pytest.mark.parametrize("members", [{"x": np.ones(3)}, {"document": np.array([{}])}])
def test_load_refuses_foreign_or_pickled_archive(tmp_path, members):
    np.savez(tmp_path / "other.npz", **members)
    with pytest.raises(ValueError, match=r"other\.npz.*not a proxymix file"):
        pxm.load(tmp_path / "other.npz")


def test_invalid_arguments_raise(tmp_path):
    with pytest.raises(TypeError, match=r"save\(mixture_or_fit, path\)"):
        pxm.save("g.json", G)
    with pytest.raises(FileNotFoundError, match="absent"):
        pxm.save(G, tmp_path / "absent" / "g.json")
    with pytest.raises(OSError, match="Cannot write"):
        pxm.save(G, tmp_path)
    with pytest.raises(FileNotFoundError):
        pxm.load(tmp_path / "absent.json")


def test_interrupted_write_keeps_old_file(path):
    def interrupt_write():
        with atomic_writer(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    pxm.save(G, path)
    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert_identical(pxm.load(path), G)
    assert list(path.parent.iterdir()) == [path]
