"""The checks of a model's priors, on hierarchical, vague, large and user-defined ones."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pymc as pm
import pymc.dims
import pytensor
import pytensor.tensor as pt
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from pymc.distributions import transforms

import proxymix as pxm
from proxymix.models import from_numpyro, from_pymc, pymc_prior

pytestmark = [
    pytest.mark.filterwarnings("ignore:No safe default transform"),
    pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning"),
]
GRID = np.arange(60.0)
KERNEL = np.exp(-(np.subtract.outer(GRID, GRID) ** 2) / 200) + 1e-6 * np.eye(60)
NARROW_MODES = pxm.GaussianMixture([0.02, 0.28, 0.7], [[-50], [0], [80]], np.full((3, 1, 1), 1e-6))


@pytest.fixture(autouse=True)
def disable_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def make_car(node_count):
    graph = np.eye(node_count, k=1) + np.eye(node_count, k=-1)
    return pm.CAR("x", np.zeros(node_count), graph, alpha=0.5, tau=1)


def make_shifted_density(log_constant, shape=()):
    def compute_logp(value):
        return pm.logp(pm.Normal.dist(), value).sum() + log_constant

    def sample(rng, size):
        return rng.normal(size=shape)

    return pm.CustomDist("x", logp=compute_logp, random=sample, shape=shape)


def make_labelled_hierarchy():
    pm.modelcontext(None).add_coord("group", ["a", "b"])
    pymc.dims.Normal("x", 0, pymc.dims.HalfNormal("scale"), dims="group")


PYMC_NORMALIZED = {
    "vague gamma": lambda: pm.Normal("x", 0, tau=pm.Gamma("tau", 0.001, 0.001), shape=2),
    "vague inverse gamma": lambda: pm.InverseGamma("x", 0.001, 0.001),
    "sparse beta": lambda: pm.Beta("x", [0.01, 0.2, 1], [0.01, 0.2, 0.25]),
    "sparse dirichlet": lambda: pm.Dirichlet("x", np.full(4, 0.05)),
    "extreme scales": lambda: pm.Normal("x", [2459000, 0, 1e15], [1e-6, 1e-20, 1e12]),
    "degenerate initial point": lambda: pm.Normal("x", 0, abs(pm.Normal("scale"))),
    "narrow modes": lambda: pymc_prior("x", NARROW_MODES),
    "no transform": lambda: pm.Uniform("x", [0, 1], [1, 9], default_transform=None),
    "separated order": lambda: pm.Normal("x", [-9, 9], transform=transforms.ordered),
    "gaussian process": lambda: pm.MvNormal("x", 0, pm.HalfNormal("amplitude") * KERNEL),
    "observed parent": lambda: pm.Normal("x", pm.Normal("y", observed=[30.0, 40.0])),
    "missing element": lambda: pm.MvNormal("y", 0, np.eye(3) + 1, observed=[1, np.nan, 2]),
    "no sampler": lambda: pm.CustomDist("x", logp=lambda x: -pt.abs(x - 3) - np.log(2)),
    "custom vector": lambda: make_shifted_density(0.0, (4,)),
    "labelled axes": make_labelled_hierarchy,
}
PYMC_UNNORMALIZED = {
    "small car": lambda: make_car(3),
    "large car": lambda: make_car(300),
    "log transform": lambda: pm.Normal("x", transform=transforms.log, initval=1),
    "truncation by parent": lambda: pm.Normal("x", pm.Normal("mu", 5, 5), transform=transforms.log),
    "no sampler": lambda: pm.CustomDist("x", logp=lambda x: -(x**2) / 2),
    "scalar constant": lambda: make_shifted_density(0.005),
    "vector constant": lambda: make_shifted_density(-0.1, (4,)),
}
PYMC_POINT_MASS = {
    "censored": lambda: pm.Normal("y", pm.Censored("x", pm.Normal.dist(), lower=0), observed=0),
    "imputed hurdle": lambda: pm.HurdleGamma(
        "x", pm.Beta("psi", 1, 1), alpha=3, beta=1, observed=[0, 0, 2, np.nan]
    ),
    "censoring by parent": lambda: pm.Censored("x", pm.Normal.dist(pm.Normal("mu", 6, 6)), lower=0),
    "no joint sampler": lambda: (pm.Flat("mu"), pm.Censored("x", pm.Normal.dist(), lower=0)),
}


def convert_pymc(add_variables):
    with pm.Model():
        add_variables()
        return from_pymc()


@pytest.mark.filterwarnings("ignore:The `pymc.dims` module is experimental")
@pytest.mark.parametrize("name", PYMC_NORMALIZED)
def test_normalized_pymc_prior_is_accepted(name):
    assert convert_pymc(PYMC_NORMALIZED[name]).prior_warnings == ()


@pytest.mark.parametrize("name", PYMC_UNNORMALIZED)
def test_unnormalized_pymc_prior_is_flagged(name):
    with pytest.warns(pxm.ProxymixWarning, match=r"\['x'\] do not integrate to one"):
        assert convert_pymc(PYMC_UNNORMALIZED[name]).prior_warnings


def test_unnormalized_prior_flags_evidence():
    with pytest.warns(pxm.ProxymixWarning):
        target = convert_pymc(lambda: pm.Normal("y", make_car(3), observed=[0.5, -0.2, 0.1]))
    proposal = pxm.GaussianMixture([1], [np.zeros(3)], [np.eye(3) / 2])
    with pytest.warns(pxm.FitWarning, match=r"\['x'\] do not integrate to one"):
        assert pxm.evidence(proposal, target, n=500, rng=0).flagged
    with pytest.warns(pxm.FitWarning, match="do not integrate to one"):
        assert pxm.fit(target, 1, min_ess=500, rng=0).evidence.flagged


@pytest.mark.parametrize("name", PYMC_POINT_MASS)
def test_pymc_point_mass_is_refused(name):
    with pytest.raises(ValueError, match=r"\['x(_unobserved)?'\] .* point mass"):
        convert_pymc(PYMC_POINT_MASS[name])


def test_normalized_numpyro_priors_are_accepted():
    def take_step(previous, _):
        return numpyro.sample("walk", dist.Normal(previous, 1.0)), None

    def model():
        precision = numpyro.sample("precision", dist.Gamma(0.001, 0.001))
        numpyro.sample("effect", dist.Normal(0, precision**-0.5), sample_shape=(2,))
        numpyro.sample(
            "degenerate", dist.Normal(0, 1e-30 + abs(numpyro.sample("z", dist.Normal())))
        )
        scan(take_step, jnp.zeros(2), None, length=3)

    assert from_numpyro(model).prior_warnings == ()


def test_unnormalized_numpyro_priors_are_named():
    def model():
        numpyro.sample("proper", dist.Normal())
        numpyro.sample("masked", dist.Normal().mask(False))
        numpyro.sample("partial", dist.Normal().expand([2]).mask(np.array([True, False])))
        # At this scale, the constant density 1 is the median density of the samples.
        numpyro.sample("vector", dist.Normal(0, 0.282).expand([2]).to_event(1).mask(False))
        with numpyro.handlers.scale(scale=0.5):
            numpyro.sample("tempered", dist.Normal())

    with pytest.warns(pxm.ProxymixWarning, match=r"\['masked', 'partial', 'vector', 'tempered'\]"):
        assert from_numpyro(model).prior_warnings
