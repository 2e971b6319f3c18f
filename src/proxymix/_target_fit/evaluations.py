"""Points with the target's values, kept apart so that the prior or the likelihood can change."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from proxymix._estimators.draws import Draws
from proxymix._evaluation.derived import DerivedTable
from proxymix._target import Target
from proxymix._target.signature import Signature, Term
from proxymix._utils.types import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Evaluations:
    """Points x, (n, dim), on the fitter's coordinates, with the target's values there.

    Attributes:
        log_prior: (n,). A target that has no prior of its own counts as having a flat one.
        log_likelihood: (n,); NaN where it is unknown, because the prior was zero.
        derived: (n, m), the values that the likelihood returned.
    """

    x: Floats
    log_prior: Floats
    log_likelihood: Floats
    derived: Floats

    @classmethod
    def from_target(cls, target: Target, x: Floats, log_f: Floats, derived: DerivedTable) -> Self:
        log_prior = compute_log_prior(target, x)
        return cls(x, log_prior, subtract_logs(log_f, log_prior), derived.get_values(x))

    @classmethod
    def from_draws(cls, draws: Draws, signature: Signature) -> Self:
        log_likelihood = draws.log_density
        if signature.is_posterior and draws.log_likelihood is not None:
            log_likelihood = draws.log_likelihood
        columns = [draws.derived[name] for name in signature.derived]
        derived = np.reshape(columns, (-1, len(draws))).T
        return cls(draws.points, draws.log_density - log_likelihood, log_likelihood, derived)

    @property
    def log_f(self) -> Floats:
        """The log-density, (n,); NaN where the prior is positive and the likelihood is unknown."""
        return np.where(self.log_prior > -np.inf, self.log_prior + self.log_likelihood, -np.inf)

    def update(self, target: Target | None, term: Term | None, power: float) -> Evaluations:
        """Return the values under the prior of `target`, for the likelihood^`power` × e^`term`."""
        log_prior = self.log_prior if target is None else compute_log_prior(target, self.x)
        log_likelihood = np.where(log_prior > -np.inf, power * self.log_likelihood, np.nan)
        if term and (rows := log_likelihood > -np.inf).any():
            log_likelihood[rows] += term(self.x[rows], self.derived[rows])
        return replace(self, log_prior=log_prior, log_likelihood=log_likelihood)

    def take(self, rows: Ints | Mask) -> Evaluations:
        return Evaluations(*(values[rows] for values in vars(self).values()))

    def concatenate(self, other: Evaluations) -> Evaluations:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Evaluations(*map(np.concatenate, pairs))


def compute_log_prior(target: Target, x: Floats) -> Floats:
    """Return the log of the model's own prior at `x`; without one, 0 inside the bounds."""
    if target.prior and target.is_posterior:
        return target.prior.logpdf(x)
    return np.where(target.holds(x), 0.0, -np.inf)


def subtract_logs(first: Floats, second: Floats) -> Floats:
    """Return the log of a ratio; NaN, with no warning, for 0 / 0."""
    with np.errstate(invalid="ignore"):
        return first - second
