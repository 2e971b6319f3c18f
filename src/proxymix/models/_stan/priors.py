"""The normalizing constant of a Stan program's prior.

Stan does not renormalize a density within a parameter's declared constraints, and gives a
parameter with no density a constant of 1. The joint prior's integral is the product of those of
each parameter given the others, provided that none of them depends on the others.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from proxymix._utils.types import Floats, Mask
from proxymix.models._prior_check import INTEGRAL_TOLERANCE
from proxymix.models._stan.integration import Integral, integrate_density
from proxymix.models._stan.layout import find_columns
from proxymix.models._stan.library import Operation, StanModel
from proxymix.models._stan.program import UNATTRIBUTED, StanProgram

MAX_Z_SCORE = 4.0
REFERENCE_LEVELS = (0.05, 0.95)  # quantiles of the other parameters, at which an integral is redone
# By the number of bounds: where squares overflow, exp does, and the logistic function rounds to 1.
COORDINATE_LIMITS = (1e30, 300.0, 30.0)
DIFFERENCE_STEP = 1e-4  # on a bounded parameter's coordinate, which has no units


@dataclass(frozen=True, eq=False)
class PriorMass:
    """What the prior of a program integrates to.

    Attributes:
        log_mass: To be subtracted from the program's log-density.
        samples: Approximate samples of the parameters on the constrained scale, in Stan's order;
            None if a prior could not be integrated.
        problem: Why the prior cannot be normalized, or None if it can.
    """

    log_mass: float = 0.0
    samples: Floats | None = None
    problem: str | None = None


def measure_prior(model: StanModel, program: StanProgram, candidates: Floats) -> PriorMass:
    """Integrate the prior of each parameter, at several values of the others.

    Args:
        model: The compiled result of `program.write_prior_program()`.
        program: The user's program.
        candidates: Unconstrained points, (n, dim), of which two should have a positive density.
    """
    terms = _PriorTerms(model, program)
    log_priors = sum(terms.evaluate(owner, candidates) for owner in program.owners)
    references = candidates[np.isfinite(log_priors)][:2]
    if len(references) < 2:
        return PriorMass(problem="its priors are zero around the initial point")
    log_jacobians = terms.compute_log_jacobians(references[0])
    first = {name: terms.integrate(name, references[0]) for name in terms.columns}
    integrals = {name: integral for name, integral in first.items() if integral}
    if names := [name for name in first if name not in integrals]:
        return PriorMass(
            problem=f"the priors of {names} are improper, or have a form that cannot be integrated"
        )
    samples = np.hstack([integral.samples for integral in integrals.values()])
    references = np.vstack([references, np.quantile(samples, REFERENCE_LEVELS, axis=0)])
    rows = [integrals, *(terms.update(integrals, references[0], u) for u in references[1:])]
    samples = np.vstack([np.hstack([each.samples for each in row.values()]) for row in rows])
    log_masses = (
        np.array([[each.log_value for each in row.values()] for row in rows]) + log_jacobians
    )
    ses = np.array([[each.se for each in row.values()] for row in rows]).max(axis=0)
    if (shared := ~terms.is_elementwise).any():  # Only the sum of their Jacobians is known.
        log_masses[:, shared] = log_masses[:, shared].mean(axis=1, keepdims=True)
        ses[shared] = np.linalg.norm(ses[shared]) / shared.sum()
    unattributed = terms.evaluate_terms(UNATTRIBUTED, references)
    result = _choose_log_mass(program, list(integrals), log_masses, ses, unattributed)
    return replace(result, samples=terms.constrain(samples))


def _choose_log_mass(
    program: StanProgram, names: list[str], log_masses: Floats, ses: Floats, unattributed: Floats
) -> PriorMass:
    """Return what to subtract from the log-density, which is 0 if the program normalizes itself.

    Args:
        program: The user's program.
        names: Its m parameters that are not empty.
        log_masses: (n, m), the log integral of each one's prior at n reference points.
        ses: (m,), their standard errors.
        unattributed: (n,), the terms that could be normalizing constants written by hand.
    """
    is_normalized = _is_zero(log_masses, ses)
    if is_normalized.all() or _is_zero(log_masses.sum(axis=1) + unattributed, np.hypot.reduce(ses)):
        return PriorMass()
    if varying := list(compress(names, ~_is_zero(log_masses - log_masses[0], np.sqrt(2) * ses))):
        return PriorMass(
            problem=f"the integrals of the priors of {varying} depend on other parameters, as "
            "when a bounded parameter's density is not truncated with `T[low, high]`"
        )
    is_correctable = (ses == 0) & list(map(program.is_truncated_density, names))
    log_mass = float(log_masses[0, ~is_normalized].sum())
    if not (is_normalized | is_correctable).all() or np.nan_to_num(unattributed).any():
        return PriorMass(
            problem=f"the log integral of the priors of {list(compress(names, ~is_normalized))} is "
            f"{log_mass:.2f}, and their form or another term of `target` prevents a correction"
        )
    return PriorMass(log_mass)


def _is_zero(values: Floats, se: Floats | float) -> Mask:
    """Return whether each column of `values` is zero within the tolerance and its error."""
    is_zero: Mask = (np.abs(values) < INTEGRAL_TOLERANCE + MAX_Z_SCORE * se).all(axis=0)
    return is_zero


class _PriorTerms:
    """The prior program as functions of points without the selector."""

    def __init__(self, model: StanModel, program: StanProgram) -> None:
        self.model, self.program = model, program
        self.columns = find_columns(model.names[Operation.UNCONSTRAIN][:-1])
        self.is_elementwise = np.array([program.parameters[n].is_elementwise for n in self.columns])

    def apply(self, operation: Operation, owner: str | None, u: Floats) -> Floats:
        selector = -1 if owner is None else self.program.owners.index(owner)
        return self.model.apply(operation, np.column_stack([u, np.full(len(u), selector)]))

    def evaluate(self, owner: str | None, u: Floats) -> Floats:
        """Return the terms of `owner`, if any, plus the log Jacobian of all the parameters."""
        return self.apply(Operation.LOG_DENSITY, owner, u)[:, 0]

    def evaluate_terms(self, owner: str, u: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.evaluate(owner, u) - self.evaluate(None, u)

    def constrain(self, u: Floats) -> Floats:
        return self.apply(Operation.CONSTRAIN, None, u)[:, :-1]

    def compute_log_jacobians(self, u: Floats) -> Floats:
        """Return each parameter's log Jacobian at u; those not elementwise get equal parts."""
        high, low = self.constrain(np.array([u + DIFFERENCE_STEP, u - DIFFERENCE_STEP]))
        slopes = np.abs(high - low) / (2 * DIFFERENCE_STEP)
        all_columns = find_columns(self.model.names[Operation.CONSTRAIN][:-1])
        values = np.zeros(len(self.columns))
        names = compress(self.columns, self.is_elementwise)
        values[self.is_elementwise] = [np.log(slopes[all_columns[name]]).sum() for name in names]
        remainder = self.evaluate(None, u[None])[0] - values.sum()
        return np.where(
            self.is_elementwise, values, remainder / max((~self.is_elementwise).sum(), 1)
        )

    def integrate(self, name: str, u: Floats) -> Integral | None:
        """Integrate one parameter's prior over its Jacobian at u, with the others fixed at u."""
        columns, parameter = self.columns[name], self.program.parameters[name]

        def embed(blocks: Floats) -> Floats:
            points = np.tile(u, (len(blocks), 1))
            points[:, columns] = blocks
            return points

        integral = integrate_density(
            lambda blocks: self.evaluate(name, embed(blocks)),
            lambda blocks: self.apply(Operation.GRADIENT, name, embed(blocks))[:, columns],
            u[columns],
            COORDINATE_LIMITS[parameter.bound_count if parameter.is_elementwise else 2],
        )
        log_jacobian = self.evaluate(None, u[None])[0]
        return integral and replace(integral, log_value=integral.log_value - log_jacobian)

    def update(
        self, integrals: dict[str, Integral], old: Floats, new: Floats
    ) -> dict[str, Integral]:
        """Return the `integrals` at the point `old`, redone if the other parameters affect them."""
        results = dict(integrals)
        for name, columns in self.columns.items():
            u = new.copy()
            u[columns] = old[columns]
            before, after = self.evaluate_terms(name, np.array([old, u]))
            if np.isfinite(after) and not np.isclose(before, after, rtol=1e-12, atol=1e-12):
                results[name] = self.integrate(name, u) or integrals[name]
        return results
