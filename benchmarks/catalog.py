"""Every problem of the fitter's benchmarks by name, as a function of the seed."""

from . import modes, problems
from .problems.families import FAMILIES, Family


def _make_constant_family(name: str) -> Family:
    return lambda _seed: problems.get_problem(name)


RANDOM_TARGETS: dict[str, Family] = {
    f"modes-{key}": family for key, (_, family) in modes.FAMILIES.items()
}
CATALOG: dict[str, Family] = {
    **{name: _make_constant_family(name) for name in problems.NAMES},
    **FAMILIES,
    **RANDOM_TARGETS,
}
