"""PyMC and NumPyro models as targets, against evidences known by other means."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpyro import distributions as dist
from scipy import integrate, special, stats

import proxymix as pxm
from benchmarks.problems.published import EFFECTS, ERRORS, make_eight_schools
from proxymix._evaluation.evaluator import Evaluator
from proxymix.export import to_arviz
from proxymix.models import from_numpyro, from_pymc, numpyro_prior, pymc_prior

COUNTS = np.array([7, 2, 11])
PRIOR = pxm.GaussianMixture(
    [0.3, 0.7], [[-3, 1], [2, 0]], [[[1, 0.6], [0.6, 2]], [[0.5, -0.2], [-0.2, 0.3]]]
)


@pytest.fixture(autouse=True)
def disable_compilation():
    """Compilation takes seconds per model, so only the module-scoped eight schools are compiled."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def make_pymc_schools():
    with pm.Model(coords={"school": list("ABCDEFGH")}):
        z = pm.Normal("z", dims="school")
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * z)
        pm.Normal("effects", theta, ERRORS, observed=pm.Data("observed", EFFECTS))
        return from_pymc()


def make_numpyro_schools():
    def model(effects, *, errors):
        z = numpyro.sample("z", dist.Normal().expand([8]))
        mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
        theta = numpyro.deterministic("theta", mu + tau * z)
        numpyro.sample("effects", dist.Normal(theta, errors), obs=effects)

    return from_numpyro(model, (EFFECTS,), {"errors": ERRORS})


@pytest.fixture(scope="module", params=[make_pymc_schools, make_numpyro_schools])
def schools(request):
    return request.param()


def assert_log_z_close(fit, expected):
    assert fit.evidence.se <= 0.01
    assert fit.evidence.log_z == pytest.approx(expected, abs=4 * fit.evidence.se + 1e-6)


def test_eight_schools_gives_evidence_and_constrained_draws(schools):
    fit, expected = pxm.fit(schools, 2, rng=0), make_eight_schools()
    assert_log_z_close(fit, -31.3113)
    z = [f"z[{j}]" for j in range(8)]
    assert fit.mixture.names == (*z, "mu", "log(tau)")
    assert fit.draws.names == (*z, "mu", "tau", *(f"theta[{j}]" for j in range(8)))
    assert np.abs((fit.draws.mean()[:10] - expected.mean) / expected.sd).max() < 0.1
    z, mu, tau, theta = np.split(fit.draws.points, [8, 9, 10], axis=1)
    np.testing.assert_allclose(theta, mu + tau * z, atol=1e-10)


def test_eight_schools_has_a_likelihood_and_maxima(schools, tmp_path):
    fit = pxm.fit(schools, 1, min_ess=500, tol=0.05, rng=0)
    expected = stats.norm.logpdf(EFFECTS, fit.draws.points[:, 10:], ERRORS).sum(axis=1)
    np.testing.assert_allclose(fit.draws.log_likelihood, expected, atol=1e-8)
    assert fit.information_gain == pytest.approx(fit.draws.weights @ expected + 31.3113, abs=0.1)
    value = stats.norm.logpdf(0, 0, ERRORS).sum()
    assert fit.find_maximum("likelihood").value == pytest.approx(value, abs=1e-4)
    # Without the Jacobian, the posterior's maximum is at tau = 0.
    best = fit.find_maximum("posterior")
    mu = (EFFECTS / ERRORS**2).sum() / ((1 / ERRORS**2).sum() + 1 / 25)
    assert (best.point["mu"], best.point["tau"]) == pytest.approx((mu, 0), abs=0.02)

    pxm.save(fit, tmp_path / "fit.npz")
    loaded = pxm.load(tmp_path / "fit.npz").reweight(extra_log_likelihood=lambda x: 0 * x[:, 0] - 2)
    np.testing.assert_allclose(loaded.draws.log_likelihood, expected - 2, atol=1e-8)
    added = fit.add_derived({"shift": lambda p: 0.05 * p["mu"]})
    draws = added.reweight(extra_log_likelihood=lambda p: p["shift"]).draws
    expected = stats.norm.logpdf(EFFECTS, draws.points[:, 10:], ERRORS).sum(axis=1)
    np.testing.assert_allclose(draws.log_likelihood, expected + draws["shift"], atol=1e-8)


