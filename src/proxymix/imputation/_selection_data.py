"""The E-step for a table in which one column is censored or missing not at random."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxymix._em.missing import (
    IncompleteDataset,
    MissingConditionals,
    PatternBatch,
    group_by_missing_pattern,
)
from proxymix._em.steps import SufficientStatistics
from proxymix._numerics.components import Components
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats, Ints, Mask
from proxymix.imputation._maps import IDENTITY
from proxymix.imputation._mechanisms import Censored, Mechanism
from proxymix.imputation._selection import SelectionModel


@dataclass(frozen=True, eq=False)
class SelectedConditionals(MissingConditionals):
    """The conditionals `at_random`, given that `selection` made their first value missing.

    The factors are triangular, so selection changes only the first normal deviate: it shifts its
    mean, and gives it `variances` (k, p, r). The other values follow by their regression on it.
    """

    selection: SelectionModel
    at_random: MissingConditionals
    variances: Floats

    @classmethod
    def from_selection(
        cls, at_random: MissingConditionals, selection: SelectionModel
    ) -> SelectedConditionals:
        """Condition `at_random` on the selection of its first value."""
        loadings = at_random.factors[:, :, None, :, 0]
        log_probabilities, shifts, variances = selection.compute_moments(
            at_random.means[..., 0], loadings[..., 0]
        )
        log_terms = at_random.log_terms + log_probabilities
        means = at_random.means + loadings * shifts[..., None]
        return cls(
            at_random.batch, log_terms, means, at_random.factors, selection, at_random, variances
        )

    def sum_factors(self, responsibilities: Floats) -> Floats:
        """Return factors (k, p, m, m) of the covariances summed with weights (k, p, r)."""
        factors = super().sum_factors(responsibilities)
        scales = np.sqrt(np.vecdot(responsibilities, self.variances))
        factors[..., 0] = self.factors[..., 0] * scales[..., None]
        return factors

    def sample(self, labels: Ints, rng: np.random.Generator) -> Floats:
        """Draw values (b, p, r, m) from the components that `labels` (b, p, r) selects."""
        patterns, rows = np.indices(labels.shape[1:])
        means = self.at_random.means[labels, patterns, rows, 0]
        loadings: Floats = self.factors[labels, patterns, :, 0]
        draws, sds = self.at_random.sample(labels, rng), loadings[..., 0]
        shifts = self.selection.sample(labels, means, sds, rng) - (draws[..., 0] - means) / sds
        return np.asarray(draws + loadings * shifts[..., None])


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectedDataset(IncompleteDataset):
    """Rows whose `column` is missing by `mechanism`. Other values are missing at random.

    `mechanism` is in the user's coordinates, and `x` holds the image under `coordinate_map`.
    """

    mechanism: Mechanism
    column: int
    coordinate_map: CoordinateMap = IDENTITY

    @property
    def missing_range(self) -> tuple[float, float]:
        """The bounds of the missing values of `column`."""
        limits = (
            self.mechanism.limits if isinstance(self.mechanism, Censored) else (-np.inf, np.inf)
        )
        low, high = self.coordinate_map.forward(np.array(limits))[0].tolist()
        return low, high

    @cached_property
    def _is_selected(self) -> Mask:
        return np.isnan(self.x[:, self.column])

    @cached_property
    def batches(self) -> list[PatternBatch]:
        """The incomplete rows. Those that lack `column` form separate batches, with it first."""
        return [
            *group_by_missing_pattern(self.x, self._is_selected, self.column),
            *group_by_missing_pattern(self.x, ~self._is_complete & ~self._is_selected),
        ]

    def make_selection(self, components: Components) -> SelectionModel:
        """Return the selection model that gives `components` the observed missing rate."""
        counts = np.atleast_2d(self.counts)
        missing_rates = counts @ self._is_selected / counts.sum(axis=1)
        means = components.means[:, [self.column]]
        sds = np.linalg.norm(components.factors[:, self.column], axis=1)
        marginal = Components(components.weights, means, sds[:, None, None])
        return self.mechanism._make_selection(marginal, self.coordinate_map, missing_rates)

    def compute_log_observed(self, selection: SelectionModel) -> Floats:
        """Return log P(observed | y) of the observed values, (b or 1, n_observed)."""
        return selection.compute_log_observed(self.x[~self._is_selected, self.column])

    def iter_conditionals(
        self, components: Components, observed_counts: Floats | None = None
    ) -> Iterator[MissingConditionals]:
        """Yield the conditionals of each batch, given the selection."""
        at_random = super().iter_conditionals(components, observed_counts)
        return self._apply_selection(at_random, self.make_selection(components))

    def _apply_selection(
        self, batches: Iterator[MissingConditionals], selection: SelectionModel
    ) -> Iterator[MissingConditionals]:
        for conditionals in batches:
            if self._is_selected[conditionals.batch.rows[0, 0]]:
                yield SelectedConditionals.from_selection(conditionals, selection)
            else:
                yield conditionals

    def run_e_step(self, components: Components) -> tuple[SufficientStatistics, float]:
        """Run the E-step. Its log-likelihood includes that of the missingness indicators."""
        selection = self.make_selection(components)
        batches = self._apply_selection(super().iter_conditionals(components), selection)
        statistics, entropy = self._sum_statistics(components, batches)
        weights = self.counts[..., ~self._is_selected]
        log_observed = float((weights * self.compute_log_observed(selection)).sum())
        return replace(statistics, log_likelihood=statistics.log_likelihood + log_observed), entropy
