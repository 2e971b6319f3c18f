"""The maximum of a fit's likelihood or posterior density."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._evaluation.options import ExecutionOptions
from proxymix._importance_sampling.proposal import evaluate_components
from proxymix._importance_sampling.state import SamplerState
from proxymix._mode_search.bfgs import BFGSState, maximize_bfgs
from proxymix._mode_search.objective import MIN_LOG_DENSITY, Objective
from proxymix._mode_search.registry import BASE_STEP_COUNT, STEPS_PER_DIM
from proxymix._mode_search.simplicity import Difficulty
from proxymix._numerics import linalg
from proxymix._numerics.moments import weighted_moments
from proxymix._target import IndependentPrior, Target, TransformPrior
from proxymix._target_fit.draws import MIN_DRAW_WEIGHT
from proxymix._target_fit.unit_cube import get_sampled_target
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Floats
from proxymix._validation.arrays import get_display_names

if TYPE_CHECKING:
    from proxymix._target_fit.fit import Run

type Kind = Literal["likelihood", "posterior"]

# All empirical. Differences of the objective are in nats.
MAX_STARTS, SIMPLE_DESIGN_STARTS = 16, 2  # of each kind
BUDGET_FRACTION = 0.4  # of what remains, for each local search
MAGNIFICATIONS = (1e3, 1e6)  # of the objective; BFGS stops at gains of about 0.01 over these
MIN_GAIN = 1e-7
MAX_RESTARTS = 20
MAX_ROUNDING_ERROR = 1e-6  # of a log-likelihood that is a log-density minus a log prior
# The maximum exceeds the mean log-density by 0.5 per coordinate if normal, and by 1.4 if Cauchy.
MAX_EXCESS, MAX_EXCESS_PER_DIM = 10.0, 2.0
NEIGHBOUR_OFFSET = 1e-6  # of a cell's width, beyond its edge
# At a smooth maximum, a step of this many sd lowers the objective by about its square.
TEST_STEP, MAX_SMOOTH_DECREASE = 1e-3, 1e-4
SIMPLEX_SHRINKAGE, SIMPLEX_EVALS_PER_DIM = 0.6, 400  # for each restart
VERTEX_CANDIDATES, MAX_FAILED_SIMPLICES = 4, 2  # for each vertex, and in a row


@dataclass(frozen=True)
class Maximum:
    """The highest point that was found.

    Attributes:
        point: The value of each parameter by name, fixed ones included; or of each output.
        value: The log-likelihood there, or the log of prior × likelihood.
        derived: The derived values there, by name.
        n_evals: The number of evaluations that the search made.
    """

    point: dict[str, float]
    value: float
    derived: dict[str, float]
    n_evals: int


def find_maximum(run: "Run", kind: Kind, options: ExecutionOptions) -> Maximum:
    """Optimise from the best sample of each component, from every known mode, and from the design.

    The searches run together to a low precision, and the best one then continues alone.
    """
    sampled, history = get_sampled_target(run.target, None)[0], run.state.history
    first = history.x[:1], history.log_f[:1]
    if kind == "likelihood" and sampled.compute_log_likelihood(*first) is None:
        raise ValueError(
            'The target is not a prior times a likelihood, so `kind` must be "posterior".'
        )
    budget = replace(run.settings, max_evals=None).compute_budget(sampled.dim, is_rugged=True)
    with options.open(sampled, budget, run.seed) as (evaluator, _):
        evaluator.show_progress("maximising")
        search = _Search(run, evaluator, kind)
        best = search.optimize(_select_starts(search))
        while (better := search.move_discrete(best)) is not None:
            best = better
        x = search.polish(best)
        value, derived = float(search.evaluate(x)[0]), evaluator.evaluator.derived.get_values(x)
        excess = value - search.compute_mean_objective()
    if kind == "posterior" and excess > MAX_EXCESS + MAX_EXCESS_PER_DIM * sampled.dim:
        warn(
            f"The maximum's log-density is {excess:.0f} above the mean of the draws, so the point "
            "is far from typical. The density may be unbounded there, as when the scale of a "
            "centred hierarchy tends to 0. Report the draws' medians, or use a non-centred model.",
            FitWarning,
        )
    named_derived = dict(zip(sampled.derived, derived[0].tolist(), strict=True))
    return Maximum(_name_point(run.target, x), value, named_derived, evaluator.n_used)


@dataclass(frozen=True, eq=False)
class _Search:
    """Local searches on the fitter's coordinates. Discrete ones move only in `move_discrete`."""

    run: "Run"
    evaluator: BudgetedEvaluator
    kind: Kind

    def evaluate(self, x: Floats) -> Floats:
        return self.convert(x, self.evaluator(x))

    def convert(self, x: Floats, log_f: Floats) -> Floats:
        """Return the objective, (n,), from the fitter's log-density at `x`."""
        target, prior = self.evaluator.target, self.run.target.prior
        if self.kind == "likelihood":
            log_likelihood = target.compute_log_likelihood(x, log_f)
            assert log_likelihood is not None
            error = linalg.EPS * np.abs(log_f - log_likelihood)
            is_resolved = error < MAX_ROUNDING_ERROR * np.maximum(np.abs(log_likelihood), 1)
            return np.where(is_resolved, log_likelihood, -np.inf)
        log_f = log_f - target.compute_log_jacobian(x)
        if isinstance(prior, TransformPrior):
            log_f = log_f - prior.compute_log_det(x, prior.transform(x))
        if isinstance(prior, IndependentPrior):
            log_f = log_f - prior.compute_log_jitter(x)
        return np.where(log_f < np.inf, log_f, -np.inf)

    def compute_mean_objective(self) -> float:
        """Return the objective's mean under the posterior."""
        history, order = self.run.state.history, self.run.state.symmetry.order
        rows = history.weights > MIN_DRAW_WEIGHT
        values = self.convert(history.x[rows], history.log_f[rows] - np.log(order))
        is_finite = np.isfinite(values)
        return float(np.average(values[is_finite], weights=history.weights[rows][is_finite]))

    def make_objective(self, magnification: float = 1.0, offset: float = 0.0) -> Objective:
        limited = self.evaluator.with_budget_fraction(BUDGET_FRACTION)
        domain = replace(self.run.state.domain, box=limited.target.box)
        return Objective(domain, lambda x: magnification * (self.convert(x, limited(x)) - offset))

    def optimize(self, x: Floats) -> BFGSState:
        """Return the best end of searches from `x`, (m, dim), as a state with one row."""
        x = self.evaluator.target.to_parameters(x)
        whitening = linalg.invert_lower(_estimate_factors(self.run.state, x))
        state = BFGSState.from_points(x, self.make_objective()(x), whitening.mT @ whitening)
        state = self._run_bfgs(state.take(state.values > -np.inf), 1.0)
        return state.take(np.arange(len(state.x)) == state.values.argmax())

    def move_discrete(self, best: BFGSState) -> BFGSState | None:
        """Return a higher maximum at a neighbouring value of one discrete parameter, if any."""
        target, neighbours = self.evaluator.target, []
        for j, grid in target.layout.grids.items():
            edges = grid.get_edges(grid.find_indices(best.x[:, j]) + np.arange(2))
            for value in edges + NEIGHBOUR_OFFSET * (edges - edges[::-1]):
                neighbours.append(np.where(np.arange(target.dim) == j, value, best.x[0]))
        x = np.reshape(neighbours, (-1, target.dim))
        if not len(x := x[self.evaluate(x) > -np.inf]):
            return None
        moved = self.optimize(x)
        return moved if moved.values[0] > best.values[0] + MIN_GAIN else None

    def polish(self, best: BFGSState) -> Floats:
        """Return the maximum, (1, dim), to high precision; by Nelder-Mead if it is not smooth."""
        for magnification in MAGNIFICATIONS:
            best = self._run_bfgs(best, magnification)
        x, value = best.x[0], float(best.values[0])
        factor = _estimate_factors(self.run.state, self.evaluator.target.wrap(best.x))[0]
        factor[list(self.evaluator.target.layout.grids)] *= linalg.EPS
        if not self._is_smooth(x, value, factor):
            x = self._run_nelder_mead(x, value, factor)
        return self.evaluator.target.wrap(x[None])

    def _run_bfgs(self, start: BFGSState, magnification: float) -> BFGSState:
        """Restart until nothing is gained, as a wrong curvature can stall a search."""
        offset, discrete = start.values.max(), list(self.evaluator.target.layout.grids)
        objective = self.make_objective(magnification, offset)
        curvatures = magnification * start.curvatures
        curvatures[:, discrete, :] = curvatures[:, :, discrete] = 0
        curvatures[:, discrete, discrete] = 1 / linalg.EPS  # Their steps stay inside their cells.
        state = BFGSState.from_points(start.x, magnification * (start.values - offset), curvatures)
        for _ in range(MAX_RESTARTS):
            values, max_steps = (
                state.values.copy(),
                BASE_STEP_COUNT + STEPS_PER_DIM * len(start.x.T),
            )
            run_within_budget(islice(maximize_bfgs(objective, state), max_steps), None)
            state.active[:] = state.values > values + 1
            if not state.active.any():
                break
        values = state.values / magnification + offset
        return BFGSState.from_points(state.x, values, state.curvatures / magnification)

    def _is_smooth(self, x: Floats, value: float, factor: Floats) -> bool:
        """Return whether no kink, step or constraint is beside `x`, other than a bound."""
        objective = self.make_objective()
        sds = 1 / np.linalg.norm(linalg.invert_lower(factor), axis=0)  # given the others
        probes = x + TEST_STEP * np.array([np.diag(sds), -np.diag(sds)])
        is_free = (objective.domain.clip(probes) == probes).all(axis=(0, 2))
        return bool((np.abs(objective(probes[:, is_free]) - value) < MAX_SMOOTH_DECREASE).all())

    def _run_nelder_mead(self, x: Floats, value: float, factor: Floats) -> Floats:
        """Restart from ever smaller random simplices around `x`, until some gain nothing.

        Their vertices are feasible and exclude `x`, since a simplex collapses on a constraint.
        """
        from scipy.optimize import minimize

        objective, dim = self.make_objective(offset=value), len(x)
        clip, rng = objective.domain.clip, np.random.default_rng(self.run.seed)
        max_evals = int(BUDGET_FRACTION * self.evaluator.n_remaining) // (2 * MAX_RESTARTS)
        options: Any = {"xatol": np.inf, "fatol": MIN_GAIN / 100, "adaptive": dim > 2}
        options["maxfev"], loss, failure_count = min(SIMPLEX_EVALS_PER_DIM * dim, max_evals), 0.0, 0

        def compute_loss(point: Any) -> float:
            return min(-float(objective(clip(point)[None])[0]), -MIN_LOG_DENSITY)

        for size in SIMPLEX_SHRINKAGE ** np.arange(MAX_RESTARTS):
            vertices = (
                x + size * rng.standard_normal((VERTEX_CANDIDATES * (dim + 1), dim)) @ factor.T
            )
            simplex = vertices[np.argsort(-objective(clip(vertices)))[: dim + 1]]
            options["initial_simplex"] = simplex
            result = minimize(
                compute_loss,
                x,
                method="Nelder-Mead",
                options=options,
            )
            failure_count = failure_count + 1 if result.fun > loss - MIN_GAIN else 0
            x, loss = (clip(result.x), result.fun) if result.fun < loss else (x, loss)
            if failure_count == MAX_FAILED_SIMPLICES:
                break
        return x


