"""When to stop, when to adapt the proposal, and how many samples to draw next."""

import math

from proxymix._importance_sampling.coverage import measure_new_mass, measure_undersampled_mass
from proxymix._importance_sampling.settings import Settings
from proxymix._importance_sampling.state import SamplerState
from proxymix._numerics.gaussian import count_component_parameters

# All empirical; check changes with benchmarks/evidence.py and benchmarks/trust.py.
MIN_ESTIMATION_SIZE, MIN_BATCH_SIZE = 300, 8
SIZE_MARGIN, SIZE_OFFSET, MIN_VARIANCE = 1.01, 4, 1e-3  # keep a prediction from falling just short
# Variances of the weights, as multiples of `kl_tolerance`:
GOOD_VARIANCE, FAST_GROWTH_VARIANCE, STALLED_VARIANCE = 3, 5, 25
# The samples for adaptation, over those that the estimate needs: usually, and while mass turns up.
ADAPTATION_FRACTION, MAX_ADAPTATION_FRACTION = 0.7, 3
FLOW_ADAPTATION_FRACTION = 0.5  # above `MAX_MIXTURE_DIM`, where flows improve only slowly
# An estimate is not discarded if this many times its samples, or this part of all, would finish it.
RESTART_FACTOR, RESTART_FRACTION = 1.5, 0.1
NEARLY_PRECISE = 1.3  # times `tol`
MAX_MISSED_MASS, MAX_MISSED_MASS_PER_TOL = 0.01, 0.3
MIN_FLOW_REFITS = 3
MAX_MIXTURE_DIM = 30  # in more, slow progress of the flows comes from noise, not from missed mass
# The sizes of batches to adapt on. A flow needs about this many samples per parameter:
FLOW_SAMPLES_BY_DIM = ((26, 1), (9, 2), (0, 3))
BASE_BATCH_SIZE, FLOW_BATCH_PER_DIM, MIXTURE_BATCH_PER_DIM = 128, 8, 150
HIERARCHY_BATCH_SIZE = 1000  # only the hyperparameters' marginal is fitted to samples
SLOW_GROWTH, MEDIUM_GROWTH, FAST_GROWTH = 0.3, 0.6, 4  # a batch over all the samples before it
MIN_GROWTH, MIN_HEAVY_TAIL_GROWTH = 0.02, 0.25
FINAL_BATCH_FACTOR = 2  # a batch is enlarged up to this much if it then completes the fit
MAX_FINAL_VARIANCE = 4  # after weights that vary more, half the budget is kept to adapt again
MAX_BATCH_FRACTION, LAST_BATCH_FRACTION = 1 / 7, 0.7  # of the budget, and of what remains of it


def is_precise(state: SamplerState, settings: Settings) -> bool:
    history = state.history
    has_samples = history.ess >= settings.min_ess and history.sizes[-1] >= MIN_ESTIMATION_SIZE
    return has_samples and history.estimate.se <= settings.tol and not history.heavy_tailed


def should_adapt(state: SamplerState, settings: Settings, n_remaining: int) -> bool:
    """Return whether a better proposal is worth starting the estimate of log Z again."""
    history, n_estimation = state.history, state.history.batches[-1].size
    if state.is_noisy or n_remaining < n_estimation / 2:
        return False
    if history.heavy_tailed:
        return True
    n_fresh = max(history.weight_variance / settings.tol**2, 2 * settings.min_ess)
    spent_fraction = (state.n_samples - n_estimation) / n_fresh
    if state.space and _has_found_mass(state, settings):
        return spent_fraction < MAX_ADAPTATION_FRACTION
    n_few = max(RESTART_FRACTION * len(history.x), RESTART_FACTOR * n_estimation)
    is_far = _count_required(state, settings) > max(n_few, MIN_ESTIMATION_SIZE)
    is_poor = history.weight_variance > GOOD_VARIANCE * settings.kl_tolerance
    max_fraction = ADAPTATION_FRACTION if state.space else math.inf  # until the flows stall
    max_fraction = FLOW_ADAPTATION_FRACTION if state.dim > MAX_MIXTURE_DIM else max_fraction
    return is_far and is_poor and spent_fraction < max_fraction


