"""Causal queries on a joint mixture whose component label is a latent confounder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from proxymix._mixture import GaussianMixture, operators
from proxymix._mixture.mixture import require_mixture
from proxymix._mixture.quality import combine_quality, warn_if_flagged
from proxymix._mixture.regression import Conditionals, Regression
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Floats, Ints
from proxymix._validation.arrays import (
    as_points,
    as_real_array,
    as_vector,
    check_choice,
    complement_dims,
    resolve_dims,
    select_names,
)
from proxymix.causal._assumptions import ASSUMPTIONS, FIXED_RESIDUAL, LATENT_CONFOUNDER, Assume

type Assignment = Mapping[Any, float]
"""Values by coordinate name or index."""

# A treatment is constant within a component below this fraction of its total variance. Empirical.
_MIN_VARIANCE_FRACTION = 1e-3


@dataclass(frozen=True, eq=False)
class Intervention:
    """The result of `intervene`.

    Attributes:
        mixture: The interventional distribution of the remaining coordinates.
        assumption: The identifying assumption.
    """

    mixture: GaussianMixture
    assumption: str = LATENT_CONFOUNDER


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """The discrete distribution of one unit's counterfactual outcome.

    Attributes:
        atoms: The outcome under each component, (k,).
        weights: The posterior probability of each component, (k,).
        assumption: The identifying assumption.
    """

    atoms: Floats
    weights: Floats
    assumption: str = FIXED_RESIDUAL

    def mean(self) -> float:
        """Return the expected outcome."""
        return float(self.weights @ self.atoms)

    def var(self) -> float:
        """Return the variance of the outcome, which is due to the unit's unknown class."""
        return float(self.weights @ np.square(self.atoms - self.mean()))

    def sf(self, threshold: float) -> float:
        """Return the probability that the outcome exceeds `threshold`."""
        return float(self.weights @ (self.atoms > as_real_array(threshold, "threshold")))


@dataclass(frozen=True, eq=False)
class Contrast:
    """The change in the mean outcome between two doses, for each of n units.

    Attributes:
        value: The mean outcome at the second dose minus that at the first, (n,).
        coverage: The χ² tail probability of the squared Mahalanobis distance to the nearest
            component, at the dose where it is smaller, (n,). Below 0.01, `value` is extrapolated.
        within_variance: The number of fitted rows times the sampling variance of `value` at fixed
            responsibilities, (n,). For confidence intervals, use `proxymix.bootstrap`.
        assumption: The identifying assumption.
    """

    value: Floats
    coverage: Floats
    within_variance: Floats
    assumption: str


def intervene(
    mixture: GaussianMixture, do: Assignment, given: Assignment | None = None
) -> Intervention:
    """Compute p(remaining coordinates | do(`do`), `given`) exactly.

    Each component is conditioned on both arguments, but only `given` updates the weights.

    Args:
        mixture: The joint distribution.
        do: The values set by the intervention, by coordinate name or index.
        given: Observed values of other coordinates.

    Returns:
        The interventional mixture and its assumption.

    Raises:
        ValueError: If `do` is empty or overlaps `given`, or if no coordinate remains.
    """
    require_mixture(mixture, "mixture")
    g, (do_dims, do_values) = mixture.components, _parse_assignment(do, mixture, "do")
    given_dims, given_values = _parse_assignment({} if given is None else given, mixture, "given")
    known = np.concatenate([do_dims, given_dims])
    if not len(do_dims) or len(set(known)) < len(known) or len(known) == g.dim:
        raise ValueError(
            "`do` must set a coordinate, share none with `given`, and leave one free; "
            f"got do={do!r} and given={given!r}."
        )
    _warn_if_unreliable(mixture, do_dims, given_dims)
    free = complement_dims(known, g.dim)
    conditional = operators.condition(g, known, free, np.concatenate([do_values, given_values]))
    if mixture.quality is not None:
        operators.warn_of_conflict(conditional, "`do` or `given`")
    log_weights = g.log_weights
    if len(given_dims):
        others = complement_dims(given_dims, g.dim)
        posterior = operators.condition(g, given_dims, others, given_values)
        log_weights = posterior.components.log_weights
    components = Components.from_log_weights(
        log_weights, conditional.components.means, conditional.components.factors
    )
    names, quality = (
        select_names(mixture.names, free),
        combine_quality("intervene", [mixture.quality]),
    )
    return Intervention(GaussianMixture.from_components(components, names, quality))


def counterfactual(
    mixture: GaussianMixture, observed: Assignment, do: Assignment, outcome: int | str
) -> Counterfactual:
    """Compute the outcome that an observed unit would have had under `do` (Pearl, 2009).

    Atom k is the observed outcome plus the change in component k's conditional mean. Its weight
    is that component's responsibility for `observed`.

    Args:
        mixture: The joint distribution.
        observed: The unit's values, by coordinate name or index. Others are marginalized.
        do: The values that replace the unit's own.
        outcome: The name or index of the outcome.

    Returns:
        The exact distribution of the counterfactual outcome.

    Raises:
        ValueError: If `observed` lacks the outcome or a coordinate of `do`, or if `do` is empty or
            sets the outcome.
    """
    require_mixture(mixture, "mixture")
    observed_dims, observed_values = _parse_assignment(observed, mixture, "observed")
    do_dims, do_values = _parse_assignment(do, mixture, "do")
    (outcome_dim,) = resolve_dims([outcome], mixture.dim, mixture.names)
    required = [outcome_dim, *do_dims]
    if not len(do_dims) or outcome_dim in do_dims or not set(required) <= set(observed_dims):
        raise ValueError(
            "`observed` must contain the outcome and each coordinate of `do`, and `do` must set "
            f"a coordinate other than the outcome; got observed={observed!r} and do={do!r}."
        )
    covariates = np.setdiff1d(observed_dims, required)
    _warn_if_unreliable(mixture, do_dims, covariates)
    order, unit = np.concatenate([required, covariates]), np.empty(mixture.dim)
    unit[observed_dims] = observed_values
    g = operators.marginal(mixture.components, order)
    slopes = Regression(g, np.arange(1, g.dim)).slopes[:, 0, : len(do_dims)]
    atoms = unit[outcome_dim] + slopes @ (do_values - unit[do_dims])
    return Counterfactual(atoms, normalize_log_weights(g.log_terms(unit[None, order]))[:, 0])


