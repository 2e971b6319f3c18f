"""The interface of a prior."""

from abc import ABC, abstractmethod

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats


class Prior(ABC):
    """A density that integrates to one over a box, and can be sampled."""

    box: Box

    def logpdf(self, x: Floats) -> Floats:
        """Return the log-density, (n,), at `x`, (n, dim); −inf on and outside the bounds."""
        inside = self.box.contains(x)
        if len(x) and inside.all():
            return self.logpdf_inside(x)
        values = np.full(len(x), -np.inf)
        if inside.any():
            values[inside] = self.logpdf_inside(x[inside])
        return values

    @abstractmethod
    def logpdf_inside(self, x: Floats) -> Floats:
        """Return the log-density, (n,), at points that are known to be inside the box."""

    @abstractmethod
    def gradient(self, x: Floats) -> Floats:
        """Return the gradient of the log-density, (n, dim), at points inside the box."""

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Return quasi-random samples, (n, dim), strictly inside the box."""