def test_density_and_gradient_are_exact_in_double_precision(schools):
    def compute_log_density(u):
        z, mu, tau = u[:, :8], u[:, 8:9], np.exp(u[:, 9:])
        local_terms = stats.norm.logpdf(z) + stats.norm.logpdf(EFFECTS, mu + tau * z, ERRORS)
        global_terms = (
            stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5) + np.log(tau)
        )
        return local_terms.sum(axis=1) + global_terms[:, 0]

    u, evaluate = np.random.default_rng(0).normal(size=(5, 10)), Evaluator(schools)
    np.testing.assert_allclose(evaluate(u), compute_log_density(u), rtol=1e-8)
    gradients = [
        (compute_log_density(u + step) - compute_log_density(u - step)) / 2e-5
        for step in 1e-5 * np.eye(10)
    ]
    np.testing.assert_allclose(evaluate.gradient(u), np.transpose(gradients), atol=1e-7)
    assert jnp.zeros(1).dtype == np.float32


def test_target_is_picklable_and_thread_safe(schools):
    u = np.random.default_rng(0).normal(size=(8, 200, 10))
    copy = cloudpickle.loads(cloudpickle.dumps(schools))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(Evaluator(copy), u)), list(map(Evaluator(schools), u))
        )
    np.testing.assert_array_equal(copy.outputs(u[0]), schools.outputs(u[0]))


def test_chains_are_unconstrained_by_name(schools):
    rng = np.random.default_rng(0)
    z, mu, tau = rng.normal(size=(2, 3, 8)), rng.normal(size=(2, 3)), rng.gamma(2, size=(2, 3))
    points = schools.unconstrain({"tau": tau, "mu": mu, "z": z})
    np.testing.assert_allclose(points, np.dstack([z, mu, np.log(tau)]))
    with pytest.raises(ValueError, match="lacks 'tau'"):
        schools.unconstrain({"mu": mu, "z": z})
    with pytest.raises(ValueError, match=r"draws\['mu'\]` has shape \(3, 2\)"):
        schools.unconstrain({"tau": tau, "mu": mu.T, "z": z})


def test_overflow_in_tail_gives_zero_density(schools):
    point = np.array([[*np.zeros(9), 800.0]])
    assert Evaluator(schools)(point) == -np.inf


COORDS = {"county": ["Aitkin", "Anoka"], "day": pd.date_range("2020-01-01", periods=3)}
MEANS = 10 * np.arange(6.0).reshape(2, 3)


def make_pymc_labeled():
    with pm.Model(coords=COORDS):
        x = pm.Normal("x", MEANS, dims=("county", "day"))
        pm.Deterministic("total", x.sum(axis=1), dims="county")
        return from_pymc()


def make_numpyro_labeled():
    def model():
        with numpyro.plate("county", 2):
            prior = dist.Normal(MEANS).to_event(1)
            x = numpyro.sample("x", prior, infer={"event_dims": ["day"]})
            numpyro.deterministic("total", x.sum(axis=1))

    return from_numpyro(model, coords=COORDS)


@pytest.mark.parametrize("make_target", [make_pymc_labeled, make_numpyro_labeled])
def test_dims_and_coords_reach_arviz_after_loading(make_target, tmp_path):
    fit = pxm.fit(make_target(), 1, min_ess=200, rng=0)
    for path in tmp_path / "fit.json", tmp_path / "fit.npz":
        pxm.save(fit, path)
        posterior = to_arviz(pxm.load(path), rng=0).posterior
        assert posterior["x"].dims == ("chain", "draw", "county", "day")
        x = posterior["x"].sel(county="Anoka", day="2020-01-02")
        assert x.mean() == pytest.approx(40, abs=0.5)
        assert posterior["total"].sel(county="Anoka").mean() == pytest.approx(120, abs=1)


