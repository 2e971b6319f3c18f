"""EM on rows with values that are missing at random (Ghahramani and Jordan, 1994).

Responsibilities come from a row's observed values. Each component replaces the missing values by
their conditional mean, and adds their conditional covariance to the second moments.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.steps import SufficientStatistics
from proxymix._numerics import linalg, quadratic
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Ints, Mask

_BATCH_FLOATS = 2**17  # Per component: 1 MiB, which fits in the cache.
_MIN_LOG_RESPONSIBILITY = -300.0  # Products of smaller ones are subnormal, which is slow.
_MIN_OBSERVED_FRACTION = 0.02  # Of each column of a subsample. Empirical.


@dataclass(frozen=True, eq=False)
class PatternBatch:
    """p missingness patterns with equally many observed columns, and r rows of each.

    Attributes:
        columns: The observed columns of each pattern, and then the missing ones, (p, d).
        n_observed: The number of observed columns.
        rows: Row indices (p, r). A pattern with fewer rows is padded with its last.
        is_valid: False for the padding, (p, r).
    """

    columns: Ints
    n_observed: int
    rows: Ints
    is_valid: Mask

    @property
    def missing_columns(self) -> Ints:
        """The missing columns of each pattern, (p, m)."""
        return self.columns[:, self.n_observed :]

    @property
    def missing_index(self) -> tuple[Ints, Ints]:
        """An index (p, r, m) of the missing values in the table."""
        return self.rows[:, :, None], self.missing_columns[:, None]

    def fill_offsets(self, offsets: Floats, values: Floats | float) -> Floats:
        """Write `values` (k, p, m, r) to the missing entries of `offsets` (k, d, p, r).

        Return a view (k, d, p r).
        """
        offsets[:, self.missing_columns, np.arange(len(self.rows))[:, None]] = values
        return offsets.reshape(*offsets.shape[:2], -1)

    def compute_offsets(self, x: Floats, means: Floats) -> Floats:
        """Return the batch's rows of the table `x` minus each of the `means`, (k, d, p, r)."""
        columns = np.ascontiguousarray(x[self.rows.ravel()].T)
        return (columns - means[:, :, None]).reshape(*means.shape, *self.rows.shape)


@dataclass(frozen=True, eq=False)
class MissingConditionals:
    """Each component's distribution of the m missing values in each row of `batch`.

    Attributes:
        log_terms: log(weight × density of the observed values), (k, p, r).
        means: (k, p, r, m).
        factors: Cholesky factors of the covariances, (k, p, m, m).
    """

    batch: PatternBatch
    log_terms: Floats
    means: Floats
    factors: Floats

    @classmethod
    def from_components(
        cls, components: Components, x: Floats, batch: PatternBatch
    ) -> MissingConditionals:
        """Condition on the observed values of the table `x`, through the precision matrices P.

        The missing values have the precision Pₘₘ, so a pattern needs a factorization of size m,
        not d. Their mean minimizes the Mahalanobis distance, and the minimum is the distance of
        the observed values.
        """
        missing, precisions = batch.missing_columns, components.precisions
        reverse = missing[:, ::-1]  # The inverse of a reversed factor is lower triangular again.
        roots = linalg.jittered_cholesky(precisions[:, reverse[:, :, None], reverse[:, None]])
        factors = np.ascontiguousarray(linalg.invert_lower(roots).mT[..., ::-1, ::-1])
        offsets = batch.compute_offsets(x, components.means)
        gradients = (precisions @ batch.fill_offsets(offsets, 0.0)).reshape(offsets.shape)
        gradients = gradients[:, missing, np.arange(len(missing))[:, None]]
        shifts = -(factors @ (factors.mT @ gradients))
        whitened = components.inverse_factors @ batch.fill_offsets(offsets, shifts)
        distances = np.einsum("kdn,kdn->kn", whitened, whitened).reshape(-1, *batch.rows.shape)
        log_peaks = components.log_peaks[:, None] - normal_logpdf(
            0.0, linalg.log_det(factors), missing.shape[1]
        )
        means = components.means[:, missing[:, None]] + shifts.mT
        return cls(batch, log_peaks[..., None] - distances / 2, means, factors)

    def sum_factors(self, responsibilities: Floats) -> Floats:
        """Return factors (k, p, m, m) of the covariances summed with weights (k, p, r)."""
        scales: Floats = np.sqrt(responsibilities.sum(axis=2))[..., None, None]
        return self.factors * scales

    def sample(self, labels: Ints, rng: np.random.Generator) -> Floats:
        """Draw values (b, p, r, m) from the components that `labels` (b, p, r) selects."""
        patterns, rows = np.indices(labels.shape[1:])
        means: Floats = self.means[labels, patterns, rows]
        deviates = rng.standard_normal(means.shape)
        return means + linalg.matvec(self.factors[labels, patterns], deviates)


