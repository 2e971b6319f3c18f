"""Checked and counted evaluation of a target's functions."""

from dataclasses import replace
from typing import Literal, Protocol

import numpy as np

from proxymix._evaluation.derived import DerivedTable
from proxymix._target import Target
from proxymix._target.signature import wrap_extra_log_likelihood
from proxymix._utils.types import Floats

type Kind = Literal["value", "gradient"]


class Backend(Protocol):
    """A source of the user's own results, without the prior: this process, a pool or a file."""

    def evaluate(self, kind: Kind, points: Floats, out: Floats) -> None:
        """Write the results at `points` into the rows of `out`, as they are completed.

        A row is a gradient, or any derived values and then the value. The rows that were
        completed before an exception therefore remain available.
        """

    def count_workers(self) -> int:
        """Return the number of calls that can run concurrently."""


class LocalBackend:
    """Calls the target's functions in this process."""

    def __init__(self, target: Target) -> None:
        label = "log_density" if target.prior is None else "log_likelihood"
        function = target.wrap_function(target.function, label)
        self.functions = {"value": replace(function, derived=target.derived)}
        if target.grad:
            self.functions["gradient"] = target.wrap_function(target.grad, "grad", (target.dim,))

    def evaluate(self, kind: Kind, points: Floats, out: Floats) -> None:
        self.functions[kind].evaluate(points, out)

    def count_workers(self) -> int:
        return 1


class Evaluator:
    """Evaluates a target's log-density and gradient, including the prior, and counts the calls.

    The user's functions get copies of the points where the prior is positive, and never an empty
    batch. They run under the NumPy error state that was in force when the backend was created.
    `derived` records the derived values at each point that was evaluated.
    """

    def __init__(self, target: Target, backend: Backend | None = None) -> None:
        self.target = target
        self.n_evals = 0
        self.n_gradients = 0
        self.derived = DerivedTable(len(target.derived))
        self._backend = backend or LocalBackend(target)
        self._terms = [wrap_extra_log_likelihood(target, f) for f in target.extra_log_likelihoods]

    def __call__(self, x: Floats) -> Floats:
        """Return the log-density, (n,), at `x`, (n, dim)."""
        log_density = self._compute_log_prior(x)
        in_support = log_density > -np.inf
        points, transform = x[in_support], self.target.input_transform
        if len(points):
            self.n_evals += len(points)
            results = np.empty((len(points), len(self.target.derived) + 1))
            self._backend.evaluate("value", transform(points) if transform else points, results)
            for term in self._terms:
                if (rows := results[:, -1] > -np.inf).any():
                    results[rows, -1] += term(points[rows], results[rows, :-1])
            log_density[in_support] += results[:, -1]
            self.derived.add(points, results[:, :-1])
        return log_density

    def gradient(self, x: Floats) -> Floats:
        """Return the gradient of the log-density, (n, dim); it is zero outside the support."""
        if not self.target.has_gradient:
            raise ValueError("The target has no gradient; pass `grad` when creating it.")
        gradient = np.zeros(x.shape)
        in_support = self._compute_log_prior(x) > -np.inf
        points, prior = x[in_support], self.target.prior
        if len(points):
            self.n_gradients += len(points)
            values = np.empty(points.shape)
            self._backend.evaluate("gradient", points, values)
            gradient[in_support] = values if prior is None else values + prior.gradient(points)
        return gradient

    def _compute_log_prior(self, x: Floats) -> Floats:
        if self.target.prior is None:
            return np.where(self.target.box.contains(x), 0.0, -np.inf)
        return self.target.prior.logpdf(x)
