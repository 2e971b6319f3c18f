"""Every distribution and transform of NumPyro as a prior, against its own sampler and density."""

from contextlib import suppress

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms

from proxymix.models._numpyro_model import FlatModel
from proxymix.models._numpyro_priors import NumPyroPriors
from proxymix.models._prior_check import check_priors

COV = np.array([[1.0, 0.3], [0.3, 2.0]])
CORRELATION = np.array([[1.0, 0.3], [0.3, 1.0]])
CHOLESKY = np.linalg.cholesky(COV)
PATH_GRAPH = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
VECTOR = np.array([1.0, 2.0])
NORMAL = dist.Normal(0.5, 2.0)
GAMMA = dist.Gamma(2.0, 3.0)
WEIGHTS = dist.Categorical(np.array([0.3, 0.7]))
TORUS = (0.0, 1.0, 2.0, 3.0, 0.5)

# The arguments of each distribution, by the expected outcome.
NORMALIZED = {
    "AsymmetricLaplace": (1.0, 2.0, 3.0),
    "AsymmetricLaplaceQuantile": (1.0, 2.0, 0.3),
    "Beta": (0.5, 3.0),
    "BetaProportion": (0.3, 5.0),
    "CAR": (np.zeros(3), 0.5, 1.0, PATH_GRAPH),
    "Cauchy": (1.0, 2.0),
    "Chi2": (3.0,),
    "CirculantNormal": (np.zeros(3), np.array([2.0, 0.5, 0.5])),
    "Dagum": (2.0, 3.0, 4.0),
    "Dirichlet": (np.array([1.0, 2, 3]),),
    "DoublyTruncatedPowerLaw": (-2.0, 1.0, 5.0),
    "EulerMaruyama": (np.array([0.0, 0.1, 0.3]), lambda x, t: (-x, 1.0), NORMAL),
    "ExpandedDistribution": (NORMAL, (2,)),
    "Exponential": (2.0,),
    "FoldedDistribution": (NORMAL,),
    "Gamma": (0.5, 2.0),
    "GaussianCopula": (NORMAL, CORRELATION),
    "GaussianRandomWalk": (2.0, 3),
    "GaussianStateSpace": (2, 0.5 * CORRELATION, COV),
    "Gompertz": (2.0, 3.0),
    "Gumbel": (1.0, 2.0),
    "HalfCauchy": (2.0,),
    "HalfNormal": (2.0,),
    "Independent": (dist.Normal(VECTOR), 1),
    "InverseGamma": (3.0, 2.0),
    "InverseWishart": (4.0, COV),
    "InverseWishartCholesky": (4.0, COV),
    "Kumaraswamy": (2.0, 3.0),
    "LKJ": (3, 2.0),
    "LKJCholesky": (3, 2.0),
    "Laplace": (1.0, 2.0),
    "LeftTruncatedDistribution": (NORMAL, 1.0),
    "LeftTruncatedGamma": (GAMMA, 1.0),
    "Levy": (1.0, 2.0),
    "LogNormal": (1.0, 2.0),
    "LogUniform": (1.0, 5.0),
    "Logistic": (1.0, 2.0),
    "LowRankMultivariateNormal": (VECTOR, VECTOR[:, None], VECTOR),
    "LowerTruncatedPowerLaw": (-2.5, 1.0),
    "MatrixNormal": (COV, CHOLESKY, CHOLESKY),
    "MixtureGeneral": (WEIGHTS, [NORMAL, dist.Laplace(5.0)]),
    "MixtureSameFamily": (WEIGHTS, dist.Normal(3 * VECTOR, np.array([1, 0.1]))),
    "MultivariateNormal": (VECTOR, COV),
    "MultivariateStudentT": (3.0, VECTOR, CHOLESKY),
    "Normal": (1.0, 2.0),
    "Pareto": (2.0, 3.0),
    "RelaxedBernoulliLogits": (1.0, 0.5),
    "RightTruncatedDistribution": (NORMAL, 1.0),
    "RightTruncatedGamma": (GAMMA, 1.0),
    "SineBivariateVonMises": TORUS,
    "SineSkewed": (dist.SineBivariateVonMises(*TORUS), np.array([0.2, 0.3])),
    "SoftLaplace": (1.0, 2.0),
    "StudentT": (3.0, 1.0, 2.0),
    "TruncatedPolyaGamma": (),
    "TwoSidedTruncatedDistribution": (NORMAL, -1.0, 2.0),
    "TwoSidedTruncatedGamma": (GAMMA, 0.5, 2.0),
    "Uniform": (1.0, 4.0),
    "VonMises": (3.0, 2.0),
    "Weibull": (2.0, 3.0),
    "Wishart": (4.0, COV),
    "WishartCholesky": (4.0, COV),
    "ZeroSumNormal": (2.0, (3,)),
}
UNNORMALIZED = {
    "ImproperUniform": (constraints.positive, (), ()),
    "MaskedDistribution": (NORMAL, False),
    "LeftCensoredDistribution": (NORMAL, True),
    "RightCensoredDistribution": (NORMAL, True),
}
POINT_MASS = {
    "Delta": (1.5,),
    "HurdleGamma": (0.1, 3.0),
    "HurdleLogNormal": (0.5,),
    "HurdleLogits": (dist.LogNormal(), 0.0),
    "HurdleProbs": (dist.LogNormal(), 0.5),
}
SKIPPED = {
    *("Distribution", "HurdleDistribution"),  # base classes
    *("IntervalCensoredDistribution", "Unit"),  # for observations only
    "GaussianCopulaBeta",  # Its sampler and density need TensorFlow Probability.
    "ProjectedNormal",  # NumPyro refuses it as a latent site.
    "TransformedDistribution",  # See TRANSFORMS.
}

