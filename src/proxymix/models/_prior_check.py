"""Checks of a model's prior density against its library's sampler.

The integral of the target is the evidence only if the prior of each variable, given its parents,
is a continuous density that integrates to 1. The libraries do not guarantee that: they omit
constants, truncate through transforms, and allow point masses. These checks measure it, so they
also cover user-defined distributions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from proxymix._utils.types import Floats

SAMPLE_COUNT = 1000  # A point mass of 1% then appears with probability 0.997.
INTEGRAL_TOLERANCE = 1e-3  # a tenth of the default standard error of log Z
MIN_POINT_MASS_COUNT = 3  # Two float32 samples can be equal by chance.
MAX_Z_SCORE = 5.0  # fewer than 1 false positive in 100,000 variables, for a normal statistic
# Empirical; check changes with the tests of every distribution.
KNOT_COUNTS = (4, 250)  # for the quadrature: a first pass, and a second if that fails
TAIL_DISTANCES = np.logspace(0, 6, 4)[:, None]  # of further knots, in units of the last spacing
KNOT_OFFSETS = np.logspace(-8, 8, 17)[:, None]  # from the initial value, if there is no sampler
MAX_SUBDIVISIONS = 100
MAX_QUADRATURE_ERROR = 0.01
UNDERFLOW_DISTANCE = 1e-9  # from an end of the support, relative to the median distance


@dataclass(frozen=True, eq=False)
class PriorSamples:
    """Samples of one variable: on the model's scale, (n, m), and unconstrained, (n, size)."""

    constrained: Floats
    unconstrained: Floats


@dataclass(frozen=True, eq=False)
class ConditionalPrior:
    """The prior of one variable, with its parents fixed, on the unconstrained coordinates.

    The variable consists of `n_blocks` independent blocks: its elements if the distribution is
    univariate, and its vectors or matrices otherwise.

    Attributes:
        log_density: Maps (n, n_blocks, block_size) to (n, n_blocks). It includes the Jacobian.
        start: The initial value, (n_blocks, block_size).
        samples: From the library's sampler; None if it has none.
    """

    log_density: Callable[[Floats], Floats]
    start: Floats
    samples: PriorSamples | None


class PriorModel(Protocol):
    """What `check_priors` needs from an adapter.

    Attributes:
        start: The model's initial unconstrained point, (dim,).
        joint_samples: Samples of the joint prior, by variable; None if it has no sampler.
    """

    start: Floats
    joint_samples: dict[str, PriorSamples] | None

    def condition_priors(self, u: Floats) -> dict[str, ConditionalPrior]:
        """Return the prior of each free variable, with the other variables fixed at u, (dim,)."""


def check_priors(model: PriorModel) -> tuple[str, ...]:
    """Check that each prior of `model` is a continuous density that integrates to 1.

    Returns:
        The reasons why log Z is not the model's evidence, if any.

    Raises:
        ValueError: If a variable has a point mass, which the target could not represent.
    """
    joint_samples, start = model.joint_samples, model.start
    with np.errstate(all="ignore"):
        if (points := stack_samples(joint_samples)) is not None:
            # The initial point can be degenerate, and a vague prior's median can underflow.
            distances = np.nan_to_num(np.linalg.norm(points - start, axis=1), nan=np.inf)
            start = points[distances.argmin()] if distances.min() < np.inf else start
        priors = model.condition_priors(start)
        samples = joint_samples or {n: p.samples for n, p in priors.items() if p.samples}
        if names := [name for name in samples if _has_point_mass(samples[name])]:
            raise ValueError(
                f"The free variables {names} of `model` have a point mass, and all must be "
                "continuous. Replace a censored variable by a clipped latent one, and leave "
                "missing observations of a hurdle or censored distribution out of the data."
            )
        names = [
            name
            for name, prior in priors.items()
            if (name in samples and _is_truncated(samples[name])) or not _is_normalized(prior)
        ]
    message = (
        f"The priors of {names} do not integrate to one as the library computes them, or its "
        "sampler cannot confirm that they do, so log Z may differ from the evidence by a constant. "
        "Use normalized priors, or subtract the log Z of the model without its data."
    )
    return (message,) if names else ()


def stack_samples(samples: Mapping[str, PriorSamples] | None) -> Floats | None:
    """Return the unconstrained samples of all the variables, (n, dim), or None."""
    return np.hstack([each.unconstrained for each in samples.values()]) if samples else None


def _has_point_mass(samples: PriorSamples) -> bool:
    """Return True if an element repeats a value for a reason other than rounding."""
    x = samples.constrained
    if x.shape != samples.unconstrained.shape or _reaches_float_limits(x):
        return False  # A transform that drops coordinates implies constant elements.
    x = np.sort(x, axis=0)
    return bool((x[MIN_POINT_MASS_COUNT - 1 :] == x[: 1 - MIN_POINT_MASS_COUNT]).any())


def _is_truncated(samples: PriorSamples) -> bool:
    """Return True if a sample is outside the range of the variable's transform."""
    x = samples.constrained
    is_outside = np.isnan(samples.unconstrained).any(axis=1) & np.isfinite(x).all(axis=1)
    return bool(is_outside.any()) and not _reaches_float_limits(x)


