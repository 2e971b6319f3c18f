"""The result of a fit to a characteristic function, and its diagnostics."""

from dataclasses import dataclass

from proxymix._mixture import GaussianMixture, Quality
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.formatting import format_text_fields
from proxymix.characteristic._distance import Distance

GAP_FRACTION = 0.4
"""The `gap` of a fit's Kolmogorov bounds, in `tol`. The fit itself aims for an error of 0.5."""

_TAIL_TOL_FACTOR = 10  # the accepted `tail_error`, in `tol`


@dataclass(frozen=True, eq=False, repr=False)
class CharacteristicFit:
    """A mixture fitted to a characteristic function.

    Attributes:
        mixture: The fitted mixture, sorted by decreasing weight.
        distance: The maximum over the axes and, in more than one dimension, eight random
            directions and four that a search for the largest error finds.
        doubts: The warning messages of the fit.
    """

    mixture: GaussianMixture
    distance: Distance
    doubts: tuple[str, ...]

    def __repr__(self) -> str:
        g, flag = self.mixture, "" if self.converged else ", flagged"
        return f"CharacteristicFit(n_components={g.n_components}, dim={g.dim}{flag})"

    @property
    def converged(self) -> bool:
        """Whether the fit gave no warning. A fit with given `n_components` need not reach `tol`."""
        return not self.doubts

    def summary(self) -> str:
        """Return the component count, the distance bounds and any warnings as text."""
        g, distance = self.mixture, self.distance
        fields = {
            "components": f"{g.n_components}, in dimension {g.dim}",
            "Kolmogorov": f"between {distance.lower:.5f} and {distance.upper:.5f}",
            "tail quantiles": f"within {distance.tail_error:.2%}, from 0.001 to 0.999",
        }
        return format_summary(fields, self.doubts)


def diagnose_distance(distance: Distance, tol: float) -> list[str]:
    """Return a warning message for each way in which `distance` exceeds `tol`."""
    messages = []
    if distance.atom > tol:
        messages.append(
            "The distribution has an atom, or a peak too narrow to resolve, of mass about "
            f"{distance.atom:.2g}. No density can match its CDF at that point."
        )
    elif distance.upper > tol:
        messages.append(
            f"The Kolmogorov distance is up to {distance.upper:.2g}, which exceeds `tol`={tol:g}. "
            "Increase `tol`, pass a larger `n_components`, or fit only the projection you need."
        )
    if distance.tail_error > _TAIL_TOL_FACTOR * tol:
        messages.append(f"A tail quantile has a relative error of {distance.tail_error:.1%}.")
    return messages


def emit_warnings(messages: list[str]) -> Quality:
    """Warn with each message, and return the quality record for the fitted mixtures."""
    for message in messages:
        warn(message, FitWarning)
    return Quality("characteristic", converged=not messages, flagged=bool(messages))


def format_summary(fields: dict[str, str], messages: tuple[str, ...]) -> str:
    """Format `fields`, the convergence status and the warning `messages`."""
    return format_text_fields({**fields, "converged": "no" if messages else "yes"}, messages)
