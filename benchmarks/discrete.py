"""The cost and the error of fits with discrete parameters, against exact sums.

python -m benchmarks.discrete [--seeds 3]
"""

import argparse
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp

import proxymix as pxm


def make_regression(design, y, masks, prior):
    """Return a regression on the columns that each combination of the discrete values selects.

    `masks` has an axis for each discrete parameter, and then one for the columns.
    """
    column_count = design.shape[1]

    def log_likelihood(x):
        selected = masks[tuple(x[:, column_count:].astype(int).T)]
        return stats.norm.logpdf(y, (x[:, :column_count] * selected) @ design.T).sum(axis=1)

    log_zs = [
        stats.multivariate_normal(cov=(design * mask) @ design.T + np.eye(len(y))).logpdf(y)
        for mask in masks.reshape(-1, column_count)
    ]
    log_z = logsumexp(log_zs) - np.log(len(log_zs))
    return log_likelihood, [stats.norm()] * column_count + prior, log_z


def make_polynomial(rng):
    design = 5 * np.vander(np.linspace(-1, 1, 30), 4, increasing=True)
    y = design @ [0.5, 1, 0.25, 0] + rng.normal(size=30)
    return make_regression(design, y, np.tri(4), [stats.randint(0, 4)])


def make_selection(rng, count):
    design = rng.normal(size=(40, count))
    y = design[:, :2] @ [1, 0.35] + rng.normal(size=40)
    masks = np.reshape(list(product([0, 1], repeat=count)), (*[2] * count, count))
    return make_regression(design, y, masks, [stats.bernoulli(0.5)] * count)


def make_population_size(rng):
    counts = rng.binomial(30, 0.4, size=5)
    sizes = np.arange(counts.max(), 400)[:, None]
    log_choices = gammaln(sizes + 1) - gammaln(sizes - counts + 1) - gammaln(counts + 1)
    log_terms = log_choices.sum(axis=1) + betaln(counts.sum() + 1, (sizes - counts).sum(axis=1) + 1)
    return (
        lambda x: stats.binom.logpmf(counts, x[:, :1], x[:, 1:]).sum(axis=1),
        [stats.poisson(30), stats.uniform()],
        logsumexp(log_terms + stats.poisson(30).logpmf(sizes[:, 0])),
    )


def make_change_point(rng):
    totals = np.r_[0, rng.poisson(np.repeat([3, 1], [40, 72])).cumsum()]

    def split_series(times):
        return np.c_[totals[times], totals[-1] - totals[times]], np.c_[times, 112 - times]

    def log_likelihood(x):
        events, durations = split_series(x[:, 0].astype(int))
        return (events * np.log(x[:, 1:]) - durations * x[:, 1:]).sum(axis=1)

    events, durations = split_series(np.arange(1, 112))
    log_terms = (gammaln(events + 1) - (events + 1) * np.log(durations + 1)).sum(axis=1)
    prior = [stats.randint(1, 112), stats.expon(), stats.expon()]
    return log_likelihood, prior, logsumexp(log_terms) - np.log(111)


PROBLEMS = {
    "The order of a polynomial, 4 values": make_polynomial,
    "A binomial's size, Poisson prior": make_population_size,
    "A change point, 111 values": make_change_point,
    "4 regressors, each with an indicator": lambda rng: make_selection(rng, 4),
    "6 regressors, each with an indicator": lambda rng: make_selection(rng, 6),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print("| Problem | Evaluations | Error of log Z | Flagged |\n|---|---|---|---|")
    for name, make_problem in PROBLEMS.items():
        log_likelihood, prior, log_z = make_problem(np.random.default_rng(1))
        target = pxm.Target.posterior(log_likelihood, prior, vectorized=True)
        fits = [pxm.fit(target, rng=seed) for seed in seeds]
        error = np.sqrt(np.mean([(fit.evidence.log_z - log_z) ** 2 for fit in fits]))
        count, flagged = np.median([fit.n_evals for fit in fits]), sum(fit.flagged for fit in fits)
        print(f"| {name} | {round(count, -2):,.0f} | {error:.3f} | {flagged} |", flush=True)


if __name__ == "__main__":
    main()
