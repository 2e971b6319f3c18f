from dataclasses import astuple, replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import proxymix as pxm
from proxymix._estimators import pareto_k
from proxymix._estimators.importance import format_with_error


def make_normal(mean, sd, names=None):
    mean = np.atleast_1d(mean)
    return pxm.GaussianMixture([1], [mean], [np.diag(np.ones(len(mean)) * np.square(sd))], names)


def make_target(mixture, constant=0.0, **keywords):
    return pxm.Target(
        lambda x: mixture.logpdf(x) + constant, mixture.dim, vectorized=True, **keywords
    )


def is_within_error(estimate, log_z):
    return abs(estimate.log_z - log_z) < 3 * estimate.se + 1e-4 and not estimate.flagged


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (0.02, 0.98), (-0.02, 1.02)])
def test_close_mixture_gives_precise_log_z_for_every_seed(mean, sd):
    target = make_target(make_normal([0, 0], 1), 3)
    for seed in range(100):
        result = pxm.evidence(make_normal([mean, 0], sd), target, 2000, rng=seed)
        assert abs(result.log_z - 3) < 0.002
        assert result.top_decile_share == pytest.approx(0.10, abs=0.01)


@pytest.mark.parametrize(("dim", "correlation"), [(2, 0), (20, 0), (30, 0.4)])
def test_error_bars_are_calibrated(dim, correlation):
    covariance = np.eye(dim)
    covariance[-1, -2] = covariance[-2, -1] = correlation
    target = make_target(pxm.GaussianMixture([1], [np.zeros(dim)], [covariance]))
    mixture = make_normal(np.full(dim, 0.1), 1.05)
    results = [pxm.evidence(mixture, target, 1000, rng=seed) for seed in range(100)]
    scores = np.array([result.log_z / result.se for result in results])
    assert 0.6 < np.sqrt(np.mean(scores**2)) < 1.2


def test_samples_with_zero_density_are_counted():
    def log_likelihood(x):
        return np.where(x[:, 0] > x[:, 1], stats.norm.logpdf(x).sum(axis=1), -np.inf)

    target = pxm.Target.posterior(log_likelihood, [stats.uniform(-5, 10)] * 2, vectorized=True)
    assert is_within_error(pxm.evidence(make_normal([0, 0], 1), target, rng=0), np.log(0.5 / 100))


@pytest.mark.parametrize(("unit", "constant"), [(1e-8, 0), (1e8, 0), (1, -1e9), (1, 1e6)])
def test_estimates_are_equivariant_to_scales_and_constants(unit, constant):
    def estimate_all(unit, constant):
        arguments = make_normal(0.3 * unit, 1.2 * unit), make_target(make_normal(0, unit), constant)
        result = pxm.evidence(*arguments, rng=0)
        return result.log_z - constant, result.se, *astuple(pxm.kl(*arguments, rng=0))

    assert_allclose(estimate_all(unit, constant), estimate_all(1, 0), atol=1e-6)


def test_fields_follow_their_definitions():
    weights = np.append(np.random.default_rng(0).gamma(3, size=90), np.zeros(10))
    with np.errstate(divide="ignore"):
        result = pxm.Evidence.from_log_weights(np.log(weights))
    fractions = np.sort(weights) / weights.sum()
    expected = (
        np.log(weights.mean()),
        stats.sem(weights) / weights.mean(),
        100,
        1 / sum(fractions**2),
    )
    assert_allclose(astuple(result)[:6], [*expected, fractions[-1], fractions[-10:].sum()])


@pytest.mark.parametrize("rest", [-np.inf, -1e300, -800])
def test_single_dominant_weight_is_flagged(rest):
    result = pxm.Evidence.from_log_weights(np.append(rest * np.linspace(1, 2, 99), 0))
    assert result.flagged
    assert result.log_z == pytest.approx(-np.log(100))


def test_all_zero_weights_are_flagged():
    assert pxm.Evidence.from_log_weights(np.full(20, -np.inf)).flagged


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.5, 0.9])
def test_pareto_k_recovers_a_known_shape(k):
    weights = stats.genpareto(k).ppf((np.arange(100_000) + 0.5) / 100_000)
    assert pareto_k(np.log(weights) + 1e3) == pytest.approx(k, abs=0.02)


def test_equal_weights_have_no_tail():
    assert pareto_k(1e-15 * np.random.default_rng(0).normal(size=1000)) == -np.inf


def test_large_pareto_k_on_nearly_equal_weights_is_not_flagged():
    excess = stats.genpareto(1.2).rvs(4000, random_state=0)
    result = pxm.Evidence.from_log_weights(np.log1p(0.5 * excess / excess.max()))
    assert result.pareto_k > 1
    assert not result.flagged


