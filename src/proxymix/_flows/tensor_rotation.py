"""Rotations that make a symmetric third-order tensor T sparse.

Each link or skewness on axes i and j contributes to the entry T[i, j, j] of the third derivatives
of the log-density. Good axes therefore concentrate T in a few such entries. In every function,
`tensor` has shape (dim, dim, dim) and `axes` holds orthonormal columns.
"""

import numpy as np
from scipy import linalg

from proxymix._numerics.linalg import TINY
from proxymix._utils.types import Floats

# All empirical.
PAIR_ANGLES = np.linspace(0, np.pi / 2, 12, endpoint=False)
MIN_PAIR_ENTRY = 0.3  # relative to the largest entry
OFF_DIAGONAL_WEIGHT = 5.0
POWER_METHOD_SHIFT = 3  # in units of the gradient's norm


def compute_third_moments(z: Floats, weights: Floats) -> Floats:
    """Return Σ weight z ⊗ z ⊗ z over the columns of z (dim, n)."""
    weighted = z * weights
    return np.array([(weighted * row) @ z.T for row in z])


def compute_pair_entries(tensor: Floats, axes: Floats) -> Floats:
    """Return T[i, j, j] in the basis `axes`, shape (dim, dim)."""
    return np.asarray(axes.T @ _contract_tensor(tensor, axes)[1])


def orthonormalize_directions(tensor: Floats, directions: Floats) -> Floats:
    """Return axes close to the rows u of `directions`, favouring those with large T(·, u, u)."""
    unit_vectors = directions.T / (np.linalg.norm(directions, axis=1) + TINY)
    norms = np.linalg.norm(_contract_tensor(tensor, unit_vectors)[1], axis=0)
    scaled = unit_vectors * (1e-3 + norms / (norms.max() + TINY)) ** 2
    return np.asarray(linalg.qr(np.nan_to_num(scaled), pivoting=True)[0])


def find_principal_axes(tensor: Floats) -> Floats:
    """Return the left singular vectors of the unfolded tensor, by increasing singular value."""
    unfolded = tensor.reshape(len(tensor), -1)
    return np.linalg.eigh(unfolded @ unfolded.T)[1]


def compute_sparsity(tensor: Floats, axes: Floats) -> float:
    """Return a weighted sum of T[i, j, j]⁴, which is larger when fewer entries hold the tensor."""
    return float((_make_entry_weights(len(axes)) * compute_pair_entries(tensor, axes) ** 4).sum())


def maximize_sparsity(tensor: Floats, axes: Floats, n_steps: int) -> Floats:
    """Return `axes` after `n_steps` of a shifted power method on `compute_sparsity`."""
    for _ in range(n_steps):
        once, twice = _contract_tensor(tensor, axes)
        entry_gradient = _make_entry_weights(len(axes)) * (axes.T @ twice) ** 3
        gradient = twice @ entry_gradient.T + 2 * np.einsum(
            "abj,bj->aj", once, axes @ entry_gradient
        )
        shift = POWER_METHOD_SHIFT * np.linalg.norm(gradient, axis=0) + 1e-30
        left, _, right = np.linalg.svd(gradient + shift * axes)
        axes = left @ right
    return axes


def rotate_pairs(tensor: Floats, axes: Floats) -> Floats:
    """Rotate each coupled pair of `axes` to the best of `PAIR_ANGLES`, to leave local maxima."""
    axes, magnitudes = axes.copy(), np.abs(compute_pair_entries(tensor, axes))
    cos, sin = np.cos(PAIR_ANGLES), np.sin(PAIR_ANGLES)
    rotations = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    is_coupled = magnitudes + magnitudes.T > MIN_PAIR_ENTRY * magnitudes.max()
    for pair in np.argwhere(np.triu(is_coupled, 1))[: len(axes)]:
        plane = axes[:, pair]
        block = np.tensordot(plane.T, plane.T @ tensor @ plane, 1)
        entries = np.einsum("abc,tai,tbj,tcj->tij", block, rotations, rotations, rotations)
        sparsities = (_make_entry_weights(2) * entries**4).sum(axis=(1, 2))
        axes[:, pair] = plane @ rotations[sparsities.argmax()]
    return axes


def _contract_tensor(tensor: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """Return T(·, ·, u) and T(·, u, u) for each column u of `axes`."""
    dim = len(tensor)
    once = (tensor.reshape(-1, dim) @ axes).reshape(dim, dim, -1)
    return once, np.einsum("abj,bj->aj", once, axes)


def _make_entry_weights(dim: int) -> Floats:
    return OFF_DIAGONAL_WEIGHT - (OFF_DIAGONAL_WEIGHT - 1) * np.eye(dim)
