"""A separate search for each combination of the values of a few discrete parameters.

No local search crosses from one value to another, so each combination has at least one mode. That
is no sign of a rugged posterior, for which the joint search would take it at great cost.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._mode_search.initial_design import Design, find_usable
from proxymix._mode_search.multistart import MultistartSteps, run_multistart
from proxymix._mode_search.registry import ModeRegistry
from proxymix._numerics.bounds import Box
from proxymix._target import IndependentPrior, Prior
from proxymix._target.discrete import PEAK_HALF_WIDTH
from proxymix._utils.types import Floats, Ints

MIN_STRATUM_SIZE = 32  # design points, however improbable the values are; empirical


@dataclass(frozen=True, eq=False)
class Stratum(Prior):
    """The points of `prior` whose coordinates `dims` have the given `values`.

    It keeps the joint density, so that the values of log f are comparable between strata.
    """

    prior: IndependentPrior
    dims: Ints
    values: Floats
    box: Box

    def logpdf_inside(self, x: Floats) -> Floats:
        return self.prior.logpdf_inside(x)

    def gradient(self, x: Floats) -> Floats:
        return self.prior.gradient(x)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.project(self.prior.sample(n, rng))

    def project(self, x: Floats) -> Floats:
        projected = x.copy()
        projected[:, self.dims] = self.values
        return projected

    def restrict_design(self, design: Design) -> Design:
        """Return the points in the stratum, moved to its values, which changes only the prior."""
        rows = self.box.contains(design.x)
        x = self.project(design.x[rows])
        log_f = design.log_f[rows] + self.prior.logpdf(x) - self.prior.logpdf(design.x[rows])
        return Design(self, x, log_f, design.is_usable[rows])

    def restrict_registry(self, registry: ModeRegistry) -> ModeRegistry:
        domain, box = registry.domain, self.box
        low, high = np.maximum(domain.limits.low, box.low), np.minimum(domain.limits.high, box.high)
        centre, scale = self.project(domain.centre[None])[0], domain.scale.copy()
        low[self.dims], high[self.dims] = box.low[self.dims], box.high[self.dims]
        scale[self.dims] = np.minimum(high - centre, centre - low)[self.dims] / PEAK_HALF_WIDTH
        limits = Box(low, high, box.periodic)
        return replace(
            registry,
            domain=replace(domain, box=box, centre=centre, scale=scale, limits=limits),
            modes=tuple(mode for mode in registry.modes if box.contains(box.wrap(mode.x))),
        )


def list_strata(prior: Prior) -> list[Stratum]:
    """Return a stratum for each combination of the values that the prior enumerates, if any."""
    if not (isinstance(prior, IndependentPrior) and prior.enumerated):
        return []
    dims, strata = np.array(list(prior.enumerated)), []
    for cells in product(*prior.enumerated.values()):
        box = deepcopy(prior.box)
        box.low[dims], values, box.high[dims] = np.transpose(cells)
        box.periodic[dims] = False
        strata.append(Stratum(prior, dims, values, box))
    return strata


def split_by_stratum(registry: ModeRegistry, design: Design) -> list[tuple[ModeRegistry, Design]]:
    """Return the part of both in each stratum that has a mode, or both whole if there are none."""
    parts = [
        (stratum.restrict_registry(registry), stratum.restrict_design(design))
        for stratum in list_strata(design.prior)
    ]
    return [part for part in parts if part[0].modes] or [(registry, design)]


def search_strata(
    registry: ModeRegistry,
    design: Design,
    evaluator: BudgetedEvaluator,
    steps: MultistartSteps,
    rng: np.random.Generator,
) -> Iterator[ModeRegistry]:
    """Yield the registry as `run_multistart` does, which is run in each of any strata."""
    if not (strata := list_strata(design.prior)):
        yield from run_multistart(registry, design, evaluator, steps, rng)
        return
    parts = [stratum.restrict_registry(registry) for stratum in strata]
    designs = []
    for index, stratum in enumerate(strata):
        designs.append(local := _make_design(stratum, design, evaluator, rng))
        if local.is_usable.any() and not parts[index].modes:
            parts[index] = parts[index].search_from(*local.get_best(), evaluator)
            yield _merge_registries(registry, parts)
    for index, local in enumerate(designs):
        if parts[index].modes:
            for part in run_multistart(parts[index], local, evaluator, steps, rng):
                parts[index] = part
                yield _merge_registries(registry, parts)


def _make_design(
    stratum: Stratum, joint: Design, evaluator: BudgetedEvaluator, rng: np.random.Generator
) -> Design:
    """Return the points of `joint` in the stratum, with new ones if they are too few."""
    design = stratum.restrict_design(joint)
    if len(design.x) >= MIN_STRATUM_SIZE:
        return design
    x = stratum.sample(MIN_STRATUM_SIZE - len(design.x), rng)
    log_f = evaluator(x)
    # Within one stratum, a likelihood can be constant without being a penalty.
    is_usable = find_usable(evaluator.target, np.vstack([x, joint.x]), np.r_[log_f, joint.log_f])
    return Design(
        stratum,
        np.vstack([design.x, x]),
        np.r_[design.log_f, log_f],
        np.r_[design.is_usable, is_usable[: len(x)]],
    )


def _merge_registries(joint: ModeRegistry, parts: list[ModeRegistry]) -> ModeRegistry:
    modes = tuple(mode for part in parts for mode in part.modes)
    merged = replace(joint, modes=modes, truncated=any(part.truncated for part in parts))
    return replace(
        merged,
        domain=joint.domain.with_limits_around(np.array([mode.x for mode in merged.major_modes])),
        negligible_optima=tuple(value for part in parts for value in part.negligible_optima),
    )
