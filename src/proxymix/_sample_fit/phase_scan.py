"""Counting clusters by deterministic annealing."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._em.annealing import compute_critical_temperature, run_annealing
from proxymix._em.data import Dataset
from proxymix._numerics.moments import weighted_moments
from proxymix._sample_fit.data import read_complete_dataset
from proxymix._utils.types import Floats, Ints, Seed
from proxymix._validation.arrays import as_scales, check_count
from proxymix._validation.frames import get_column_labels, reorder_by_labels

_SCHEDULE = np.geomspace(3.0, 0.05, 80)  # In units of the critical temperature. Empirical.
_MAX_ROWS = 5000  # Empirical.


@dataclass(frozen=True, eq=False, repr=False)
class PhaseScan:
    """The cluster centres at each of t decreasing temperatures.

    Attributes:
        critical_temperature: The temperature at which a single centre becomes unstable.
        temperatures: (t,). Each is a variance, in units of the squared scale.
        centres: For each temperature, (count, dim), in the samples' own units.
        free_energies: (t,).
    """

    critical_temperature: float
    temperatures: Floats
    centres: tuple[Floats, ...]
    free_energies: Floats

    def __repr__(self) -> str:
        critical = f"{self.critical_temperature:.3g}"
        return f"PhaseScan(n_components={self.n_components}, critical_temperature={critical})"

    @property
    def counts(self) -> Ints:
        """The number of centres at each temperature, (t,)."""
        return np.array([len(centres) for centres in self.centres])

    @property
    def n_components(self) -> int:
        """The count that persists over the widest range of log temperature."""
        return int(Counter(self.counts).most_common(1)[0][0])

    @property
    def split_temperatures(self) -> Floats:
        """The temperatures at which the count increased."""
        return self.temperatures[1:][np.diff(self.counts) > 0]


def phase_scan(
    samples: Any,
    max_components: int = 8,
    *,
    weights: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    rng: Seed | None = None,
) -> PhaseScan:
    """Anneal the samples from 3 to 0.05 times their critical temperature (Rose, 1998).

    Args:
        samples: (n, dim), an array or a data frame.
        max_components: The scan ends when more centres than this appear.
        weights: (n,), as for `fit`.
        scale: The unit of length: one for all columns, or one for each. None takes each column's
            standard deviation.
        rng: Seeds the subsample, if there are over 5,000 rows.

    Returns:
        The centres at each temperature; `n_components` is the number of clusters.

    Raises:
        ValueError: If a value is missing, or all the rows are equal.
    """
    max_components = check_count(max_components, 1, "max_components")
    data = read_complete_dataset(samples, weights)[0].subsample(
        _MAX_ROWS, np.random.default_rng(rng)
    )
    mean, covariance = weighted_moments(data.x, data.weights)
    if not covariance.any():
        raise ValueError("`samples` has only one distinct row; expected at least two.")
    sds = np.sqrt(np.diag(covariance))
    scale = reorder_by_labels(scale, get_column_labels(samples), "scale")
    units = sds if scale is None else as_scales(scale, data.dim, "scale")
    standardized = Dataset((data.x - mean) / np.where(units > 0, units, 1.0), data.weights)
    critical = compute_critical_temperature(standardized)
    phases = run_annealing(standardized, critical * _SCHEDULE, max_components + 1)
    path = list(takewhile(lambda phase: len(phase.centres) <= max_components, phases))
    return PhaseScan(
        critical,
        np.array([phase.temperature for phase in path]),
        tuple(mean + units * phase.centres for phase in path),
        np.array([phase.free_energy for phase in path]),
    )
