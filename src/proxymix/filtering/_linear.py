"""A linear map with additive noise: the dynamics or the measurement of a state-space model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from proxymix._mixture import GaussianMixture, Quality
from proxymix._mixture.mixture import parse_noise
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_finite_array, as_offset
from proxymix._validation.frames import (
    Labels,
    get_axis_labels,
    get_output_labels,
    reorder_by_labels,
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Linear:
    """The map x ↦ A x + b + noise.

    Args:
        A: (m, dim). A vector is one row, and a number is a 1 × 1 matrix.
        noise: A variance, variances (m,), a covariance (m, m), or a mixture. It may be zero.
        b: (m,), or one number for all rows. The default is zero.

    Raises:
        ValueError: If the shapes or labels disagree, or `noise` has a negative variance.
    """

    A: Floats
    shift: Components
    """The distribution of b + noise. Its covariance factors may be singular."""
    quality: Quality | None
    """The quality record of `noise`, if it is a fitted mixture."""
    inputs: Labels
    """The column labels of `A`, if it has any."""
    outputs: Labels
    """The row labels of `A`, or else the labels of `b` or `noise`."""

    def __init__(
        self, A: ArrayLike, noise: ArrayLike | GaussianMixture | None, b: ArrayLike | None = None
    ) -> None:
        matrix = np.array(as_finite_array(A, "A"), ndmin=2)
        if matrix.ndim != 2 or not matrix.size:
            raise ValueError(
                f"`A` has shape {matrix.shape}, expected (m, dim). For a time-varying model, pass "
                "the filter a list with one `Linear` for each step."
            )
        matrix.flags.writeable = False
        inputs = get_axis_labels(A, -1)
        outputs = get_output_labels(A, matrix, inputs, b, noise)
        errors = parse_noise(noise, len(matrix), outputs)
        means = errors.means + as_offset(reorder_by_labels(b, outputs, "b"), len(matrix))
        vars(self).update(
            A=matrix,
            inputs=inputs,
            outputs=outputs,
            shift=Components.from_log_weights(errors.log_weights, means, errors.factors),
            quality=noise.quality if isinstance(noise, GaussianMixture) else None,
        )

    def __repr__(self) -> str:
        m, dim = self.A.shape
        return f"Linear(from dim {dim} to dim {m}, noise components: {self.shift.size})"

    @cached_property
    def has_full_noise(self) -> bool:
        """Whether every noise covariance has full rank."""
        return linalg.has_full_rank(self.shift.factors)

    @cached_property
    def keeps_density(self) -> bool:
        """Whether the output covariance has full rank whenever the input covariance does."""
        return linalg.has_full_rank(linalg.concatenate_factors(self.A, self.shift.factors))
