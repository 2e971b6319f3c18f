"""Gaussian mixture regression: the distribution of outputs given inputs, for many rows at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from proxymix._mixture import operators
from proxymix._mixture.univariate import find_quantiles
from proxymix._numerics import kalman, linalg, quadratic
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._numerics.weights import logsumexp
from proxymix._utils.types import Floats, Ints, Seed
from proxymix._validation.arrays import (
    Names,
    as_finite_array,
    as_points,
    as_quantile_levels,
    complement_dims,
    select_names,
)
from proxymix._validation.frames import align_rows, get_row_index

type Shape = tuple[int, ...]

# Empirical sizes that keep a block in cache; check changes with benchmarks/calculus.py.
_BLOCK_FLOATS = 2**18
_BLOCK_ROWS = 256, 16_384


@dataclass(frozen=True, eq=False)
class Conditionals:
    """One mixture for each of n rows of inputs. The rows are on the last axis, which is fastest.

    Attributes:
        log_terms: log(weight × density) of each component at the inputs, (k, n).
        weights: Those terms normalised: each component's responsibility for the row, (k, n).
        means: Each component's conditional mean, (k, outputs, n).
        residuals: Zero-mean components with the conditional covariances, the same for every row.
    """

    log_terms: Floats
    weights: Floats
    means: Floats
    residuals: Components

    def mean(self) -> Floats:
        """Return the means, (n, outputs)."""
        return np.asarray(np.einsum("kn,kin->in", self.weights, self.means).T)

    def cov(self) -> Floats:
        """Return the covariances, (n, outputs, outputs)."""
        offsets = ((self.means - self.mean().T) * np.sqrt(self.weights)[:, None]).T
        within = np.tensordot(self.weights.T, self.residuals.covariances, axes=1)
        return np.asarray(within + linalg.to_covariance(np.ascontiguousarray(offsets)))

    def logpdf(self, y: Floats) -> Floats:
        """Return the log-densities (n,) at `y` (n, outputs)."""
        whitened = self.residuals.inverse_factors @ (y.T - self.means)
        distances = np.einsum("kin,kin->kn", whitened, whitened)
        log_normals = normal_logpdf(distances, self.residuals.log_dets[:, None], y.shape[1])
        return logsumexp(self._compute_log_weights() + log_normals)

    def cdf(self, y: Floats) -> Floats:
        """Return each output's marginal cdf at `y`, (n, outputs)."""
        probabilities = ndtr((y.T - self.means) / self._compute_sds())
        cdf: Floats = np.einsum("kn,kin->ni", self.weights, probabilities)
        return cdf.clip(max=1.0)

    def quantile(self, q: Floats) -> Floats:
        """Return each output's marginal quantiles at levels `q` (j,), (n, outputs, j)."""
        log_weights = self._compute_log_weights()[:, None, :, None]
        sds = self._compute_sds()[..., None]
        return find_quantiles(log_weights, self.means[..., None], sds, q).swapaxes(0, 1)

    def map_from_uniform(self, uniforms: Floats, deviates: Floats) -> Floats:
        """Map `uniforms` (n,) and normal `deviates` (n, outputs) to samples (n, outputs)."""
        cumulative = self.weights.cumsum(axis=0)
        labels = (cumulative <= uniforms * cumulative[-1]).sum(axis=0)
        centres: Floats = self.means[labels, :, np.arange(len(labels))]
        return centres + self.residuals.map_from_normal(labels, deviates)

    def _compute_log_weights(self) -> Floats:
        shifted = self.log_terms - self.log_terms.max(axis=0)
        return np.asarray(shifted - logsumexp(shifted))

    def _compute_sds(self) -> Floats:
        return np.sqrt(linalg.diagonal(self.residuals.covariances))[:, :, None]


