"""Divergences between mixtures, closed-form entropies, and the graph of partial correlations.

All values are in nats. The Shannon entropy and mutual information are methods of the mixture. Two
mixtures that have names are matched by name; unequal dimensions or names raise `ValueError`. A
mixture from a flagged fit causes a `FitWarning`.
"""

import numpy as np

from proxymix._mixture import GaussianMixture, graph, information
from proxymix._mixture.graph import Graph
from proxymix._mixture.information import DEFAULT_N_SAMPLES, Estimate
from proxymix._mixture.mixture import align_components
from proxymix._mixture.quality import warn_if_flagged
from proxymix._numerics.components import Components
from proxymix._utils.exceptions import ProxymixWarning, warn
from proxymix._utils.types import Seed
from proxymix._validation.arrays import Dims, resolve_disjoint_dims

__all__ = [
    "Estimate",
    "Graph",
    "cauchy_schwarz",
    "cauchy_schwarz_information",
    "entropy_bound",
    "independence_graph",
    "kl",
    "renyi_entropy",
    "squared_hellinger",
    "variational_kl",
]


def kl(
    a: GaussianMixture, b: GaussianMixture, n: int = DEFAULT_N_SAMPLES, *, rng: Seed | None = None
) -> Estimate:
    """Estimate KL(a‖b) = ∫ a log(a/b) from `n` samples. It is exact for two Gaussians."""
    first, second = _prepare_operands("The KL divergence", a, b)
    return information.estimate_kl(first, second, n, rng)


def squared_hellinger(
    a: GaussianMixture, b: GaussianMixture, n: int = DEFAULT_N_SAMPLES, *, rng: Seed | None = None
) -> Estimate:
    """Estimate 1 − ∫ √(a b), which is between 0 and 1, from `n` samples."""
    first, second = _prepare_operands("The Hellinger distance", a, b)
    return information.estimate_squared_hellinger(first, second, n, rng)


def cauchy_schwarz(a: GaussianMixture, b: GaussianMixture) -> float:
    """Return the exact Cauchy-Schwarz divergence, −log(∫ a b / √(∫a² ∫b²))."""
    return information.compute_cauchy_schwarz(*_prepare_operands("The divergence", a, b))


def variational_kl(a: GaussianMixture, b: GaussianMixture) -> float:
    """Return Hershey and Olsen's (2007) closed-form approximation of KL(a‖b).

    It is not a bound, and can be wrong by a large factor where components overlap; prefer `kl`.
    """
    value = information.compute_variational_kl(*_prepare_operands("The KL divergence", a, b))
    if value < 0:
        warn("The variational KL is negative, so it is inaccurate; use `kl`.", ProxymixWarning)
    return value


def renyi_entropy(g: GaussianMixture) -> float:
    """Return the exact Rényi entropy of order two, −log ∫ g². It is at most the Shannon entropy."""
    (components,) = _prepare_operands("The entropy", g)
    return -information.compute_log_overlap(components, components)


def entropy_bound(g: GaussianMixture) -> float:
    """Return an upper bound on the Shannon entropy, which is tight for disjoint components."""
    return information.compute_entropy_bound(*_prepare_operands("The entropy", g))


def cauchy_schwarz_information(g: GaussianMixture, a: Dims, b: Dims) -> float:
    """Return the exact Cauchy-Schwarz divergence of coordinates `a` and `b` from independence."""
    (components,) = _prepare_operands("The mutual information", g)
    return information.compute_cauchy_schwarz_information(
        components, *resolve_disjoint_dims(a, b, g.dim, g.names)
    )


def independence_graph(
    g: GaussianMixture, n: float | None = None, *, alpha: float = 0.05, threshold: float = 0.05
) -> Graph:
    """Return the graph that joins the coordinates with a nonzero partial correlation.

    It detects only linear dependence; `g.mutual_information` measures any kind.

    Args:
        g: The mixture.
        n: The number of rows that `g` was fitted to. The default is `g.quality.ess` for a fitted
            mixture or its marginal.
        alpha: With `n`, the probability allowed of any false edge in the whole graph.
        threshold: Without `n`, the absolute partial correlation above which a pair is an edge.

    Raises:
        ValueError: If `n` is at most dim + 1, or `alpha` or `threshold` is not between 0 and 1.
    """
    (components,) = _prepare_operands("The graph", g)
    if not (0 < alpha < 1 and 0 <= threshold < 1):
        raise ValueError(f"`alpha` and `threshold` lie between 0 and 1; got {alpha}, {threshold}.")
    if n is None and g.quality and set(g.quality.provenance) <= {"marginal", "reduce"}:
        n = g.quality.ess
    if n is not None and not g.dim + 1 < n < float("inf"):
        raise ValueError(f"`n` is {n}, but the tests need more than dim + 1 = {g.dim + 1} rows.")
    correlations = graph.compute_partial_correlations(components)
    if n is None:
        adjacency = (abs(correlations) > threshold) & ~np.eye(g.dim, dtype=bool)
    else:
        adjacency = graph.find_significant_edges(components, n, alpha)
    return Graph(correlations, adjacency, g.names)


def _prepare_operands(subject: str, *mixtures: GaussianMixture) -> list[Components]:
    parts, _ = align_components(list(mixtures), "g" if len(mixtures) == 1 else "a` and `b")
    warn_if_flagged(subject, *(g.quality for g in mixtures))
    return parts
