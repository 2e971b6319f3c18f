"""The sampler plug-in, run through `bilby.run_sampler`."""

import time
from concurrent.futures import ThreadPoolExecutor

import bilby
import numpy as np
import pytest
from bilby.core.likelihood import (
    AnalyticalMultidimensionalBimodalCovariantGaussian,
    AnalyticalMultidimensionalCovariantGaussian,
    Likelihood,
)
from bilby.core.prior import (
    ConditionalPriorDict,
    ConditionalUniform,
    Constraint,
    Gaussian,
    MultivariateGaussian,
    MultivariateGaussianDist,
    PriorDict,
    Uniform,
)
from scipy import special, stats

COV = np.array([[0.3, 0.1], [0.1, 0.2]])


@pytest.fixture
def run_sampler(tmp_path, monkeypatch):
    monkeypatch.setattr(bilby.core.sampler, "env_package_list", lambda **_: None)  # slow

    def run_sampler(likelihood, priors, save=False, **options):
        options = {"seed": 0, "min_ess": 1000, "outdir": str(tmp_path), "save": save, **options}
        return bilby.run_sampler(likelihood, priors, sampler="proxymix", **options)

    return run_sampler


def assert_log_z_close(result, expected):
    assert result.log_evidence_err <= np.hypot(0.01, 0.004)  # the fit's, and the constraints'
    assert result.log_evidence == pytest.approx(expected, abs=4 * result.log_evidence_err + 1e-6)


def test_bimodal_likelihood_gives_evidence_and_loadable_result(run_sampler, tmp_path):
    likelihood = AnalyticalMultidimensionalBimodalCovariantGaussian([-4, -4], [4, 4], COV)
    result = run_sampler(likelihood, {"x0": Uniform(-10, 10), "x1": Uniform(-10, 10)}, save="json")
    assert_log_z_close(result, -np.log(400))
    entropy = np.log(2) + stats.multivariate_normal(cov=COV).entropy()
    assert result.information_gain == pytest.approx(np.log(400) - entropy, abs=0.06)
    posterior = result.posterior
    assert (posterior["x0"] > 0).mean() == pytest.approx(0.5, abs=0.05)
    first = dict(posterior.iloc[0])
    assert first["log_likelihood"] == pytest.approx(likelihood.log_likelihood(first))
    assert result.nested_samples["weights"].sum() == pytest.approx(1)
    saved = bilby.read_in_result(outdir=str(tmp_path), label="label")
    assert saved.log_evidence == result.log_evidence
    assert saved.meta_data["proxymix"]["converged"]


def test_one_seed_gives_one_result_with_or_without_workers(run_sampler):
    likelihood = AnalyticalMultidimensionalCovariantGaussian([1, 0], COV)
    first, second = (
        run_sampler(likelihood, {"x0": Gaussian(0, 2), "x1": 0.5}, npool=n) for n in (1, 2)
    )
    assert_log_z_close(
        first, stats.multivariate_normal.logpdf([0, 0.5], [1, 0], COV + np.diag([4, 0]))
    )
    np.testing.assert_array_equal(first.samples, second.samples)


def make_joint_priors(**keywords):
    """Return the priors of x0 and x1 in the reverse of their joint distribution's order."""
    distribution = MultivariateGaussianDist(["x0", "x1"], **keywords)
    return {name: MultivariateGaussian(distribution, name) for name in ("x1", "x0")}


class StatefulLikelihood(Likelihood):
    """N(x0; 0, 1), through a cache like that of bilby's waveform generators."""

    def __init__(self, delay=0):
        super().__init__()
        self.delay = delay

    def log_likelihood(self, parameters):
        self.cached = parameters["x0"]
        time.sleep(self.delay)  # lets another thread run
        return -(self.cached**2 + np.log(2 * np.pi)) / 2


@pytest.mark.parametrize("dict_type", [PriorDict, ConditionalPriorDict])
def test_joint_prior_in_another_order(run_sampler, dict_type):
    result = run_sampler(StatefulLikelihood(), dict_type(make_joint_priors(mus=[0, 5])))
    assert_log_z_close(result, -np.log(4 * np.pi) / 2)
    np.testing.assert_allclose(result.posterior[["x0", "x1"]].mean(), [0, 5], atol=0.1)


