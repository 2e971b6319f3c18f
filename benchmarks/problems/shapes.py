"""Random posteriors with two or three modes of unlike shapes, such as a funnel beside a banana.

Their tails decay at very different rates. So a mode's term may be the largest only where all are
very small, and a local search from there soon enters another mode's basin.
"""

import numpy as np
from scipy import special, stats

from .problem import Array, Function, Problem, log_normal, make_uniform_prior

DIMS = (2, 3, 4, 6, 8, 12)
PRIOR_HALF_WIDTH = 10.0
MIN_BASIN_FRACTION = 0.01


def _log_funnel(z: Array) -> Array:
    log_scale = 0.6 * z[:, :1] * (np.arange(z.shape[1]) > 0)
    return np.asarray((log_normal(z * np.exp(-log_scale.clip(-300))) - log_scale).sum(axis=1))


def _log_banana(z: Array) -> Array:
    return np.asarray(log_normal(z - np.outer(z[:, 0] ** 2 / 2, np.eye(z.shape[1])[1])).sum(axis=1))


def _log_student(z: Array) -> Array:
    return np.reshape(stats.multivariate_t(np.zeros(z.shape[1]), df=8).logpdf(z), len(z))


SHAPES: dict[str, Function] = {
    "normal": lambda z: log_normal(z).sum(axis=1),
    "Student": _log_student,
    "Laplace": lambda z: -(np.abs(z) + np.log(2)).sum(axis=1),
    "funnel": _log_funnel,
    "Gumbel": lambda z: (z - np.exp(np.minimum(z, 300))).sum(axis=1),
    "banana": _log_banana,
    "logistic": lambda z: (special.log_expit(z) + special.log_expit(-z)).sum(axis=1),
    "quartic": lambda z: -(z**4 + np.log(2 * special.gamma(1.25))).sum(axis=1),
}


def make_problem(seed: int, funnels: bool = True) -> Problem:
    """Return a target in which each mode dominates at its centre and over 1% of the prior.

    With `funnels`, at least one mode is a funnel; without, none is. Only log Z is known.
    """
    rng = np.random.default_rng(seed)
    dim = int(rng.choice(DIMS))
    while True:
        kinds = rng.choice(list(SHAPES), rng.integers(2, 4))
        weights = 0.1 + (1 - 0.1 * len(kinds)) * rng.dirichlet(np.ones(len(kinds)))
        centres = rng.uniform(-6, 6, (len(kinds), dim))
        terms = [_make_term(*mode, rng) for mode in zip(kinds, weights, centres, strict=True)]
        x = np.vstack([centres, rng.uniform(-PRIOR_HALF_WIDTH, PRIOR_HALF_WIDTH, (4000, dim))])
        at_centres, dominant = np.split(
            np.argmax([term(x) for term in terms], axis=0), [len(kinds)]
        )
        has_large_basins = np.bincount(
            dominant, minlength=len(kinds)
        ).min() >= MIN_BASIN_FRACTION * len(dominant)
        if (
            has_large_basins
            and (at_centres == np.arange(len(kinds))).all()
            and funnels == ("funnel" in kinds)
        ):
            break
    return Problem(
        prior=make_uniform_prior(np.full(dim, -PRIOR_HALF_WIDTH), np.full(dim, PRIOR_HALF_WIDTH)),
        log_likelihood=lambda x: np.logaddexp.reduce([term(x) for term in terms]),
        log_z=-dim * np.log(2 * PRIOR_HALF_WIDTH),
        log_z_se=1e-3,
        mean=np.full(dim, np.nan),
        sd=np.full(dim, np.nan),
    )


def _make_term(kind: str, weight: float, centre: Array, rng: np.random.Generator) -> Function:
    """Return the shape `kind` with mass `weight`, random widths and, half the time, a rotation."""
    dim = len(centre)
    widths = 0.03 * 10 ** rng.random() * np.exp(-rng.random(dim))
    rotation = stats.ortho_group.rvs(dim, random_state=rng) if rng.random() < 0.5 else np.eye(dim)
    log_normalizer = np.log(weight) - np.log(widths).sum()
    return lambda x: log_normalizer + SHAPES[kind]((x - centre) @ rotation / widths)
