"""Oversized files are rejected, with the limit, before their values are loaded."""

import gzip
import tracemalloc

import numpy as np
import pytest

from proxymix._io.limits import MAX_FILE_BYTES, MAX_UNCHECKED_BYTES
from tests.helpers.sample_files import X, assert_moments, fit_files


def write_wide_table(path, n_columns=100_000):
    header = ",".join(f"c{j}" for j in range(n_columns))
    path.write_text(header + "".join(f"\n{a},{b}" + ",1" * (n_columns - 2) for a, b in X))


def write_sparse_text(path):
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)


def write_sparse_array(shape):
    return lambda path: np.lib.format.open_memmap(path, "w+", np.uint8, shape)


def write_expanding_gzip(path):
    path.write_bytes(gzip.compress(b"1,2\n" * 2**18) * 1024)  # 1 GiB in 1024 members


@pytest.mark.parametrize(
    ("name", "write", "limit"),
    [
        ("wide.csv", write_wide_table, "the limit is 2,000"),
        ("wider.csv", lambda path: path.write_text("1," * 10**6 + "1"), "the limit is 1,000,000"),
        ("long.csv", write_sparse_text, "2,147,483,648 bytes, which is the limit"),
        ("long.npy", write_sparse_array((10**8, 2)), "the limit is 100,000,000 values"),
        ("wide.npy", write_sparse_array((2, 10**8)), "the limit is 1,000,000"),
        ("expanding.csv.gz", write_expanding_gzip, "a factor of 100"),
    ],
)
def test_oversized_file_is_rejected_in_bounded_memory(tmp_path, name, write, limit):
    write(tmp_path / name)
    tracemalloc.start()
    try:
        error = fit_files(tmp_path, {}, name)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        (tmp_path / name).unlink()
    assert limit in error
    assert peak_bytes < 2 * MAX_UNCHECKED_BYTES


def test_columns_can_be_chosen_from_a_wide_table(tmp_path):
    write_wide_table(tmp_path / "wide.csv", 5000)
    assert_moments(fit_files(tmp_path, {}, "wide.csv", "--columns", "c0,c1"))
