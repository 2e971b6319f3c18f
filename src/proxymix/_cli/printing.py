"""Printing results, as text or as JSON."""

import dataclasses
import json
import math
import sys
from argparse import Namespace
from typing import Any

import numpy as np

from proxymix._cli.proxy_choice import Proxy, get_mixture
from proxymix._io.sample_output import write_samples
from proxymix._mixture.summary import format_coordinate_rows
from proxymix._target_fit import Draws, Maximum, TargetFit
from proxymix._target_fit.latex import LATEX_LEVEL
from proxymix._target_fit.statistics import compute_statistics
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.formatting import format_text_table
from proxymix._utils.intervals import SUMMARY_LEVEL, format_statistics_header
from proxymix._validation.arrays import get_display_names

_SHOWN_FIELDS = (
    *("evidence", "kl", "n_evals", "outside", "information_gain"),
    *("n", "log_likelihood", "bic", "log_z"),
    *("converged", "flagged", "doubts"),
)


def print_message(message: str) -> None:
    """Print a note, a warning or an error to standard error."""
    print(f"proxymix: {message}", file=sys.stderr)


def print_result(result: object, options: Namespace, maximum: Maximum | None = None) -> None:
    """Print a fit, a mixture or an estimate, in the format and at the level of `options`."""
    if options.format in ("latex", "modes") and not isinstance(result, TargetFit):
        raise ValueError(f"`--{options.format}` needs the fit of a target; omit it.")
    level = options.level or SUMMARY_LEVEL
    match options.format, result:
        case "json", _:
            print(json.dumps(_to_json_value(_collect_fields(result, level, maximum)), indent=2))
        case "latex", TargetFit():
            print(result.to_latex(options.level or LATEX_LEVEL))
        case "modes", TargetFit():
            modes = result.modes
            write_samples(sys.stdout, modes.to_numpy(), list(modes.columns), ".csv")
        case _:
            print(_format_result(result, level))
            if maximum:
                print(f"\n{_format_maximum(maximum, options.maximum)}")


def _collect_fields(result: object, level: float, maximum: Maximum | None) -> object:
    mixture = get_mixture(result)
    if mixture is None:
        return result
    fields = {key: getattr(result, key) for key in _SHOWN_FIELDS if hasattr(result, key)}
    if isinstance(result, TargetFit):
        fields["draws"] = _describe_draws(result.draws, level)
        fields["modes"] = result.modes.to_dict("records")
    if maximum:
        fields["maximum"] = maximum
    latent = mixture.latent if isinstance(mixture, TransformedMixture) else mixture
    parameters = {key: getattr(latent, key) for key in ("weights", "means", "covariances")}
    moments = {
        "names": get_display_names(mixture.names, mixture.dim),
        "mean": mixture.mean(),
        "sd": np.sqrt(mixture.cov().diagonal()),
    }
    parameters = parameters if latent is mixture else {"latent": parameters}
    return fields | moments | parameters | {"quality": mixture.quality}


def _describe_draws(draws: Draws, level: float) -> dict[str, object]:
    """Return the statistics of the coordinates and of the derived values."""
    columns = compute_statistics(draws, [(1 - level) / 2, (1 + level) / 2])
    names, mean, sd, interval, _ = zip(*columns, strict=True)
    statistics = {"names": names, "mean": mean, "sd": sd, "level": level, "interval": interval}
    return statistics | {"fixed": dict(draws.fixed)}


def _to_json_value(value: Any) -> Any:
    """Convert to lists, dicts and numbers. JSON has no infinity or NaN, so they become None."""
    if isinstance(value, np.ndarray | np.generic):
        return _to_json_value(value.tolist())
    if dataclasses.is_dataclass(value):
        return {f.name: _to_json_value(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_result(result: object, level: float) -> str:
    mixture = get_mixture(result)
    if isinstance(result, TargetFit):
        return result.summary(level)
    if mixture is None:
        return str(result)
    if hasattr(result, "summary"):
        return f"{result.summary()}\n\n{_format_marginals(mixture, level)}"
    size = f"{mixture.n_components} component{'s' * (mixture.n_components > 1)}"
    flag = ", from a flagged fit" * bool(mixture.quality and mixture.quality.flagged)
    kind = "transformed " * isinstance(mixture, TransformedMixture)
    return f"A {kind}mixture of {size}{flag}\n\n{_format_marginals(mixture, level)}"


def _format_marginals(mixture: Proxy, level: float) -> str:
    """Tabulate each coordinate's mean, sd and central interval."""
    return format_text_table(
        [format_statistics_header(level), *format_coordinate_rows(mixture, level)]
    )


def _format_maximum(maximum: Maximum, kind: str) -> str:
    rows = {f"log {kind}": maximum.value, **maximum.point, **maximum.derived}
    return format_text_table([("", "maximum"), *((k, f"{v:.12g}") for k, v in rows.items())])
