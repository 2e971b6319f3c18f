"""How a target's function is called, in a form that a file can hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from proxymix._target.layout import Grid, Layout
from proxymix._target.target import Target
from proxymix._target.user_function import UserFunction
from proxymix._target.validation import parse_bounds
from proxymix._utils.types import Floats

type Term = Callable[[Floats, Floats], Floats]
"""A term of the log-likelihood, (n,), from points (n, dim) and their derived values (n, m)."""


@dataclass(frozen=True, eq=False)
class Signature:
    """The parameters and the calling convention of a target, without its functions.

    Attributes:
        names: The names of all the parameters, fixed ones included, or None.
        grids: The coordinate index, `offset` and `values` of each discrete parameter's `Grid`.
        bounds: The `bounds` that were given beside the prior, (n, 2), or None.
        is_latent: Whether the fitter's coordinates are the normal scores of a unit cube.
    """

    names: tuple[str, ...] | None
    fixed: Mapping[str, float]
    grids: tuple[tuple[int, float, Floats | None], ...]
    derived: tuple[str, ...]
    by_name: bool
    vectorized: bool
    batch_size: int | None
    bounds: Floats | None
    is_posterior: bool
    is_latent: bool

    @classmethod
    def from_target(cls, target: Target) -> Self:
        """Describe `target`, which is on the fitter's coordinates."""
        layout, options = target.layout, target._posterior_options or {}
        return cls(
            names=layout.names,
            fixed=target.fixed,
            grids=tuple((j, grid.offset, grid.values) for j, grid in layout.grids.items()),
            derived=target.derived,
            by_name=target.by_name,
            vectorized=target.vectorized,
            batch_size=target.batch_size,
            bounds=parse_bounds(options.get("bounds"), layout.names),
            is_posterior=target.is_posterior,
            is_latent=target.input_transform is not None,
        )

    @property
    def layout(self) -> Layout:
        fixed = {(self.names or ()).index(name): value for name, value in self.fixed.items()}
        grids = {j: Grid(offset, values) for j, offset, values in self.grids}
        return Layout(self.names, fixed, grids)

    def has_same_parameters(self, other: Signature) -> bool:
        """Return whether the same coordinates give both functions the same free parameters."""

        def describe(signature: Signature) -> object:
            grids = [
                (j, offset % 1, None if values is None else values.tolist())
                for j, offset, values in signature.grids
            ]
            names = signature.names and signature.layout.drop_fixed(signature.names)
            return names, grids, signature.is_posterior, signature.is_latent

        return describe(self) == describe(other)

    def wrap_term(self, function: Callable[[Any], Any]) -> Term:
        """Return a map of points and their derived values that calls `function` like the target's.

        If its argument is a dict, that also has the derived values.
        """
        layout, derived = self.layout, self.derived if self.by_name else ()
        if derived:
            layout = replace(layout, names=(*(self.names or ()), *derived))
        convention = self.vectorized, layout, self.by_name, self.batch_size
        wrapped = UserFunction(function, "extra_log_likelihood", (), *convention)
        return lambda x, values: wrapped(np.hstack([x, values[:, : len(derived)]]))


def wrap_extra_log_likelihood(target: Target, function: Callable[[Any], Any]) -> Term:
    """Return `function` as a term on the coordinates of `target`, which may be latent."""
    term, transform = Signature.from_target(target).wrap_term(function), target.input_transform
    return (lambda x, derived: term(transform(x), derived)) if transform else term
