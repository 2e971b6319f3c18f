"""The marginal density of the hyperparameters, as a Gaussian mixture of their normal scores.

The log of a scale has a long lower tail and a short upper one. A mixture of the logs themselves
would cover the first with a wide component, whose upper tail has absurd scales.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from proxymix._em.data import Dataset
from proxymix._em.model import CovarianceModel
from proxymix._em.solver import run_em
from proxymix._em.splitting import split_components
from proxymix._exploration.normal_scores import NormalScores
from proxymix._numerics import linalg
from proxymix._numerics.bounds import Box
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.weights import resample_systematic
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/hierarchy.py.
SAMPLE_COUNT = 4096
KNOT_SCORES = np.array([-2.7, -2.0, -1.3, -0.65, 0.0, 0.65, 1.3, 2.0, 2.7])
MIN_RELATIVE_SLOPE = 0.1  # of the mean slope; keeps knots apart when a few points have the weight
SPLIT_COUNTS, EM_STEPS = (1, 2), 8
RIDGE = 0.02


@dataclass(frozen=True, eq=False)
class Marginal:
    """The density of h (n, p) whose images under `scores` have the density `mixture`."""

    scores: NormalScores
    mixture: Components

    @classmethod
    def from_moments(cls, mean: Floats, covariance: Floats) -> Marginal:
        """Return a normal density."""
        sds = np.sqrt(covariance.diagonal())
        factor = linalg.jittered_cholesky(covariance / np.outer(sds, sds))
        mixture = Components(np.ones(1), np.zeros((1, len(mean))), factor[None])
        return cls(_make_scores(mean + np.outer(KNOT_SCORES, sds)), mixture)

    @classmethod
    def from_points(cls, h: Floats, weights: Floats, rng: np.random.Generator) -> Marginal:
        """Return the density fitted to points with normalised `weights`."""
        levels, dim = ndtr(KNOT_SCORES), h.shape[1]
        knots = np.quantile(h, levels, axis=0, weights=weights, method="inverted_cdf")
        widths = np.maximum(
            np.ptp(knots, axis=0), MIN_RELATIVE_SLOPE * np.median(abs(h - knots[0]), axis=0)
        )
        gaps = np.maximum(np.diff(knots, axis=0), MIN_RELATIVE_SLOPE * widths / len(knots))
        scores = _make_scores(np.vstack([knots[0], gaps]).cumsum(axis=0))
        points = rng.permutation(h[resample_systematic(weights, SAMPLE_COUNT, rng)])
        z = scores.forward(points, np.ones(dim, dtype=bool))[0].T
        mean, covariance = weighted_moments(z)
        g = Components.from_covariances(
            np.ones(1), mean[None], covariance[None] + RIDGE * np.eye(dim)
        )
        data, model = Dataset(z), CovarianceModel("full", np.full(dim, RIDGE))
        for count in SPLIT_COUNTS:
            g = run_em(split_components(g, z, count), data, model, max_iter=EM_STEPS).components
        return cls(scores, g)

    @property
    def dim(self) -> int:
        return self.mixture.dim

    @property
    def widths(self) -> Floats:
        """Half the distance between the values of each coordinate with scores of −1 and 1."""
        ends = self._map_from_scores(np.outer([-1.0, 1.0], np.ones(self.dim)))
        return np.asarray((ends[1] - ends[0]) / 2)

    def logpdf(self, h: Floats, tail: float = 0.0) -> Floats:
        """Return the log-density (n,), in which the fraction `tail` has Student t tails."""
        z, log_jacobian = self.scores.forward(h, np.ones(self.dim, dtype=bool))
        return self.mixture.logpdf(z.T, tail) + log_jacobian

    def map_from_uniform(self, u: Floats, tail: float = 0.0) -> Floats:
        """Return samples (n, p) for uniform points (n, p + 2)."""
        return self._map_from_scores(self.mixture.map_from_uniform(u, tail))

    def _map_from_scores(self, z: Floats) -> Floats:
        return self.scores.inverse(z.T, np.ones(self.dim, dtype=bool))[0]


def _make_scores(knots: Floats) -> NormalScores:
    """Return the map from the rows of `knots` to `KNOT_SCORES`."""
    dim = knots.shape[1]
    return NormalScores(Box.unbounded(dim), tuple(knots.T), (KNOT_SCORES,) * dim)
