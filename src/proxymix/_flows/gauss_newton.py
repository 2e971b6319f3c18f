"""Levenberg-Marquardt minimisation of a component's loss.

A parameter step lists the affine layer's [E | e] by rows, the parameters of each nonlinear layer,
`log_peak`, and log `df`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from proxymix._flows.component import NEARLY_NORMAL_DF, FlowComponent
from proxymix._flows.layers import LayerOutput
from proxymix._flows.loss import LossTerms, TrainingSet
from proxymix._utils.types import Floats

# All empirical. Model selection:
MIN_RESIDUAL_FRACTION = 0.25  # of the effective points, after the fitted parameters
REJECTION_PENALTY = 0.003  # KL per sample outside the bounds, for each one inside
MIN_USABLE_FRACTION = 0.02  # of the samples inside the bounds
# Parameters:
MIN_DF, MAX_DF = 1.0, 1e4
LOG_DF_PRIOR_PRECISION = 0.05
MIN_NOISE_FRACTION = 0.2  # of the initial noise, kept if the parameters outnumber the points
# Steps:
INITIAL_DAMPING, MIN_DAMPING, MIN_RETRY_DAMPING, NEGLIGIBLE_DAMPING = 1e-3, 1e-4, 0.02, 0.01
DAMPING_INCREASE, DAMPING_DECREASE, MAX_ATTEMPTS = 8, 5, 5
MAX_STEP = 1.5
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.03, 3e-4  # on the decrease of the loss in one step
# The linear solver:
MAX_DIRECT_SIZE = 220  # parameters; with more, conjugate gradients are faster than Cholesky
CG_TOLERANCE, CG_ITERATIONS, LARGE_CG_ITERATIONS, LARGE_CG_SIZE = 0.03, 25, 12, 1200


@dataclass(frozen=True, eq=False)
class CandidateFit:
    """A component, with its loss and derivatives on a training set."""

    component: FlowComponent
    training_set: TrainingSet

    def update_component(self, **changes: Any) -> CandidateFit:
        """Return the candidate with `changes` to the fields of its component."""
        return CandidateFit(replace(self.component, **changes), self.training_set)

    @property
    def layer_outputs(self) -> list[LayerOutput]:
        return self.training_set.apply_layers(self.component)

    @cached_property
    def log_values(self) -> Floats:
        log_jacobian = self.training_set.apply_bijector(self.component.bijector)[1]
        return self.component.evaluate_outputs(self.layer_outputs) + log_jacobian

    @cached_property
    def loss_terms(self) -> LossTerms:
        return self.training_set.compute_loss(self.log_values)

    @property
    def noise(self) -> float:
        """The residual variance per effective point, corrected for the fitted parameters."""
        ess = self.training_set.ess
        residual_fraction = max(1 - self.component.n_params / ess, MIN_RESIDUAL_FRACTION)
        return (2 * self.loss_terms.component_loss + 1e-6) / residual_fraction / ess

    @property
    def score(self) -> float:
        """The expected loss on new points, plus a penalty for mass outside the bounds."""
        inside = self.component.inside_fraction
        penalty = REJECTION_PENALTY * (1 / inside - 1) if inside > MIN_USABLE_FRACTION else np.inf
        score = self.loss_terms.loss + self.component.n_params * self.noise + penalty
        return np.inf if math.isnan(score) else score

    def backpropagate(self) -> tuple[list[Floats], Floats]:
        """Return the gradients of `log_values`.

        The first result is with respect to each of `layer_outputs`, (dim, n) each. The second is
        with respect to the parameters after the affine layer's, one row each. The row for log `df`
        is at fixed `log_peak`.
        """
        z, df, dim = self.layer_outputs[-1].points, self.component.df, self.component.dim
        squared_radii = np.einsum("dn,dn->n", z, z)
        precision = (df + dim) / (df + squared_radii)
        df_gradient = 0.5 * (precision * squared_radii - df * np.log1p(squared_radii / df))
        output_gradients, rows = [-precision * z], [np.array([np.ones(z.shape[1]), df_gradient])]
        for output in self.layer_outputs[:0:-1]:
            input_gradient, parameter_gradient = output.vjp(output_gradients[0])
            output_gradients.insert(0, input_gradient)
            rows.insert(0, parameter_gradient)
        return output_gradients, np.concatenate(rows)


def minimize_loss(fit: CandidateFit, max_steps: int) -> CandidateFit:
    """Minimise the loss plus a normal prior on the parameters, which is weighted by the noise."""
    offsets, precisions = _make_parameter_prior(fit.component)
    damping = INITIAL_DAMPING
    parameters_per_point = min(fit.component.n_params / fit.training_set.ess, 1.0)
    min_noise = MIN_NOISE_FRACTION * fit.noise * parameters_per_point**2
    for _ in range(max_steps):
        ridge = 2 * max(fit.noise, min_noise) * precisions
        equations = NormalEquations(fit)
        objective = fit.loss_terms.loss + ridge @ offsets**2 / 2
        for _ in range(MAX_ATTEMPTS):
            step = equations.solve(ridge, offsets, damping)
            updated = CandidateFit(apply_step(fit.component, step), fit.training_set)
            decrease = objective - updated.loss_terms.loss - ridge @ (offsets + step) ** 2 / 2
            if decrease > 0:
                break
            damping = max(DAMPING_INCREASE * damping, MIN_RETRY_DAMPING)
        else:
            break
        fit, offsets = updated, offsets + step
        damping = max(damping / DAMPING_DECREASE, MIN_DAMPING)
        tolerance = ABSOLUTE_TOLERANCE * (damping < NEGLIGIBLE_DAMPING)
        if decrease < RELATIVE_TOLERANCE * fit.loss_terms.component_loss + tolerance:
            break
    return fit


class NormalEquations:
    """The Gauss-Newton equations, with Jacobian J weighted by the root of the curvature.

    The affine layer's block of J is an outer product at each point, and is stored as two factors.
    """

    def __init__(self, fit: CandidateFit) -> None:
        output_gradients, other_rows = fit.backpropagate()
        z = fit.layer_outputs[0].points
        row_weights = np.sqrt(fit.loss_terms.curvature_weights)
        self._left = _to_float32(output_gradients[0] * row_weights)
        self._right = _to_float32(np.concatenate([z, np.ones((1, z.shape[1]))]))
        self._other_rows = _to_float32(other_rows * row_weights)
        self._n_affine = len(z) * (len(z) + 1)
        residuals = _to_float32(fit.loss_terms.negative_gradient / row_weights)
        self._negative_gradient = self._multiply_transposed(residuals)
        self._gram = None
        if len(self._negative_gradient) <= MAX_DIRECT_SIZE:
            block = (self._left[:, None] * self._right).reshape(self._n_affine, -1)
            jacobian = np.concatenate([block, self._other_rows])
            self._gram = (jacobian @ jacobian.T).astype(float)
            self._diagonal = self._gram.diagonal()
        else:
            block = self._left**2 @ (self._right**2).T
            self._diagonal = np.concatenate([block.ravel(), (self._other_rows**2).sum(axis=1)])

    def solve(self, ridge: Floats, offsets: Floats, damping: float) -> Floats:
        """Return the damped step under the penalty Σ ridge (offsets + step)² / 2."""
        right_side = self._negative_gradient - ridge * offsets
        regularizer = ridge + damping * self._diagonal + 1e-9
        if self._gram is None:
            step = self._solve_iteratively(regularizer, right_side)
        else:
            step = lapack.dposv(self._gram + np.diag(regularizer), right_side)[1]
        step = np.where(np.isfinite(step), step, 0.0)
        return step / max(1.0, np.abs(step[:-2]).max() / MAX_STEP)

    def _solve_iteratively(self, regularizer: Floats, right_side: Floats) -> Floats:
        size, inverse_diagonal = len(right_side), 1 / (self._diagonal + regularizer)

        def multiply(step: Floats) -> Floats:
            return self._multiply_transposed(self._multiply(step)) + regularizer * step

        matrix = LinearOperator((size, size), multiply, dtype=float)
        preconditioner = LinearOperator((size, size), lambda v: inverse_diagonal * v, dtype=float)
        max_iterations = CG_ITERATIONS if size < LARGE_CG_SIZE else LARGE_CG_ITERATIONS
        step: Floats = cg(
            matrix, right_side, rtol=CG_TOLERANCE, maxiter=max_iterations, M=preconditioner
        )[0]
        return step

    def _multiply(self, step: Floats) -> Floats:
        """Return J `step`, shape (n,)."""
        affine_step, other_step = np.split(step.astype(np.float32), [self._n_affine])
        block = affine_step.reshape(len(self._left), -1) @ self._right
        return np.asarray(np.einsum("dn,dn->n", self._left, block) + other_step @ self._other_rows)

    def _multiply_transposed(self, values: Floats) -> Floats:
        """Return Jᵀ `values`."""
        block = (self._left * values) @ self._right.T
        return np.concatenate([block.ravel(), self._other_rows @ values], dtype=float)


def apply_step(component: FlowComponent, step: Floats) -> FlowComponent:
    """Return `component` after the parameter `step`."""
    sizes = [component.dim * (component.dim + 1), *(each.params.size for each in component.layers)]
    affine_step, *layer_steps, (peak_step, log_df_step) = np.split(step, np.cumsum(sizes))
    layers = component.layers
    if layers:
        layers = (
            layers[0].apply_step(layer_steps[0]),
            layers[1].apply_step(layer_steps[1]),
            layers[2].apply_step(layer_steps[2]),
        )
    # The log-density is nearly linear in 1 / df, so the step is taken in that, and at most tenfold.
    df = min(max(component.df / max(1 - log_df_step, 0.1), MIN_DF), MAX_DF)
    affine = component.affine.apply_step(affine_step.reshape(component.dim, -1))
    return FlowComponent(component.bijector, affine, component.log_peak + peak_step, layers, df)


def _to_float32(values: Floats) -> Floats:
    """Convert for speed. Values that could overflow or give slow subnormal products become 0."""
    magnitude = np.abs(values)
    return np.where((magnitude > 1e-9) & (magnitude < 1e9), values, 0.0).astype(np.float32)


def _make_parameter_prior(component: FlowComponent) -> tuple[Floats, Floats]:
    """Return each parameter's offset from its prior mean, and its prior precision.

    The affine layer's prior is centred on its current value. Its precisions are empirical: highest
    for the off-diagonal entries, which would otherwise overfit in high dimensions.
    """
    dim = component.dim
    affine_precisions = np.full((dim, dim + 1), dim * np.clip(dim / 6, 1, 10))
    np.fill_diagonal(affine_precisions, min(dim, 10))
    affine_precisions[:, -1] = 1
    offsets, precisions = [np.zeros(affine_precisions.size)], [affine_precisions.ravel()]
    for layer in component.layers:
        offsets.append(layer.params.ravel())
        precisions.append(np.full(layer.params.size, layer.prior_sd**-2))
    offsets.append(np.array([0.0, math.log(component.df / NEARLY_NORMAL_DF)]))
    precisions.append(np.array([0.0, LOG_DF_PRIOR_PRECISION]))
    return np.concatenate(offsets), np.concatenate(precisions)
