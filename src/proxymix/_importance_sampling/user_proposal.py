"""A distribution, given by the user, that indicates where the mass is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxymix._estimators.sample_history import Batch, SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._mixture import GaussianMixture
from proxymix._target import Target, match_name_order
from proxymix._utils.types import Floats

PILOT_SAMPLE_COUNT = 2**15  # measures the mass inside the bounds to better than 1%
MAX_STARTS = 16


@dataclass(frozen=True, eq=False)
class UserProposal:
    """A sampler and its normalised log-density; `centres` (m, dim) are starts for searches."""

    sample: Callable[[int, np.random.Generator], Floats]
    logpdf: Callable[[Floats], Floats]
    centres: Floats

    @classmethod
    def parse(cls, proposal: Any, target: Target) -> UserProposal:
        """Accept a mixture, a fit, or a frozen multivariate SciPy distribution."""
        g = getattr(proposal, "mixture", proposal)
        if isinstance(g, GaussianMixture):
            g = g.marginal(match_name_order(g.names, target.names, "`proposal`") or range(g.dim))
            parsed = cls(g.sample, g.logpdf, g.canonical().means[:MAX_STARTS])
        elif hasattr(g, "rvs") and hasattr(g, "logpdf"):
            parsed = cls(
                lambda n, rng: np.reshape(g.rvs(size=n, random_state=rng), (n, -1)),
                lambda x: np.reshape(g.logpdf(x), -1),
                target.start[:0],
            )
        else:
            raise TypeError(
                f"`proposal` is {proposal!r}; give a GaussianMixture, an earlier fit, or a frozen "
                "SciPy distribution such as stats.multivariate_t(centre, shape, df=5)."
            )
        dim = parsed.sample(2, np.random.default_rng(0)).shape[1]
        if dim != target.dim:
            raise ValueError(f"`proposal` has {dim} coordinates, and the target has {target.dim}.")
        return parsed

    def add_samples(
        self,
        history: SampleHistory,
        size: int,
        evaluator: BudgetedEvaluator,
        rng: np.random.Generator,
    ) -> tuple[SampleHistory, Floats]:
        """Return `history` with a batch of `size` samples, and all the starts for searches."""
        target, x = evaluator.target, self.sample(PILOT_SAMPLE_COUNT, rng)
        x = x[target.holds(x)]
        if len(x) < size:
            raise ValueError(
                f"Only {len(x)} of {PILOT_SAMPLE_COUNT} samples from `proposal` are inside "
                f"`bounds`; expected at least {size}. Pass a `proposal` that overlaps the "
                "support, or omit it."
            )
        batch, x = Batch(self.logpdf, size, len(x), PILOT_SAMPLE_COUNT), x[:size]
        log_f = evaluator(x)
        starts = [target.start, x[[log_f.argmax()]], self.centres[target.holds(self.centres)]]
        return history.add(batch, x, log_f), np.concatenate(starts)


@dataclass(frozen=True, eq=False)
class EarlierSearch:
    """The modes of an earlier fit, (m, dim), and its samples if their new values are known."""

    modes: Floats
    history: SampleHistory | None

    def add_samples(
        self,
        history: SampleHistory,
        size: int,
        evaluator: BudgetedEvaluator,
        rng: np.random.Generator,
    ) -> tuple[SampleHistory, Floats]:
        """Return `history` with the earlier batches after the first, and all the starts."""
        if earlier := self.history:
            for label in range(len(earlier.batches) > 1, len(earlier.batches)):
                rows = earlier.labels == label
                history = history.add(earlier.batches[label], earlier.x[rows], earlier.log_f[rows])
        target = evaluator.target
        return history, np.concatenate([target.start, self.modes[target.holds(self.modes)]])
