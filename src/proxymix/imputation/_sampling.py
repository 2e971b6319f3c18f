"""Completed tables, each drawn from its own Bayesian bootstrap refit of the mixture."""

from itertools import batched

import numpy as np

from proxymix._em.bootstrap import draw_bootstrap_weights
from proxymix._em.solver import run_em
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats
from proxymix.imputation._fitting import IncompleteFit
from proxymix.imputation._mapped_fit import MappedFit
from proxymix.imputation._matching import draw_from_donors
from proxymix.imputation._point_masses import snap_to_point_masses
from proxymix.imputation._selection import LinkSelection
from proxymix.imputation._selection_data import SelectedDataset

_BATCH_FLOATS = 2**17  # table values of the replicates that are fitted at once: 1 MiB
_MIN_CONCENTRATION = 0.5  # below it, the bootstrap overestimates the variance; empirical


def draw_missing_values(
    fits: list[MappedFit], bootstrap_rng: np.random.Generator, rng: np.random.Generator
) -> tuple[list[Floats], bool]:
    """Draw from one refit of each of the m `fits`, which differ at most in their maps.

    Return the draws (m, n_missing) of each column, and whether all the refits converged.
    """
    source = fits[0].source.data
    is_missing, converged = np.isnan(source.x), True
    draws = [np.empty((len(fits), count)) for count in is_missing.sum(axis=0)]
    for fit in dict.fromkeys(fits):
        indices = [index for index, each in enumerate(fits) if each is fit]
        for batch in batched(indices, max(_BATCH_FLOATS // source.x.size, 1), strict=False):
            tables, has_converged = _draw_tables(fit.latent, len(batch), bootstrap_rng, rng)
            converged &= has_converged
            x = fit.invert(tables.reshape(-1, source.dim)).reshape(tables.shape)
            for column, values in enumerate(draws):
                values[list(batch)] = x[:, is_missing[:, column], column]
    return draws, converged


def _draw_tables(
    fit: IncompleteFit, count: int, bootstrap_rng: np.random.Generator, rng: np.random.Generator
) -> tuple[Floats, bool]:
    """Return completed tables (count, n, d), and whether their refits converged."""
    g, data = fit.em_result.components, fit.data
    weights = draw_bootstrap_weights(data, count, bootstrap_rng, _compute_concentration(fit))
    copies = g.take(np.tile(np.arange(g.size), count))
    start = Components(copies.weights / count, copies.means, copies.factors)
    weighted = data.with_weights(weights)
    refit = run_em(start, weighted, fit.search.model, fit.tol)
    tables = weighted.sample_completions(refit.components, rng, fit.observed_counts)
    for index, imputed in enumerate(tables):
        replicate = refit.components.take(index * g.size + np.arange(g.size))
        _restore_atoms(imputed, fit, replicate, weights[index], rng)
    return tables, refit.converged


def _compute_concentration(fit: IncompleteFit) -> float:
    """Return the Dirichlet concentration that gives the bootstrap the right variance.

    With concentration 1, the variance of p regression coefficients on n rows is too small by about
    the factor 1 − (p + 2) / n. The variance of the weights is the inverse of the concentration.
    """
    n_components, dim = fit.observed_counts.shape
    n_observed = float(fit.observed_counts.sum(axis=0).min())
    return max(1 - n_components * (dim + 2) / n_observed, _MIN_CONCENTRATION)


def _restore_atoms(
    imputed: Floats, fit: IncompleteFit, g: Components, weights: Floats, rng: np.random.Generator
) -> None:
    """Restore the atoms in a table (n, d) drawn from `g`, in place."""
    data, is_missing = fit.data, np.isnan(fit.data.x)
    snap_to_point_masses(imputed, is_missing, fit.search.model)
    for column, atoms in fit.unmodelled_atoms.items():
        rows, log_odds = is_missing[:, column], None
        if isinstance(data, SelectedDataset) and column == data.column:
            selection = data.with_weights(weights).make_selection(g)
            if not isinstance(selection, LinkSelection):
                continue  # No observed value lies in the censored range.
            log_odds = selection.compute_log_odds(imputed[:, column])[0]
        imputed[rows, column] = draw_from_donors(
            imputed, column, rows, atoms, g, weights, rng, log_odds
        )
