"""The map from the unit cube, against the sampler and the density of every bilby prior."""

import inspect

import numpy as np
import pytest
from bilby.core import prior as bp
from bilby.gw import prior as gw
from scipy import stats

from proxymix.models._bilby_prior import BilbyPriorTransform

RANGE = {"minimum": 1.0, "maximum": 4.0}
NORMAL = {"mu": 1.0, "sigma": 2.0}
CONTINUOUS = {
    "AlignedSpin": {},
    "Beta": {"alpha": 2.0, "beta": 3.0, **RANGE},
    "Cauchy": {"alpha": 1.0, "beta": 2.0},
    "ChiSquared": {"nu": 3},
    "Cosine": {},
    "Exponential": {"mu": 2.0},
    "FermiDirac": {"sigma": 1.0, "mu": 2.0},
    "Gamma": {"k": 2.0, "theta": 3.0},
    "Gaussian": NORMAL,
    "HalfGaussian": {"sigma": 2.0},
    "Interped": {"xx": np.linspace(1, 4, 500), "yy": np.linspace(1, 3, 500)},
    "LogNormal": NORMAL,
    "LogUniform": RANGE,
    "Logistic": {"mu": 1.0, "scale": 2.0},
    "PowerLaw": {"alpha": -2.0, **RANGE},
    "Sine": {},
    "StudentT": {"df": 3.0, "mu": 1.0, "scale": 2.0},
    "SymmetricLogUniform": RANGE,
    "Triangular": {"mode": 2.0, **RANGE},
    "TruncatedGaussian": {**NORMAL, **RANGE},
    "Uniform": RANGE,
    "UniformInComponentsChirpMass": RANGE,
    "UniformInComponentsMassRatio": {"minimum": 0.2, "maximum": 1.0},
}
# The keywords of each prior with point masses, and its probability of the value 1.
DISCRETE = {
    "Categorical": ({"ncategories": 4}, 0.25),
    "DiscreteValues": ({"values": [1, 5]}, 0.5),
    "SlabSpikePrior": ({"slab": bp.Uniform(0, 3), "spike_location": 1, "spike_height": 0.3}, 0.3),
    "WeightedCategorical": ({"ncategories": 2, "weights": [1, 4]}, 0.8),
    "WeightedDiscreteValues": ({"values": [1, 5], "weights": [1, 4]}, 0.2),
}
CONDITIONAL = [name for name in CONTINUOUS if hasattr(bp, f"Conditional{name}")]
SKIPPED = {
    *("Prior", "ConditionalBasePrior", "Cosmological", "JointPrior"),  # base classes
    *("Normal", "TruncatedNormal", "HalfNormal", "LogGaussian", "Lorentzian"),  # synonyms
    *("MultivariateNormal", "FromFile"),  # synonyms of MultivariateGaussian and Interped
    *("Constraint", "EOSCheck", "DeltaFunction", "ConditionalDeltaFunction"),  # not sampled
    *("HealPixPrior", "UniformComovingVolume", "UniformSourceFrame"),  # need other packages
    *("ConditionalCosmological", "ConditionalUniformComovingVolume"),
    "ConditionalUniformSourceFrame",
}
LEVELS = np.array([0.03, 0.2, 0.45, 0.7, 0.98])


def make_prior(name, keywords):
    return (getattr(bp, name, None) or getattr(gw, name))(**keywords)


def make_joint_priors(names, **keywords):
    distribution = bp.MultivariateGaussianDist(names, **keywords)
    return {name: bp.MultivariateGaussian(distribution, name) for name in names}


def assert_matches_sampler_and_density(priors):
    """The map's Jacobian determinant is the reciprocal of the density, times its acceptance."""
    keys = priors.non_fixed_keys
    transform = BilbyPriorTransform(priors, keys)
    transform.check_against_sampler()

    def map_to_array(u):
        return np.array([transform(u)[key] for key in keys])

    for shift in range(len(LEVELS)):
        u = np.resize(np.roll(LEVELS, shift), len(keys))
        steps = 1e-4 * np.eye(len(keys))
        jacobian = [(map_to_array(u + step) - map_to_array(u - step)) / 2e-4 for step in steps]
        log_density = priors.ln_prob(dict(zip(keys, map_to_array(u), strict=True)))
        assert np.linalg.slogdet(jacobian).logabsdet == pytest.approx(-log_density, abs=0.01)


def test_tables_cover_every_prior():
    members = [*inspect.getmembers(bp, inspect.isclass), *inspect.getmembers(gw, inspect.isclass)]
    tested = {*CONTINUOUS, *DISCRETE, *(f"Conditional{name}" for name in CONDITIONAL)}
    tested |= {"ConditionalChiInPlane", "ConditionalChiUniformSpinMagnitude"}
    tested |= {"DirichletElement", "MultivariateGaussian"}
    assert {name for name, value in members if issubclass(value, bp.Prior)} == tested | SKIPPED


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_prior(name):
    assert_matches_sampler_and_density(bp.PriorDict({"x": make_prior(name, CONTINUOUS[name])}))


