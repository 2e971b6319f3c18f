"""The weighted draws of a finished run."""

import math
from dataclasses import replace

import numpy as np

from proxymix._distillation.surrogate import OutputMap, map_history
from proxymix._estimators.draws import Draws, list_periodic_ranges
from proxymix._evaluation.derived import DerivedTable
from proxymix._importance_sampling.state import SamplerState
from proxymix._target import IndependentPrior, Target
from proxymix._target_fit.unit_cube import get_sampled_target

MIN_DRAW_WEIGHT = 1e-14  # lighter draws cannot affect a sum of weights


def make_draws(
    target: Target,
    state: SamplerState,
    derived: DerivedTable,
    output_map: OutputMap,
    rng: np.random.Generator,
) -> Draws:
    """Return the draws on the mixture's coordinates, in random order.

    Each is the image under the symmetry at which the target was evaluated, so its derived values
    are the function's at that very point.
    """
    history = map_history(state.history, state.symmetry, output_map)
    rows = rng.permutation(np.flatnonzero(history.weights > MIN_DRAW_WEIGHT))
    evaluated = state.symmetry.scramble(state.history.x[rows])
    log_f = state.history.log_f[rows] - math.log(state.symmetry.order)
    columns = derived.get_values(evaluated).T.copy() if target.derived else ()
    return Draws(
        history.x[rows],
        history.weights[rows],
        history.log_f[rows],
        target.names,
        list_periodic_ranges(target.low, target.high, target.periodic),
        log_likelihood=get_sampled_target(target, None)[0].compute_log_likelihood(evaluated, log_f),
        derived=dict(zip(target.derived, columns, strict=True)),
        fixed=target.fixed,
        argument_names=target.layout.names if target.fixed and not target.by_name else None,
    )


def map_draws(draws: Draws, target: Target) -> Draws:
    """Return `draws` with the discrete coordinates rounded, and then mapped to any outputs."""
    if (grids := target.layout.grids) and isinstance(target.prior, IndependentPrior):
        draws = replace(
            draws,
            points=target.to_parameters(draws.points),
            log_density=draws.log_density - target.prior.compute_log_jitter(draws.points),
            discrete=tuple(grids),
        )
    return draws.map_to_outputs(target.outputs) if target.outputs else draws
