"""The levels and the labels of central intervals."""

SUMMARY_LEVEL = 0.95  # the default probability of an interval


def list_quantile_levels(level: float) -> list[float]:
    """Return the levels of a central interval, each between two that give the scale of its tail."""
    tail = (1 - level) / 2
    lower = [tail / 5, tail, min(4 * tail, 0.5)]
    return [*lower, *(1 - each for each in reversed(lower))]


def format_percentage(fraction: float) -> str:
    """Return `fraction` as a percentage, without trailing zeros."""
    return f"{100 * fraction:.10g}%"


def format_statistics_header(level: float) -> tuple[str, ...]:
    """Return the header of a table of names and `format_statistics`."""
    return "", "mean", "sd", format_percentage((1 - level) / 2), format_percentage((1 + level) / 2)
