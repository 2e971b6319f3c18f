"""The test for a simple posterior, from the results of the local searches."""

from enum import IntEnum

import numpy as np

from proxymix._mode_search.initial_design import Design
from proxymix._mode_search.multistart import count_minor_optima, has_equal_maxima, is_enumerable
from proxymix._mode_search.registry import ModeRegistry

MAX_LOG_DEFICIT_RATIO = 0.1  # between the design and the Gaussians of the modes; empirical


class Difficulty(IntEnum):
    """What is known about a target, which determines how the population searches it.

    Attributes:
        SIMPLE: All the local searches ended equally high, or their modes explain the design. The
            population does not search.
        IRREGULAR: They enumerated unequal modes, or the flows fit badly. It makes a pass if that
            is cheap.
        SYMMETRIC: They enumerated the modes of exchangeable sources. It makes a pass if the
            budget allows.
        UNCOVERED: A probe found mass that no component covers. It must make a pass.
        RUGGED: There are many local maxima. It must make at least two passes.
    """

    SIMPLE, IRREGULAR, SYMMETRIC, UNCOVERED, RUGGED = range(5)


def classify_modes(registry: ModeRegistry, design: Design) -> Difficulty:
    """Return the difficulty that the local searches show."""
    if not is_enumerable(registry) or count_minor_optima(registry) > 1:
        return Difficulty.RUGGED
    ratios = registry.compare_deficits(design.x, design.log_f).max(axis=0)
    is_explained = (np.abs(ratios) < MAX_LOG_DEFICIT_RATIO).all()
    return Difficulty.SIMPLE if is_explained or has_equal_maxima(registry) else Difficulty.IRREGULAR
