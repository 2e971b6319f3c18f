"""The exponential natural evolution strategy, which follows the trend of a rugged function."""

import numpy as np
from scipy.special import ndtri

from proxymix._numerics.qmc import sample_sobol
from proxymix._optimization.objective import CubeObjective, reflect_into_cube
from proxymix._utils.types import Floats

# Standard deviations in the unit cube. Empirical: below the second, a local search is faster.
_INITIAL_SD, _MIN_SD = 0.3, 0.01


def run_xnes(
    f: CubeObjective, population: int, max_evals: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Run xNES (Glasmachers et al., 2010), and return all its points (n, dim) and values (n,).

    The update uses only the ranks of the values.
    """
    dim = f.dim
    ranks = np.arange(1, population + 1)
    utilities = np.log((population / 2 + 1) / ranks).clip(min=0)
    utilities /= utilities.sum()
    learning_rate = min(1.0, 2 / (utilities @ utilities) / (dim + 2) ** 1.5)
    mean, cov_factor = np.full(dim, 0.5), _INITIAL_SD * np.eye(dim)
    points, values = [np.empty((0, dim))], [np.empty(0)]
    for _ in range(int(max_evals // population)):
        z = ndtri(sample_sobol(population, dim, rng))
        points.append(reflect_into_cube(mean + z @ cov_factor.T))
        values.append(f(points[-1]))
        z = z[np.argsort(values[-1])]
        mean = mean + cov_factor @ (utilities @ z)
        eigenvalues, eigenvectors = np.linalg.eigh((z.T * (utilities - 1 / population)) @ z)
        cov_factor = cov_factor @ eigenvectors * np.exp(learning_rate * eigenvalues / 2)
        if np.linalg.slogdet(cov_factor)[1] < dim * np.log(_MIN_SD):
            break
    return np.concatenate(points), np.concatenate(values)
