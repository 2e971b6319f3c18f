"""A fit's parameters as a LaTeX table, which needs no package."""

import math
from typing import TYPE_CHECKING

from proxymix._target_fit.relabeling import sort_sources
from proxymix._target_fit.statistics import compute_statistics
from proxymix._target_fit.summary import list_notes
from proxymix._utils.intervals import format_percentage
from proxymix._validation.arrays import check_level

if TYPE_CHECKING:
    from proxymix._target_fit.result import TargetFit

LATEX_LEVEL = 0.68  # the default, which papers quote as one standard deviation
_ERROR_DIGITS = 2  # significant digits of the smaller error
_MAX_PADDING_ZEROS = 3  # With more leading or trailing zeros, a value gets a power of ten.
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_ESCAPES = str.maketrans(
    {
        **{character: rf"\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        **{
            letter: rf"$\{command}$"
            for letter, command in zip(_GREEK_LETTERS, _GREEK_COMMANDS.split(), strict=True)
        },
    }
)


def format_latex_table(fit: "TargetFit", level: float) -> str:
    """Return a `tabular` of medians with central intervals. Notes and warnings are comments."""
    check_level(level)
    draws, _, source_notes = sort_sources(fit)
    columns = compute_statistics(draws, [(1 - level) / 2, 0.5, (1 + level) / 2])
    rows = [(column.name, format_interval(*column.quantiles.tolist())) for column in columns]
    rows += [(name, f"${value:.15g}$ (fixed)") for name, value in draws.fixed.items()]
    log_z, se = fit.evidence.log_z, fit.evidence.se
    decimals = max(-_find_last_digit(se), 0) if 0 < se < math.inf else 0
    comments = (
        *source_notes,
        *list_notes(fit, draws, columns),
        *(f"Warning: {doubt}" for doubt in fit.doubts),
    )
    return "\n".join(
        [
            *(f"% {' '.join(comment.split())}" for comment in comments),
            r"\begin{tabular}{lc}",
            r"\hline",
            rf"Parameter & Median and {escape_text(format_percentage(level))} interval \\",
            r"\hline",
            *(rf"{escape_text(name)} & {cell} \\" for name, cell in rows),
            r"\hline",
            rf"$\ln Z$ & ${log_z:z.{decimals}f} \pm {se:.{decimals}f}$ \\",
            r"\hline",
            r"\end{tabular}",
        ]
    )


def escape_text(text: str) -> str:
    """Return LaTeX that prints `text` literally, on one line."""
    escaped = " ".join(text.split()).translate(_ESCAPES)
    # After the line break of the previous row, these two would be read as its options.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def format_interval(low: float, median: float, high: float) -> str:
    """Return the median with both errors, rounded at the second digit of the smaller error."""
    if not math.isfinite(median):
        return "--"
    numbers = median, high - median, median - low
    if low == high:
        return _join_exponent(*f"{median:z.6g}".partition("e")[::2])
    last_digit = _find_last_digit(min(error for error in numbers[1:] if error))
    if all(number.is_integer() for number in numbers):
        last_digit = max(last_digit, 0)
    exponent = math.floor(math.log10(max(map(abs, numbers))))
    exponent = exponent if max(-exponent, last_digit) > _MAX_PADDING_ZEROS else 0
    value, upper, lower = (
        f"{round(number, -last_digit) / 10.0**exponent:z.{max(exponent - last_digit, 0)}f}"
        for number in numbers
    )
    return _join_exponent(f"{value}^{{+{upper}}}_{{-{lower}}}", exponent)


def _join_exponent(mantissa: str, exponent: int | str) -> str:
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"


def _find_last_digit(error: float) -> int:
    """Return the power of ten of the last digit that is printed, after rounding `error`."""
    return int(f"{error:.{_ERROR_DIGITS - 1}e}".partition("e")[2]) + 1 - _ERROR_DIGITS
