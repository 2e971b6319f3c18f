"""Running `proxymix fit` on files. One component has the mean and sd of the rows that were read."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout

import numpy as np
import pytest

from proxymix._cli import main

X = np.array([[1234.5, -0.25], [987.25, 1.5], [2200.0, 0.75], [1500.75, -2.0], [640.5, 3.25]])
COUNTS = np.array([1, 3, 2, 1, 4])


def fit_files(directory, files, *arguments):
    """Write `files`, a dict or the contents of table.csv, and fit.

    Return the printed JSON with the notes added, or else the error message.
    """
    if not isinstance(files, dict):
        files, arguments = {"table.csv": files}, ("table.csv", *arguments)
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    stdout, stderr = io.StringIO(), io.StringIO()
    with chdir(directory), redirect_stdout(stdout), redirect_stderr(stderr):
        status = main(["fit", "-k", "1", "--json", *arguments])
    if status:
        return stderr.getvalue()
    return json.loads(stdout.getvalue()) | {"notes": stderr.getvalue()}


def assert_moments(result, x=X, weights=None):
    assert isinstance(result, dict), result
    mean = np.average(x, axis=0, weights=weights)
    variance = np.average((x - mean) ** 2, axis=0, weights=weights)
    assert result["mean"] == pytest.approx(mean)
    assert result["sd"] == pytest.approx(np.sqrt(variance))


def format_columns(*columns, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in np.column_stack(columns))