@pytest.mark.parametrize("name", CONDITIONAL)
def test_conditional_prior_listed_before_its_parent(name):
    def scale_parameters(reference, parent):
        return {key: parent * value for key, value in reference.items() if np.isscalar(value)}

    keywords = {"condition_func": scale_parameters, **CONTINUOUS[name]}
    priors = {"x": make_prior(f"Conditional{name}", keywords), "parent": bp.Uniform(1, 2)}
    assert_matches_sampler_and_density(bp.ConditionalPriorDict(priors))


@pytest.mark.parametrize(
    ("name", "key"),
    [("ConditionalChiInPlane", "chi_1_in_plane"), ("ConditionalChiUniformSpinMagnitude", "a_1")],
)
def test_conditional_spin_prior(name, key):
    spin = make_prior(name, {"minimum": 0.0, "maximum": 1.0, "name": key})
    priors = {key: spin, "chi_1": bp.Uniform(0.1, 0.5)}
    assert_matches_sampler_and_density(bp.ConditionalPriorDict(priors))


def test_dirichlet_prior():
    assert_matches_sampler_and_density(bp.DirichletPriorDict(3))


@pytest.mark.parametrize("name", DISCRETE)
def test_prior_with_point_masses(name):
    keywords, probability = DISCRETE[name]
    transform = BilbyPriorTransform(bp.PriorDict({"x": make_prior(name, keywords)}), ["x"])
    transform.check_against_sampler()
    values = [transform([u])["x"] for u in np.arange(0.005, 1, 0.01)]
    assert np.mean(np.equal(values, 1)) == pytest.approx(probability)


def test_interleaved_joint_priors_with_conditional_child():
    priors = {
        **make_joint_priors(["a", "c"], mus=[0, 5], covs=np.array([[1, 0.5], [0.5, 2]])),
        **make_joint_priors(["b", "d"], mus=[10, 15]),
        "e": bp.ConditionalGaussian(lambda reference, c: {"mu": c}, **NORMAL),
    }
    assert_matches_sampler_and_density(bp.ConditionalPriorDict({k: priors[k] for k in "edcba"}))


def test_bounded_joint_prior_keeps_weights_of_modes():
    bounds = [(0, np.inf), (-np.inf, np.inf)]
    modes = {"nmodes": 2, "mus": [[0, -9], [2, 9]], "weights": [1, 3]}
    priors = bp.PriorDict(make_joint_priors(["a", "b"], bounds=bounds, **modes))
    transform = BilbyPriorTransform(priors, ["a", "b"])
    transform.check_against_sampler()
    cube = stats.qmc.Sobol(2, rng=0).random(4096)
    b = np.array([parameters["b"] for u in cube if (parameters := transform(u))])
    assert np.mean(b > 0) == pytest.approx(0.75, abs=0.005)
    assert transform.estimate_log_acceptance() == pytest.approx(
        (np.log(len(b) / 4096), 0), abs=0.005
    )


def test_bounded_custom_joint_prior_is_renormalized():
    distribution = bp.BaseJointPriorDist(["a", "b"], bounds=[(0, 0.5), (0.25, 1)])  # the identity
    priors = bp.PriorDict({name: bp.JointPrior(distribution, name) for name in "ab"})
    log_acceptance, _ = BilbyPriorTransform(priors, ["a", "b"]).estimate_log_acceptance()
    assert log_acceptance == pytest.approx(np.log(0.375))


def test_fixed_parameter_follows_its_condition():
    twice = bp.ConditionalDeltaFunction(lambda reference, x: {"peak": 2 * x}, peak=0)
    priors = bp.ConditionalPriorDict({"twice": twice, "x": bp.Uniform(0, 4)})
    assert BilbyPriorTransform(priors, ["x"])([0.25]) == {"x": 1, "twice": 2}


def test_incomplete_joint_prior_is_refused():
    priors = bp.PriorDict({**make_joint_priors(["a", "b"]), "b": 1.0})
    with pytest.raises(ValueError, match=r"lacks \['b'\]"):
        BilbyPriorTransform(priors, ["a"])


def test_prior_whose_rescale_differs_from_its_sampler_is_refused():
    class SquaredUniform(bp.Uniform):
        def sample(self, size=None):
            return super().sample(size) ** 2

    transform = BilbyPriorTransform(bp.PriorDict({"x": SquaredUniform(0, 1)}), ["x"])
    with pytest.raises(ValueError, match="prior of 'x' give different distributions"):
        transform.check_against_sampler()