def has_stalled(state: SamplerState, settings: Settings) -> bool:
    """Return whether the flows fit badly and have stopped improving."""
    has_samples = state.history.ess > sum(each.n_params for each in state.components)
    if state.n_adaptations < MIN_FLOW_REFITS or state.dim > MAX_MIXTURE_DIM or not has_samples:
        return False
    previous_variance = 1 / state.trace[-2].efficiency - 1
    max_variance = max(previous_variance / 2, STALLED_VARIANCE * settings.kl_tolerance)
    return state.history.weight_variance > max_variance or is_undersampled(state, settings)


def is_undersampled(state: SamplerState, settings: Settings) -> bool:
    """Return whether the samples show mass that the proposal hardly reaches."""
    mass = measure_undersampled_mass(state.history)
    return state.history.heavy_tailed or mass > _get_max_missed_mass(settings)


def choose_training_size(state: SamplerState) -> float:
    """Return enough samples to adapt on, and more the better the proposal already is."""
    dim, n_flows = state.dim, max(len(state.underfit_flows), 1)
    per_parameter = next(count for min_dim, count in FLOW_SAMPLES_BY_DIM if dim >= min_dim)
    size = BASE_BATCH_SIZE + FLOW_BATCH_PER_DIM * dim
    size += per_parameter * count_component_parameters(dim) * n_flows
    size = HIERARCHY_BATCH_SIZE if state.is_hierarchical else size
    size = MIXTURE_BATCH_PER_DIM * dim if state.population else size
    growth = SLOW_GROWTH if state.history.weight_variance > 1 else MEDIUM_GROWTH
    return max(size, growth * state.n_samples * (state.n_adaptations > 0))


def choose_batch_size(state: SamplerState, settings: Settings, limit: int, n_remaining: int) -> int:
    """Return a batch to adapt on or, if the proposal is good or final, all the samples required."""
    history = state.history
    is_new = history.batches[-1].logpdf != state.proposal.logpdf
    max_size = max(MAX_BATCH_FRACTION * limit, MEDIUM_GROWTH * state.n_samples)
    size = min(choose_training_size(state), max_size)
    if state.trace and (state.n_adaptations or not is_new):
        if not is_new or history.weight_variance < FAST_GROWTH_VARIANCE * settings.kl_tolerance:
            size = max(size, FAST_GROWTH * state.n_samples)
        required = _count_required(state, settings, is_new)
        size = required if required < FINAL_BATCH_FACTOR * size else size
    if size > LAST_BATCH_FRACTION * n_remaining:
        is_poor = history.weight_variance > MAX_FINAL_VARIANCE
        return n_remaining // 2 if is_poor and n_remaining >= BASE_BATCH_SIZE else n_remaining
    return max(math.ceil(size), MIN_BATCH_SIZE)


def _has_found_mass(state: SamplerState, settings: Settings) -> bool:
    """Return whether the last batch found new mass, unless it is nearly precise enough."""
    history = state.history
    if len(history.batches) == 1:
        return True
    is_early = history.estimate.se > NEARLY_PRECISE * settings.tol
    return is_early and measure_new_mass(history) > _get_max_missed_mass(settings)


def _get_max_missed_mass(settings: Settings) -> float:
    return min(MAX_MISSED_MASS_PER_TOL * settings.tol, MAX_MISSED_MASS)


def _count_required(state: SamplerState, settings: Settings, is_new: bool = False) -> float:
    """Return how many more samples like those of the last batch would reach the precision."""
    history, variance = state.history, state.history.weight_variance + MIN_VARIANCE
    n_kept = 0 if is_new else history.batches[-1].size
    for_ess = (settings.min_ess - history.ess) * (1 + variance)
    implied_variance = n_kept * history.estimate.se**2 if n_kept else 0
    for_tol = max(variance, implied_variance) / settings.tol**2 - n_kept
    min_size = len(history.x) * (MIN_HEAVY_TAIL_GROWTH if history.heavy_tailed else MIN_GROWTH)
    size = SIZE_MARGIN * max(for_ess, for_tol) + SIZE_OFFSET
    return max(size, min_size, MIN_ESTIMATION_SIZE - n_kept)
