"""PyMC models as targets, and mixtures as PyMC priors."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from proxymix._mixture.mixture import GaussianMixture, require_mixture
from proxymix._utils.labels import Layout, count_columns, make_labels, split_row
from proxymix._utils.optional import import_optional
from proxymix._utils.types import Floats
from proxymix.models._axes import describe_axes
from proxymix.models._prior_check import (
    SAMPLE_COUNT,
    ConditionalPrior,
    PriorSamples,
    check_priors,
    stack_samples,
)
from proxymix.models._target import (
    BatchFunction,
    CompiledModel,
    ModelTarget,
    PointFunction,
    is_angle,
    map_rows,
    require_continuous,
    select_derived,
)

INTERPRETED_MODE = "FAST_COMPILE"  # for functions that run too few times to repay compilation
MIN_SAMPLE_COUNT = SAMPLE_COUNT // 10  # empirical


def from_pymc(model: Any = None, *, derived: Sequence[str] | None = None) -> ModelTarget:
    """Convert a PyMC model to a target, with its constants, Jacobian, gradient and names.

    The target keeps the present values of the model's data and other shared variables. If a prior
    does not integrate to 1, this warns, and every estimate of the evidence is flagged.

    Args:
        model: A `pymc.Model`. None selects that of the enclosing `with` block.
        derived: The `Deterministic` variables to add to the draws. None selects each that is no
            larger than the free variables together.

    Returns:
        A target on the model's unconstrained coordinates.

    Raises:
        TypeError: If `model` is not a `pymc.Model`.
        ValueError: If it has no free variable, one that is discrete or has a point mass, or a
            random density, as with `Minibatch`; or if `derived` has an unknown name.
    """
    pm = import_optional("pymc", "pymc")
    model = pm.modelcontext(model)
    if not isinstance(model, pm.Model):
        raise TypeError(f"`model` must be a pymc.Model, not {type(model).__name__}.")
    variables = model.free_RVs
    discrete_names = [model.values_to_rvs[value].name for value in model.discrete_value_vars]
    require_continuous(discrete_names, variables)
    log_density = model.logp(jacobian=True)
    if any(map(_is_generator, _find_shared_variables([log_density]))):
        raise ValueError(
            "The density of `model` is random, as with `pm.Minibatch` or `pm.Simulator`, so it has "
            "no exact evidence. Pass all the data, and an explicit likelihood."
        )
    graphs = _ModelGraphs(model)
    prior_warnings = check_priors(graphs)

    shapes = graphs.compute_shapes()
    free_shapes = {variable.name: shapes.pop(variable.name) for variable in variables}
    output_shapes = {**free_shapes, **select_derived(derived, shapes, count_columns(free_shapes))}
    unconstrained = _concatenate(_unconstrain(model, variable) for variable in variables)
    unconstrain = _compile_flat(model, variables, free_shapes, unconstrained, INTERPRETED_MODE)
    outputs = _concatenate(graphs.constrained[name] for name in output_shapes)
    compiled = CompiledModel(
        coordinate_names=make_labels(graphs.coordinate_shapes),
        output_names=make_labels(output_shapes),
        free_shapes=free_shapes,
        log_density=partial(map_rows, graphs.compile(log_density)),
        gradient=graphs.compile_gradient(),
        constrain=partial(map_rows, graphs.compile(outputs)),
        unconstrain=partial(map_rows, unconstrain),
        start=graphs.start,
        prior_samples=stack_samples(graphs.joint_samples),
        axes=describe_axes(output_shapes, model.named_vars_to_dims, model.coords),
        log_priors=graphs.compile_log_priors(),
    )
    return ModelTarget(compiled, prior_warnings)


def pymc_prior(name: str, mixture: GaussianMixture) -> Any:
    """Add a variable with a mixture as its prior to the enclosing PyMC model.

    Args:
        name: The variable's name.
        mixture: Its prior.

    Returns:
        The variable, of shape (dim,).

    Raises:
        TypeError: If `mixture` is not a `GaussianMixture`.
    """
    pm = import_optional("pymc", "pymc")
    require_mixture(mixture, "mixture")
    components = pm.MvNormal.dist(mixture.means, chol=mixture.components.factors)
    return pm.Mixture(name, w=mixture.weights, comp_dists=components)


class _ModelGraphs:
    """Compiles the graphs of a model as functions of its flat unconstrained point."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.values = [model.rvs_to_values[variable] for variable in model.free_RVs]
        initial_point = model.initial_point(random_seed=0)
        arrays = [initial_point[value.name] for value in self.values]
        self.start = np.concatenate([array.ravel() for array in arrays], dtype=float)
        self.coordinate_shapes = {
            _get_coordinate_name(model, variable): array.shape
            for variable, array in zip(model.free_RVs, arrays, strict=True)
        }
        variables = [*model.free_RVs, *model.deterministics]
        names = [variable.name for variable in variables]
        self.constrained = dict(zip(names, model.replace_rvs_by_values(variables), strict=True))
        self.joint_samples = self.sample_priors(model.free_RVs, {}, self.start)

    def compile(self, outputs: Any, mode: str | None = None) -> PointFunction:
        return _compile_flat(self.model, self.values, self.coordinate_shapes, outputs, mode)

    def compile_gradient(self) -> BatchFunction | None:
        """Return None if an operation of the model has no gradient."""
        with suppress(
            NotImplementedError, import_optional("pytensor.gradient", "pymc").NullTypeGradError
        ):
            gradient = self.model.dlogp(self.model.free_RVs, jacobian=True)
            return partial(map_rows, self.compile(gradient))
        return None

    def compile_log_priors(self) -> BatchFunction | None:
        """Return None for a partly missing vector, as its observed part's term has its prior."""
        partial_op = import_optional("pymc.distributions.distribution", "pymc").PartialObservedRV
        variables = self.model.free_RVs
        if any(isinstance(variable.owner.op, partial_op) for variable in variables):
            return None
        terms = (self.model.logp(variables, jacobian=jacobian) for jacobian in (True, False))
        return partial(map_rows, self.compile(_concatenate(terms)))

    def compute_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each free and deterministic variable on the model's scale."""
        graphs = [_drop_dims(graph).shape for graph in self.constrained.values()]
        shapes = self.compile(graphs, INTERPRETED_MODE)(self.start)
        return {n: tuple(shape.tolist()) for n, shape in zip(self.constrained, shapes, strict=True)}

    def sample_priors(
        self, variables: list[Any], replacements: dict[Any, Any], u: Floats
    ) -> dict[str, PriorSamples] | None:
        """Sample `variables`, with their parents' `replacements` evaluated at u.

        Return None if a distribution has no sampler, or its sampler nearly always fails.
        """
        graphs = [*variables, *(_unconstrain(self.model, variable) for variable in variables)]
        graphs = [_drop_dims(graph).ravel() for graph in graphs]
        graphs = import_optional("pytensor.graph", "pymc").clone_replace(
            graphs, replacements, rebuild_strict=False
        )
        sample = self.compile(graphs, INTERPRETED_MODE)
        rows = []
        with suppress(NotImplementedError), np.errstate(all="ignore"):
            for _ in range(SAMPLE_COUNT):
                with suppress(ValueError, ArithmeticError):  # A vague prior gave 0 or inf.
                    rows.append(sample(u))
        if len(rows) < MIN_SAMPLE_COUNT:
            return None
        arrays = [np.array(column, dtype=float) for column in zip(*rows, strict=True)]
        return {
            variable.name: PriorSamples(arrays[index], arrays[len(variables) + index])
            for index, variable in enumerate(variables)
        }

    def condition_priors(self, u: Floats) -> dict[str, ConditionalPrior]:
        """Return the prior of each free variable, with the other variables fixed at u."""
        model, priors = self.model, {}
        fixed = dict(
            zip(model.basic_RVs, model.replace_rvs_by_values(model.basic_RVs), strict=True)
        )
        terms = model.logp(model.basic_RVs, jacobian=True, sum=False)
        all_indices = split_row(np.arange(len(u)), self.coordinate_shapes).items()
        for variable, term, (name, indices) in zip(
            model.free_RVs, terms, all_indices, strict=False
        ):
            log_density = self.compile(_drop_dims(term), INTERPRETED_MODE)
            batch_shape = map_rows(log_density, u[None]).shape[1:]
            if 0 in (*batch_shape, *indices.shape):
                continue  # The term of the observed part includes that of a partly missing vector.
            is_batched = indices.shape[: len(batch_shape)] == batch_shape
            indices = indices.reshape(np.prod(batch_shape, dtype=int) if is_batched else 1, -1)
            ancestors = import_optional("pytensor.graph", "pymc").ancestors(variable.owner.inputs)
            parents = {other: fixed[other] for other in ancestors if other in fixed}
            samples = self.joint_samples
            if parents or not samples:
                samples = self.sample_priors([variable], parents, u)
            priors[variable.name] = ConditionalPrior(
                partial(_evaluate_term, log_density, u, indices, is_angle(name)),
                u[indices],
                samples[variable.name] if samples else None,
            )
        return priors