def test_bounded_joint_prior(run_sampler):
    result = run_sampler(StatefulLikelihood(), make_joint_priors(bounds=[(0, 10), (-10, 10)]))
    assert_log_z_close(result, -np.log(4 * np.pi) / 2)
    assert result.posterior["x0"].mean() == pytest.approx(np.pi**-0.5, abs=0.05)


def test_multimodal_joint_prior(run_sampler):
    priors = make_joint_priors(nmodes=2, mus=[[0, -4], [2, 4]], weights=[1, 3])
    result = run_sampler(StatefulLikelihood(), priors)
    masses = np.array([0.25, 0.75]) * stats.norm.pdf([0, 2], scale=np.sqrt(2))
    assert_log_z_close(result, np.log(masses.sum()))
    assert (result.posterior["x1"] > 0).mean() == pytest.approx(masses[1] / masses.sum(), abs=0.05)


def test_thread_pool_gives_serial_result(run_sampler):
    expected = run_sampler(StatefulLikelihood(), make_joint_priors(covs=COV))
    with ThreadPoolExecutor(4) as pool:
        result = run_sampler(StatefulLikelihood(1e-4), make_joint_priors(covs=COV), pool=pool)
    np.testing.assert_array_equal(result.samples, expected.samples)


@pytest.mark.parametrize("extension", ["json", "hdf5"])
def test_result_with_checkpoint_path_is_loadable(run_sampler, tmp_path, extension):
    path, priors = tmp_path / "checkpoint.npz", {"x0": Uniform(-9, 9)}
    result = run_sampler(StatefulLikelihood(), priors, save=extension, checkpoint=path)
    saved = bilby.read_in_result(outdir=str(tmp_path), label="label", extension=extension)
    assert saved.log_evidence == result.log_evidence
    assert saved.sampler_kwargs["checkpoint"] == str(path)


def test_unseeded_run_resumes_from_checkpoint(run_sampler, tmp_path):
    def run_from_checkpoint():
        child = ConditionalUniform(lambda reference, x1: {"maximum": x1}, minimum=-9, maximum=9)
        priors = ConditionalPriorDict({"x0": child, "x1": Uniform(5, 9)})
        path = tmp_path / "checkpoint.npz"
        return run_sampler(StatefulLikelihood(), priors, seed=None, checkpoint=path)

    assert run_from_checkpoint().nested_samples.equals(run_from_checkpoint().nested_samples)


def test_constraint_renormalizes_prior(run_sampler):
    priors = PriorDict(
        {"x0": Uniform(-10, 10), "x1": Uniform(-10, 10), "difference": Constraint(0, 20)},
        conversion_function=lambda p: {**p, "difference": p["x1"] - p["x0"]},
    )
    result = run_sampler(AnalyticalMultidimensionalCovariantGaussian([0, 0], COV), priors)
    assert_log_z_close(result, np.log(0.5 / 200))
    assert (result.posterior["x1"] > result.posterior["x0"]).all()


class PhaseLikelihood(Likelihood):
    def log_likelihood(self, parameters):
        return 4 * np.cos(parameters["phase"]) + np.log(parameters["bounded"]) - 7

    def noise_log_likelihood(self):
        return -7.0


def test_periodic_and_conditional_priors_with_a_likelihood_ratio(run_sampler):
    def compute_bounds(reference, upper):
        return {"minimum": 0, "maximum": upper}

    priors = {
        "phase": Uniform(0, 2 * np.pi, boundary="periodic"),
        "bounded": ConditionalUniform(compute_bounds, minimum=0, maximum=2),
        "upper": Uniform(1, 2),
    }
    result = run_sampler(PhaseLikelihood(), ConditionalPriorDict(priors))
    assert result.use_ratio
    assert_log_z_close(result, np.log(special.i0(4) * 0.75) - 7)
    assert result.log_bayes_factor == pytest.approx(result.log_evidence + 7)
