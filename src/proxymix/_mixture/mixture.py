"""The immutable Gaussian mixture: its density, samples, moments and exact operators."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proxymix._mixture import information, operators, reduction, rosenblatt, univariate
from proxymix._mixture.display import format_components_html
from proxymix._mixture.information import DEFAULT_N_SAMPLES, Estimate
from proxymix._mixture.merge_costs import COSTS
from proxymix._mixture.modes import Modes, find_modes
from proxymix._mixture.quality import Quality, combine_quality, warn_if_flagged
from proxymix._mixture.regression import Regression
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_mean, weighted_moments
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import (
    Dims,
    Names,
    as_components,
    as_finite_array,
    as_gaussian_noise,
    as_matrix,
    as_offset,
    as_points,
    as_quantile_levels,
    as_vector,
    as_weights,
    check_choice,
    check_count,
    check_names,
    check_sample_count,
    complement_dims,
    resolve_dims,
    resolve_disjoint_dims,
    select_by_name,
    select_names,
)
from proxymix._validation.frames import (
    Labels,
    align_parameters,
    get_axis_labels,
    get_output_labels,
    reorder_by_labels,
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GaussianMixture:
    """The density Σₖ wₖ N(x; μₖ, Σₖ). Its operators are exact, and return new mixtures.

    Args:
        weights: (k,), summing to one.
        means: (k, dim), or (k,) in one dimension.
        covariances: (k, dim, dim), or variances (k,) in one dimension.
        names: A name for each coordinate. `dims` arguments take names or indices.

    Raises:
        ValueError: If the shapes disagree, the weights do not sum to one, or a covariance is not
            positive definite. Methods raise it for arguments of the wrong shape or with NaN.

    >>> g = GaussianMixture([0.25, 0.75], [[0, 0], [2, 4]], [np.eye(2)] * 2, names=["x", "y"])
    >>> g.condition("x", 1.0).mean()
    array([3.])
    """

    components: Components
    names: Names
    quality: Quality | None
    """The diagnostics of the fit that this mixture came from; None if it was not fitted."""

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        names: Iterable[str] | None = None,
    ) -> None:
        names = None if names is None else (names,) if isinstance(names, str) else tuple(names)
        parts = align_parameters(weights, means, covariances, names)
        self._initialize(as_components(*parts), names, None)

    @classmethod
    def from_components(
        cls,
        components: Components,
        names: Iterable[str] | None = None,
        quality: Quality | None = None,
    ) -> GaussianMixture:
        """Return a mixture with a copy of `components`, which are not validated."""
        mixture = cls.__new__(cls)
        mixture._initialize(components, names, quality)
        return mixture

    def _initialize(
        self, g: Components, names: Iterable[str] | None, quality: Quality | None
    ) -> None:
        components = Components(*map(_copy_read_only, (g.weights, g.means, g.factors))).with_cached(
            log_weights=_copy_read_only(g.log_weights), covariances=_copy_read_only(g.covariances)
        )
        names = check_names(names, g.dim)
        vars(self).update(components=components, names=names, quality=quality)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy through `from_components`, so that the copy's arrays are read-only too."""
        return self.from_components, (self.components, self.names, self.quality)

    def __repr__(self) -> str:
        names = f", names={self.names}" if self.names else ""
        flag = ", flagged" if self.quality and self.quality.flagged else ""
        return f"GaussianMixture(n_components={self.n_components}, dim={self.dim}{names}{flag})"

    def _repr_html_(self) -> str:
        return format_components_html(self.components, self.names, repr(self.rename(None)))

    @property
    def weights(self) -> Floats:
        """The component weights, (k,)."""
        return self.components.weights

    @property
    def log_weights(self) -> Floats:
        """The logs of the weights, (k,). They stay exact where a weight underflows."""
        return self.components.log_weights

    @property
    def means(self) -> Floats:
        """The component means, (k, dim)."""
        return self.components.means

    @property
    def covariances(self) -> Floats:
        """The component covariances, (k, dim, dim)."""
        return self.components.covariances

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.components.dim

    @property
    def n_components(self) -> int:
        """The number of components, k."""
        return self.components.size

    def mean(self) -> Floats:
        """Return the mean m = Σ wₖ μₖ, (dim,)."""
        return weighted_mean(self.means, self.weights)

    def cov(self) -> Floats:
        """Return the covariance Σ wₖ (Σₖ + (μₖ − m)(μₖ − m)ᵀ), (dim, dim)."""
        _, between = weighted_moments(self.means, self.weights)
        within: Floats = np.einsum("k,kij->ij", self.weights, self.covariances)
        return within + between

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log-density (n,) at points `x` (n, dim).

        One point (dim,) gives a scalar. In one dimension, (n,) is n points. If the mixture has
        names, a data frame or one of its rows is matched by name.
        """
        points, shape = as_points(x, self.dim, self.names, "x")
        return self.components.logpdf(points).reshape(shape)[()]

    def pdf(self, x: ArrayLike) -> Floats:
        """Return the density (n,) at points `x`, shaped as for `logpdf`."""
        return np.exp(self.logpdf(x))

    def cf(self, t: ArrayLike) -> NDArray[np.complex128]:
        """Return the characteristic function Σ wₖ exp(i tᵀμₖ − tᵀΣₖt / 2) (n,) at `t` (n, dim)."""
        points, shape = as_points(t, self.dim, self.names, "t")
        points = as_finite_array(points, "t")
        total = np.zeros(len(points), dtype=np.complex128)
        for k, factor in enumerate(self.components.factors):
            variances = np.square(points @ factor).sum(axis=1)
            total += self.weights[k] * np.exp(1j * (points @ self.means[k]) - variances / 2)
        return total.reshape(shape)[()]

    def sample(self, n: int, rng: Seed | None = None) -> Floats:
        """Return `n` independent samples, (n, dim). Raises `ValueError` above 5 × 10⁸ values."""
        n = check_sample_count(n, self.dim)
        generator = np.random.default_rng(rng)
        labels = generator.choice(self.n_components, size=n, p=self.weights)
        return self.components.map_from_normal(labels, generator.standard_normal((n, self.dim)))

    def cdf(self, x: ArrayLike) -> Floats:
        """Return P(X ≤ x), (n,), at `x` (n,). Raises `ValueError` unless `dim` is 1."""
        values, shape = self.parse_univariate(x, "x")
        return univariate.compute_cdf(self.components, values).reshape(shape)[()]

    def sf(self, x: ArrayLike) -> Floats:
        """Return P(X > x), as for `cdf`. It stays accurate where 1 − cdf rounds to zero."""
        values, shape = self.parse_univariate(x, "x")
        return univariate.compute_sf(self.components, values).reshape(shape)[()]

    def quantile(self, q: ArrayLike) -> Floats:
        """Return the inverse of `cdf`, (n,), at `q` (n,) strictly between 0 and 1."""
        values, shape = self.parse_univariate(q, "q")
        parts = self.log_weights[:, None], self.means, self.components.factors[:, 0]
        return univariate.find_quantiles(*parts, as_quantile_levels(values)).reshape(shape)[()]

    def to_uniform(self, x: ArrayLike) -> Floats:
        """Return the Rosenblatt (1952) transform uⱼ = P(Xⱼ ≤ xⱼ | x₁ … xⱼ₋₁), shaped like `x`.

        `x` is finite, and shaped as for `logpdf`. Samples from the mixture become independent and
        uniform on (0, 1).
        """
        points, shape = as_points(x, self.dim, self.names, "x")
        u = rosenblatt.map_to_uniform(self.components, as_finite_array(points, "x"))
        return restore_point_shape(u, shape, x)

    def from_uniform(self, u: ArrayLike) -> Floats:
        """Invert `to_uniform`. This is a `prior_transform` for a nested sampler.

        `u` is (n, dim) or (dim,), from 0 to 1. Both ends count as the nearest float inside.
        """
        points, shape = as_points(u, self.dim, self.names, "u")
        if not ((points >= 0) & (points <= 1)).all():
            raise ValueError(
                f"`u` must lie from 0 to 1; its values range from {points.min()} to {points.max()}."
            )
        return restore_point_shape(rosenblatt.map_from_uniform(self.components, points), shape, u)

    def canonical(self) -> GaussianMixture:
        """Return the mixture sorted by decreasing weight, and then by decreasing ‖μ‖."""
        order = np.lexsort((-np.linalg.norm(self.means, axis=1), -self.log_weights))
        return self.from_components(self.components.take(order), self.names, self.quality)

    def rename(self, names: Iterable[str] | None) -> GaussianMixture:
        """Return the mixture with `dim` new coordinate names, or with none."""
        return self.from_components(self.components, names, self.quality)

    def marginal(self, dims: Dims) -> GaussianMixture:
        """Return the distribution of the coordinates `dims`, in the order given."""
        kept = resolve_dims(dims, self.dim, self.names)
        result = operators.marginal(self.components, kept)
        return _make_result("marginal", result, select_names(self.names, kept), self)

    def condition(self, dims: Dims, values: ArrayLike) -> GaussianMixture:
        """Return the distribution of the other coordinates, given that `dims` equal `values`.

        A fitted mixture is unreliable in its extreme tail, and emits `PriorConflictWarning` there.
        """
        known = resolve_dims(dims, self.dim, self.names)
        free = complement_dims(known, self.dim)
        values = select_by_name(values, select_names(self.names, known), "values")
        given = as_vector(values, len(known), "values")
        posterior = operators.condition(self.components, known, free, given)
        if self.quality is not None:
            operators.warn_of_conflict(posterior, "`values`")
        names = select_names(self.names, free)
        return _make_result("condition", posterior.components, names, self)

    def affine(
        self,
        A: ArrayLike,
        b: ArrayLike | None = None,
        noise: ArrayLike | GaussianMixture | None = None,
    ) -> GaussianMixture:
        """Return the distribution of A x + b + noise: means A μₖ + b, covariances A Σₖ Aᵀ + R.

        Labelled columns of `A` are matched to the names, and labelled `b` and `noise` to its rows.

        Args:
            A: (m, dim). A vector is one row, so a vector of ones gives the sum's distribution.
            b: (m,), or a scalar.
            noise: A variance, variances (m,), a covariance R (m, m), or a mixture.

        Raises:
            ValueError: If a covariance of the result is singular.
        """
        matrix = as_matrix(reorder_by_labels(A, self.names, "A", axes=(-1,)), self.dim)
        rows = get_output_labels(A, matrix, self.names, b, noise)
        shift = as_offset(reorder_by_labels(b, rows, "b"), len(matrix))
        noise_components = parse_noise(noise, len(matrix), rows)
        result = operators.affine(self.components, matrix, shift, noise_components)
        return _make_result("affine", result, None, self, noise)

    def observe(
        self,
        A: ArrayLike,
        y: ArrayLike,
        noise: ArrayLike | GaussianMixture,
        b: ArrayLike | None = None,
    ) -> Update:
        """Return the posterior given the observation y = A x + b + noise, and log p(`y`).

        `y` is (m,), `noise` must be positive definite, and the rest is as for `affine`. Each
        component gets a Kalman update and a new weight (Sorenson and Alspach, 1971). An observation
        in the prior's extreme tail is still used exactly, and emits `PriorConflictWarning`.
        """
        matrix = as_matrix(reorder_by_labels(A, self.names, "A", axes=(-1,)), self.dim)
        m, rows = len(matrix), get_output_labels(A, matrix, self.names, y, b, noise)
        y, b = reorder_by_labels(y, rows, "y"), reorder_by_labels(b, rows, "b")
        observation = as_vector(y, m, "y") - as_offset(b, m)
        noise_components = parse_noise(noise, m, rows)
        posterior = operators.observe(self.components, matrix, observation, noise_components)
        operators.warn_of_conflict(posterior, "`y`")
        mixture = _make_result("observe", posterior.components, self.names, self, noise)
        return Update(mixture, posterior.log_z)

    def product(self, other: GaussianMixture) -> Update:
        """Return the normalised product with `other`, and the log of the product's integral.

        If both mixtures have names, their coordinates are matched by name.
        """
        (first, second), names = align_components([self, other], "other")
        posterior = operators.product(first, second)
        operators.warn_of_conflict(posterior, "`other`")
        return Update(
            _make_result("product", posterior.components, names, self, other), posterior.log_z
        )

    def convolve(self, other: GaussianMixture) -> GaussianMixture:
        """Return the distribution of the sum of independent samples from this and `other`.

        Coordinates are matched as in `product`, or by position if no name is shared.
        """
        require_mixture(other, "other")
        if self.names and other.names and set(self.names).isdisjoint(other.names):
            return self.rename(None).convolve(other.rename(None))
        (first, second), names = align_components([self, other], "other")
        result = operators.affine(first, np.eye(self.dim), np.zeros(self.dim), second)
        return _make_result("convolve", result, names, self, other)

    def reduce(
        self, n_components: int, cost: Literal["kl", "cauchy_schwarz"] = "kl"
    ) -> GaussianMixture:
        """Return a mixture of at most `n_components`, with the same mean and covariance.

        The pair of lowest `cost` is merged repeatedly. The cost is Runnalls' (2007) bound on the KL
        divergence, or the Cauchy-Schwarz divergence. Raises `ValueError` above 15,000 components.
        """
        size = check_count(n_components, 1, "n_components")
        check_choice(cost, COSTS, "cost")
        result = reduction.reduce_components(self.components, size, COSTS[cost])
        return _make_result("reduce", result, self.names, self)

    def regression(self, input_dims: Dims) -> Regression:
        """Return the distribution of the other coordinates given `input_dims`, for many rows."""
        known = resolve_dims(input_dims, self.dim, self.names)
        warn_if_flagged("The regression", self.quality)
        return Regression(self.components, known, self.names, fitted=self.quality is not None)

    def modes(self) -> Modes:
        """Return the local maxima of the density, highest first. They can outnumber components."""
        warn_if_flagged("The search for modes", self.quality)
        return find_modes(self.components)

    def entropy(self, n: int = DEFAULT_N_SAMPLES, *, rng: Seed | None = None) -> Estimate:
        """Estimate the Shannon entropy in nats, with its standard error, from `n` samples."""
        warn_if_flagged("The entropy", self.quality)
        return information.estimate_entropy(self.components, n, rng)

    def mutual_information(
        self, a: Dims, b: Dims, n: int = DEFAULT_N_SAMPLES, *, rng: Seed | None = None
    ) -> Estimate:
        """Estimate the mutual information of disjoint coordinates `a` and `b`, as for `entropy`."""
        first, second = resolve_disjoint_dims(a, b, self.dim, self.names)
        warn_if_flagged("The mutual information", self.quality)
        return information.estimate_mutual_information(self.components, first, second, n, rng)

    def parse_univariate(self, value: ArrayLike, argument: str) -> tuple[Floats, tuple[int, ...]]:
        """Return the values (n,) of `argument` and their shape, if `dim` is 1."""
        if self.dim != 1:
            raise ValueError(
                f"`cdf`, `sf` and `quantile` need one dimension, and this mixture has {self.dim}; "
                "take a `marginal` first."
            )
        points, shape = as_points(value, 1, self.names, argument)
        return points[:, 0], shape


@dataclass(frozen=True, eq=False)
class Update:
    """The posterior `mixture` after Bayes' rule, and `log_z`, the log normalising constant."""

    mixture: GaussianMixture
    log_z: float


