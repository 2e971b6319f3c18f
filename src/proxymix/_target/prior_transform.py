"""A user's function from the unit cube, treated as a function of standard normal coordinates."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from proxymix._numerics.qmc import UNIFORM_MARGIN, sample_sobol
from proxymix._target.user_function import UserFunction
from proxymix._target.validation import parse_names
from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats, Ints, Mask
from proxymix._validation.arrays import Names

PROBE_COUNT = 128  # points at which a transform is tested; empirical
PROBE_TOLERANCE = 1e-9  # of an output's range; admits the rounding of a quantile function


@dataclass(frozen=True, eq=False)
class Transform:
    """x = T(Φ(z)), which follows the prior if z is standard normal.

    Where T ignores the order of some inputs, as when it sorts them, every x has many z. So each
    such group is given in ascending order, which preserves the prior and makes z unique.
    """

    function: UserFunction
    dim: int
    names: Names
    by_name: bool
    groups: tuple[Ints, ...] = ()

    @classmethod
    def from_function(
        cls,
        function: Callable[[Any], Any],
        dim: int,
        names: Names,
        vectorized: bool,
        batch_size: int | None,
    ) -> Self:
        """Probe `function` to find its outputs, and which of its inputs it sorts."""
        u = sample_sobol(PROBE_COUNT, dim, np.random.default_rng(0))
        batch = np.resize(u, (batch_size or PROBE_COUNT, dim))
        first = _call_unvalidated(function, batch if vectorized else batch[0])
        size, by_name = max(np.size(first) // (len(batch) if vectorized else 1), 1), False
        if isinstance(first, Mapping):
            names, size, by_name = names or parse_names(list(first)), len(first), True
            function = _wrap_dict_function(function, first, names or ())
        if names and len(names) != size:
            raise ValueError(f"`prior` returns {size} numbers, but there are {len(names)} `names`.")
        transform = UserFunction(
            function,
            "prior",
            (size,),
            vectorized,
            batch_size=batch_size,
            error_state={"all": "ignore"},
        )
        x = transform(u)
        if not _compare_columns(transform(np.roll(u, 1, axis=0)), np.roll(x, 1, axis=0)).all():
            raise TargetError(
                "`prior` gives different results for one point of the cube. It must not be random, "
                "and with `vectorized` it gets (n, dim), so coordinate j is u[:, j]."
            )
        return cls(transform, dim, names, by_name, _find_unordered_groups(transform, u, x))

    @property
    def n_outputs(self) -> int:
        return self.function.shape[0]

    def to_distributions(self) -> list[Any] | None:
        """Return SciPy distributions, if each output is a uniform or normal of its own input.

        Those common priors then need no inverse, and the fitter sees their true shapes.
        """
        from scipy import stats

        if self.n_outputs != self.dim:
            return None
        u = sample_sobol(PROBE_COUNT, self.dim, np.random.default_rng(0))
        u = np.vstack([u, u**6, 1 - u**6]).clip(1e-6, 1 - 1e-6)  # the tails too
        quantiles = np.outer(
            [UNIFORM_MARGIN, 1 - UNIFORM_MARGIN, 0.5, ndtr(1.0)], np.ones(self.dim)
        )
        x, (first, last, median, plus_one_sd) = self.function(u), self.function(quantiles)
        uniform = _compare_columns(first + (last - first) * u, x) & (first != last)
        normal = _compare_columns(median + (plus_one_sd - median) * ndtri(u), x) & (first != last)
        if not (uniform | normal).all():
            return None
        low, width, sd = np.minimum(first, last), np.abs(last - first), np.abs(plus_one_sd - median)
        return [
            stats.uniform(low[j], width[j]) if uniform[j] else stats.norm(median[j], sd[j])
            for j in range(self.dim)
        ]

    def __call__(self, z: Floats) -> Floats:
        """Return the parameters, (n, n_outputs), at `z`, (n, dim)."""
        if not len(z):
            return np.empty((0, self.n_outputs))
        u = ndtr(z)
        for group in self.groups:  # The largest of k uniforms is a uniform's k-th root.
            ratios = log_ndtr(z[:, group]) / np.arange(1, len(group) + 1)
            u[:, group] = np.exp(np.cumsum(ratios[:, ::-1], axis=1)[:, ::-1])
        return self.function(u.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN))


def _call_unvalidated(function: Callable[[Any], Any], u: Floats) -> Any:
    try:
        result = function(u)
    except Exception as error:
        error.add_note(f"proxymix called your function `prior` on the unit cube, shape {u.shape}.")
        raise
    if result is None:
        raise TargetError(
            "`prior` returned None; return the parameters, even if it works in place."
        )
    return result


def _wrap_dict_function(
    function: Callable[[Any], Any], first: Mapping[str, Any], names: tuple[str, ...]
) -> Callable[[Any], Any]:
    if set(first) != set(names):
        raise ValueError(f"`prior` returns {list(first)}, but the `names` are {list(names)}.")

    def call_as_array(u: Floats) -> Floats:
        result = function(u)
        return np.stack(np.broadcast_arrays(*(result[name] for name in names)), axis=-1)

    return call_as_array


def _compare_columns(a: Floats, b: Floats) -> Mask:
    """Return which columns of `a` and `b` are equal up to rounding."""
    close = np.isclose(a, b, rtol=1e-15, atol=PROBE_TOLERANCE * np.ptp(b, axis=0))
    is_equal: Mask = np.logical_and.reduce(close)
    return is_equal


def _find_unordered_groups(function: UserFunction, u: Floats, x: Floats) -> tuple[Ints, ...]:
    """Return the sets of inputs whose order has no effect on x = function(u)."""
    inputs_by_result = defaultdict(list)  # Raising any one input of a set gives the same result.
    for j, result in enumerate(function(0.4 + 0.3 * np.eye(u.shape[1]))):
        inputs_by_result[result.tobytes()].append(j)
    groups = []
    for group in map(np.array, inputs_by_result.values()):
        ordered = u.copy()
        ordered[:, group] = np.sort(u[:, group], axis=1)
        if len(group) > 1 and _compare_columns(function(ordered), x).all():
            groups.append(group)
    return tuple(groups)
