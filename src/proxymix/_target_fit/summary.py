"""The summary of a fit to a target, as text and as HTML."""

import textwrap
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from proxymix._estimators.draws import Draws
from proxymix._estimators.importance import format_with_error
from proxymix._target_fit.mode_table import Mode, summarize_modes
from proxymix._target_fit.relabeling import sort_sources
from proxymix._target_fit.statistics import ColumnStatistics, compute_statistics
from proxymix._utils.formatting import (
    format_html_fields,
    format_html_table,
    format_rounded,
    format_statistics,
    format_text_table,
)
from proxymix._utils.intervals import SUMMARY_LEVEL, format_statistics_header, list_quantile_levels
from proxymix._validation.arrays import check_level

if TYPE_CHECKING:
    from proxymix._target_fit.result import TargetFit

type Table = list[tuple[str, ...]]

MAX_UNFLAGGED_KL = 0.3  # the forward KL above which the mixture is flagged; empirical
_MAX_SUMMARY_MODES = 6  # columns that fit a terminal; the report shows every mode
_MAX_DISCRETE_VALUES = 8  # about two lines of probabilities
_LINE_WIDTH = 96


class Tables(NamedTuple):
    """The formatted statistics of a fit's draws.

    Attributes:
        parameter_rows: The name, mean, sd and central interval of each parameter and derived value.
        mode_rows: A header, the probabilities and a row for each parameter, with a column for each
            mode; empty if there is one mode.
        notes: How to read the statistics, and the values of fixed parameters.
    """

    parameter_rows: Table
    mode_rows: Table
    notes: list[str]


def format_text_summary(fit: "TargetFit", level: float) -> str:
    """Return the fields of `describe_fit`, the tables with their notes, and any warnings."""
    check_level(level)
    tables, notes = _select_tables(fit, level)
    fields = [f"{label:<13}{text}" for label, text in describe_fit(fit).items()]
    remarks = [
        textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ")
        for text in (*notes, *(f"Warning: {doubt}" for doubt in fit.doubts))
    ]
    blocks = ["\n".join(fields), *map(format_text_table, tables), "\n".join(remarks)]
    return "\n\n".join(filter(None, blocks))


def format_html_summary(fit: "TargetFit") -> str:
    """Return the same content as HTML, for a notebook."""
    tables, notes = _select_tables(fit, SUMMARY_LEVEL)
    return (
        format_html_fields(describe_fit(fit), fit.doubts)
        + format_html_table(tables[0], " ".join(notes))
        + "".join(map(format_html_table, tables[1:]))
    )


def describe_fit(fit: "TargetFit") -> dict[str, str]:
    """Return the evidence and the diagnostics as text, by label."""
    evidence, kl, size = fit.evidence, fit.kl, fit.mixture.n_components
    declared = "" if fit.true_log_z is None else f" (declared: {fit.true_log_z:g})"
    gradients = f", and {fit.n_gradients:,} of the gradient" * bool(fit.n_gradients)
    search = "the budget ended the search early, so there may be more"
    if fit.searched is not None:
        search = (
            f"searched basins down to {100 * fit.searched:.2g}% of the prior, "
            "so a smaller one could be missed"
        )
    if fit.searched is not None and fit.n_population_passes > 1:
        search = (
            f"{fit.n_population_passes} population searches agree, but could miss a narrow peak"
        )
    labellings = " in each labelling" * bool(fit.exchangeable)
    outside = f", {fit.outside:.1%} of it outside the support" * (fit.outside >= 5e-4)
    is_flagged = kl.forward > MAX_UNFLAGGED_KL
    caution = "; it is loose, so check its answers against the draws" * is_flagged
    stopped = "at the budget, short of what was asked"
    if fit.converged:
        is_short = evidence.se > fit.settings.tol or evidence.ess < fit.settings.min_ess
        stopped = (
            "after reweighting; `refine` reaches `tol`" if is_short else "at the asked precision"
        )
    gain = fit.information_gain
    return {
        "log Z": format_with_error(evidence.log_z, evidence.se) + declared,
        "stopped": stopped,
        "evaluations": f"{fit.n_evals:,}{gradients}",
        "draws": f"ESS {evidence.ess:,.0f}, Pareto k {evidence.pareto_k:.2f}",
        "modes": f"{fit.n_modes} found{labellings}; {search}",
        **({} if gain is None else {"information": f"{gain:.2f} nats gained over the prior"}),
        "mixture": f"{size} component{'s' * (size > 1)}{outside}{caution}",
        "KL": f"forward {format_with_error(kl.forward, kl.forward_se)}, "
        f"reverse {format_with_error(kl.reverse, kl.reverse_se)}",
    }


