"""Fits whose prior is a function from the unit cube.

The sampler runs on the normal scores z of the cube, where the prior's density is known. Its
samples and components are then mapped to the function's outputs x, where the mixture is fitted.
"""

import numpy as np
from scipy.spatial.distance import cdist

from proxymix._distillation.surrogate import OutputMap
from proxymix._estimators.sample_history import SampleHistory
from proxymix._evaluation.derived import to_keys
from proxymix._importance_sampling.state import SamplerState
from proxymix._importance_sampling.user_proposal import UserProposal
from proxymix._numerics.linalg import TINY
from proxymix._numerics.weights import resample_systematic
from proxymix._target import Target, TransformPrior
from proxymix._utils.types import Floats

ANCHOR_COUNT = 512  # empirical
PROPOSAL_START_COUNT, PERMUTATION_TEST_COUNT = 8, 4


def get_sampled_target(
    target: Target, user_proposal: UserProposal | None
) -> tuple[Target, UserProposal | None]:
    """Return the target on the sampler's coordinates. Behind a cube, a proposal gives starts."""
    if not isinstance(target.prior, TransformPrior):
        return target, user_proposal
    starts = [target.start]
    if user_proposal:
        samples = user_proposal.sample(PROPOSAL_START_COUNT, np.random.default_rng(0))
        starts += [user_proposal.centres, samples]
    z = target.prior.invert(np.concatenate(starts))[0]
    return target.to_latent_normal(z[np.isfinite(z).all(axis=1)]), None


def make_output_map(target: Target, history: SampleHistory) -> OutputMap:
    """Return the map from the sampler's coordinates to those of `target`."""
    return (
        CubeMap(target.prior, history) if isinstance(target.prior, TransformPrior) else OutputMap()
    )


def list_exchangeable(
    state: SamplerState, output_map: OutputMap
) -> tuple[tuple[tuple[int, ...], ...], ...]:
    """Return the tables of exchangeable sources that keep their indices under `output_map`."""
    z, tables = state.history.x[np.argsort(-state.history.weights)[:PERMUTATION_TEST_COUNT]], []
    for table in state.symmetry.tables:
        permutation = np.arange(state.dim)
        permutation[table] = np.roll(table, 1, axis=0)
        x, permuted = output_map.forward(z), output_map.forward(z[:, permutation])
        if np.allclose(x[:, permutation], permuted, rtol=1e-9, atol=0):
            tables.append(tuple(map(tuple, table.tolist())))
    return tuple(tables)


class CubeMap(OutputMap):
    """The prior's function of z. Preimages and Jacobians are cached, as it may be slow."""

    def __init__(self, prior: TransformPrior, history: SampleHistory) -> None:
        self._prior = prior
        self._preimages: dict[bytes, Floats] = {}
        self._log_jacobians: dict[bytes, float] = {}
        rows = resample_systematic(history.weights, ANCHOR_COUNT, np.random.default_rng(0))
        self._anchor_z = history.x[rows]
        self._anchor_x = self.forward(self._anchor_z)

    def forward(self, z: Floats) -> Floats:
        x = self._prior.transform(z)
        self._preimages.update(zip(to_keys(x), z.copy(), strict=True))
        return x

    def inverse(self, x: Floats) -> Floats:
        """Return the preimages. Newton's method finds new ones, from the nearest anchor."""
        keys = to_keys(x)
        if new := [row for row, key in enumerate(keys) if key not in self._preimages]:
            units = np.ptp(self._anchor_x, axis=0) + TINY
            nearest = cdist(x[new] / units, self._anchor_x / units).argmin(axis=1)
            z, log_jacobians = self._prior.invert(x[new], self._anchor_z[nearest])
            self._preimages.update(zip(to_keys(x[new]), z, strict=True))
            self._log_jacobians.update(zip(to_keys(x[new]), log_jacobians, strict=True))
        return np.array([self._preimages[key] for key in keys]).reshape(x.shape)

    def compute_log_jacobian(self, x: Floats) -> Floats:
        """Return log |det ∂x/∂z|; NaN outside the support, and where the function is flat."""
        z, keys = self.inverse(x), to_keys(x)
        if new := [row for row, key in enumerate(keys) if key not in self._log_jacobians]:
            log_jacobians = self._prior.compute_log_det(z[new], x[new])
            self._log_jacobians.update(zip(to_keys(x[new]), log_jacobians, strict=True))
        values = np.array([self._log_jacobians[key] for key in keys])
        return np.where(np.isfinite(values), values, np.nan)
