"""The axes, labels and colours that all plots share."""

from typing import TYPE_CHECKING, Any

from proxymix._utils.optional import import_optional

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

MIXTURE_COLOR, COMPONENT_COLOR, POINT_COLOR = "#1f6fb2", "#d9662b", "#6b7480"
TRUTH_COLOR = "#1a1a1a"


def import_pyplot() -> Any:
    """Return `matplotlib.pyplot`, or raise an error that names the extra."""
    return import_optional("matplotlib.pyplot", "plots")


def ensure_axes(ax: "Axes | None") -> "Axes":
    """Return `ax`, or the axes of a new figure if it is None."""
    return ax or import_pyplot().subplots(layout="constrained")[1]


def set_name_label(axis: "Axis", name: str) -> None:
    """Label `axis` with a coordinate's name, as literal text."""
    axis.set_label_text(name, parse_math="$" not in name)