def test_coords_of_wrong_length_raise():
    def model():
        with numpyro.plate("county", 3):
            numpyro.sample("x", dist.Normal())

    with pytest.raises(ValueError, match=r"'county' has length 2 in `coords`.* but 3 in 'x'"):
        from_numpyro(model, coords=COORDS)


def make_pymc_simplex():
    with pm.Model():
        pm.Multinomial("counts", 20, pm.Dirichlet("weights", np.ones(3)), observed=COUNTS)
        upper = pm.Gamma("upper", 3, 1)
        pm.Uniform("bounded", 0, upper)
        return from_pymc()


def make_numpyro_simplex():
    def model():
        weights = numpyro.sample("weights", dist.Dirichlet(np.ones(3)))
        numpyro.sample("counts", dist.Multinomial(20, weights), obs=COUNTS)
        numpyro.sample("bounded", dist.Uniform(0, numpyro.sample("upper", dist.Gamma(3, 1))))

    return from_numpyro(model)


@pytest.mark.parametrize("make_target", [make_pymc_simplex, make_numpyro_simplex])
def test_simplex_and_parameter_dependent_bound(make_target):
    target = make_target()
    assert target.names == (
        "simplex(weights)[0]",
        "simplex(weights)[1]",
        "log(upper)",
        "interval(bounded)",
    )
    fit = pxm.fit(target, 1, min_ess=500, rng=0)
    assert_log_z_close(fit, -np.log(special.comb(22, 2)))
    np.testing.assert_allclose(fit.draws.mean(), [*(COUNTS + 1) / 23, 3, 1.5], rtol=0.1)
    x = fit.draws.points[:5]
    points = target.unconstrain({"weights": x[:, :3], "upper": x[:, 3], "bounded": x[:, 4]})
    np.testing.assert_allclose(points, fit.mixture_draws.points[:5])


def make_pymc_bimodal():
    with pm.Model():
        x = pm.Normal("x", 0, 50)
        pm.Normal("y", (x - 1) * (x - 60), 1, observed=0)
        return from_pymc()


def make_numpyro_bimodal():
    def model():
        x = numpyro.sample("x", dist.Normal(0, 50))
        numpyro.sample("y", dist.Normal((x - 1) * (x - 60), 1), obs=0.0)

    return from_numpyro(model)


@pytest.mark.parametrize("make_target", [make_pymc_bimodal, make_numpyro_bimodal])
def test_search_finds_mode_far_from_initial_point(make_target):
    fit = pxm.fit(make_target(), 2, min_ess=500, rng=0)
    assert fit.n_modes == 2
    assert_log_z_close(fit, np.log(stats.norm.pdf([1, 60], 0, 50).sum() / 59))


def make_pymc_update():
    with pm.Model():
        x = pymc_prior("x", PRIOR)
        pm.Normal("y", x[0] + 2 * x[1], 0.5, observed=0.4)
        return from_pymc()


def make_numpyro_update():
    def model():
        x = numpyro_prior("x", PRIOR)
        numpyro.sample("y", dist.Normal(x[0] + 2 * x[1], 0.5), obs=0.4)

    return from_numpyro(model)


@pytest.mark.parametrize("make_target", [make_pymc_update, make_numpyro_update])
def test_mixture_prior_matches_closed_form_update(make_target):
    update, x = PRIOR.observe([1, 2], 0.4, 0.25), PRIOR.sample(5, rng=0)
    np.testing.assert_allclose(Evaluator(make_target())(x), update.mixture.logpdf(x) + update.log_z)