def mix(mixtures: Iterable[GaussianMixture], weights: ArrayLike | None = None) -> GaussianMixture:
    """Return the weighted average of `mixtures`, with named coordinates matched by name.

    `weights`, one per mixture, are normalised, and are equal by default.
    """
    operands = list(mixtures)
    if not operands:
        raise ValueError("`mixtures` is empty; pass at least one.")
    parts, names = align_components(operands, "mixtures")
    weights = np.ones(len(parts)) if weights is None else as_weights(weights)
    result = operators.average(parts, as_vector(weights, len(parts), "weights"))
    return _make_result("mix", result, names, *operands)


def restore_point_shape(points: Floats, shape: tuple[int, ...], argument: ArrayLike) -> Floats:
    """Give `points` (n, dim) the layout of an `argument` for which `as_points` returned `shape`."""
    dim = points.shape[1]
    return points.reshape(
        np.shape(argument) if dim == 1 and np.size(argument) == len(points) else (*shape, dim)
    )[()]


def _copy_read_only(array: Floats) -> Floats:
    copy = np.array(array, dtype=float, order="C")
    copy.flags.writeable = False
    return copy


def _make_result(
    operator: str, result: Components, names: Iterable[str] | None, *operands: object
) -> GaussianMixture:
    """Wrap an operator's result, with the combined quality of the operands that are mixtures."""
    qualities = [g.quality for g in operands if isinstance(g, GaussianMixture)]
    return GaussianMixture.from_components(result, names, combine_quality(operator, qualities))


