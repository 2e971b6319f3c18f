"""NPZ archives with a JSON header."""

import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from proxymix._utils import npz


def test_header_and_arrays_round_trip():
    file = io.BytesIO()
    npz.write_npz(file, "header", {"seed": np.arange(2)}, {"x": np.eye(2)})
    header, arrays = npz.read_npz(file, "header")
    assert header == {"seed": [0, 1]}
    assert list(arrays) == ["x"]
    assert_array_equal(arrays["x"], np.eye(2))


def test_limit_applies_to_expansion_and_not_to_size(monkeypatch):
    monkeypatch.setattr(npz, "MAX_EXPANSION_BYTES", 2**20)
    stored, compressed = io.BytesIO(), io.BytesIO()
    np.savez(stored, x=np.zeros(2**18))
    np.savez_compressed(compressed, x=np.zeros(2**18))
    with npz.open_npz(stored) as archive:
        assert archive["x"].shape == (2**18,)
    with pytest.raises(ValueError, match="limit is 1 MiB"), npz.open_npz(compressed):
        pass


def test_shape_larger_than_the_data_is_refused_before_allocation():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="8,000,000,000,000 bytes"):
        npz.read_npz(file, "header")


def test_pickled_member_is_refused():
    file = io.BytesIO()
    np.savez(file, header=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        npz.read_npz(file, "header")
