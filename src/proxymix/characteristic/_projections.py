"""The fitting targets: CDFs of one-dimensional projections, at fixed nodes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from proxymix._numerics.components import Components
from proxymix._utils.types import Floats
from proxymix.characteristic._inversion import CDF_ACCURACY, TabulatedCDF, invert_cf
from proxymix.characteristic._standardization import StandardizedCF

# All empirical; check changes with benchmarks/characteristic.py.
_MAX_TAIL_LEVEL, _MIN_TAIL_LEVEL = 0.025, 5e-5  # tail nodes are log-spaced between them
_UNIVARIATE_NODE_RANGE = 200, 4000  # central nodes of a single projection: 1 / tol, clipped
_UNIVARIATE_TAIL_NODES, _UNIVARIATE_MAX_CELLS = 60, 2**16
_CENTRAL_NODES, _TAIL_NODES, _MAX_CELLS = 40, 10, 2**12  # of each of several projections
# Extra nodes that penalize far mass, in multiples of the last node's distance from the median.
_OUTER_NODES = np.array([1.1, 1.5, 3])
_QUANTILE_TOL_FACTOR = 5  # half of the relative quantile error that a fit accepts, in `tol`
_TAIL_TOL_DIVISOR, _OUTER_TOL_DIVISOR = 500, 10  # a node's tolerance is at least `tol` over this

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class ProjectedCDFs:
    """P(aᵀz ≤ x) along m unit directions a, at n nodes x each.

    Attributes:
        directions: (m, dim).
        nodes: Increasing along each direction, (m, n).
        cdf: (m, n).
        tolerances: The acceptable error at each node, (m, n).
        centred: Whether the component means are fixed at zero.
    """

    directions: Floats
    nodes: Floats
    cdf: Floats
    tolerances: Floats
    centred: bool = False

    def concatenate(self, other: ProjectedCDFs) -> ProjectedCDFs:
        """Return the projections of both, which must have equally many nodes."""
        return ProjectedCDFs(
            np.concatenate([self.directions, other.directions]),
            np.concatenate([self.nodes, other.nodes]),
            np.concatenate([self.cdf, other.cdf]),
            np.concatenate([self.tolerances, other.tolerances]),
        )

    def standardize_nodes(self, g: Components) -> tuple[Floats, Floats]:
        """Return each component's z-scores (m, k, n) and unit vectors Lᵀa / ‖Lᵀa‖ (m, k, dim)."""
        loadings = np.einsum("mi,kij->mkj", self.directions, g.factors)
        sds = np.sqrt(np.vecdot(loadings, loadings))[..., None]
        offsets = self.nodes[:, None] - (self.directions @ g.means.T)[..., None]
        return offsets / sds, loadings / sds

    def compute_component_residuals(self, g: Components) -> Floats:
        """Return each component's CDF errors over `tolerances`, (m, k, n).

        The residuals of the mixture are their weighted mean.
        """
        errors = ndtr(self.standardize_nodes(g)[0]) - self.cdf[:, None]
        return np.asarray(errors / self.tolerances[:, None])


def tabulate_projections(cf: StandardizedCF, directions: Floats, tol: float) -> ProjectedCDFs:
    """Place nodes at equally spaced probabilities, and at log-spaced ones in both tails.

    Each direction offsets its probabilities differently, so that together they leave no gap.
    """
    n_central, n_tail, max_cells = _CENTRAL_NODES, _TAIL_NODES, _MAX_CELLS
    if len(directions) == 1:
        n_central = int(np.clip(1 / tol, *_UNIVARIATE_NODE_RANGE))
        n_tail, max_cells = _UNIVARIATE_TAIL_NODES, _UNIVARIATE_MAX_CELLS
    rows = []
    for index, direction in enumerate(directions):
        offset = (0.5 + index * _GOLDEN_RATIO) % 1
        exponents = (np.arange(n_tail) + offset) / n_tail
        tail = _MAX_TAIL_LEVEL * (_MIN_TAIL_LEVEL / _MAX_TAIL_LEVEL) ** exponents
        levels = np.sort([*tail, *(np.arange(1, n_central - 1) + offset) / n_central, *(1 - tail)])
        rows.append(_select_nodes(invert_cf(cf, direction, 1 / n_central, max_cells), levels, tol))
    return ProjectedCDFs(directions, *np.stack(rows, axis=1))


def _select_nodes(table: TabulatedCDF, levels: Floats, tol: float) -> Floats:
    """Return the nodes nearest to the probabilities `levels`, their CDF and tolerances, (3, n).

    The tolerance is `tol` / 2, and in the tails at most the error that moves the quantile by
    5 `tol` of its distance from the median. Nodes alternate between the two sides of a jump.
    """
    lower = np.maximum.accumulate(table.cdf - table.error)
    upper = np.minimum.accumulate((table.cdf + table.error)[::-1])[::-1]
    cells = np.append(lower.searchsorted(levels[::2]), upper.searchsorted(levels[1::2]) - 1)
    cells = cells.clip(0, len(lower) - 1)
    median = np.median(table.x[cells])
    outer_nodes = median + np.outer(table.x[[cells.min(), cells.max()]] - median, _OUTER_NODES)
    cells = np.sort(np.append(cells, table.x.searchsorted(outer_nodes))).clip(0, len(lower) - 1)
    x, cdf = table.x[cells], table.cdf[cells]

    quantile_tol, tail = _QUANTILE_TOL_FACTOR * tol, np.minimum(cdf, 1 - cdf)
    inner_x = x - quantile_tol * (x - median)
    cdf_change = np.abs(cdf - np.interp(inner_x, table.x, table.cdf))
    divisors = np.where(tail < _MIN_TAIL_LEVEL / 4, _OUTER_TOL_DIVISOR, _TAIL_TOL_DIVISOR)
    tail_tolerances = np.maximum(cdf_change, quantile_tol * tail) + tol / divisors
    tolerances = np.minimum(tail_tolerances, tol / 2) + table.error[cells] + CDF_ACCURACY
    return np.array([x, cdf, tolerances])
