"""Verifying that a checkpoint belongs to the target, before any of its values is reused."""

from pathlib import Path

import numpy as np

from proxymix._evaluation.checkpoint_file import Checkpoint, Fingerprint, evaluate_prior
from proxymix._evaluation.evaluator import Backend
from proxymix._target import Target
from proxymix._utils.exceptions import ProxymixWarning, warn
from proxymix._utils.types import Floats, Mask

# The number of high-likelihood points that are evaluated again, if the function's code and data
# are unchanged, and otherwise. 256 points detect a change to 2% of them 99 times in 100.
POINTS_IF_UNCHANGED, POINTS_IF_CHANGED = 32, 256
MAX_CHECKED_FRACTION = 0.25  # of a short record, so that resuming still saves most of it
# A Gaussian's log-density is within dim + 5 of its maximum on over 99.8% of its mass.
LOG_LIKELIHOOD_MARGIN = 5.0
# Admit rounding that depends on the processor, the thread count or the batch size.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-10, 1e-6


def verify_checkpoint(
    checkpoint: Checkpoint, path: Path, target: Target, current: Fingerprint, backend: Backend
) -> None:
    """Raise `ValueError` unless the target reproduces the checkpoint's fingerprint and values.

    A different digest is no reason to refuse: captured counters and caches change between runs,
    and code is edited to fix the exception that ended the run. It makes the check larger.
    """
    recorded, rows = checkpoint.fingerprint, checkpoint.evaluations["value"][0]
    is_unchanged = recorded.digests == current.digests
    count = POINTS_IF_UNCHANGED if is_unchanged else POINTS_IF_CHANGED
    checked = _select_check_rows(rows, rows.shape[1] - len(recorded.derived) - 1, count)
    difference = _compare_fingerprints(recorded, current, target)
    if difference := difference or _compare_values(checked, target, backend):
        raise ValueError(
            f"The checkpoint {path} belongs to another problem: it differs in the {difference}. "
            "Delete it, or give another `checkpoint`."
        )
    if len(rows) and recorded.digests.get("code") not in (None, current.digests["code"]):
        warn(
            f"The function's code has changed since {path} was written. {len(checked)} of its "
            f"{len(rows)} values were computed again and agree, so it is reused. If the edit "
            "changed the model anywhere, give a new `checkpoint`.",
            ProxymixWarning,
        )


def _compare_fingerprints(
    recorded: Fingerprint, current: Fingerprint, target: Target
) -> str | None:
    """Return the name of the first part that differs."""
    old, new = recorded.arrays, current.arrays
    if not np.array_equal(old["dimension"], new["dimension"]):
        return "dimension"
    if not np.allclose(old["bounds"], new["bounds"], rtol=1e-15, atol=0):
        return "bounds of the target or its prior"
    if not np.array_equal(old.get("fixed", []), new["fixed"]):
        return "fixed parameters"
    if recorded.derived != current.derived:
        return f"names in `derived`, which were {list(recorded.derived)}"
    if len(old["prior"]) != len(new["prior"]):
        return "prior"
    if "prior_values" in old and len(old["prior"]):
        expected, actual = old["prior_values"], evaluate_prior(target, old["prior"])
        scale = np.ptp(expected, axis=0) if target.input_transform else 1.0
        if actual.shape != expected.shape or not np.allclose(
            actual, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE * scale
        ):
            return "prior"
    return None


def _compare_values(rows: Floats, target: Target, backend: Backend) -> str | None:
    """Evaluate recorded rows again, and describe the first that differs.

    A derived value that also differs between two new calls, such as a simulated one, is exempt.
    """
    if not len(rows):
        return None
    points, expected = np.hsplit(rows, [target.argument_dim])
    backend.evaluate("value", points, actual := np.empty(expected.shape))
    differs = _find_differences(actual, expected)
    if differs.any() and not differs[:, -1].any():
        backend.evaluate("value", points, repeated := np.empty(expected.shape))
        differs &= ~_find_differences(repeated, actual).any(axis=0)
    labels = [*(f"derived value {name!r}" for name in target.derived), "function"]
    for j, i in np.argwhere(differs.T)[::-1]:
        return (
            f"{labels[j]}, which gave {expected[i, j]} at {points[i].tolist()} and now gives "
            f"{actual[i, j]}"
        )
    return None


def _find_differences(actual: Floats, expected: Floats) -> Mask:
    """Compare rows of results. Derived values have units, and none where the density is zero."""
    is_known = np.isfinite(expected) & np.isfinite(expected[:, -1:])
    scales = np.median(np.abs(np.where(is_known, expected, 0.0)), axis=0)
    scales[-1] = 1.0
    tolerances = RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE * scales
    differs = ~np.isclose(actual, expected, *tolerances, equal_nan=True)
    differs[expected[:, -1] == -np.inf, :-1] = False
    return differs


def _select_check_rows(rows: Floats, dim: int, count: int) -> Floats:
    """Select recorded rows that span the posterior, its boundary and the rest of the prior.

    A new limit on a coordinate shows at that coordinate's extremes, and a removed one at the
    points of zero density that the run proposed last.
    """
    if not len(rows):
        return rows
    count = min(count, int(MAX_CHECKED_FRACTION * len(rows)))
    points, values, extra_count = rows[:, :dim], rows[:, -1], count // 4 + 1
    likely = np.flatnonzero(values >= values.max() - dim - LOG_LIKELIHOOD_MARGIN)
    indices = [
        np.random.default_rng(len(rows)).permutation(likely)[:count],
        likely[points[likely].argmin(axis=0)],
        likely[points[likely].argmax(axis=0)],
        np.flatnonzero(values == -np.inf)[-extra_count:],
        np.argsort(values)[np.linspace(len(rows) - 1, 0, extra_count).astype(int)],
    ]
    selected: Floats = rows[np.unique(np.concatenate(indices))[::-1]]
    return selected