class IncompleteDataset(Dataset):
    """A data set in which NaN marks a missing value.

    Weights (b, n) with equal sums run b fits at once. The components are then the concatenation
    of b mixtures of one size, and each mixture is fitted to its own row of weights.
    """

    @cached_property
    def _is_complete(self) -> Mask:
        return np.asarray(~np.isnan(self.x).any(axis=1))

    @cached_property
    def _complete_rows(self) -> Dataset:
        return Dataset(self.x[self._is_complete], self.counts[..., self._is_complete])

    @cached_property
    def batches(self) -> list[PatternBatch]:
        """The rows that have missing values."""
        return list(group_by_missing_pattern(self.x, ~self._is_complete))

    @property
    def incomplete_fraction(self) -> float:
        """The weighted fraction of the rows that have a missing value."""
        return 1 - self._complete_rows.total_weight / self.total_weight if self.batches else 0.0

    def with_weights(self, weights: Floats) -> Self:
        """Return the same rows with other `weights`, without regrouping them."""
        data = replace(self, weights=weights)
        vars(data).update(_is_complete=self._is_complete, batches=self.batches)
        return data

    def subsample(self, n: int, rng: np.random.Generator) -> Self:
        """Draw at most `n` rows; keep all if a column would have too few observed values."""
        sample = Dataset(self.x, self.weights).subsample(n, rng)
        if n >= len(self) or (~np.isnan(sample.x)).sum(axis=0).min() < n * _MIN_OBSERVED_FRACTION:
            return self
        return replace(self, x=sample.x, weights=sample.weights)

    def iter_conditionals(
        self, components: Components, observed_counts: Floats | None = None
    ) -> Iterator[MissingConditionals]:
        """Yield the conditionals of each batch. See `sample_completions` for `observed_counts`."""
        for batch in self.batches:
            conditionals = MissingConditionals.from_components(components, self.x, batch)
            if observed_counts is not None:
                counts = np.resize(observed_counts, components.means.shape)
                n = counts[:, batch.missing_columns, None]
                residual_df = (n - batch.n_observed - 1).clip(min=1.0)
                factors = conditionals.factors * (n / residual_df).clip(min=1.0)
                conditionals = replace(conditionals, factors=factors)
            yield conditionals

    def run_e_step(self, components: Components) -> tuple[SufficientStatistics, float]:
        """Return the statistics, and the entropy −Σ w r log r of the responsibilities."""
        g = components.unpack()
        statistics, entropy = self._sum_statistics(g, self.iter_conditionals(g))
        if components.is_packed:
            statistics = replace(statistics, second=linalg.pack(statistics.second))
        return statistics, entropy

    def compute_statistics(self, components: Components) -> SufficientStatistics:
        """Run the E-step, and discard the entropy."""
        return self.run_e_step(components)[0]

    def _sum_statistics(
        self, components: Components, batches: Iterator[MissingConditionals]
    ) -> tuple[SufficientStatistics, float]:
        statistics, entropy = self._run_complete_e_step(components)
        for conditionals in batches:
            batch = conditionals.batch
            weights = np.atleast_2d(self.counts)[:, batch.rows] * batch.is_valid
            responsibilities, log_likelihood, batch_entropy = _compute_responsibilities(
                conditionals.log_terms, weights
            )
            moments = self._compute_moments(components, conditionals, responsibilities)
            statistics += SufficientStatistics(*moments, log_likelihood)
            entropy += batch_entropy
        return statistics, entropy

    def _run_complete_e_step(self, components: Components) -> tuple[SufficientStatistics, float]:
        complete = self._complete_rows
        if complete.counts.ndim == 1:
            return complete.run_e_step(components)
        responsibilities, log_likelihood, entropy = _compute_responsibilities(
            components.log_terms(complete.x), complete.counts
        )
        moments = quadratic.compute_moments(components.means, complete.x, responsibilities)
        return SufficientStatistics(*moments, log_likelihood), entropy

    def _compute_moments(
        self, components: Components, conditionals: MissingConditionals, responsibilities: Floats
    ) -> tuple[Floats, Floats, Floats]:
        (size, dim), batch = components.means.shape, conditionals.batch
        missing = batch.missing_columns
        shifts = conditionals.means.mT - components.means[:, missing, None]
        offsets = batch.fill_offsets(batch.compute_offsets(self.x, components.means), shifts)
        weights = responsibilities.reshape(size, 1, -1)
        second = (offsets * weights) @ offsets.mT
        factors = conditionals.sum_factors(responsibilities)
        entries = (dim * missing[:, :, None] + missing[:, None]).ravel()
        entries = (entries + dim**2 * np.arange(size)[:, None]).ravel()
        np.add.at(second.reshape(-1), entries, (factors @ factors.mT.copy()).ravel())
        return weights.sum(axis=(1, 2)), (offsets @ weights.mT)[..., 0], second

    def impute_means(self, components: Components) -> Floats:
        """Return the table (n, d), with each missing value replaced by its conditional mean."""
        x = np.array(self.x, dtype=float)
        for conditionals in self.iter_conditionals(components):
            responsibilities = normalize_log_weights(conditionals.log_terms)
            means = np.einsum("kpr,kprm->prm", responsibilities, conditionals.means)
            x[conditionals.batch.missing_index] = means
        return x

    def sample_completions(
        self,
        components: Components,
        rng: np.random.Generator,
        observed_counts: Floats | None = None,
    ) -> Floats:
        """Return one table per mixture, (b, n, d), with conditional draws of the missing values.

        A regression with p terms on n values shrinks its residual variance by 1 − p / n, and a
        bootstrap refit does so again. Given n for each component and column as `observed_counts`
        (k, d), the draws are widened to correct both.
        """
        n_mixtures = len(np.atleast_2d(self.counts))
        offsets = np.arange(0, components.size, components.size // n_mixtures)[:, None, None]
        tables = np.repeat(self.x[None], n_mixtures, axis=0).astype(float, copy=False)
        for conditionals in self.iter_conditionals(components, observed_counts):
            log_terms = _unstack_mixtures(conditionals.log_terms, n_mixtures)
            cdf = normalize_log_weights(log_terms)[:-1].cumsum(axis=0)
            labels = offsets + (cdf < rng.random(cdf.shape[1:])).sum(axis=0)
            tables[:, *conditionals.batch.missing_index] = conditionals.sample(labels, rng)
        return tables

    def sample_completion(self, components: Components, rng: np.random.Generator) -> Dataset:
        """Return the data, with each missing value drawn from `components` given its row."""
        return Dataset(self.sample_completions(components.unpack(), rng)[0], self.weights)


def _unstack_mixtures(terms: Floats, n_mixtures: int) -> Floats:
    """Return a view (k, b, …) of `terms` (b k, …) of b = `n_mixtures` concatenated mixtures."""
    return terms.reshape(n_mixtures, len(terms) // n_mixtures, *terms.shape[1:]).swapaxes(0, 1)


def _compute_responsibilities(log_terms: Floats, weights: Floats) -> tuple[Floats, float, float]:
    """Return w r (b k, …), Σ w log g and −Σ w r log r, for `weights` w of shape (b, …)."""
    logs = _unstack_mixtures(log_terms, len(weights))
    log_density = logsumexp(logs)
    logs = np.maximum(logs - log_density, _MIN_LOG_RESPONSIBILITY)
    responsibilities = np.exp(logs) * weights
    return (
        responsibilities.swapaxes(0, 1).reshape(log_terms.shape),
        float(np.vdot(weights, log_density)),
        -float((responsibilities * logs).sum()),
    )


def group_by_missing_pattern(x: Floats, selected: Mask, first: int = 0) -> Iterator[PatternBatch]:
    """Group the `selected` rows of `x` into batches, so that one call serves many patterns.

    Where the column `first` is missing, it precedes the other missing columns.
    """
    index, is_missing, dim = np.flatnonzero(selected), np.isnan(x[selected]), x.shape[1]
    if not len(index):
        return
    ranks = np.where(np.arange(dim) == first, 1, 2)
    order = np.lexsort(np.packbits(is_missing, axis=1).T)
    is_missing, index = is_missing[order], index[order]
    is_new = np.r_[True, (is_missing[1:] != is_missing[:-1]).any(axis=1)]
    starts = np.flatnonzero(is_new | (np.arange(len(index)) % (_BATCH_FLOATS // dim) == 0))
    lengths, n_missing = np.diff(starts, append=len(index)), is_missing[starts].sum(axis=1)
    keys = np.ceil(np.log2(lengths) / 2) * dim + n_missing  # Padding is under a factor of 4.
    for key in np.unique(keys):
        group = np.flatnonzero(keys == key)
        positions = np.arange(lengths[group].max())
        n_floats = len(group) * (n_missing[group[0]] ** 2 + dim * len(positions))
        for chunk in np.array_split(group, min(1 + n_floats // _BATCH_FLOATS, len(group))):
            chunk_starts, last_positions = starts[chunk], lengths[chunk, None] - 1
            offsets = np.minimum(positions, last_positions)
            yield PatternBatch(
                columns=np.argsort(is_missing[chunk_starts] * ranks, axis=1, kind="stable"),
                n_observed=dim - int(n_missing[chunk[0]]),
                rows=index[chunk_starts[:, None] + offsets],
                is_valid=positions <= last_positions,
            )
