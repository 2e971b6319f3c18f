"""The state of a sampler that covers every labelling, for a change that breaks a symmetry."""

import math
from dataclasses import replace
from functools import partial

from proxymix._distillation.surrogate import OutputMap, Surrogate, map_history
from proxymix._estimators.sample_history import Batch
from proxymix._exploration.symmetry import Symmetry
from proxymix._flows.component import FlowComponent
from proxymix._importance_sampling.proposal import Proposal, Support
from proxymix._importance_sampling.state import SamplerState
from proxymix._numerics.bijector import Bijector
from proxymix._utils.types import Floats

MAX_REMOVED_ORDER = 24  # leaves each labelling three of the 80 components that a proposal can have


def remove_symmetry(state: SamplerState) -> SamplerState:
    """Return the samples as they were evaluated, and a Gaussian on each image of a component."""
    symmetry, box = state.symmetry, state.domain.box
    history = map_history(state.history, symmetry, OutputMap())
    batches = (replace(b, logpdf=partial(_evaluate_images, b, symmetry)) for b in history.batches)
    g = Surrogate(Proposal.from_components(state.components), 1, history, symmetry).match_moments()
    components = tuple(
        FlowComponent.gaussian(
            Bijector.centred_on(box, mean), mean, factor, history.pooled_log_z + math.log(weight)
        )
        for weight, mean, factor in zip(g.weights, g.means, g.factors, strict=True)
    )
    domain = state.domain.with_limits_around(history.x)
    return replace(
        state,
        domain=domain,
        history=replace(history, batches=tuple(batches)),
        flows=(),
        components=components,
        proposal=Proposal.from_components(components, Support(domain.limits)),
        symmetry=Symmetry(),
        trials=(),
        defensive=(),
    )


def _evaluate_images(batch: Batch, symmetry: Symmetry, x: Floats) -> Floats:
    return batch.logpdf(symmetry.canonicalize(x)) - math.log(symmetry.order)
