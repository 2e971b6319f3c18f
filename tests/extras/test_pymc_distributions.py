"""Every distribution and transform of PyMC as a prior, against its own sampler and density."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms

from proxymix.models import from_pymc
from proxymix.models._prior_check import check_priors
from proxymix.models._pymc import _ModelGraphs

COV = np.array([[1.0, 0.3], [0.3, 2.0]])
PATH_GRAPH = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
NORMAL = pm.Normal.dist(0.5, 2)
MV_NORMAL = pm.MvNormal.dist([0, 1], COV)
WALK = {"init_dist": NORMAL, "steps": 2}
MV_WALK = {"mu": np.zeros(2), "cov": COV, "init_dist": MV_NORMAL, "steps": 1}

# The keywords of each distribution, by the expected outcome.
NORMALIZED = {
    "AR": {"rho": [0.5], **WALK},
    "AsymmetricLaplace": {"kappa": 2, "mu": 1, "b": 3},
    "Beta": {"alpha": 0.5, "beta": 3},
    "Cauchy": {"alpha": 1, "beta": 2},
    "ChiSquared": {"nu": 3},
    "CustomDist": {"dist": lambda size: pt.exp(pm.Laplace.dist(0, 1, size=size))},
    "Dirichlet": {"a": [1, 2, 3]},
    "EulerMaruyama": {"dt": 0.1, "sde_fn": lambda x, a: (-a * x, 1.0), "sde_pars": [1.0], **WALK},
    "ExGaussian": {"mu": 1, "sigma": 2, "nu": 3},
    "Exponential": {"lam": 2},
    "GARCH11": {"omega": 0.5, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1.0, "steps": 2},
    "Gamma": {"alpha": 0.5, "beta": 2},
    "GaussianRandomWalk": {"mu": 1, "sigma": 2, **WALK},
    "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "Interpolated": {"x_points": np.array([0.0, 1, 3]), "pdf_points": np.array([1.0, 4, 2])},
    "InverseGamma": {"alpha": 3, "beta": 2},
    "KroneckerNormal": {"mu": np.zeros(4), "covs": [COV, COV], "sigma": 0.5},
    "Kumaraswamy": {"a": 2, "b": 3},
    "LKJCholeskyCov": {"n": 3, "eta": 2, "sd_dist": pm.Exponential.dist(1)},
    "LKJCorr": {"n": 3, "eta": 2},
    "Laplace": {"mu": 1, "b": 2},
    "LogNormal": {"mu": 1, "sigma": 2},
    "Logistic": {"mu": 1, "s": 2},
    "LogitNormal": {"mu": 1, "sigma": 2},
    "MatrixNormal": {"mu": np.zeros((2, 2)), "rowcov": COV, "colcov": 2 * COV},
    "Mixture": {"w": [0.3, 0.7], "comp_dists": [NORMAL, pm.Laplace.dist(5, 1)]},
    "Moyal": {"mu": 1, "sigma": 2},
    "MvGaussianRandomWalk": MV_WALK,
    "MvNormal": {"mu": [0, 1], "cov": COV},
    "MvStudentT": {"nu": 3, "mu": [0, 1], "scale": COV},
    "MvStudentTRandomWalk": {
        "nu": 4,
        "mu": np.zeros(2),
        "scale": COV,
        "init_dist": MV_NORMAL,
        "steps": 1,
    },
    "Normal": {"mu": 1, "sigma": 2},
    "NormalMixture": {"w": [0.3, 0.7], "mu": [-2, 3], "sigma": [1, 0.1]},
    "Pareto": {"alpha": 3, "m": 2},
    "RandomWalk": {"innovation_dist": pm.Laplace.dist(0, 1), **WALK},
    "Rice": {"nu": 2, "sigma": 1.5},
    "SkewNormal": {"alpha": 3, "mu": 1, "sigma": 2},
    "SkewStudentT": {"a": 2, "b": 3},
    "StickBreakingWeights": {"alpha": 2, "K": 2},
    "StudentT": {"nu": 3, "mu": 1, "sigma": 2},
    "Triangular": {"lower": 1, "c": 2, "upper": 5},
    "Truncated": {"dist": pm.Laplace.dist(0, 1), "lower": -1, "upper": 3},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 0},
    "Uniform": {"lower": 1, "upper": 4},
    "VonMises": {"mu": 3, "kappa": 2},
    "Wald": {"mu": 2, "lam": 3},
    "Weibull": {"alpha": 2, "beta": 3},
    "Wishart": {"nu": 4, "V": COV},
    "ZeroSumNormal": {"sigma": 2, "shape": 3},
}
UNNORMALIZED = {
    "CAR": {"mu": np.zeros(3), "W": PATH_GRAPH, "alpha": 0.5, "tau": 1},
    "Flat": {},
    "HalfFlat": {},
    "ICAR": {"W": PATH_GRAPH},
}
POINT_MASS = {
    "Censored": {"dist": NORMAL, "lower": 0},
    "DiracDelta": {"c": 1.5},
    "HurdleGamma": {"psi": 0.9, "alpha": 3, "beta": 1},
    "HurdleLogNormal": {"psi": 0.5, "mu": 0, "sigma": 1},
}
DISCRETE = {
    "HurdleNegativeBinomial": {"psi": 0.5, "mu": 2, "alpha": 3},
    "HurdlePoisson": {"psi": 0.5, "mu": 2},
    "OrderedLogistic": {"eta": 0, "cutpoints": [-1, 1]},
    "OrderedMultinomial": {"eta": 0, "cutpoints": [-1, 1], "n": 3},
    "OrderedProbit": {"eta": 0, "cutpoints": [-1, 1]},
    "ZeroInflatedBinomial": {"psi": 0.5, "n": 3, "p": 0.5},
    "ZeroInflatedNegativeBinomial": {"psi": 0.5, "mu": 2, "alpha": 3},
    "ZeroInflatedPoisson": {"psi": 0.5, "mu": 2},
}
SKIPPED = {
    *("Continuous", "Distribution", "SymbolicRandomVariable"),  # base classes
    *("DensityDist", "Lognormal", "WishartBartlett"),  # deprecated names
    "PolyaGamma",  # Its density needs another package.
    "Simulator",  # See the test of random densities.
}

# A variable for each transform, and whether it is normalized.
TRANSFORMS = {
    "Chain": (pm.HalfNormal, {"default_transform": transforms.Chain([transforms.log])}, True),
    "Interval": (pm.Normal, {"default_transform": transforms.Interval(-2, 2)}, False),
    "circular": (pm.Normal, {"sigma": 3, "default_transform": transforms.circular}, False),
    "log": (pm.Normal, {"mu": 2, "default_transform": transforms.log}, False),
    "log_exp_m1": (pm.HalfNormal, {"default_transform": transforms.log_exp_m1}, True),
    "logodds": (pm.Uniform, {"default_transform": transforms.logodds}, True),
    "ordered": (pm.Normal, {"mu": [0, 1], "transform": transforms.ordered}, False),
    "sum_to_1": (pm.Dirichlet, {"a": [1, 2, 3], "default_transform": transforms.SumTo1()}, True),
}
DEFAULT_TRANSFORMS = {
    "CholeskyCorrTransform": "LKJCorr",
    "CholeskyCovPacked": "LKJCholeskyCov",
    "CholeskyCovTransform": "Wishart",
    "ZeroSumTransform": "ZeroSumNormal",
    "simplex": "Dirichlet",
}


@pytest.fixture(autouse=True)
def disable_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def is_flagged(distribution, keywords):
    """Run the checks of `from_pymc`, without the cost of building a target."""
    with pm.Model() as model:
        distribution("x", **keywords)
    return bool(check_priors(_ModelGraphs(model)))


def test_tables_cover_every_distribution_and_transform():
    classes = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    discrete = {n for n, c in classes.items() if isinstance(c, type) and issubclass(c, pm.Discrete)}
    assert {*NORMALIZED, *UNNORMALIZED, *POINT_MASS, *DISCRETE, *SKIPPED, *discrete} == {*classes}
    assert {*TRANSFORMS, *DEFAULT_TRANSFORMS, "Transform"} == {*transforms.__all__}


@pytest.mark.filterwarnings("ignore:Support point not defined")
@pytest.mark.parametrize("name", [*NORMALIZED, *UNNORMALIZED])
def test_distribution_is_flagged_if_not_normalized(name):
    keywords = (NORMALIZED | UNNORMALIZED)[name]
    assert is_flagged(getattr(pm, name), keywords) == (name in UNNORMALIZED)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_is_flagged_if_it_truncates(name):
    distribution, keywords, is_normalized = TRANSFORMS[name]
    assert is_flagged(distribution, keywords) != is_normalized


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize("name", [*POINT_MASS, *DISCRETE])
def test_distribution_with_point_mass_is_refused(name):
    with pm.Model() as model:
        getattr(pm, name)("x", **(POINT_MASS | DISCRETE)[name])
    with pytest.raises(ValueError, match=r"\['x'\] .* point mass|discrete parameters \['x'\]"):
        from_pymc(model)
