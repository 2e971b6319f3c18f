"""The state of a fit between two batches of importance samples."""

from dataclasses import dataclass, field

from proxymix._estimators.sample_history import SampleHistory
from proxymix._exploration.passes import Exploration
from proxymix._exploration.population import WeightedPoints
from proxymix._exploration.symmetry import Symmetry
from proxymix._importance_sampling.flow_training import UNDERFIT_LOSS
from proxymix._importance_sampling.proposal import AnyComponents, FlowComponents, Proposal, Support
from proxymix._importance_sampling.student_mixture import ScoreSpace
from proxymix._mode_search.initial_design import Design
from proxymix._mode_search.objective import SearchDomain
from proxymix._mode_search.registry import ModeRegistry
from proxymix._mode_search.simplicity import Difficulty

MAX_NOISE = 0.1  # of log f; with more, the proposal is not adapted and the fit is flagged


@dataclass(frozen=True)
class Round:
    """The state of a fit after one batch of draws.

    Attributes:
        n_evals: The evaluations so far, including those of the search for modes.
        log_z: The estimate so far, and `se` its standard error.
        ess: The effective sample size of all the draws so far.
        efficiency: The effective fraction of this batch's draws; 1 for a perfect proposal.
    """

    n_evals: int
    log_z: float
    se: float
    ess: float
    efficiency: float

    @classmethod
    def from_history(cls, history: SampleHistory, n_evals: int) -> Round:
        """Return the record of the last batch of `history`."""
        return cls(n_evals, *history.estimate, history.ess, 1 / (1 + history.weight_variance))


@dataclass(frozen=True, eq=False)
class SamplerState:
    """All that a fit has learnt about its target.

    Attributes:
        min_basin_fraction: The smallest basin that the local searches covered, as a fraction of
            the prior; None if the budget ended them.
        noise: The standard deviation of log f between calls at one point.
        trusts_modes: Whether the modes need no confirmation by the population, because the local
            searches enumerated them or the heaviest came from a start.
        history: With a symmetry, it has only canonical points, and log f includes log `order`.
        flows: A component for each mode, fitted to the values of log f.
        components: Their sum approximates the target. They are the flows, or one
            `HierarchicalComponent`, until `space` is set, and then those that the selection keeps
            of these and of all other candidates.
        proposal: The components, mixed with `trials`, `defensive` and underfit flows.
        n_samples: The importance samples since `history` began, including discarded ones.
        n_adaptations: Since the start, or since the population searched.
        is_probed: Whether the space between the modes and the prior has been probed.
        population: The pooled points of `exploration`, thinned, with log f as in `history`.
        trials: Components that are to be judged after the next batch.
        defensive: Components that cover the faint regions in which the population had points.
        exploration_limit: The budget under which the population last searched.
        discards_history: Whether the next batch is to replace `history`.
        registry: The results of the local searches, including modes too light for a flow.
    """

    design: Design
    domain: SearchDomain
    difficulty: Difficulty
    min_basin_fraction: float | None
    noise: float
    trusts_modes: bool
    history: SampleHistory
    flows: FlowComponents
    components: AnyComponents
    proposal: Proposal
    trace: tuple[Round, ...] = ()
    n_samples: int = 0
    n_adaptations: int = 0
    is_probed: bool = False
    symmetry: Symmetry = field(default_factory=Symmetry)
    space: ScoreSpace | None = None
    exploration: Exploration | None = None
    population: WeightedPoints | None = None
    trials: FlowComponents = ()
    defensive: FlowComponents = ()
    exploration_limit: int = 0
    discards_history: bool = False
    registry: ModeRegistry | None = None

    @property
    def dim(self) -> int:
        return len(self.domain.scale)

    @property
    def support(self) -> Support:
        return Support(self.domain.limits, self.symmetry)

    @property
    def underfit_flows(self) -> FlowComponents:
        """The flows that need more samples than their mass would give them."""
        flows = () if self.population else self.flows
        return tuple(each for each in flows if each.loss_before_fit > UNDERFIT_LOSS)

    @property
    def is_hierarchical(self) -> bool:
        """Whether one `HierarchicalComponent` is the whole proposal."""
        return not (self.flows or self.space)

    @property
    def is_noisy(self) -> bool:
        return self.noise >= MAX_NOISE

    @property
    def has_large_budget(self) -> bool:
        return self.difficulty > Difficulty.IRREGULAR or self.exploration is not None

    @property
    def is_search_unfinished(self) -> bool:
        """Whether the target needs searches that agree, and does not have them."""
        if self.exploration and self.exploration.n_passes:
            return not self.exploration.has_agreed
        return self.difficulty >= Difficulty.UNCOVERED
