"""The search for the best local maximum of the likelihood, and for the number of components."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.initialization import init_by_ica, init_by_kmeans, score_start
from proxymix._em.merging import merge_best_pair
from proxymix._em.model import CovarianceModel
from proxymix._em.solver import MAX_ITER, EMResult, run_em
from proxymix._em.splitting import Splitter
from proxymix._numerics.components import Components
from proxymix._utils.types import Mask

MAX_COMPONENTS = 100
"""The largest size that is selected automatically."""

ROUGH_TOL = 1e-3
"""Local maxima that differ by less log-likelihood per row count as equal. Empirical."""

COLLAPSE_PENALTY = 0.1
"""The gain per row that justifies a collapsed component: that of a variance 18% smaller."""

SUBSAMPLE_GROWTH = 6
"""The ratio of the row counts of successive stages of a fit. Empirical."""

_MAX_COLLAPSED_WEIGHT = 0.01  # More frequent values are detected as point masses.
_EXACT_TOL = 1e-14  # About 50 times the rounding error of a log-likelihood per row.

# All empirical; check changes with `benchmarks.samples`.
_SAMPLE_ROWS, _GAUSSIAN_ITER, _MAX_REMOVABLE_RIDGE_FRACTION = 1000, 20, 1e-3
_MIN_START_ROWS_RANGE, _MAX_START_VALUES = (600, 1000), 100_000
_ROWS_PER_COMPONENT, _ROWS_PER_DIM = 80, 8
_MIN_PILOT_ROWS = 3000
_N_STARTS, _TRIAL_ITER = 4, 3
_MAX_SEPARATED_ENTROPY = 0.01  # Per row; with more, the components overlap.
_MIN_NON_NORMALITY = 18.0  # With a lower score, a component counts as Gaussian.
_MAX_LOSS_RATIO = 4.0  # Merge loss over split gain, before EM recovers much of the loss.
_N_SPLIT_CANDIDATES, _MAX_FAILED_SIZES = 3, 3

type Initializer = Callable[
    [Dataset, int, CovarianceModel, int, np.random.Generator], list[Components]
]
"""Maps complete data, a size, a model and the maximum number of starts to starts, best first."""


def select_component_count[Fit](
    candidates: Iterable[tuple[int, Fit]], criterion: Callable[[Fit], float], max_failures: int
) -> tuple[Fit, dict[int, float]]:
    """Return the fit that minimizes `criterion`, and the score of each count that was tried.

    `candidates` yields at least one pair (count, fit). It is consumed lazily, until `max_failures`
    in a row fail to improve on the best. An infinite score marks an inadmissible fit; if all are
    infinite, the first is returned.
    """
    remaining = iter(candidates)
    count, best = next(remaining)
    scores, n_failures = {count: criterion(best)}, 0
    for count, fit in remaining:
        score, n_failures = criterion(fit), n_failures + 1
        if score < min(scores.values()):
            best, n_failures = fit, 0
        scores[count] = score
        if n_failures >= max_failures:
            break
    return best, scores


def count_start_rows(data: Dataset, size: int, model: CovarianceModel) -> int:
    """Return how many rows locate `size` components; all of them, unless that saves half."""
    rows_per_dim = 0 if model.is_diagonal else _ROWS_PER_DIM
    min_rows = np.clip(_MAX_START_VALUES // data.dim, *_MIN_START_ROWS_RANGE)
    n = max(int(min_rows), size * (_ROWS_PER_COMPONENT + rows_per_dim * data.dim))
    return n if len(data) >= 2 * n else len(data)


def fit_gaussian(data: Dataset, model: CovarianceModel, max_iter: int = MAX_ITER) -> EMResult:
    """Return the maximum-likelihood Gaussian. For complete data it has the sample moments.

    A second run, centred on the right mean, recovers any lost digits and drops an unneeded ridge.
    """
    sample = data.x[:: 1 + len(data) // _SAMPLE_ROWS].astype(float)
    if np.isnan(sample).all(axis=0).any():
        sample = data.x
    mean = np.nanmean(sample, axis=0) if data.incomplete_fraction else sample.mean(axis=0)
    sds = np.sqrt(np.fmax.reduce(np.square(sample - mean)) + model.ridge)
    start = Components(np.ones(1), mean[None], sds[None, None])
    start = start if model.is_diagonal else start.unpack()
    result = run_em(start, data, model, _EXACT_TOL, max_iter)
    ridge_fraction = model.compute_ridge_fractions(result.components).sum()
    if model.deliberate or ridge_fraction > _MAX_REMOVABLE_RIDGE_FRACTION:
        return result
    unregularized = replace(model, ridge=np.zeros(data.dim))
    return run_em(result.components, data, unregularized, _EXACT_TOL, max_iter)


@dataclass(frozen=True, eq=False)
class ModelSearch:
    """A search on `data` that is small enough for many passes. See `run_em` for the limits."""

    data: Dataset
    model: CovarianceModel
    rng: np.random.Generator
    tol: float | None = None
    max_iter: int = MAX_ITER
    initializer: Initializer = init_by_kmeans

    @cached_property
    def gaussian_fit(self) -> EMResult:
        """The fit with one component."""
        return fit_gaussian(self.data, self.model, _GAUSSIAN_ITER)

    @cached_property
    def _splitters(self) -> WeakKeyDictionary[EMResult, Splitter]:
        return WeakKeyDictionary()

    def _get_splitter(self, result: EMResult) -> Splitter:
        if result not in self._splitters:
            data = self.sample_completion(result)
            self._splitters[result] = Splitter(result.components, data, self.model)
        return self._splitters[result]

    def find_collapsed(self, result: EMResult) -> Mask:
        """Mark the collapsed components, ignoring directions in which all rows are constant."""
        collapsed = self.model.find_collapsed(result.components, self.data.total_weight)
        if not collapsed.any():
            return collapsed
        nullity = float(self.model.compute_ridge_fractions(self.gaussian_fit.components).sum())
        return self.model.find_collapsed(result.components, self.data.total_weight, nullity)

    def sample_completion(self, result: EMResult | None = None) -> Dataset:
        """Return the data, with missing values drawn from `result` or else from `gaussian_fit`."""
        if not self.data.incomplete_fraction:
            return self.data
        return self.data.sample_completion((result or self.gaussian_fit).components, self.rng)

    def score_fit(self, result: EMResult) -> tuple[int, float]:
        """Return a key to maximize: first by few collapsed components, then by likelihood."""
        return -int(self.find_collapsed(result).sum()), result.log_likelihood

    def compute_bic(self, result: EMResult) -> float:
        """Return −2ℓ + p log n, or infinity if a component of a mixture has collapsed."""
        if result.components.size > 1 and self.find_collapsed(result).any():
            return math.inf
        return self._penalize_likelihood(result)

    def compute_robust_bic(self, result: EMResult) -> float:
        """Return the BIC, but admit light collapsed components, which isolate gross outliers.

        Their arbitrary density is replaced by the lowest peak of the others, and is penalized.
        """
        g, collapsed = result.components, self.find_collapsed(result)
        if not 0 < g.weights[collapsed].sum() < _MAX_COLLAPSED_WEIGHT:
            return self.compute_bic(result)
        excess = (g.log_peaks[collapsed] - g.log_peaks[~collapsed].min()).clip(min=0.0)
        loss = COLLAPSE_PENALTY + float(g.weights[collapsed] @ excess)
        return self._penalize_likelihood(result) + 2 * loss * self.data.total_weight

    def _penalize_likelihood(self, result: EMResult) -> float:
        return self._compute_penalty(result.components.size) - 2 * result.log_likelihood

    def _invert_bic(self, bic: float, size: int) -> float:
        """Return the log-likelihood at which `size` components have this `bic`."""
        return (self._compute_penalty(size) - bic) / 2

    def _compute_penalty(self, size: int) -> float:
        return self.model.count_parameters(size) * math.log(self.data.total_weight)

    def run_em(
        self, start: Components, max_iter: int = MAX_ITER, required: float = -math.inf
    ) -> EMResult:
        """Run EM from `start`. It may stop early, far below the `required` log-likelihood."""
        max_iter = min(max_iter, self.max_iter)
        return run_em(start, self.data, self.model, self.tol, max_iter, min_log_likelihood=required)

    def fit_size(self, size: int, required: float = -math.inf) -> EMResult:
        """Return the best fit that was found with `size` components."""
        return self.refine_fit(self.select_start(size), required) if size > 1 else self.gaussian_fit

    def refine_fit(self, result: EMResult, required: float = -math.inf) -> EMResult:
        """Continue EM to convergence, and apply split-merge moves."""
        result = result if result.converged else self.run_em(result.components, required=required)
        return self.run_split_merge(result, required)

    def select_start(self, size: int) -> EMResult:
        """Run two starts for a few steps, and return the better.

        If the components of the first start overlap, k-means may have cut across the clusters, so
        a start from independent components is tried too.
        """
        n_rows = count_start_rows(self.data, size, self.model)
        data = self.sample_completion().subsample(n_rows, self.rng)
        first, *others = self.initializer(data, size, self.model, _N_STARTS, self.rng)
        best = self.run_em(first, _TRIAL_ITER)
        if best.entropy > _MAX_SEPARATED_ENTROPY * self.data.total_weight:
            starts = init_by_ica(data, size, self.model, self.rng)
            others = [start for start in starts if score_start(start) > score_start(first)] + others
        if others:
            best = max(best, self.run_em(others[0], _TRIAL_ITER), key=self.score_fit)
        return best

    def run_split_merge(self, best: EMResult, required: float = -math.inf) -> EMResult:
        """Apply split-merge moves (Ueda and others, 2000) while they raise the likelihood."""
        margin = ROUGH_TOL * self.data.total_weight
        if self.model.sample_fraction < 1:  # A subsample's log-likelihood has noise of √p.
            margin = max(margin, math.sqrt(self.model.count_parameters(best.components.size)))
        for _ in range(2 * best.components.size):
            collapse_score, log_likelihood = self.score_fit(best)
            if (start := self._propose_move(best, max(required - log_likelihood, 0.0))) is None:
                break
            threshold = required if collapse_score else max(required, log_likelihood + margin)
            trial = self.run_em(start, required=threshold)
            if self.score_fit(trial) <= (collapse_score, log_likelihood + margin):
                break
            best = trial
        return best

    def _propose_move(self, result: EMResult, min_gain: float) -> Components | None:
        """Split the least Gaussian component and merge a pair; None if `min_gain` is unlikely."""
        splitter, collapsed = self._get_splitter(result), self.find_collapsed(result)
        ranked = [component for component in splitter.ranked if not collapsed[component.index]]
        if not ranked or (ranked[0].non_normality < _MIN_NON_NORMALITY and not collapsed.any()):
            return None
        split, gain = splitter.split_component(ranked[0])
        collapsed = np.delete(collapsed, ranked[0].index)
        max_loss = math.inf if collapsed.any() else _MAX_LOSS_RATIO * gain - min_gain
        if max_loss <= 0:
            return None
        first = np.flatnonzero(collapsed | ~collapsed.any())
        merged, loss = merge_best_pair(split, splitter.data, first)
        return merged if loss < max_loss else None

    def fit_by_bic(self) -> tuple[EMResult, dict[int, float]]:
        """Return the fit of minimum BIC, and the finite `compute_robust_bic` of each size."""
        criterion = self.compute_robust_bic
        best, bics = select_component_count(self._iter_fits(), criterion, _MAX_FAILED_SIZES)
        # Growth can leave a redundant component, so try the smaller sizes again by merging.
        best, pruned_bics = select_component_count(self._prune_fits(best), criterion, 1)
        for size, bic in pruned_bics.items():
            bics[size] = min(bic, bics.get(size, math.inf))
        return best, {size: bic for size, bic in bics.items() if bic < math.inf}

    def _iter_fits(self) -> Iterator[tuple[int, EMResult]]:
        """Yield fits of increasing size. Those that a subsample supports are found on it."""
        result, pilot = self.gaussian_fit, None
        if min(len(self.data), self.data.total_weight) >= SUBSAMPLE_GROWTH * _MIN_PILOT_ROWS:
            sample = self.data.subsample(len(self.data) // SUBSAMPLE_GROWTH, self.rng)
            pilot = replace(self, data=sample.to_float32(), tol=ROUGH_TOL)
            starts = [fit.components for fit in pilot._grow_while_improving()]
            for start in starts:
                yield result.components.size, result
                result = self.run_em(start, MAX_ITER if start is starts[-1] else 1)
        for fit in self._grow_fits(result, pilot):
            yield fit.components.size, fit

    def _grow_while_improving(self) -> Iterator[EMResult]:
        """Yield fits of two or more components, while each lowers the BIC."""
        for previous, fit in pairwise(self._grow_fits(self.gaussian_fit)):
            if self.compute_bic(fit) >= self.compute_bic(previous):
                return
            yield fit

    def _grow_fits(self, result: EMResult, pilot: ModelSearch | None = None) -> Iterator[EMResult]:
        """Yield `result`, and larger fits by splitting; if that fails, from new starts.

        `pilot` is the search on a subsample, if the rows are many. Moves and new starts are then
        costly, and are tried only for the first of the sizes that fail in a row.
        """
        min_bic, has_failed = self.compute_robust_bic(result), False
        yield result
        for size in range(result.components.size + 1, MAX_COMPONENTS + 1):
            splitter, required = self._get_splitter(result), self._invert_bic(min_bic, size)
            if not (candidates := splitter.ranked[:_N_SPLIT_CANDIDATES]):
                return
            start, _ = max(map(splitter.split_component, candidates), key=lambda split: split[1])
            result = self.run_em(start, required=required)
            if not pilot or (self.compute_bic(result) >= min_bic and not has_failed):
                result = self.run_split_merge(result, required)
                if self.compute_bic(result) >= min_bic:
                    result = self._restart_fit(result, pilot, required)
            yield result
            bic = self.compute_robust_bic(result)
            min_bic, has_failed = min(min_bic, bic), bic >= min_bic
            if pilot and has_failed and candidates[0].non_normality < _MIN_NON_NORMALITY:
                return  # With so many rows, further components would show as non-normality.

    def _restart_fit(
        self, result: EMResult, pilot: ModelSearch | None, required: float
    ) -> EMResult:
        """Return the better of `result` and a fit of the same size from new starts."""
        size = result.components.size
        if not pilot:
            return max(result, self.fit_size(size, required), key=self.score_fit)
        restart = self.run_em(pilot.fit_size(size).components, _TRIAL_ITER)
        is_better = self.score_fit(restart) > self.score_fit(result)
        return self.refine_fit(restart, required) if is_better else result

    def _prune_fits(self, result: EMResult) -> Iterator[tuple[int, EMResult]]:
        """Yield `result`, and then fits of decreasing size by merging."""
        yield result.components.size, result
        for size in range(result.components.size - 1, 1, -1):
            merged, _ = merge_best_pair(result.components, self.sample_completion(result))
            required = self._invert_bic(self.compute_robust_bic(result), size)
            result = self.run_em(merged, required=required)
            yield size, result