class Regression:
    """The exact distribution of a mixture's outputs given its inputs, from `g.regression(dims)`.

    `X` is (n, inputs), in the order of `dims`, or (n,) for one input. `Y` is (n, outputs), in the
    mixture's order, or (n,) for one output. Data frames are matched by name. The methods raise
    `ValueError` if `X` or `Y` has another shape or a value that is not finite.

    Attributes:
        input_names: The names of the inputs, or None.
        output_names: The names of the outputs, or None.
        inputs: The components of the inputs' marginal distribution.
        slopes: Each component's regression coefficients, (k, outputs, inputs).
    """

    def __init__(self, g: Components, known: Ints, names: Names = None, fitted: bool = False):
        free = complement_dims(known, g.dim)
        conditional = kalman.condition_on_coordinates(g.means, g.factors, known, free)
        self.inputs = Components.from_log_weights(
            g.log_weights, conditional.observation_mean, conditional.observation_factor
        )
        self._residuals = Components(g.weights, np.zeros((g.size, len(free))), conditional.factor)
        self._conditional, self._fitted = conditional, fitted
        self.input_names = select_names(names, known)
        self.output_names = select_names(names, free)
        self.slopes: Floats = conditional.loading @ self.inputs.inverse_factors
        self.slopes.flags.writeable = False

    def __repr__(self) -> str:
        inputs = self.input_names or self.inputs.dim
        return f"Regression(inputs={inputs}, outputs={self.output_names or self._residuals.dim})"

    def mean(self, X: ArrayLike) -> Floats:
        """Return E(y | x), (n, outputs)."""
        return self._evaluate(Conditionals.mean, *self._parse_inputs(X))

    def cov(self, X: ArrayLike) -> Floats:
        """Return Cov(y | x), (n, outputs, outputs)."""
        return self._evaluate(Conditionals.cov, *self._parse_inputs(X))

    def logpdf(self, Y: ArrayLike, X: ArrayLike) -> Floats:
        """Return log p(y | x) for each pair of rows, (n,). A single row is broadcast."""
        return self._evaluate(Conditionals.logpdf, *self._parse_pairs(Y, X))

    def cdf(self, Y: ArrayLike, X: ArrayLike) -> Floats:
        """Return the marginal P(output ≤ y | x) of each output, (n, outputs)."""
        return self._evaluate(Conditionals.cdf, *self._parse_pairs(Y, X))

    def quantile(self, q: ArrayLike, X: ArrayLike) -> Floats:
        """Return marginal quantiles: (n, outputs) for a scalar `q`, (j, n, outputs) for (j,)."""
        levels = as_quantile_levels(q)
        quantiles = self._evaluate(
            lambda rows: rows.quantile(levels.ravel()), *self._parse_inputs(X)
        )
        return np.moveaxis(quantiles, -1, 0).reshape(levels.shape + quantiles.shape[:-1])

    def sample(self, X: ArrayLike, rng: Seed | None = None) -> Floats:
        """Return one sample of the outputs for each row, (n, outputs)."""
        x, shape = self._parse_inputs(X)
        generator = np.random.default_rng(rng)
        uniforms = generator.random(len(x))
        deviates = generator.standard_normal((len(x), self._residuals.dim))
        return self._evaluate(Conditionals.map_from_uniform, x, shape, uniforms, deviates)

    def given(self, X: ArrayLike) -> Conditionals:
        """Return each row's responsibilities and each component's conditional moments."""
        x, _ = self._parse_inputs(X)
        with quadratic.kernel_context():
            (conditionals,) = self._iter_conditionals(x, [slice(None)])
        return conditionals

    def _evaluate(
        self, statistic: Callable[..., Floats], x: Floats, shape: Shape, *others: Floats
    ) -> Floats:
        """Evaluate `statistic` on the rows' conditionals, in blocks that stay in cache."""
        size, outputs, inputs = self.slopes.shape
        n_rows = np.clip(_BLOCK_FLOATS // (size * (outputs + inputs)), *_BLOCK_ROWS)
        blocks = [slice(start, start + n_rows) for start in range(0, max(len(x), 1), n_rows)]
        with quadratic.kernel_context():
            results = [
                statistic(conditionals, *(other[rows] for other in others))
                for rows, conditionals in zip(
                    blocks, self._iter_conditionals(x, blocks), strict=True
                )
            ]
        return np.concatenate(results).reshape(shape + results[0].shape[1:])[()]

    def _iter_conditionals(self, x: Floats, blocks: list[slice]) -> Iterator[Conditionals]:
        """Yield the conditionals of each block of rows, valid until the next is yielded."""
        kernel, maxima = self.inputs.make_kernel(self.inputs.log_peaks, len(x)), np.empty(len(x))
        for rows in blocks:
            log_terms = kernel.compute_exponents(kernel.make_block(x[rows]))
            block_maxima = log_terms.max(axis=0, out=maxima[rows])
            if not np.isfinite(block_maxima).all():
                raise ValueError("The log-density of a row of `X` overflows; check the units.")
            weights = log_terms - block_maxima
            np.exp(weights, out=weights)
            weights *= 1 / weights.sum(axis=0)
            yield Conditionals(log_terms, weights, self._compute_means(x[rows]), self._residuals)
        if self._fitted and len(x):
            farthest = maxima.argmin()
            posterior = operators.apply_bayes_rule(
                self.inputs.log_weights, self._conditional, x[farthest]
            )
            operators.warn_of_conflict(posterior, f"Row {farthest} of `X`")

    def _compute_means(self, x: Floats) -> Floats:
        offsets = np.ascontiguousarray(x.T) - self.inputs.means[:, :, None]
        means = self.slopes * offsets if x.shape[1] == 1 else self.slopes @ offsets  # For speed.
        means += self._conditional.prior_mean[:, :, None]
        return means

    def _parse_inputs(self, X: ArrayLike) -> tuple[Floats, Shape]:
        x, shape = as_points(X, self.inputs.dim, self.input_names, "X")
        return as_finite_array(x, "X"), shape

    def _parse_pairs(self, Y: ArrayLike, X: ArrayLike) -> tuple[Floats, Shape, Floats]:
        x, x_shape = self._parse_inputs(X)
        y, y_shape = as_points(Y, self._residuals.dim, self.output_names, "Y")
        if len(x) == len(y) > 1 and get_row_index(X) is not None and get_row_index(Y) is not None:
            Y = align_rows(Y, get_row_index(X), "Y")
            y, _ = as_points(Y, self._residuals.dim, self.output_names, "Y")
        if x_shape != y_shape and 1 not in (len(x), len(y)):
            raise ValueError(f"`Y` has {len(y)} rows and `X` has {len(x)}; they must match.")
        shape = np.broadcast_shapes(x_shape, y_shape)
        x, y = (np.broadcast_to(rows, (math.prod(shape), rows.shape[1])) for rows in (x, y))
        return x, shape, as_finite_array(y, "Y")