def contrast(
    mixture: GaussianMixture,
    outcome: int | str,
    treatment: int | str,
    doses: tuple[float, float],
    X: ArrayLike,
    *,
    assume: Assume = "ignorability",
) -> Contrast:
    """Compute the effect on `outcome` of changing a continuous treatment between two doses.

    Args:
        mixture: The joint distribution of outcome, treatment and covariates.
        outcome: The name or index of the outcome.
        treatment: The name or index of the treatment.
        doses: The baseline dose and the new dose.
        X: The other coordinates of n units, (n, dim − 2).
        assume: With "ignorability", the responsibilities depend on the dose and `X`; with
            "latent_confounder", on `X` alone.

    Returns:
        The effect on each unit, exact for `mixture`.

    Raises:
        ValueError: If `mixture` has no covariates, or `X` or `doses` has the wrong shape.
    """
    require_mixture(mixture, "mixture")
    check_choice(assume, ASSUMPTIONS, "assume")
    pair = resolve_dims([outcome, treatment], mixture.dim, mixture.names)
    if mixture.dim == 2:
        raise ValueError("`mixture` has no covariates; use its `condition`, or `intervene`.")
    covariates = complement_dims(pair, mixture.dim)
    x, _ = as_points(X, len(covariates), select_names(mixture.names, covariates), "X")
    _warn_if_unreliable(mixture, pair[1:], covariates)
    regression = Regression(mixture.components, np.concatenate([pair[1:], covariates]))
    inputs = [np.insert(x, 0, dose, axis=1) for dose in as_vector(doses, 2, "doses")]
    by_dose = [regression.given(z) for z in inputs]
    signed_weights = np.array([each.weights for each in by_dose])
    if assume == "latent_confounder":
        log_terms = operators.marginal(mixture.components, covariates).log_terms(x)
        signed_weights[:] = normalize_log_weights(log_terms)
    signed_weights[0] *= -1
    g, residuals = regression.inputs, by_dose[0].residuals
    return Contrast(
        np.einsum("akn,akn->n", signed_weights, [each.means[:, 0] for each in by_dose]),
        np.minimum(*(compute_coverage(g, each) for each in by_dose)),
        _compute_within_variance(g, residuals, signed_weights, np.array(inputs)),
        ASSUMPTIONS[assume],
    )


def compute_coverage(inputs: Components, rows: Conditionals) -> Floats:
    """Return the χ² tail probability (n,) of each row's least squared Mahalanobis distance."""
    active = inputs.weights > 0
    distances = 2 * np.abs(inputs.log_peaks[active, None] - rows.log_terms[active])
    return np.asarray(chdtrc(inputs.dim, distances.min(axis=0)))


def _compute_within_variance(
    g: Components, residuals: Components, signed_weights: Floats, z: Floats
) -> Floats:
    """Return Σ sₖ² (cₖ² + uₖᵀ Sₖ⁻¹ uₖ) / wₖ, with cₖ = Σ r and uₖ = Σ r (z − μₖ) over both doses.

    The `signed_weights` r are (2, k, n), and the inputs `z` are (2, n, d).
    """
    offsets = np.einsum("akn,aknd->knd", signed_weights, z[:, None] - g.means[:, None])
    distances = linalg.squared_mahalanobis(g.factors[:, None], offsets)
    leverages = np.square(signed_weights.sum(axis=0)) + distances
    noise = residuals.covariances[:, 0, 0] / np.where(g.weights > 0, g.weights, np.inf)
    return np.asarray(noise @ leverages)


def _parse_assignment(
    assignment: Assignment, mixture: GaussianMixture, argument: str
) -> tuple[Ints, Floats]:
    if not hasattr(assignment, "keys"):
        raise TypeError(f"`{argument}` must map coordinates to values, as in {{'dose': 1.0}}.")
    pairs = dict(assignment)
    if not pairs:
        return np.empty(0, np.intp), np.empty(0)
    try:
        dims = resolve_dims(list(pairs), mixture.dim, mixture.names)
    except ValueError as error:
        raise ValueError(str(error).replace("`dims`", f"`{argument}`")) from None
    return dims, as_vector(list(pairs.values()), len(pairs), argument)


def _warn_if_unreliable(mixture: GaussianMixture, treatments: Ints, covariates: Ints) -> None:
    """Warn if the fit is flagged, or if a treatment is nearly constant within a component."""
    warn_if_flagged("The causal estimate", mixture.quality)
    g = operators.marginal(mixture.components, np.concatenate([covariates, treatments]))
    variances = np.square(linalg.diagonal(g.factors)[:, len(covariates) :])
    if (variances < _MIN_VARIANCE_FRACTION * np.diag(mixture.cov())[treatments]).any():
        warn(
            "The treatment is nearly constant within a component of `mixture`, so its effect "
            "there is not identified. For a treatment with two levels, use `fit_uplift`.",
            FitWarning,
        )
