"""The conversion of a Stan program and its data to a target."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from proxymix._utils.exceptions import TargetError
from proxymix._utils.labels import count_columns, make_labels
from proxymix._utils.types import Floats, Ints
from proxymix.models._axes import Coords, Dims, describe_axes
from proxymix.models._stan.build import CmdStan
from proxymix.models._stan.layout import arrange_columns, get_shapes, name_coordinates
from proxymix.models._stan.library import Operation, StanModel
from proxymix.models._stan.priors import PriorMass, measure_prior
from proxymix.models._stan.program import InseparablePriorError, StanProgram
from proxymix.models._target import CompiledModel, ModelTarget, require_continuous, select_derived

type Data = Mapping[str, Any] | str | os.PathLike[str] | None

INITIAL_RADIUS, INITIAL_POINT_COUNT = 2.0, 100  # as in Stan's own initialization


def from_stan(
    path: str | os.PathLike[str],
    data: Data = None,
    *,
    derived: Sequence[str] | None = None,
    dims: Dims | None = None,
    coords: Coords | None = None,
) -> ModelTarget:
    """Convert a Stan program to a target, with its constants, Jacobian, gradient and names.

    The first call compiles the program with the CmdStan in the environment variable `CMDSTAN`, or
    else in ~/.cmdstan, and caches the result. A prior is renormalized within its parameter's
    constraints, which Stan does not do. If that is not possible, this warns, and every estimate of
    the evidence is flagged.

    Args:
        path: The program's file. Its `#include` paths are relative to its directory.
        data: Numbers and arrays by name, or the path of a JSON file in Stan's format.
        derived: The transformed parameters and generated quantities to add to the draws. None
            selects each transformed parameter that is no larger than the parameters together.
        dims: For ArviZ, the names of each variable's axes.
        coords: For ArviZ, the labels along each named axis.

    Returns:
        A target on Stan's unconstrained coordinates. Its indices start at 0.

    Raises:
        FileNotFoundError: If CmdStan, the program or the data file is missing.
        ValueError: If the program is invalid, has no parameters or rejects every initial point; if
            `data` does not suit it; or if `derived`, `dims` or `coords` do not match its variables.
        ChildProcessError: If the C++ compiler fails.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no Stan program {str(path)[:200]!r}; pass its path.")
    cmdstan = CmdStan.find()
    user_cpp, program = cmdstan.translate_file(path), StanProgram(cmdstan.format_file(path))
    require_continuous((), program.parameters)
    data_text = _encode_data(data, program.data_names)
    prior_cpp, problem = _translate_priors(cmdstan, program)
    library_path = str(cmdstan.build_library(user_cpp, prior_cpp))
    model = StanModel(library_path, data_text)
    free = arrange_columns(model.names[Operation.CONSTRAIN])
    require_continuous((), free)
    outputs, operation = _select_outputs(model, free, derived)
    candidates = _make_initial_points(len(model.names[Operation.UNCONSTRAIN]))
    start, prior = _find_start(model, candidates), PriorMass(problem=problem)
    if problem is None:
        prior = measure_prior(StanModel(library_path, data_text, True), program, candidates[1:])
    unconstrain = partial(model.apply, Operation.UNCONSTRAIN)
    compiled = CompiledModel(
        coordinate_names=name_coordinates(
            model.names[Operation.UNCONSTRAIN], program.parameters, get_shapes(free)
        ),
        output_names=make_labels(get_shapes(outputs)),
        free_shapes=get_shapes(free),
        log_density=partial(_compute_log_density, model, prior.log_mass),
        gradient=partial(model.apply, Operation.GRADIENT),
        constrain=partial(_constrain, model, operation, _flatten(outputs)),
        unconstrain=partial(_unconstrain, model, np.argsort(_flatten(free))),
        start=start,
        prior_samples=None if prior.samples is None else unconstrain(prior.samples),
        axes=describe_axes(get_shapes(outputs), dims or {}, coords or {}),
        log_prior_mass=prior.log_mass,
    )
    message = (
        f"The prior of {path.name} could not be normalized, because {prior.problem}. log Z is "
        "that of the program as written, and may differ from the evidence by a constant."
    )
    return ModelTarget(compiled, (message,) if prior.problem else ())


