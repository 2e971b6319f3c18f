"""Levenberg-Marquardt least squares on projected CDFs.

A step changes each component's log weight, and updates its mean and covariance factor in its own
units: μ + L δ and L (I + E), with E lower triangular. The step is therefore scale invariant.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats
from proxymix.characteristic._projections import ProjectedCDFs

# All empirical; check changes with benchmarks/characteristic.py.
_MIN_DAMPING, _INITIAL_DAMPING, _MAX_DAMPING = 1e-10, 1e-3, 1e4
_DAMPING_INCREASE, _DAMPING_DECREASE = 4, 5  # after a rejected step, and after an accepted one
_MIN_RELATIVE_SCALE = 1e-6  # of a component's damping, over the mean of all components
_CONVERGENCE_WINDOW = 6  # iterations


def minimize_residuals(
    g: Components, projections: ProjectedCDFs, rtol: float, max_iter: int
) -> tuple[Components, Floats]:
    """Return the improved mixture and its residuals, (m, n).

    Stop when the loss decreases by less than the fraction `rtol` in `_CONVERGENCE_WINDOW` steps.
    """
    damping = _INITIAL_DAMPING
    component_residuals = projections.compute_component_residuals(g)
    residuals = g.weights @ component_residuals
    losses = [np.vdot(residuals, residuals)]
    for _ in range(max_iter):
        hessian, gradient = _build_normal_equations(g, projections, component_residuals, residuals)
        scales = hessian.diagonal().reshape(gradient.shape).mean(axis=1)
        scales = scales + _MIN_RELATIVE_SCALE * scales.mean() + linalg.EPS
        scaling = np.diag(np.repeat(scales, gradient.shape[1]))
        while damping < _MAX_DAMPING:
            step = cho_solve(cho_factor(hessian + damping * scaling), -gradient.ravel())
            candidate = _apply_step(g, step.reshape(gradient.shape))
            component_residuals = projections.compute_component_residuals(candidate)
            new_residuals = candidate.weights @ component_residuals
            if (loss := np.vdot(new_residuals, new_residuals)) < losses[-1]:
                break
            damping *= _DAMPING_INCREASE
        else:
            break
        g, residuals = candidate, new_residuals
        damping = max(damping / _DAMPING_DECREASE, _MIN_DAMPING)
        if len(losses) >= _CONVERGENCE_WINDOW and loss > (1 - rtol) * losses[-_CONVERGENCE_WINDOW]:
            break
        losses.append(loss)
    return g, residuals


def _build_normal_equations(
    g: Components, projections: ProjectedCDFs, component_residuals: Floats, residuals: Floats
) -> tuple[Floats, Floats]:
    """Return JᵀJ (k p, k p) and Jᵀr (k, p), for p parameters per component.

    A projection depends only on each component's weight, projected mean and projected sd. The sums
    over nodes are computed for those three, and expanded to the parameters by the chain rule.
    """
    z, loadings = projections.standardize_nodes(g)
    (m, k, n), (i, j) = z.shape, np.tril_indices(g.dim)
    density = np.exp(normal_logpdf(z * z, np.zeros(1), 1)) / projections.tolerances[:, None]
    jacobian = np.stack([component_residuals - residuals[:, None], -density, -density * z], axis=2)
    jacobian = (jacobian * g.weights[:, None, None]).reshape(m, 3 * k, n)
    blocks = [  # derivatives of the three projected quantities by their parameters
        np.ones((m, k, 1)),
        loadings * (not projections.centred),
        loadings[..., i] * loadings[..., j],
    ]
    chain = np.concatenate(blocks, axis=2)
    block_index = np.repeat(np.arange(3), [block.shape[2] for block in blocks])
    gradient = (jacobian @ residuals[..., None]).reshape(m, k, 3)[..., block_index] * chain
    gram = (jacobian @ jacobian.mT).reshape(m, k, 3, k, 3)
    rows = [
        block[:, c].T @ (gram[:, c, index][..., block_index] * chain).reshape(m, -1)
        for c in range(k)
        for index, block in enumerate(blocks)
    ]
    return np.concatenate(rows), gradient.sum(axis=0)


def _apply_step(g: Components, step: Floats) -> Components:
    """Apply `step` (k, p), scaled so that no component moves by more than about its own sd."""
    step = step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
    dim, axis = g.dim, np.arange(g.dim)
    update = np.zeros((g.size, dim, dim))
    update[:, *np.tril_indices(dim)] = step[:, 1 + dim :]
    update[:, axis, axis] = np.exp(update[:, axis, axis])
    means = g.means + linalg.matvec(g.factors, step[:, 1 : 1 + dim])
    return Components(normalize_log_weights(g.log_weights + step[:, 0]), means, g.factors @ update)