def test_infinite_variance_is_flagged_unless_tail_removes_it():
    target = pxm.Target(stats.t(5).logpdf, 1, vectorized=True)
    assert all(
        is_within_error(pxm.evidence(make_normal(0, 1), target, rng=seed), 0) for seed in range(20)
    )
    heavier = pxm.Target(stats.t(2).logpdf, 1, vectorized=True)
    with pytest.warns(pxm.HeavyTailWarning):
        flags = [pxm.evidence(make_normal(0, 1), heavier, tail=0, rng=s).flagged for s in range(50)]
    assert sum(flags) >= 45


@pytest.mark.parametrize("function", [pxm.evidence, pxm.kl])
def test_distant_mixture_warns_or_raises(function):
    with pytest.warns(pxm.HeavyTailWarning, match="ESS"):
        function(make_normal(0, 1), make_target(make_normal(6, 1)), rng=0)
    with pytest.raises(pxm.TargetError, match="zero at all"):
        function(make_normal(0, 1), make_target(make_normal(0, 1), bounds=[(1e9, None)]), rng=0)


@pytest.mark.parametrize(
    ("kappa", "periods", "dim"), [(50, 0, 1), (50, -3, 1), (1, 0, 1), (4, 0, 3)]
)
def test_periodic_coordinates_wrap(kappa, periods, dim):
    target = pxm.Target(
        lambda t: kappa * np.cos(t - 0.05).sum(axis=1),
        bounds=[(0, 2 * np.pi)] * dim,
        periodic=range(dim),
        vectorized=True,
    )
    sd = np.sqrt(-2 * np.log(special.i1(kappa) / special.i0(kappa)))
    mixture = make_normal(np.full(dim, 0.05 + 2 * np.pi * periods), sd)
    log_z = np.log(2 * np.pi * special.i0(kappa))
    assert is_within_error(pxm.evidence(mixture, target, rng=0), dim * log_z)

    t = np.linspace(-np.pi, np.pi, 500, endpoint=False)
    wrapped = sum(stats.norm.pdf(t + 2 * np.pi * period, 0, sd) for period in range(-4, 5))
    expected = dim * stats.entropy(np.exp(kappa * np.cos(t)), wrapped)
    result = pxm.kl(mixture, target, rng=0)
    assert abs(result.forward - expected) < 3 * result.forward_se + 1e-4