def test_mixture_prior_with_one_component_in_one_dimension():
    normal, x = pxm.GaussianMixture([1], [2], [9]), np.array([[0.5]])
    with pm.Model() as model:
        pymc_prior("x", normal)
    for target in from_pymc(model), from_numpyro(numpyro_prior, ("x", normal)):
        np.testing.assert_allclose(Evaluator(target)(x), stats.norm.logpdf(0.5, 2, 3))


def make_pymc_angle():
    with pm.Model():
        pm.VonMises("angle", mu=3, kappa=8)
        return from_pymc()


def make_numpyro_angle():
    return from_numpyro(lambda: numpyro.sample("angle", dist.VonMises(3.0, 8.0)))


@pytest.mark.parametrize("make_target", [make_pymc_angle, make_numpyro_angle])
def test_circular_variable_is_periodic(make_target):
    target = make_target()
    np.testing.assert_allclose(target.unconstrain({"angle": [-3, 1]}), [[-3], [1]])
    fit = pxm.fit(target, 2, min_ess=500, rng=0)
    assert_log_z_close(fit, 0.0)
    assert fit.draws.mean() == pytest.approx(3, abs=0.05)


@pytest.mark.filterwarnings("ignore:The priors of")
def test_flat_prior_is_integrated_as_written():
    def model():
        x = numpyro.sample("x", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(2 * x, 1), obs=3.0)

    with pm.Model() as flat:
        pm.Normal("y", 2 * pm.Flat("x"), 1, observed=3)
    for adapt, source in (from_pymc, flat), (from_numpyro, model):
        with pytest.warns(pxm.ProxymixWarning, match=r"\['x'\] do not integrate to one"):
            target = adapt(source)
        fit = pxm.fit(target, 1, min_ess=500, rng=0)
        assert_log_z_close(fit, -np.log(2))


def test_numpyro_data_outside_the_support_has_zero_density():
    def model():
        upper = numpyro.sample("upper", dist.Exponential(1))
        numpyro.sample("y", dist.Uniform(0, upper), obs=jnp.array(2.0))

    expected = integrate.quad(lambda upper: np.exp(-upper) / upper, 2, np.inf)[0]
    assert_log_z_close(pxm.fit(from_numpyro(model), 1, rng=0), np.log(expected))


def test_pymc_target_keeps_values_of_shared_variables():
    offset = pytensor.shared(np.array([0.0, 0.5]))
    with pm.Model():
        pm.Normal("y", pm.Normal("x") + offset, observed=pm.Data("data", [1.0, 2.0]))
        target = from_pymc()
        pm.set_data({"data": [5.0, 5.0, 5.0]})
    offset.get_value(borrow=True)[:] = 7
    evaluate, u = Evaluator(target), np.zeros((1, 1))
    assert evaluate(u) == pytest.approx(stats.norm.logpdf([0, 1, 1.5]).sum())
    assert evaluate.gradient(u) == pytest.approx(2.5)


def test_numpyro_target_keeps_values_of_arguments_and_closures():
    def model(data):
        numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal()) + offset), obs=data)

    data, offset = np.array([1.0, 2.0]), 0.5
    target = from_numpyro(model, (data,))
    data[:], offset = 5, 7
    evaluate, u = Evaluator(target), np.zeros((1, 1))
    assert evaluate(u) == pytest.approx(stats.norm.logpdf([0, 0.5, 1.5]).sum())
    assert evaluate.gradient(u) == pytest.approx(2)


def test_numpyro_obs_mask_adds_only_missing_observations():
    def model():
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", 4):
            numpyro.sample("y", dist.LogNormal(mu), obs=np.exp(log_y), obs_mask=is_observed)

    log_y, is_observed = np.array([0.5, 0, -0.2, 0.9]), np.array([True, False, True, True])
    target = from_numpyro(model)
    assert target.names == ("mu", "log(y_unobserved)[1]")
    fit = pxm.fit(target, 1, min_ess=500, rng=0)
    assert fit.draws.names == ("mu", "y_unobserved[1]")
    data = log_y[is_observed]
    assert_log_z_close(fit, stats.multivariate_normal.logpdf(data, cov=np.eye(3) + 1) - data.sum())
    point = target.unconstrain({"mu": 0.3, "y_unobserved": [9, np.e, 9, 9]})
    np.testing.assert_allclose(point, [0.3, 1])


