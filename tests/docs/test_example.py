"""The eight schools example, against quadrature."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18])


def evidence_given(tau):
    """With mu integrated out, the effects are jointly normal."""
    return stats.multivariate_normal(cov=np.diag(ERRORS**2 + tau**2) + 5**2).pdf(EFFECTS)


def test_every_number_of_the_example_agrees_with_quadrature(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "eight_schools.py"))
    printed, models = capsys.readouterr().out, example["models"]

    pooled = evidence_given(0)
    hierarchical, _ = integrate.quad(
        lambda tau: evidence_given(tau) * stats.halfcauchy.pdf(tau, 0, 5), 0, np.inf, epsabs=0
    )
    for name, z in {"pooled": pooled, "hierarchical": hierarchical}.items():
        found = example[name].evidence
        assert found.log_z == pytest.approx(np.log(z), abs=3 * found.se + 0.001)
        assert found.se <= 0.01
        share = models.probability(name)
        assert share.value == pytest.approx(z / (pooled + hierarchical), abs=3 * share.se)
    factor = models.bayes_factor("pooled", "hierarchical")
    assert factor.value == pytest.approx(pooled / hierarchical, abs=3 * factor.se)
    assert f"Bayes factor for pooling: {factor}" in printed

    precisions = 1 / (ERRORS**2 + 5**2)
    variance = 1 / (precisions.sum() + 1 / 5**2)
    positive = stats.norm.sf(0, variance * precisions @ EFFECTS, np.sqrt(variance))
    assert float(printed.split()[-1]) == pytest.approx(positive, abs=0.02)


def test_the_readme_shows_this_example():
    root = Path(__file__).parents[2]
    code = (root / "examples" / "eight_schools.py").read_text("utf-8").split("\n", 2)[2]
    assert code in (root / "README.md").read_text("utf-8")
