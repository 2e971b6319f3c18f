"""The interchangeable parts of the fitter. benchmarks/ablation.py replaces them one at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from proxymix._exploration.harmonics import propose_harmonics
from proxymix._exploration.population import JumpProposer
from proxymix._exploration.symmetry import Symmetry
from proxymix._exploration.symmetry_detection import (
    add_involutions,
    find_exchangeable_sources,
    find_periodic_coordinates,
)
from proxymix._importance_sampling.candidates import Candidates, propose_by_em
from proxymix._importance_sampling.coverage import probe_for_uncovered_mass
from proxymix._importance_sampling.curvature import propose_by_curvature
from proxymix._importance_sampling.flow_training import has_underfit_light_mode, refit_flows
from proxymix._importance_sampling.proposal import FlowComponents
from proxymix._importance_sampling.student_mixture import StudentMixture
from proxymix._mode_search.multistart import MultistartSteps
from proxymix._mode_search.simplicity import Difficulty, classify_modes
from proxymix._utils.types import Mask


@dataclass(frozen=True)
class Stages:
    """The functions that the driver calls. Each has the signature of its default."""

    multistart: MultistartSteps = field(default_factory=MultistartSteps)
    classify: Callable[..., Difficulty] = classify_modes
    find_sources: Callable[..., Symmetry] = find_exchangeable_sources
    add_involutions: Callable[..., Symmetry] = add_involutions
    find_periodic: Callable[..., Mask] = find_periodic_coordinates
    propose_jumps: JumpProposer = propose_harmonics
    refit_flows: Callable[..., FlowComponents] = refit_flows
    has_underfit_mode: Callable[..., bool] = has_underfit_light_mode
    probe: Callable[..., bool] = probe_for_uncovered_mass
    propose_candidates: Callable[..., Iterable[Candidates]] = propose_by_em
    propose_trials: Callable[..., Iterable[StudentMixture]] = propose_by_curvature
    defensive_fraction: float = 0.12  # empirical; check changes with benchmarks/trust.py
