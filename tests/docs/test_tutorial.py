"""The tutorial's file and its stored states.

The states are checked against the true densities, so they hold whichever path a seeded fit takes.
"""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proxymix as pxm
from proxymix._report.tutorial import read_states, write_tutorial
from scripts.generate_tutorial_states import SCENARIOS

STATES = read_states()
STALE_MESSAGE = "The stored state is stale; run `python scripts/generate_tutorial_states.py`."
BANANA = pxm.targets.banana()


def decode_mixture(encoded):
    covariances = [[[a, b], [b, c]] for (a,), (b, c) in encoded["covariances"]]
    return pxm.GaussianMixture(encoded["weights"], encoded["means"], covariances)


def make_grid_points(grid):
    """Return the nodes of a stored grid, (n, 2), and the area of a cell."""
    x, y = (np.linspace(*grid[axis], len(grid["values"])) for axis in "xy")
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2), (x[1] - x[0]) * (y[1] - y[0])


def index_frames(name):
    return {tuple(frame["inputs"].values()): frame for frame in STATES[name]["frames"]}


def test_file_is_reproducible_small_and_offline(tmp_path):
    write_tutorial(tmp_path / "one.html")
    write_tutorial(tmp_path / "two.html")
    page = (tmp_path / "one.html").read_bytes()
    assert page == (tmp_path / "two.html").read_bytes()
    assert len(page) < 1_000_000
    assert not re.search(rb'src=|@import|url\(|href="(?!#|data:)', page)


@pytest.mark.parametrize("name", SCENARIOS)
def test_stored_code_is_current_and_runs(name):
    scenario, header = SCENARIOS[name], SCENARIOS[name].make_header()
    assert {key: STATES[name][key] for key in header} == header, STALE_MESSAGE
    variables, stored = {}, STATES[name]["frames"][2]
    exec(header["setup"], variables)
    generated = scenario.generate_frame(stored["inputs"], variables)
    assert generated.keys() == stored.keys(), STALE_MESSAGE
    for frame in [*STATES[name]["frames"], generated]:
        assert all(text in frame["output"] for text in frame["readouts"].values())


def test_stored_banana_density_and_divergences_are_correct():
    points, _ = make_grid_points(STATES["banana"]["target"])
    stored_density = np.ravel(STATES["banana"]["target"]["values"])
    assert_allclose(stored_density, np.exp(BANANA.logpdf(points)), atol=1e-5)
    x = BANANA.sample(100_000, rng=0)
    for frame in STATES["banana"]["frames"]:
        log_ratios = BANANA.logpdf(x) - decode_mixture(frame["mixture"]).logpdf(x)
        kl, se = frame["forward"]
        tolerance = 4 * np.hypot(se, log_ratios.std() / np.sqrt(len(x)))
        assert kl == pytest.approx(log_ratios.mean(), abs=tolerance)


def test_stored_compression_losses_match_quadrature():
    points, cell_area = make_grid_points(STATES["compress"]["kde"])
    density = np.ravel(STATES["compress"]["kde"]["values"])
    points, density = points[density > 0], density[density > 0]
    for frame in STATES["compress"]["frames"]:
        log_ratios = np.log(density) - decode_mixture(frame["mixture"]).logpdf(points)
        kl, se = frame["forward"]
        assert kl == pytest.approx(cell_area * density @ log_ratios, abs=4 * se + 0.003)


def test_stored_updates_follow_from_stored_prior():
    prior = decode_mixture(STATES["observe"]["prior"])
    for (y, sigma), frame in index_frames("observe").items():
        update, stored = prior.observe([1, 0], y, sigma**2), decode_mixture(frame["mixture"])
        assert update.log_z == pytest.approx(frame["log_z"], abs=1e-9)
        for field in ("weights", "means", "covariances"):
            assert_allclose(getattr(stored, field), getattr(update.mixture, field), atol=1e-9)


def test_stored_weights_match_their_readouts():
    for frame in STATES["evidence"]["frames"]:
        top_decile = np.interp(10, *np.transpose(frame["cumulative_weights"]))
        assert top_decile == pytest.approx(float(frame["readouts"]["decile"].rstrip("%")), abs=0.7)


def test_states_support_claims_in_text():
    frames = STATES["banana"]["frames"]
    kls = [frame["forward"][0] for frame in frames]
    assert max(kls[2:]) < kls[0] / 10
    assert min(kls[5:]) > kls[5] / 2
    assert len({frame["readouts"]["evaluations"] for frame in frames}) == 1

    updates = index_frames("observe")
    for frame in (updates[-2, 0.5], updates[2, 0.5]):
        assert frame["log_z"] < updates[0, 0.5]["log_z"]
        assert decode_mixture(frame["mixture"]).mean()[1] > 0.5

    proxies = index_frames("evidence")
    for frame in (proxies[1, 0], proxies[1, 0.1]):
        assert not frame["flagged"]
        assert abs(frame["log_z"][0]) < 4 * frame["log_z"][1]
    assert proxies[0.2, 0]["warnings"][0].startswith("HeavyTailWarning")
    log_z, se = proxies[0.1, 0]["log_z"]
    assert abs(log_z) > 3 * se
