"""Diagnostics of how well a fitted mixture approximates its source."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Floats


@dataclass(frozen=True)
class Quality:
    """The diagnostics of a fit, which operators pass on to their results.

    The values describe the original fit. They are not recomputed, and a conditional in a region of
    low probability can be much less accurate.

    Attributes:
        regime: The kind of source that was fitted. Different kinds are joined by "+".
        converged: Whether the fit reached the requested accuracy.
        flagged: Whether the fit failed a diagnostic.
        ess: The effective sample size of the fit.
        kl: The KL divergence from the source to the mixture.
        kl_se: The standard error of `kl`.
        outside: The fraction of the mixture's mass that is outside the source's support.
        provenance: The names of the operators applied since the fit, in order.
    """

    regime: str
    converged: bool
    flagged: bool
    ess: float | None = None
    kl: float | None = None
    kl_se: float | None = None
    outside: float | None = None
    provenance: tuple[str, ...] = ()


def combine_quality(operator: str, operands: Iterable[Quality | None]) -> Quality | None:
    """Return the quality of an operator's result: the worst of each field of its operands."""
    fitted = [quality for quality in operands if quality is not None]
    if not fitted:
        return None
    histories = dict.fromkeys(quality.provenance for quality in fitted)
    return Quality(
        regime="+".join(sorted({part for q in fitted for part in q.regime.split("+")})),
        converged=all(q.converged for q in fitted),
        flagged=any(q.flagged for q in fitted),
        ess=_reduce_known(np.min, (q.ess for q in fitted)),
        kl=_reduce_known(np.max, (q.kl for q in fitted)),
        kl_se=_reduce_known(np.max, (q.kl_se for q in fitted)),
        outside=_reduce_known(np.max, (q.outside for q in fitted)),
        provenance=(*(name for history in histories for name in history), operator),
    )


def warn_if_flagged(subject: str, *operands: Quality | None) -> None:
    """Warn that the result named `subject` is unreliable if an operand's fit is unreliable."""
    if any(quality and (quality.flagged or not quality.converged) for quality in operands):
        warn(
            f"{subject} rests on a fit that was flagged, loose or not converged, so it may not "
            "hold for what was fitted; see the fit's `summary()`, and improve the fit.",
            FitWarning,
        )


def _reduce_known(
    reduction: Callable[[Floats], float], values: Iterable[float | None]
) -> float | None:
    known = [value for value in values if value is not None]
    return float(reduction(np.array(known))) if known else None