def test_coordinates_are_matched_by_name():
    target = make_target(make_normal([0, 10], [1, 2]), names=["a", "b"])
    assert pxm.kl(make_normal([10, 0], [2, 1], ["b", "a"]), target, rng=0).forward < 1e-12
    with pytest.raises(ValueError, match="same names"):
        pxm.evidence(make_normal([0, 10], 1, ["a", "c"]), target)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": 9}, "`n`"),
        ({"n": 100.5}, "`n`"),
        ({"tail": 1.5}, "`tail`"),
        ({"tail": np.nan}, "`tail`"),
        ({"mixture": make_normal(0, 1)}, "has 1 coordinates and `target` has 2"),
        ({"mixture": None}, "fit.mixture"),
        ({"target": len}, "must be a Target"),
    ],
)
def test_invalid_argument_is_named_in_error(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pxm.evidence(
            **{"mixture": make_normal([0, 0], 1), "target": pxm.targets.banana(), **keywords}
        )


@pytest.mark.parametrize("function", [pxm.evidence, pxm.kl])
def test_excessive_sample_count_is_refused(function):
    with pytest.raises(ValueError, match=r"`n` is 1,000,000,000,000, and the limit"):
        function(make_normal([0, 0], 1), pxm.targets.banana(), n=10**12)


def test_prior_warning_flags_evidence():
    target = make_target(make_normal(0, 1))
    object.__setattr__(target, "prior_warnings", ("The prior integrates to 2.",))
    with pytest.warns(pxm.FitWarning, match="integrates to 2"):
        assert pxm.evidence(make_normal(0, 1), target, rng=0).flagged


@pytest.mark.parametrize(
    ("value", "se", "expected"),
    [
        (-1.906981, 1.5e-4, "-1.90698 ± 0.00015"),
        (1234.5, 120, "1234 ± 120"),
        (-1e-5, 0.1, "0.00 ± 0.10"),
        (2.134e-6, 3.1e-7, "2.13e-06 ± 3.1e-07"),
        (3.123456789, 2e-7, "3.12345679 ± 2.0e-07"),
        (1, 1e-40, "1 ± 1.0e-40"),
        (0, 0, "0 ± 0"),
        (-np.inf, np.inf, "-inf ± inf"),
    ],
)
def test_format_shows_two_digits_of_error(value, se, expected):
    assert format_with_error(value, se) == expected


def test_banana_divergences_match_closed_forms():
    banana = pxm.targets.banana()
    forward = pxm.kl(make_normal([0, 0], [1, 1.5**0.5]), banana, 2**16, rng=0)
    reverse = pxm.kl(make_normal([0, -0.190983], [0.618034**0.5, 1]), banana, 2**16, rng=0)
    assert abs(forward.forward - 0.202733) < 3 * forward.forward_se < 0.01
    assert abs(reverse.reverse - 0.145114) < 3 * reverse.reverse_se < 0.01


def integrate_divergences(pi, g):
    x = np.linspace(max(pi.support()[0], -12), 12, 20_001)
    p, q = pi.pdf(x), g.pdf(x)
    truncated = q / integrate.simpson(q, x=x)
    integrands = special.rel_entr(p, q), special.rel_entr(truncated, p), np.sqrt(p * q)
    return np.array([0, 0, 1]) + [1, 1, -1] * integrate.simpson(integrands, x=x)


@pytest.mark.parametrize(
    ("pi", "g", "q"),
    [
        (stats.norm(), stats.norm(0.5, 1.3), stats.t(5, 0, 1.5)),
        (stats.norm(), stats.norm(0.01, 1), stats.t(5, 1, 2)),
        (stats.norm(), stats.norm(0.3, 1.2), stats.norm(0.3, 1.2)),
        (stats.halfnorm(), stats.norm(0.8, 0.6), stats.t(5)),
        (stats.halfnorm(), stats.norm(0.4, 0.6), stats.expon()),
    ],
    ids=["apart", "close", "own draws", "mass outside support", "mass outside proposal"],
)
def test_divergence_errors_are_calibrated(pi, g, q):
    x = q.rvs((200, 2000), random_state=0)
    runs = zip(pi.logpdf(x) + 7, q.logpdf(x), g.logpdf(x), strict=True)
    results = np.array([astuple(pxm.Divergence.from_draws(*run)) for run in runs])
    scores = (results[:, ::2] - integrate_divergences(pi, g)) / results[:, 1::2]
    assert_allclose(np.sqrt(np.mean(scores**2, axis=0)), 1, atol=0.25)


def test_divergences_and_their_errors_vanish_for_a_perfect_mixture():
    mixture = make_normal([1, 2], [3, 4])
    assert_allclose(astuple(pxm.kl(mixture, make_target(mixture, 5), rng=0)), 0, atol=1e-12)


def make_evidence(log_z, se):
    return pxm.Evidence(log_z, se, 1000, 900.0, 0.002, 0.12, 0.1, False)


def test_comparison_errors_match_simulation():
    log_z, se, odds = np.array([-1000, -999, -1001]), np.array([0.01, 0.03, 0.02]), [2, 1, 1]
    models = dict(zip("abc", map(make_evidence, log_z, se, strict=True), strict=True))
    result = pxm.compare(models, prior=dict(zip("abc", odds, strict=True)))
    noisy = np.random.default_rng(0).normal(log_z, se, (50_000, 3))
    probability = special.softmax(noisy + np.log(odds), axis=1)[:, 0]
    factor = np.exp(noisy[:, 1] - noisy[:, 2])
    assert result.names == ("b", "a", "c")
    assert_allclose(result.probability("a"), [probability.mean(), probability.std()], rtol=0.02)
    assert_allclose(result.bayes_factor("b", "c"), [factor.mean(), factor.std()], rtol=0.02)


def test_comparison_handles_overflowing_bayes_factor():
    result = pxm.compare({"a": make_evidence(0, 0.01), "b": make_evidence(-1e9, 0.01)})
    assert result.probability("b") == (0, 0)
    assert result.bayes_factor("a", "b").value == np.inf
    assert "-1000000000.000 ± 0.014" in str(result)


def test_comparison_propagates_flags():
    good = make_evidence(0, 0.01)
    models = {
        "valid": SimpleNamespace(evidence=good, converged=True),
        "short": SimpleNamespace(evidence=good, converged=False),
        "heavy": replace(good, flagged=True),
    }
    with pytest.warns(pxm.FitWarning, match="'short', 'heavy'"):
        result = pxm.compare(models)
    assert result.flagged == ("short", "heavy")
    assert str(result).count("flagged") == 2


@pytest.mark.parametrize(
    ("other", "prior", "message"),
    [
        ({}, None, "two fits"),
        ({"b": -3.0}, None, "no evidence"),
        ({"b": make_evidence(0, 1)}, {"a": 1}, "for each of"),
        ({"b": make_evidence(0, 1)}, {"a": 1, "b": -1}, "positive"),
    ],
)
def test_invalid_comparison_is_refused(other, prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pxm.compare({"a": make_evidence(0, 1), **other}, prior=prior)