def _translate_priors(cmdstan: CmdStan, program: StanProgram) -> tuple[str, str | None]:
    """Return the prior program's C++ and None, or else an empty program's and the reason."""
    try:
        return cmdstan.translate_priors(program.write_prior_program()), None
    except InseparablePriorError as error:
        problem = str(error)
    except ValueError:
        problem = "its priors cannot be separated from its other statements"
    return cmdstan.translate_priors("model {}"), problem


def _encode_data(data: Data, names: Sequence[str]) -> str:
    """Return the JSON of `data`, without the entries of a mapping that are not in `names`."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().read_text("utf-8-sig")
    if not (data is None or hasattr(data, "keys")):
        raise TypeError(f"`data` must be a dict or a JSON file's path, not {type(data).__name__}.")
    values = {} if data is None else data
    return json.dumps({name: _encode_value(values[name], name) for name in names if name in values})


def _encode_value(value: Any, name: str) -> Any:
    """Convert to nested lists. A dict with the keys "1", "2", ... is a tuple, as in Stan's JSON."""
    if isinstance(value, Mapping):
        return {key: _encode_value(member, name) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_encode_value(element, name) for element in value]
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or np.ma.is_masked(value):
        raise ValueError(f"`data[{name!r}]` must hold only numbers; got {value!r:.200}.")
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return (array.astype(int) if array.dtype == bool else array).tolist()


def _select_outputs(
    model: StanModel, free: dict[str, Ints], derived: Sequence[str] | None
) -> tuple[dict[str, Ints], Operation]:
    """Return the arrays of the outputs' columns, and the cheapest operation that computes them."""
    available = Operation.TRANSFORM if derived is None else Operation.GENERATE
    arrays = arrange_columns(model.names[available])
    shapes = {name: array.shape for name, array in arrays.items() if name not in free}
    names = [*free, *select_derived(derived, shapes, count_columns(get_shapes(free)))]
    outputs = {name: arrays[name] for name in names}
    operations = Operation.CONSTRAIN, Operation.TRANSFORM, Operation.GENERATE
    last_column = _flatten(outputs).max()
    return outputs, next(each for each in operations if last_column < len(model.names[each]))


def _make_initial_points(dim: int) -> Floats:
    """Return the origin, and then random points at increasing distances."""
    radii = np.linspace(0, INITIAL_RADIUS**3, INITIAL_POINT_COUNT)[:, None] ** (1 / 3)
    return radii * np.random.default_rng(0).uniform(-1, 1, (INITIAL_POINT_COUNT, dim))


def _find_start(model: StanModel, candidates: Floats) -> Floats:
    """Return the first of `candidates` with a positive density."""
    for point in candidates:
        if np.isfinite(model.apply(Operation.LOG_DENSITY, point[None])).all():
            return np.array(point)
    try:
        value = model.apply(Operation.LOG_DENSITY, candidates[:1], skips_rejections=False).item()
        reason = f"At the origin, `target` is {value}."
    except TargetError as error:
        reason = str(error)
    raise ValueError(
        f"The Stan program rejects all of {len(candidates)} initial points. Check `data`, and "
        f"declare each parameter's support as its constraints. {reason}"
    )


def _flatten(arrays: Mapping[str, Ints]) -> Ints:
    return np.concatenate([array.ravel() for array in arrays.values()])


def _compute_log_density(model: StanModel, log_prior_mass: float, u: Floats) -> Floats:
    return model.apply(Operation.LOG_DENSITY, u)[:, 0] - log_prior_mass


def _constrain(model: StanModel, operation: Operation, columns: Ints, u: Floats) -> Floats:
    """A rejection among the generated quantities is an error, as the density is positive there."""
    return model.apply(operation, u, operation != Operation.GENERATE)[:, columns]


def _unconstrain(model: StanModel, columns: Ints, x: Floats) -> Floats:
    return model.apply(Operation.UNCONSTRAIN, x[:, columns])