def _evaluate_term(
    log_density: PointFunction, u: Floats, indices: Any, is_periodic: bool, blocks: Floats
) -> Floats:
    """Evaluate `log_density` at copies of u whose `indices` hold each row of `blocks`."""
    points = np.tile(u, (len(blocks), 1))
    points[:, indices] = blocks
    values = map_rows(log_density, points).reshape(len(blocks), len(indices), -1).sum(axis=2)
    return np.where(is_periodic & (np.abs(blocks) > np.pi).any(axis=2), -np.inf, values)


def _get_coordinate_name(model: Any, variable: Any) -> str:
    transform = model.rvs_to_transforms[variable]
    return str(variable.name) if transform is None else f"{transform.name}({variable.name})"


def _unconstrain(model: Any, variable: Any) -> Any:
    transform = model.rvs_to_transforms[variable]
    return variable if transform is None else transform.forward(variable, *variable.owner.inputs)


def _drop_dims(graph: Any) -> Any:
    """Return the tensor without the axis labels of `pymc.dims`."""
    return getattr(graph, "values", graph)


def _concatenate(graphs: Iterable[Any]) -> Any:
    return import_optional("pytensor.tensor", "pymc").concatenate(
        [_drop_dims(g).ravel() for g in graphs]
    )


def _find_shared_variables(graphs: list[Any]) -> list[Any]:
    inputs = import_optional("pytensor.graph", "pymc").graph_inputs(graphs)
    return [variable for variable in inputs if hasattr(variable, "get_value")]


def _is_generator(shared: Any) -> bool:
    return isinstance(shared.get_value(borrow=True), np.random.Generator)


def _compile_flat(
    model: Any, inputs: list[Any], shapes: Layout, outputs: Any, mode: str | None = None
) -> PointFunction:
    """Compile `outputs` as a function of the concatenated `inputs`, with the data as constants."""
    graph, pt = (
        import_optional("pytensor.graph", "pymc"),
        import_optional("pytensor.tensor", "pymc"),
    )
    flat = pt.dvector("flat")
    parts = zip(inputs, split_row(flat, shapes).values(), strict=True)
    replacements = {old: old.type.filter_variable(part.astype(old.dtype)) for old, part in parts}
    for shared in _find_shared_variables(outputs if isinstance(outputs, list) else [outputs]):
        if not _is_generator(shared):
            replacements[shared] = shared.type.make_constant(shared.get_value())
    outputs = graph.clone_replace(outputs, replacements, rebuild_strict=False)
    function: PointFunction = model.compile_fn(
        outputs,
        inputs=[flat],
        mode=mode,
        point_fn=False,
        on_unused_input="ignore",
        random_seed=0,
        trust_input=True,
    )
    return function
