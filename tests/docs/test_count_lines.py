"""The example that counts spectral lines, and its page, against quadrature."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "examples" / "count_lines.py"
PAGE = (ROOT / "docs" / "counting-sources.md").read_text("utf-8")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def integrate_evidences(example):
    """Return log Z for 0, 1 and 2 lines: the continuum in closed form, the rest on a grid."""
    centres, amplitudes = np.meshgrid(np.arange(650.02, 660, 0.04), np.arange(2.2, 10, 0.4))
    lines = example["compute_line"](centres.reshape(-1, 1), amplitudes.reshape(-1, 1))
    residuals, covariance = example["flux"] - 10, np.eye(100) + 3**2
    weighted = np.linalg.solve(covariance, lines.T).T
    gains = weighted @ residuals - np.vecdot(weighted, lines) / 2 - np.log(len(lines))
    pair_gains = [
        special.logsumexp(gains[rows, None] + gains - weighted[rows] @ lines.T)
        for rows in np.array_split(np.arange(len(lines)), 20)
    ]
    log_factors = np.array([0, special.logsumexp(gains), special.logsumexp(pair_gains)])
    return stats.multivariate_normal(cov=covariance).logpdf(residuals) + log_factors


def test_evidences_agree_with_quadrature(example):
    for n_lines, log_z in enumerate(integrate_evidences(example)):
        evidence = example["fits"][f"n = {n_lines}"].evidence
        assert evidence.log_z == pytest.approx(log_z, abs=4 * evidence.se + 0.002)


def test_example_finds_both_lines(example):
    assert example["models"].best == "n = 2"
    draws = example["fits"]["n = 2"].draws
    centres = draws.weights @ np.sort(draws.points[:, 1::2], axis=1)
    np.testing.assert_allclose(centres, [653.1, 656.3], atol=0.15)


def test_page_shows_script_and_its_results(example):
    assert SCRIPT.read_text("utf-8").split("\n", 2)[2] in PAGE
    shown = dict(re.findall(r"^(n = \d) +(\S+)", PAGE, re.MULTILINE))
    for name, fit in example["fits"].items():
        assert float(shown[name]) == pytest.approx(fit.evidence.log_z, abs=0.06)
    pattern = re.compile(r"^((?:centre|amplitude)\d) +(\S+) +(\S+)", re.MULTILINE)
    rows = pattern.findall(example["fits"]["n = 2"].summary())
    assert len(rows) == 4
    for (name, mean, sd), page_row in zip(rows, pattern.findall(PAGE), strict=True):
        assert page_row[0] == name
        assert float(page_row[1]) == pytest.approx(float(mean), abs=0.2 * float(sd))
