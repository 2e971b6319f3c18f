"""The proposal component q(h) q(effects | h)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from proxymix._estimators.sample_history import SampleHistory
from proxymix._flows.component import Component, get_pilot_normals
from proxymix._hierarchy.conditional import Conditional
from proxymix._hierarchy.marginal import Marginal
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.gaussian import count_component_parameters, normal_logpdf
from proxymix._numerics.qmc import sample_sobol
from proxymix._numerics.weights import resample_systematic
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/hierarchy.py.
WIDE_SCALE = 2.5
WIDE_EFFECT_COUNT = 1.5  # further wide effects in a heavy-tailed sample, on average
INITIAL_WIDE_PROBABILITY, MAX_WIDE_PROBABILITY, WIDE_EM_STEPS, WIDE_PRIOR_ESS = 0.03, 0.6, 10, 100
REFIT_SIZE = 4096
BLOCK_FLOATS = 2**17  # entries of the factors that are interpolated at once
PRIOR_ESS_PER_PARAMETER, PRIOR_SAMPLE_COUNT = 3, 1024  # what the marginal counts as in a refit


@dataclass(frozen=True, eq=False)
class HierarchicalComponent(Component):
    """A mixture for the hyperparameters, and `conditional` for the rest, behind `bijector`.

    Each effect is wider by `WIDE_SCALE` with its entry of `wide_probabilities`. In the fraction
    `tail`, those are higher, and the mixture has Student t tails.
    """

    bijector: Bijector
    marginal: Marginal
    conditional: Conditional
    log_scale: float
    wide_probabilities: Floats | float = 0.0

    @property
    def log_mass(self) -> float:
        return self.log_scale

    @property
    def n_params(self) -> int:
        """The parameters that `refit` estimates from samples."""
        return self.marginal.mixture.size * count_component_parameters(self.marginal.dim)

    @cached_property
    def pilot_samples(self) -> Floats:
        normals = get_pilot_normals(self.dim)
        is_tail = np.zeros(normals.shape[1], dtype=bool)
        return self._map_from_normal(normals.T, is_tail, np.random.default_rng(0))

    def with_mass(self, log_mass: float) -> HierarchicalComponent:
        return replace(self, log_scale=log_mass)

    def log_values(self, x: Floats, tail: float = 0.0) -> Floats:
        values = [self._compute_logpdf(block, tail) for block in self._split_rows(x)]
        return np.fmax(np.concatenate(values) + self.log_mass, -np.inf)

    def sample(self, normals: Floats, is_tail: Mask, rng: np.random.Generator) -> Floats:
        return self.wrap_samples(self._map_from_normal(normals.T, is_tail, rng))

    def refit(self, history: SampleHistory, rng: np.random.Generator) -> HierarchicalComponent:
        """Return the component with its marginal and its tails refitted to the weighted samples."""
        weights = np.minimum(history.weights, len(history.x) ** -0.5)  # Ionides 2008
        rows, counts = np.unique(
            resample_systematic(weights / weights.sum(), REFIT_SIZE, rng), return_counts=True
        )
        h, u, _ = map(
            np.concatenate,
            zip(*map(self._standardize, self._split_rows(history.x[rows])), strict=True),
        )
        uniforms = sample_sobol(PRIOR_SAMPLE_COUNT, h.shape[1] + 2, rng)
        prior_count = PRIOR_ESS_PER_PARAMETER * self.n_params / history.ess * REFIT_SIZE
        weights = np.concatenate([counts, np.full(len(uniforms), prior_count / len(uniforms))])
        points = np.vstack([h, self.marginal.map_from_uniform(uniforms)])
        return replace(
            self,
            marginal=Marginal.from_points(points, weights / weights.sum(), rng),
            log_scale=history.pooled_log_z,
            wide_probabilities=_fit_wide_probabilities(u, counts / REFIT_SIZE, history.ess),
        )

    def _split_rows(self, x: Floats) -> list[Floats]:
        return np.array_split(x, x.size * self.conditional.forest.height // BLOCK_FLOATS + 1)

    def _standardize(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the hyperparameters, the standardised effects and the log Jacobian at x."""
        columns, log_jacobian = self.bijector.forward(x)
        h = columns[self.conditional.forest.is_fixed].T
        u, conditional_log_jacobian = self.conditional.predict(h).map_to_normal(columns.T)
        return h, u, log_jacobian + conditional_log_jacobian

    def _get_wide_probabilities(self, is_tail: Mask) -> Floats:
        extra = is_tail[:, None] * (WIDE_EFFECT_COUNT / self.dim)
        return np.asarray(self.wide_probabilities + extra)

    def _compute_logpdf(self, x: Floats, tail: float) -> Floats:
        h, u, log_jacobian = self._standardize(x)
        ratios, is_tail = _compute_narrow_ratios(u), np.array([False, True])
        light, heavy = (
            np.log(p + (1 - p) * ratios).sum(axis=1) for p in self._get_wide_probabilities(is_tail)
        )
        log_density = np.logaddexp(
            light + self.marginal.logpdf(h) + np.log1p(-tail),
            heavy + self.marginal.logpdf(h, 1.0) + np.log(tail),
        )
        log_dets = u.shape[1] * math.log(WIDE_SCALE) - log_jacobian
        log_normal = normal_logpdf(np.vecdot(u, u) / WIDE_SCALE**2, log_dets, u.shape[1])
        return np.asarray(log_density + log_normal)

    def _map_from_normal(self, normals: Floats, is_tail: Mask, rng: np.random.Generator) -> Floats:
        is_fixed, (choices, radii) = self.conditional.forest.is_fixed, rng.random((2, len(normals)))
        uniforms = np.column_stack([choices, ndtr(normals[:, is_fixed]), radii])
        z = normals.copy()
        is_wide = rng.random((len(z), (~is_fixed).sum())) < self._get_wide_probabilities(is_tail)
        z[:, ~is_fixed] *= np.where(is_wide, WIDE_SCALE, 1.0)
        for rows, tail in ((~is_tail, 0.0), (is_tail, 1.0)):
            z[np.ix_(rows, is_fixed)] = self.marginal.map_from_uniform(uniforms[rows], tail)
        blocks = self._split_rows(z)
        y = [
            self.conditional.predict(block[:, is_fixed]).map_from_normal(block) for block in blocks
        ]
        return self.bijector.inverse(np.vstack(y).T)


def _compute_narrow_ratios(u: Floats) -> Floats:
    """Return the standard normal density over the wide one, which cannot overflow."""
    return np.asarray(WIDE_SCALE * np.exp((WIDE_SCALE**-2 - 1) / 2 * u * u))


def _fit_wide_probabilities(u: Floats, weights: Floats, ess: float) -> Floats:
    """Return each effect's probability of being wide, by EM, shrunk toward their mean."""
    ratios, shrinkage = _compute_narrow_ratios(u), WIDE_PRIOR_ESS / (WIDE_PRIOR_ESS + ess)
    p = np.full(u.shape[1], INITIAL_WIDE_PROBABILITY)
    for _ in range(WIDE_EM_STEPS):
        p = weights @ (p / (p + (1 - p) * ratios))
        p += shrinkage * (p.mean() - p)
    return np.minimum(p, MAX_WIDE_PROBABILITY)
