"""Formatting of numbers and tables, for a terminal or a notebook."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

_MAX_DIGITS = 17  # significant digits of a float
_LEFT_ALIGNED = ' style="text-align: left"'
_NO_MATH_CLASSES = "tex2jax_ignore mathjax_ignore"  # Notebooks parse a pair of $ as a formula.


def format_rounded(value: float, sd: float) -> str:
    """Format `value` to the third significant digit of `sd`."""
    if not (0 < sd < math.inf and math.isfinite(value)):
        return f"{value:.6g}"
    first_digit = math.floor(math.log10(max(abs(value), sd)))
    last_digit = max(math.floor(math.log10(sd)) - 2, first_digit + 1 - _MAX_DIGITS)
    if last_digit <= 3 and (last_digit >= -9 or first_digit >= -3):
        return f"{value:z.{max(-last_digit, 0)}f}"
    return f"{value:.{first_digit - last_digit}e}"


def format_statistics(mean: float, sd: float, quantiles: Iterable[float]) -> list[str]:
    """Format a mean, an sd and a central interval, given `quantiles` at `list_quantile_levels`.

    Each is rounded to the third digit of `sd`, or of a smaller local scale, so that the values of
    a skewed distribution keep their significant digits.
    """
    outer_low, low, inner_low, inner_high, high, outer_high = map(float, quantiles)
    scales = high - low, sd, inner_low - outer_low, outer_high - inner_high
    return [
        format_rounded(value, min(scale, sd) or sd)
        for value, scale in zip((mean, sd, low, high), scales, strict=True)
    ]


def format_text_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column of `rows` to the left, and the others to the right."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]).rstrip()
        for name, *cells in rows
    )


def format_text_fields(fields: Mapping[str, str], warnings: Iterable[str] = ()) -> str:
    """Return an aligned line for each labelled field, then a line for each warning."""
    width = max(map(len, fields)) + 2
    lines = (label.ljust(width) + text for label, text in fields.items())
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)])


def format_html_table(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """Return a table whose first row and first column are headers. All text is escaped."""
    header = "".join(f"<th>{escape(cell)}</th>" for cell in rows[0])
    title = f"<caption{_LEFT_ALIGNED}>{escape(caption)}</caption>" if caption else ""
    return _render_table(f"{title}<thead><tr>{header}</tr></thead>", rows[1:], "")


def format_html_fields(fields: Mapping[str, str], warnings: Iterable[str] = ()) -> str:
    """Return a table of labelled fields, then a row for each warning. All text is escaped."""
    rows = [*fields.items(), *(("Warning", warning) for warning in warnings)]
    return _render_table("", rows, _LEFT_ALIGNED)


def _render_table(head: str, rows: Sequence[Sequence[str]], cell_style: str) -> str:
    body = "".join(
        f"<tr><th{_LEFT_ALIGNED}>{escape(name)}</th>"
        + "".join(f"<td{cell_style}>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in rows
    )
    return f'<table class="{_NO_MATH_CLASSES}">{head}<tbody>{body}</tbody></table>'
