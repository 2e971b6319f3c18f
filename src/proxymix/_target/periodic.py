"""A density on the whole space, wrapped around a box's periodic coordinates."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats, Mask


class PeriodicImages:
    """The translations of a box by whole periods that contain any of the `pilot_samples`.

    A wrapped density is a sum over infinitely many images. Those that a density's own samples
    reach contain nearly all of its mass, and stay few however many coordinates are periodic.
    """

    def __init__(self, box: Box, pilot_samples: Floats) -> None:
        self._box = box
        self._image_indices = np.unique(self._locate_images(pilot_samples), axis=0)

    def contains(self, x: Floats) -> Mask:
        """Return which rows of `x`, (n, dim), lie in one of the images."""
        known = set(map(tuple, self._image_indices.tolist()))
        return np.array(
            [tuple(row) in known for row in self._locate_images(x).tolist()], dtype=bool
        )

    def sum_over_images(self, logpdf: Callable[[Floats], Floats], x: Floats) -> Floats:
        """Return log Σ p(x + shift) over the images, for `x`, (n, dim), in the box itself."""
        box = self._box
        shifts = np.zeros((len(self._image_indices), len(box.low)))
        shifts[:, box.periodic] = self._image_indices * (box.high - box.low)[box.periodic]
        return reduce(np.logaddexp, (logpdf(x + shift) for shift in shifts))

    def _locate_images(self, x: Floats) -> Floats:
        box = self._box
        indices: Floats = (x - box.low)[:, box.periodic] // (box.high - box.low)[box.periodic]
        return indices
