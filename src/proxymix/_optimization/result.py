"""The result of `optima`."""

from dataclasses import dataclass

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import logsumexp
from proxymix._optimization.local_search import Minimum
from proxymix._utils.types import Floats

_UNIFORM_PRECISION = 12  # 1 / variance of a uniform distribution on the unit interval.
_ACTIVE_BOUND_DISTANCE = 1e-6  # In the unit cube. Empirical.


@dataclass(frozen=True, eq=False, repr=False)
class Optima:
    """Distinct local minima, the best first.

    Attributes:
        points: Their locations, (n, dim).
        values: The objective at each, (n,).
        mixture: The Laplace approximation to exp(−objective / `temperature`), with a component
            at each point. No component is wider than the box.
        temperature: (median − best value) / 50, with the median taken over the box.
        n_evals: The number of points at which the objective was evaluated.
        converged: False if the budget ran out before a local search from the best point ended.
    """

    points: Floats
    values: Floats
    mixture: GaussianMixture
    temperature: float
    n_evals: int
    converged: bool

    def __repr__(self) -> str:
        flag = "" if self.converged else ", flagged"
        return f"Optima({len(self.values)} found, best {self.values[0]:.6g}{flag})"


def make_laplace_mixture(minima: list[Minimum], temperature: float) -> GaussianMixture:
    """Return the Laplace mixture. At a bound, an exponential's (T / gradient)² is the variance."""
    gradients = np.array([minimum.gradient for minimum in minima]) / temperature
    points = np.array([minimum.point for minimum in minima])
    gradients *= np.minimum(points, 1 - points) < _ACTIVE_BOUND_DISTANCE
    hessians = np.array([minimum.hessian for minimum in minima]) / temperature
    precisions = hessians + gradients[:, None] ** 2 * np.eye(points.shape[1])
    eigenvalues, eigenvectors = np.linalg.eigh(precisions)
    roots = eigenvectors / np.sqrt(eigenvalues.clip(min=_UNIFORM_PRECISION))[:, None]
    jacobians = np.array([minimum.objective.compute_jacobian(minimum.point) for minimum in minima])
    factors = linalg.triangularise(jacobians[..., None] * roots)
    log_densities = np.array([minima[0].value - minimum.value for minimum in minima]) / temperature
    log_masses = log_densities + linalg.log_det(factors)
    means = np.array([minimum.x for minimum in minima])
    laplace = Components.from_log_weights(log_masses - logsumexp(log_masses), means, factors)
    return GaussianMixture.from_components(laplace)
