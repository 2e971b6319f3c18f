"""Jumps between the harmonics of a period, which a search for periodic signals confuses."""

import numpy as np

from proxymix._exploration.normal_scores import NormalScores
from proxymix._utils.types import Floats

RATIOS = np.array([1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3])
# Empirical; check changes with the transit of benchmarks/trust.py.
MAX_RELATIVE_WIDTH = 0.02  # a period is known this well if the data span a few cycles
MIN_PHASE_CONTRACTION = 2  # the prior's interquartile range over the population's
SCAN_SIZE, MAX_JUMP_COUNT = 128, 1536


def propose_harmonics(
    best: Floats, population: Floats, scores: NormalScores, rng: np.random.Generator
) -> Floats:
    """Return copies (m, dim) of `best` with one sharp coordinate scaled by a simple ratio.

    A harmonic has another phase, so in each copy one other bounded coordinate scans its range.
    """
    box, widths = scores.box, np.ptp(np.quantile(population, [0.25, 0.75], axis=0), axis=0)
    periods = np.flatnonzero((widths < MAX_RELATIVE_WIDTH * np.abs(best)) & ~box.periodic)
    ranges = box.high - box.low
    phases = np.flatnonzero((ranges < np.inf) & (widths < ranges / 2 / MIN_PHASE_CONTRACTION))
    grid = (np.arange(SCAN_SIZE) + rng.random()) / SCAN_SIZE
    direct, scans = [population[:0]], [population[:0]]
    for period in periods:
        scaled = np.where(np.arange(len(best)) == period, np.outer(RATIOS, best), best)
        direct.append(scaled := scaled[box.contains(scaled)])
        for phase in phases[phases != period]:
            scans.append(np.repeat(scaled, SCAN_SIZE, axis=0))
            scans[-1][:, phase] = box.low[phase] + ranges[phase] * np.tile(grid, len(scaled))
    return np.concatenate([*direct, rng.permutation(np.concatenate(scans))[:MAX_JUMP_COUNT]])
