"""The validated arguments of a filter, with one linear model for each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from proxymix._mixture import GaussianMixture, Quality
from proxymix._mixture.mixture import require_mixture
from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_array_with_missing
from proxymix._validation.frames import Labels, check_same_order, get_column_labels
from proxymix.filtering._linear import Linear

type Model = Linear | Sequence[Linear] | Callable[[int], Linear]


@dataclass(frozen=True, eq=False)
class FilterProblem:
    """A prior, observations (time, series, m) with NaN where missing, and each step's models."""

    prior: GaussianMixture
    observations: Floats
    dynamics: list[Linear]
    measurements: list[Linear]
    is_batch: bool
    """Whether `y` has a series axis."""

    @classmethod
    def from_arguments(
        cls, prior: GaussianMixture, y: ArrayLike, dynamics: Model, measurement: Model
    ) -> FilterProblem:
        """Validate the arguments of `filter_series`."""
        require_mixture(prior, "prior")
        values = as_array_with_missing(y, "y")
        if values.ndim not in (1, 2, 3) or not values.size:
            raise ValueError(
                f"`y` has shape {values.shape}; expected at least one observation, in shape "
                "(time,), (time, dim) or (series, time, dim)."
            )
        is_batch = values.ndim == 3
        observations = values.swapaxes(0, 1) if is_batch else values.reshape(len(values), 1, -1)
        n_steps, _, m = observations.shape
        transitions = _expand_model(dynamics, n_steps, "dynamics")
        measurements = _expand_model(measurement, n_steps, "measurement")
        reason = f"`prior` has dimension {prior.dim}"
        _check_shapes(transitions, (prior.dim, prior.dim), "dynamics", reason)
        reason += f", and `y` has dimension {m} (a batch has shape (series, time, dim))"
        _check_shapes(measurements, (m, prior.dim), "measurement", reason)
        state_labels = [prior.names, *(model.inputs for model in transitions + measurements)]
        state_labels += [model.outputs for model in transitions]
        _check_label_order(state_labels, "The state's coordinates")
        observation_labels = [get_column_labels(y), *(model.outputs for model in measurements)]
        _check_label_order(observation_labels, "The observations")
        return cls(prior, observations, transitions, measurements, is_batch)

    @property
    def qualities(self) -> list[Quality | None]:
        """The distinct quality records of the prior and the noise mixtures."""
        models = self.dynamics + self.measurements
        return list(dict.fromkeys([self.prior.quality, *(model.quality for model in models)]))

    @property
    def exact_component_count(self) -> float:
        """The number of components after the last step, without mixture reduction."""
        is_observed = np.ravel(np.isfinite(self.observations).any(axis=(1, 2)))
        count = float(self.prior.n_components)
        for t, measurement in enumerate(self.measurements):
            count *= self.dynamics[t].shift.size * (measurement.shift.size if is_observed[t] else 1)
        return count

    @property
    def keeps_density(self) -> bool:
        """Whether the state covariance has full rank at every step."""
        is_noisy = all(model.has_full_noise for model in self.measurements)
        return is_noisy and all(model.keeps_density for model in self.dynamics)

    def restore_axes(self, results: Floats) -> Floats:
        """Give `results` (time, series, ...) the leading axes of `y`."""
        return np.ascontiguousarray(results.swapaxes(0, 1) if self.is_batch else results[:, 0])


def _expand_model(model: Model, n_steps: int, argument: str) -> list[Linear]:
    if callable(model):
        models = [model(t) for t in range(n_steps)]
    else:
        models = list(model) if isinstance(model, Sequence) else [model] * n_steps
    if invalid := [each for each in models if not isinstance(each, Linear)]:
        raise TypeError(
            f"`{argument}` must be a `Linear`, a list of them, or a function of the step index "
            f"that returns one; got {type(invalid[0]).__name__}."
        )
    if len(models) != n_steps:
        raise ValueError(f"`{argument}` has {len(models)} steps, but `y` has {n_steps}.")
    return models


def _check_label_order(labels: list[Labels], subject: str) -> None:
    for first, second in combinations(dict.fromkeys(labels), 2):
        check_same_order(first, second, subject)


def _check_shapes(models: list[Linear], shape: tuple[int, int], argument: str, reason: str) -> None:
    for t, model in enumerate(models):
        if model.A.shape != shape:
            raise ValueError(
                f"`{argument}` has an `A` of shape {model.A.shape} at step {t}, expected {shape}: "
                f"{reason}."
            )