def _select_starts(search: _Search) -> Floats:
    """Return the modes, and the best of the samples and of the design, (m, dim)."""
    state, record, target = search.run.state, search.run.record, search.evaluator.target
    x, n_modes = state.history.x, len(record.mode_factors)
    # Beyond a simple posterior, any component may have a maximum of its own.
    is_simple = state.difficulty == Difficulty.SIMPLE
    labels = evaluate_components(state.components, x).argmax(axis=0) * (not is_simple)
    groups = np.column_stack([labels, target.to_parameters(x)[:, list(target.layout.grids)]])
    order = np.argsort(-search.convert(x, state.history.log_f))
    firsts = np.sort(np.unique(groups[order], axis=0, return_index=True)[1])
    searched, log_f = record.evaluations.x, np.fmax(record.evaluations.log_f, -np.inf)
    ranks = np.argsort(-search.convert(searched, log_f))
    design_count = SIMPLE_DESIGN_STARTS if is_simple else MAX_STARTS
    rows = np.r_[
        ranks[ranks < n_modes][:MAX_STARTS],
        ranks[ranks >= n_modes][: design_count * (search.kind == "likelihood")],
    ]
    from_samples: Floats = x[order[firsts[:MAX_STARTS]]]
    from_search = state.symmetry.canonicalize(searched[rows])
    return np.vstack([from_samples, from_search])


def _estimate_factors(state: SamplerState, x: Floats) -> Floats:
    """Return the covariance factor, (m, dim, dim), of the component that dominates each point."""
    labels = evaluate_components(state.components, x).argmax(axis=0)
    samples = (state.components[label].pilot_samples for label in labels)
    covariances = [weighted_moments(each[np.isfinite(each).all(axis=1)])[1] for each in samples]
    return linalg.jittered_cholesky(np.array(covariances))


def _name_point(target: Target, x: Floats) -> dict[str, float]:
    """Return the point `x`, (1, dim), under the names of the columns of the draws."""
    x = target.prior.transform(x) if isinstance(target.prior, TransformPrior) else x
    if target.outputs:
        return dict(zip(target.outputs.names, target.outputs(x)[0].tolist(), strict=True))
    names = get_display_names(target.layout.names, target.dim)
    columns = zip(names, target.layout.to_columns(x), strict=True)
    return {name: column[0].item() for name, column in columns}