# The base distribution and the arguments of each transform.
NORMAL_VECTOR = dist.Normal(np.array([0.0, 0.5, -0.5]), 0.7).to_event(1)
TRANSFORMS = {
    "AffineTransform": (NORMAL, (1.0, -3.0)),
    "CatTransform": (
        NORMAL_VECTOR,
        ([transforms.ExpTransform(), transforms.SigmoidTransform()], -1, [1, 2]),
    ),
    "CholeskyTransform": (dist.Wishart(4.0, COV), ()),
    "ComposeTransform": (NORMAL, ([transforms.AffineTransform(1, 2), transforms.ExpTransform()],)),
    "CorrCholeskyTransform": (NORMAL_VECTOR, ()),
    "CorrMatrixCholeskyTransform": (dist.LKJ(2), ()),
    "DiscreteCosineTransform": (NORMAL_VECTOR, ()),
    "ExpTransform": (NORMAL, ()),
    "HaarTransform": (NORMAL_VECTOR, ()),
    "IdentityTransform": (NORMAL, ()),
    "L1BallTransform": (NORMAL_VECTOR, ()),
    "LowerCholeskyAffine": (dist.Normal(VECTOR).to_event(1), (VECTOR, CHOLESKY)),
    "LowerCholeskyTransform": (NORMAL_VECTOR, ()),
    "PermuteTransform": (NORMAL_VECTOR, (np.array([2, 0, 1]),)),
    "PowerTransform": (dist.LogNormal(), (2.0,)),
    "ReshapeTransform": (NORMAL_VECTOR, ((3, 1), (3,))),
    "ScaledUnitLowerCholeskyTransform": (NORMAL_VECTOR, ()),
    "SigmoidTransform": (NORMAL, ()),
    "SimplexToOrderedTransform": (dist.Dirichlet(np.ones(3)), ()),
    "SoftplusLowerCholeskyTransform": (NORMAL_VECTOR, ()),
    "SoftplusTransform": (NORMAL, ()),
    "StickBreakingTransform": (NORMAL_VECTOR, ()),
    "ZeroSumTransform": (NORMAL_VECTOR, ()),
}
SKIPPED_TRANSFORMS = {
    *("Transform", "biject_to"),  # the base class, and a function
    *("AbsTransform", "UnpackTransform"),  # no Jacobian, and no array as its value
    # complex values
    *("ComplexTransform", "PackRealFastFourierCoefficientsTransform", "RealFastFourierTransform"),
}


@pytest.fixture(autouse=True, scope="module")
def disable_optimization():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def is_flagged(distribution, args):
    """Run the checks of `from_numpyro`, without the cost of building a target."""
    with jax.enable_x64(True):
        model = FlatModel(lambda: numpyro.sample("x", distribution(*args)), None)
        return bool(check_priors(NumPyroPriors(model)))


def is_discrete(distribution):
    with suppress(NotImplementedError):
        return distribution.support.is_discrete
    return False


def test_tables_cover_every_distribution_and_transform():
    classes = {
        name: value for name in dist.__all__ if isinstance(value := getattr(dist, name), type)
    }
    untested = classes.keys() - {*NORMALIZED, *UNNORMALIZED, *POINT_MASS, *SKIPPED}
    assert [name for name in untested if not is_discrete(classes[name])] == []
    assert {*TRANSFORMS, *SKIPPED_TRANSFORMS} == {*transforms.__all__}


@pytest.mark.parametrize("name", [*NORMALIZED, *UNNORMALIZED])
def test_distribution_is_flagged_if_not_normalized(name):
    args = (NORMALIZED | UNNORMALIZED)[name]
    assert is_flagged(getattr(dist, name), args) == (name in UNNORMALIZED)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformed_distribution_is_normalized(name):
    base, args = TRANSFORMS[name]
    assert not is_flagged(dist.TransformedDistribution, (base, getattr(transforms, name)(*args)))


@pytest.mark.parametrize("name", POINT_MASS)
def test_distribution_with_point_mass_is_refused(name):
    with pytest.raises(ValueError, match=r"\['x'\] .* point mass"):
        is_flagged(getattr(dist, name), POINT_MASS[name])