def _is_normalized(prior: ConditionalPrior) -> bool:
    """Return False if the density does not integrate to 1, or is multivariate with no sampler."""
    samples, is_univariate = prior.samples, prior.start.shape[1] == 1
    if samples is None:
        offsets = np.vstack([-KNOT_OFFSETS[::-1], KNOT_OFFSETS])
        return is_univariate and _integrates_to_one(prior, prior.start.T + offsets)
    if _reaches_float_limits(samples.constrained):
        return True  # The density underflows on part of its mass, so it cannot be integrated.
    if not np.isfinite(samples.unconstrained).all():
        return False
    if not is_univariate:
        return _matches_sampler(prior, samples.unconstrained.reshape(-1, *prior.start.shape))
    return any(  # Few knots can miss a narrow component of a mixture.
        _integrates_to_one(prior, np.quantile(samples.unconstrained, np.linspace(0, 1, count), 0))
        for count in KNOT_COUNTS
    )


def _reaches_float_limits(x: Floats) -> bool:
    """Return True if the samples x, (n, m), overflow or crowd to the resolution of floats.

    Vague priors do: half of the samples of Gamma(0.001, 0.001) are rounded to 0.
    """
    for column in x.T:
        values = np.unique(column[~np.isnan(column)])
        if np.isinf(values).any():
            return True
        if len(values) > 10:
            end_gaps = values[[3, -1]] - values[[0, -4]]
            median_distances = np.abs(np.median(values) - values[[0, -1]])
            is_crowded = (end_gaps < UNDERFLOW_DISTANCE * median_distances).any()
            if is_crowded or (np.diff(values) <= np.spacing(np.abs(values[1:]))).any():
                return True
    return False


def _integrates_to_one(prior: ConditionalPrior, knots: Floats) -> bool:
    """Integrate univariate blocks by adaptive quadrature between `knots`, (n_knots, n_blocks).

    The variable of integration is the fractional index of a knot, so that one subdivision serves
    blocks of any location and scale. A smoothstep function concentrates the nodes at the knots.
    """
    from scipy.integrate import quad_vec

    lower_tail = knots[0] - (knots[1] - knots[0]) * TAIL_DISTANCES[::-1]
    knots = np.vstack([lower_tail, knots, knots[-1] + (knots[-1] - knots[-2]) * TAIL_DISTANCES])
    spacings = np.diff(knots, axis=0)

    def compute_integrand(position: float) -> Any:
        index, t = int(position), position % 1
        u = knots[index] + spacings[index] * t**3 * (10 - 15 * t + 6 * t**2)
        density = np.exp(prior.log_density(u[None, :, None])[0])
        return np.nan_to_num(density * spacings[index] * 30 * (t - t**2) ** 2, posinf=0.0)

    integrals, error = quad_vec(
        compute_integrand,
        0,
        len(spacings),
        epsabs=INTEGRAL_TOLERANCE / len(prior.start),
        epsrel=INTEGRAL_TOLERANCE / len(prior.start),
        norm="max",
        limit=len(knots) + MAX_SUBDIVISIONS,
        points=range(1, len(spacings)),
        quadrature="gk15",
    )
    tolerance = INTEGRAL_TOLERANCE + len(integrals) * min(error, MAX_QUADRATURE_ERROR)
    return bool(abs(np.log(integrals).sum()) < tolerance)


def _matches_sampler(prior: ConditionalPrior, samples: Floats) -> bool:
    """Test whether the density p is that of `samples`, (n, n_blocks, block_size).

    Let g be a Gaussian fitted to half of the samples, and s = p / (p + g). If p is normalized and
    is the density of the samples, then E_g[s φ(s)] = E_p[(1 − s) φ(s)] for every function φ; this
    is the identity of bridge sampling. The test is a z-test of it for φ = s and φ = 1 − s.
    """
    training, held_out = np.array_split(samples, 2)
    n, _, block_size = training.shape
    mean, sd = training.mean(axis=0), training.std(axis=0)
    standardized = np.moveaxis((training - mean) / sd, 0, 1)
    if not np.isfinite(standardized).all():
        return False
    # Too few samples determine the correlations of a large block.
    columns = standardized if 2 * block_size <= n else np.sqrt(n) * np.eye(block_size)[None]
    factor = np.linalg.qr(columns, mode="r").mT / np.sqrt(n)
    log_diagonal = np.log(np.abs(np.diagonal(factor, axis1=1, axis2=2)) * sd * np.sqrt(2 * np.pi))

    def compute_s(u: Floats) -> Any:
        z = np.linalg.solve(factor, np.moveaxis((u - mean) / sd, 0, 2))
        log_g = -np.square(z).sum(axis=1).T / 2 - log_diagonal.sum(axis=1)
        return np.nan_to_num(expit(prior.log_density(u) - log_g))

    noise = np.random.default_rng(0).standard_normal(held_out.shape)
    s_g, s_p = compute_s(mean + sd * np.matvec(factor, noise)), compute_s(held_out)
    differences = np.stack([s_g**2 - (1 - s_p) * s_p, s_g * (1 - s_g) - (1 - s_p) ** 2])
    differences = differences.reshape(2, -1)
    count = differences.shape[1]
    se = np.sqrt(differences.var(axis=1) / count) + 1 / count  # 1 / count allows for rare events
    return bool((np.abs(differences.mean(axis=1)) < MAX_Z_SCORE * se).all())
