"""A distribution that is specified by its characteristic function."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Names, check_dim, check_names

type Complexes = NDArray[np.complex128]
type Phi = Callable[[Floats], Complexes]
"""Maps frequencies (..., dim) to values (...) of a characteristic function."""

_BATCH_SIZE = 4096  # frequencies per call; bounds the temporary arrays of the user's function
_MAX_MODULUS = 1.0001  # |φ| ≤ 1, with a margin for rounding and quadrature error


@dataclass(frozen=True, eq=False, init=False)
class CharacteristicFunction:
    """The distribution of X, specified by φ(t) = E exp(i tᵀX).

    Args:
        phi: Takes frequencies (n, dim) and returns real or complex values (n,). It is never
            called at the origin, and may overwrite its argument.
        dim: The number of coordinates, at most 10,000.
        names: One name per coordinate.

    Raises:
        TypeError: If `phi` is not callable.
        ValueError: If `dim` or `names` is invalid.

    >>> laplace = CharacteristicFunction(lambda t: 1 / (1 + t[:, 0] ** 2), dim=1)
    >>> laplace(np.array([[1.0]]))
    array([0.5+0.j])
    """

    phi: Callable[[Floats], Any]
    dim: int
    names: Names

    def __init__(
        self, phi: Callable[[Floats], Any], dim: int, *, names: Iterable[str] | None = None
    ) -> None:
        if not callable(phi):
            raise TypeError(f"`phi` must be callable; got {type(phi).__name__}.")
        dim = check_dim(dim)
        vars(self).update(phi=phi, dim=dim, names=check_names(names, dim))

    def __call__(self, t: Floats) -> Complexes:
        """Return φ at the frequencies `t` (..., dim), with shape (...).

        Raises:
            TargetError: If `phi` returns the wrong shape, NaN, or a modulus above 1.
        """
        rows = t.reshape(-1, self.dim)
        starts = range(0, len(rows), _BATCH_SIZE)
        batches = [self._evaluate_batch(rows[start : start + _BATCH_SIZE]) for start in starts]
        return np.concatenate(batches).reshape(t.shape[:-1])

    def _evaluate_batch(self, t: Floats) -> Complexes:
        values = np.asarray(self.phi(t.copy()))
        if values.dtype.kind not in "fciu" or values.shape not in [(len(t),), (len(t), 1)]:
            raise TargetError(
                f"`phi` returned {values.dtype} of shape {values.shape} for frequencies of shape "
                f"{t.shape}; return one number for each row."
            )
        values = values.astype(complex).ravel()
        for row in np.flatnonzero(~(np.abs(values) <= _MAX_MODULUS)):
            raise TargetError(
                f"`phi` returned {values[row]} at {t[row].tolist()}; expected modulus at most 1. "
                "Check the formula for overflow and division by zero; for example, write "
                "sin(t) / t as np.sinc(t / np.pi)."
            )
        return values


def check_source(source: object) -> None:
    """Raise `TypeError` unless `source` is a `CharacteristicFunction`."""
    if not isinstance(source, CharacteristicFunction):
        raise TypeError(
            f"`source` is a {type(source).__name__}; wrap it as CharacteristicFunction(phi, dim)."
        )
