"""Mixtures and weights in the JSON form that the page scripts read."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from proxymix._mixture import GaussianMixture
from proxymix._transformed.logistic_beta import get_affine_coefficients, tabulate_normal_scores
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats

type Json = dict[str, Any]


def encode_mixture(mixture: GaussianMixture) -> Json:
    """Return the weights, the means and each covariance's lower triangle, at full precision."""
    return {
        "weights": mixture.weights.tolist(),
        "means": mixture.means.tolist(),
        "covariances": [
            [row[: i + 1].tolist() for i, row in enumerate(matrix)]
            for matrix in mixture.covariances
        ],
    }


def encode_map(coordinate_map: CoordinateMap) -> Json:
    """Return the map's finite fields, with its `shapes` as an `offset`, a `slope` and a spline."""
    fields = {
        key: value
        for key, value in asdict(coordinate_map).items()
        if value not in (-math.inf, math.inf)
    }
    fields["periodic"] = bool(fields.pop("periodic_range"))
    if shapes := fields.pop("shapes"):
        offset, slope = get_affine_coefficients(shapes[0], shapes[1], coordinate_map.heavy_tails)
        spline = {
            key: each.tolist() for key, each in asdict(tabulate_normal_scores(*shapes)).items()
        }
        fields.update(offset=float(offset), slope=float(slope), spline=spline)
    return fields


def encode_cumulative_weights(weights: Floats, n: int) -> list[list[float]]:
    """Return pairs of percentages: the p% of `n` draws with the largest weights, and their total.

    Draws beyond `len(weights)` have zero weight. The pairs are densest where the curve is steep.
    """
    cumulative = np.cumsum([0, *np.sort(weights)[::-1]]) / weights.sum()
    fractions = np.linspace(0, 1, 41) ** 2
    totals = np.interp(fractions * n, np.arange(len(cumulative)), cumulative)
    pairs: list[list[float]] = (100 * np.column_stack([fractions, totals])).round(2).tolist()
    return pairs