def require_mixture(value: object, argument: str) -> None:
    """Raise `TypeError` unless `value` is a `GaussianMixture`."""
    if not isinstance(value, GaussianMixture):
        raise TypeError(
            f"`{argument}`: expected a GaussianMixture, got {type(value).__name__}; "
            "from a fit or an update, take its `.mixture`, as in fit.mixture."
        )


def parse_noise(
    noise: ArrayLike | GaussianMixture | None, dim: int, labels: Labels = None
) -> Components:
    """Convert a `noise` argument to components in the order of `labels`. None is no noise."""
    if not isinstance(noise, GaussianMixture):
        covariance = reorder_by_labels(noise, labels or get_axis_labels(noise, 0), "noise")
        return as_gaussian_noise(0.0 if covariance is None else covariance, dim)
    if noise.dim != dim:
        raise ValueError(f"`noise` has dimension {noise.dim}, expected {dim}: the rows of `A`.")
    if labels and noise.names and not set(labels).isdisjoint(noise.names):
        return _reorder_coordinates(noise, tuple(map(str, labels)), "noise")
    return noise.components


def align_components(
    mixtures: list[GaussianMixture], argument: str
) -> tuple[list[Components], Names]:
    """Return the components of `mixtures`, in the coordinate order of the first with names."""
    for g in mixtures:
        require_mixture(g, argument)
        if g.dim != mixtures[0].dim:
            raise ValueError(f"`{argument}`: the dimensions {mixtures[0].dim} and {g.dim} differ.")
    names = next((g.names for g in mixtures if g.names), None)
    return [_reorder_coordinates(g, names, argument) for g in mixtures], names


def _reorder_coordinates(g: GaussianMixture, names: Names, argument: str) -> Components:
    if names is None or g.names is None or g.names == names:
        return g.components
    if set(g.names) != set(names):
        raise ValueError(
            f"`{argument}`: the coordinates {list(g.names)} are not {list(names)}; "
            "`rename` one mixture to match them by position."
        )
    return g.marginal(names).components
