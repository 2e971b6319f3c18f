"""Coordinates in which an independent prior is standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from proxymix._numerics.bijector import Bijector
from proxymix._numerics.bounds import Box
from proxymix._numerics.qmc import UNIFORM_MARGIN
from proxymix._target.univariate_prior import IndependentPrior
from proxymix._utils.types import Floats, Mask

MAX_SCORE = 7.94  # the normal quantile at 1 − 1e-15
MIN_KNOT = 1e-280  # the slopes between smaller quantiles would overflow
KNOT_COUNT = 1025  # adjacent slopes differ by a few per cent, which costs no measurable efficiency


@dataclass(frozen=True, eq=False)
class NormalScores:
    """A monotone map from each coordinate to its normal score under the prior.

    Each map is linear between its knots and beyond them, so its inverse and Jacobian are exact
    even where the prior's quantile function is not.

    Attributes:
        values: The knots of each coordinate, strictly increasing.
        scores: The normal scores at those knots.
    """

    box: Box
    values: tuple[Floats, ...]
    scores: tuple[Floats, ...]

    @classmethod
    def from_prior(cls, prior: IndependentPrior) -> NormalScores:
        grid = np.linspace(-MAX_SCORE, MAX_SCORE, KNOT_COUNT)
        quantiles = prior.map_from_uniform(np.tile(ndtr(grid)[:, None], len(prior.box.low)))
        quantiles[np.abs(quantiles) < MIN_KNOT] = 0
        knots = [np.unique(column, return_index=True) for column in quantiles.T]
        return cls(prior.box, tuple(x for x, _ in knots), tuple(grid[index] for _, index in knots))

    @cached_property
    def _forward_maps(self) -> list[_LinearPieces]:
        return list(map(_LinearPieces.from_knots, self.values, self.scores, strict=True))

    @cached_property
    def _inverse_maps(self) -> list[_LinearPieces]:
        return list(map(_LinearPieces.from_knots, self.scores, self.values, strict=True))

    def forward(self, x: Floats, axes: Mask) -> tuple[Floats, Floats]:
        """Return x (n, dim) as columns (dim, n) with `axes` mapped, and the log Jacobian (n,)."""
        return _interpolate(np.array(x.T, order="C"), axes, self._forward_maps)

    def inverse(self, y: Floats, axes: Mask) -> tuple[Floats, Floats]:
        """Return the points (n, dim) for columns y (dim, n), and the log Jacobian (n,)."""
        columns, log_jacobian = _interpolate(np.array(y, order="C"), axes, self._inverse_maps)
        return columns.T, log_jacobian

    def map_from_cube(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the points (n, dim) at u in the unit cube, and the log prior density there."""
        y = ndtri(u.T.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN)).clip(-MAX_SCORE, MAX_SCORE)
        x, log_jacobian = self.inverse(y, np.ones(len(y), dtype=bool))
        log_normal = -0.5 * (y * y + np.log(2 * np.pi)).sum(axis=0)
        return self.box.clip_to_interior(x), log_normal - log_jacobian

    def map_to_cube(self, x: Floats) -> Floats:
        """Return the position (n, dim) of points x in the unit cube."""
        return np.asarray(ndtr(self.forward(x, np.ones(x.shape[1], dtype=bool))[0].T))


@dataclass(frozen=True, eq=False)
class ScoreBijector(Bijector):
    """A bijector whose `unconstrained` coordinates, the non-periodic ones, are normal scores."""

    scores: NormalScores

    @classmethod
    def from_scores(cls, scores: NormalScores, box: Box, centre: Floats) -> ScoreBijector:
        """Return the bijector that reads each angle within half a period of `centre`."""
        return cls(box, Bijector.centred_on(box, centre).window, ~box.periodic, scores)

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        y, log_jacobian = self.scores.forward(x, self.unconstrained)
        return self.wrap_columns(y), log_jacobian

    def inverse(self, y: Floats) -> Floats:
        return self.scores.inverse(y, self.unconstrained)[0]

    def wrap_columns(self, y: Floats) -> Floats:
        """Return columns y (dim, n) with the periodic rows moved into the window."""
        if not self.box.periodic.any():
            return y
        y, low, high = y.copy(), self.window.low, self.window.high
        for j in np.flatnonzero(self.box.periodic):
            y[j] -= (high[j] - low[j]) * np.floor((y[j] - low[j]) / (high[j] - low[j]))
        return y


class _LinearPieces(NamedTuple):
    """The piecewise linear map of one coordinate, with an entry for each piece."""

    starts: Floats
    offsets: Floats
    slopes: Floats
    log_slopes: Floats

    @classmethod
    def from_knots(cls, inputs: Floats, outputs: Floats) -> _LinearPieces:
        slopes = np.diff(outputs) / np.diff(inputs)
        return cls(inputs[:-1], outputs[:-1], slopes, np.log(slopes))


def _interpolate(
    columns: Floats, axes: Mask, maps: Sequence[_LinearPieces]
) -> tuple[Floats, Floats]:
    """Map the rows `axes` of `columns` in place, and return it with the log Jacobian."""
    log_jacobian = np.zeros(columns.shape[1])
    for j in np.flatnonzero(axes).tolist():
        (starts, offsets, slopes, log_slopes), row = maps[j], columns[j]
        pieces = starts[1:].searchsorted(row)
        row -= starts.take(pieces)
        row *= slopes.take(pieces)
        row += offsets.take(pieces)
        log_jacobian += log_slopes.take(pieces)
    return columns, log_jacobian