def test_numpyro_obs_mask_broadcasts_over_plates_and_events():
    def model():
        with numpyro.plate("columns", 2), numpyro.plate("rows", 2):
            vector = dist.Normal(np.zeros(2)).to_event(1)
            numpyro.sample("y", vector, obs=np.ones((2, 2, 2)), obs_mask=np.array([True, False]))

    expected = tuple(f"y_unobserved[{row},1,{element}]" for row in (0, 1) for element in (0, 1))
    assert from_numpyro(model).names == expected


def test_numpyro_obs_mask_without_missing_observations_adds_no_site():
    def model():
        rate = numpyro.sample("rate", dist.Exponential())
        numpyro.sample("y", dist.Poisson(rate).expand([3]), obs=COUNTS, obs_mask=COUNTS > 0)

    assert from_numpyro(model).names == ("log(rate)",)


def test_numpyro_while_loop_gives_target_without_gradient():
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("loop", -jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, x**2))

    assert not from_numpyro(model).has_gradient


def test_pymc_op_without_gradient_is_fitted():
    class Square(pt.Op):
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.array(inputs[0] ** 2)

    with pm.Model():
        pm.Potential("box", -1.5 * Square()(pm.Normal("x")))
        target = from_pymc()
    assert not target.has_gradient
    assert_log_z_close(pxm.fit(target, 1, min_ess=500, rng=0), -np.log(2))


def test_nan_in_bulk_raises():
    def model():
        numpyro.factor("square_root", jnp.sqrt(1 + numpyro.sample("x", dist.Normal())))

    with pytest.raises(pxm.TargetError, match=r"NaN at \{'x': -"):
        pxm.fit(from_numpyro(model), rng=0)


def test_large_derived_variables_are_omitted_by_default():
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.deterministic("twice", 2 * x)
        numpyro.deterministic("curve", x * np.arange(2))

    assert from_numpyro(model).outputs.names == ("x", "twice")
    assert from_numpyro(model, derived=["curve"]).outputs.names == ("x", "curve[0]", "curve[1]")
    with pytest.raises(ValueError, match=r"`derived` .* \['twice', 'curve'\]"):
        from_numpyro(model, derived=["thrice"])


def test_models_without_an_exact_continuous_density_are_refused():
    def minibatch():
        x = numpyro.sample("x", dist.Normal())
        with numpyro.plate("rows", 8, subsample_size=2) as rows:
            numpyro.sample("y", dist.Normal(x), obs=jnp.asarray(EFFECTS)[rows])

    with pytest.raises(ValueError, match="subsamples the plate 'rows'"):
        from_numpyro(minibatch)
    with pytest.raises(ValueError, match=r"discrete parameters \['k'\]"):
        from_numpyro(lambda: numpyro.sample("k", dist.Bernoulli(0.5)))
    with pm.Model():
        with pytest.raises(ValueError, match="no free parameters"):
            from_pymc()
        pm.Poisson("k", pm.Exponential("rate"))
        with pytest.raises(ValueError, match=r"discrete parameters \['k'\]"):
            from_pymc()


@pytest.mark.filterwarnings("ignore:.*RandomVariable:DeprecationWarning")  # from pm.Simulator
def test_pymc_random_density_is_refused():
    with pm.Model() as minibatch:
        pm.Normal("y", pm.Normal("x"), observed=pm.Minibatch(EFFECTS, batch_size=2), total_size=8)
    with pm.Model() as simulator:
        pm.Simulator("y", lambda rng, x, size: rng.normal(x, 1, size), pm.Normal("x"), observed=1.0)
    for model in minibatch, simulator:
        with pytest.raises(ValueError, match="density of `model` is random"):
            from_pymc(model)
