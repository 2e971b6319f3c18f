"""The density of a transform's outputs, from its numerical inverse and Jacobian."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from proxymix._numerics.bounds import Box
from proxymix._numerics.qmc import sample_sobol
from proxymix._target.prior import Prior
from proxymix._target.prior_transform import PROBE_COUNT, Transform
from proxymix._utils.types import Floats, Mask

STEP = 1e-4  # of finite differences, and Newton's tolerance; in prior standard deviations, like z
MAX_ROUND_TRIP_ERROR = 100 * STEP  # in z, for a transform to count as invertible
MAX_SCORE = 8.0  # Beyond this, Φ(z) rounds to 1.
MAX_ITERATIONS = 150  # A log-uniform prior takes about one for each factor e that it spans.
RADIUS_GROWTH = 1.2  # of the trust radius, per step that keeps its direction; empirical
MAX_JACOBIAN_ELEMENTS = 2**22  # per block of points: 32 MiB
DENSE_JACOBIAN_COUNT = 4  # per block, to find dependencies that the probes missed; empirical


class TransformPrior(Prior):
    """The distribution of x = transform(z), with density φ(z) / |det ∂x/∂z|, if `is_invertible`."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.box = Box.unbounded(transform.n_outputs)
        self._probes = ndtri(sample_sobol(PROBE_COUNT, transform.dim, np.random.default_rng(1)))

    @property
    def is_invertible(self) -> bool:
        """Whether `invert` recovers the z of every probe point."""
        if self.transform.n_outputs != self.transform.dim:
            return False
        z = self.invert(self.transform(self._probes))[0]
        return bool((np.abs(z - self._probes) < MAX_ROUND_TRIP_ERROR).all())

    def logpdf_inside(self, x: Floats) -> Floats:
        z, log_det = self.invert(x)
        values: Floats = -0.5 * (z * z + np.log(2 * np.pi)).sum(axis=1) - log_det
        return np.fmax(values, -np.inf)

    def gradient(self, x: Floats) -> Floats:
        raise ValueError("A prior that is a function from the unit cube has no gradient.")

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.transform(ndtri(sample_sobol(n, self.transform.dim, rng)))

    def compute_log_det(self, z: Floats, x: Floats) -> Floats:
        """Return log |det ∂x/∂z|, (n,), at x = transform(z); −inf if singular."""
        with np.errstate(all="ignore"):
            parts = [self._compute_jacobians(z[rows], x[rows]) for rows in self._split_rows(len(z))]
            return np.concatenate([np.linalg.slogdet(part)[1] for part in parts])

    def invert(self, x: Floats, guess: Floats | None = None) -> tuple[Floats, Floats]:
        """Return z, (n, dim), and `compute_log_det` there; NaN for a row outside the support."""
        guess = np.zeros(x.shape) if guess is None else guess
        with np.errstate(all="ignore"):
            parts = [
                self._solve_newton(x[rows], guess[rows].copy()) for rows in self._split_rows(len(x))
            ]
        z, log_det = map(np.concatenate, zip(*parts, strict=True))
        return np.where(np.isnan(log_det)[:, None], np.nan, z), log_det

    def _split_rows(self, n: int) -> list[slice]:
        size = max(MAX_JACOBIAN_ELEMENTS // self.transform.dim**2, 1)
        return [slice(start, start + size) for start in range(0, max(n, 1), size)]

    def _solve_newton(self, x: Floats, z: Floats) -> tuple[Floats, Floats]:
        """Run Newton's method. A coordinate's trust radius halves when its step reverses."""
        log_det, rows = np.full(len(x), np.nan), np.arange(len(x))
        radius, last_step = np.ones(x.shape), np.zeros(x.shape)
        for _ in range(MAX_ITERATIONS):
            if not len(rows):
                break
            current = self.transform(z[rows])
            jacobians = self._compute_jacobians(z[rows], current)
            log_dets = np.linalg.slogdet(jacobians)[1]
            rows, current, jacobians, log_dets = (
                each[np.isfinite(log_dets)] for each in (rows, current, jacobians, log_dets)
            )
            step = np.linalg.solve(jacobians, (x[rows] - current)[..., None])[..., 0]
            converged = np.abs(step).max(axis=1, initial=0) < STEP
            log_det[rows[converged]] = log_dets[converged]
            is_reversed = (step * last_step[rows] < 0) & (
                np.abs(step) > np.abs(last_step[rows]) / 2
            )
            halved, grown = radius[rows] / 2, (RADIUS_GROWTH * radius[rows]).clip(max=1.0)
            radius[rows] = np.where(is_reversed, halved, grown)
            last_step[rows] = step.clip(-radius[rows], radius[rows])
            z[rows] += last_step[rows]
            rows = rows[~converged & (np.abs(z[rows]) < MAX_SCORE).all(axis=1)]
        return z, log_det

    def _compute_jacobians(self, z: Floats, x: Floats) -> Floats:
        """Return (n, dim, dim), perturbing inputs together if they share no output.

        This is the method of Curtis, Powell and Reid (1974). The sparsity pattern comes from the
        probe points and a few rows of `z`.
        """
        subset = slice(None, None, len(z) // DENSE_JACOBIAN_COUNT + 1)
        if len(z) <= DENSE_JACOBIAN_COUNT:
            return self._compute_differences(z, x, np.ones_like(self._sparsity))
        observed = self._compute_differences(
            z[subset], x[subset], np.ones_like(self._sparsity)
        ).any(axis=0)
        return self._compute_differences(z, x, self._sparsity | observed)

    @cached_property
    def _sparsity(self) -> Mask:
        z, dense = self._probes[: PROBE_COUNT // 4], np.ones((self.transform.dim,) * 2, dtype=bool)
        sparsity: Mask = self._compute_differences(z, self.transform(z), dense).any(axis=0)
        return sparsity

    def _compute_differences(self, z: Floats, x: Floats, sparsity: Mask) -> Floats:
        jacobians, remaining = (
            np.zeros((len(z), *sparsity.shape)),
            np.ones(len(sparsity), dtype=bool),
        )
        while remaining.any():
            perturbed = np.zeros_like(remaining)
            for j in np.flatnonzero(remaining):
                perturbed[j] = not sparsity[np.ix_(sparsity[:, j], perturbed)].any()
            derivatives = (self.transform(z + STEP * perturbed) - x) / STEP
            jacobians[:, :, perturbed] = derivatives[:, :, None] * sparsity[:, perturbed]
            remaining &= ~perturbed
        return jacobians