def tabulate_draws(fit: "TargetFit", level: float = SUMMARY_LEVEL) -> Tables:
    """Return the tables of parameters and modes, with exchangeable sources in sorted order."""
    draws, mixture_draws, notes = sort_sources(fit)
    columns = compute_statistics(draws, list_quantile_levels(level))
    parameter_rows = [(c.name, *format_statistics(c.mean, c.sd, c.quantiles)) for c in columns]
    modes = summarize_modes(fit, draws, mixture_draws) if fit.n_modes > 1 else []
    return Tables(parameter_rows, _format_mode_rows(modes), notes + list_notes(fit, draws, columns))


def list_notes(fit: "TargetFit", draws: Draws, columns: list[ColumnStatistics]) -> list[str]:
    """Return what a reader of the statistics in `columns` needs to know about the parameters."""
    notes = []
    if ranges := [
        f"{columns[j].name} on ({low:.6g}, {high:.6g})" for j, low, high in draws.periodic_ranges
    ]:
        notes.append(
            f"Periodic: {', '.join(ranges)}. The statistics cover the period centred on the mean."
        )
    notes += [_describe_discrete(columns[j].name, draws) for j in draws.discrete]
    if fixed := [f"{name} = {value:.15g}" for name, value in draws.fixed.items()]:
        notes.append(f"Fixed: {', '.join(fixed)}.")
    if draws.derived:
        labelling = " They are in each draw's own labelling." * bool(fit.exchangeable)
        notes.append(f"Derived: {', '.join(draws.derived)}.{labelling}")
    notes += [
        f"{column.name} is not finite for {100 * column.omitted_weight:.3g}% of the weight, which "
        "its statistics omit."
        for column in columns
        if column.omitted_weight
    ]
    if fit.n_modes > 1:
        notes.append(
            "Multimodal: an overall mean can lie between the modes, where there is no mass."
        )
    return notes


def _describe_discrete(name: str, draws: Draws) -> str:
    values, labels = np.unique(draws[name], return_inverse=True)
    probabilities = np.bincount(labels, draws.weights)
    most_probable = np.sort(np.argsort(-probabilities)[:_MAX_DISCRETE_VALUES])
    terms = [f"P({name} = {values[k]:.15g}) = {probabilities[k]:.3f}" for k in most_probable]
    return f"Discrete: {', '.join(terms)}{', and others' * (len(values) > len(terms))}."


def _format_mode_rows(modes: list[Mode]) -> Table:
    if len(modes) < 2:
        return []
    columns = [("", "probability", *(column.name for column in modes[0].columns))]
    for number, mode in enumerate(modes, 1):
        cells = (
            f"{format_rounded(c.mean, c.sd)} ± {format_rounded(c.sd, c.sd)}" for c in mode.columns
        )
        columns.append((f"mode {number}", f"{mode.probability:#.3g}", *cells))
    return list(zip(*columns, strict=True))


def _select_tables(fit: "TargetFit", level: float) -> tuple[list[Table], list[str]]:
    """Return the summary's tables, with their headers, and its notes."""
    parameter_rows, mode_rows, notes = tabulate_draws(fit, level)
    tables = [[format_statistics_header(level), *parameter_rows]]
    if mode_rows:
        tables.append([row[: 1 + _MAX_SUMMARY_MODES] for row in mode_rows])
        if len(mode_rows[0]) > 1 + _MAX_SUMMARY_MODES:
            notes.append(f"These are the {_MAX_SUMMARY_MODES} most probable; `fit.modes` has all.")
    return tables, notes
