"""The commands that use a saved fit, and the tutorial."""

import codecs
import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from proxymix._cli.output_paths import FIT_SUFFIXES, check_outputs, check_suffix, name_in_errors
from proxymix._cli.printing import print_message, print_result
from proxymix._cli.proxy_choice import Proxy, select_proxy
from proxymix._io.sample_output import write_samples
from proxymix._io.serialization import load, save
from proxymix._report import write_tutorial
from proxymix._target.layout import Layout
from proxymix._target_fit import TargetFit
from proxymix._utils.atomic import atomic_writer
from proxymix._utils.types import Floats
from proxymix._validation.arrays import get_display_names

_MAX_SAMPLED_VALUES = 10**8  # draws × coordinates: the most that `proxymix fit` reads back
_MIN_REPORTED_OUTSIDE = 1e-3  # one draw, at the default `-n`


def run_show(options: Namespace) -> None:
    """Print the contents of a saved file."""
    print_result(load(options.file), options)


def run_condition(options: Namespace) -> None:
    """Print, and optionally save, the conditional distribution of the other coordinates."""
    check_outputs([options.output], [options.file])
    check_suffix(options.output, FIT_SUFFIXES)
    saved = load(options.file)
    mixture = select_proxy(saved, options.file, options.plain)
    names = get_display_names(mixture.names, mixture.dim)
    given = dict(_parse_assignment(text, names) for text in options.given)
    if len(given) < len(options.given) or len(given) == mixture.dim:
        raise ValueError(f"Fix each coordinate at most once, and leave one of {list(names)} free.")
    if isinstance(saved, TargetFit):
        given = {j: _wrap_into_bounds(saved, j, value, names[j]) for j, value in given.items()}
    for j, grid in _get_layout(saved).grids.items():
        if j not in given:
            print_message(f"note: {names[j]} is discrete; round it to its nearest value.")
        elif not math.isclose(grid.round(np.array(given[j])), given[j]):
            raise ValueError(f"{names[j]} is discrete, and {given[j]:g} is not one of its values.")
    _warn_if_flagged(saved, mixture)
    conditional = mixture.rename(names).condition(list(given), list(given.values()))
    if options.output:
        with name_in_errors(options.output):
            save(conditional, options.output)
    print_result(conditional, options)


def run_sample(options: Namespace) -> None:
    """Print or write draws, one per row."""
    check_outputs([options.output], [options.file])
    check_suffix(options.output, (".csv", ".tsv", ".txt", ".json", ".npy"))
    sample = _resample_draws if options.draws else _sample_mixture
    points, names = sample(load(options.file), options)
    suffix = Path(options.output or "").suffix.lower()
    text_suffix = ".json" if options.json else suffix
    if not options.output:
        write_samples(sys.stdout, points, names, text_suffix)
        return
    with name_in_errors(options.output), atomic_writer(options.output) as file:
        if suffix == ".npy":
            np.save(file, points)
        else:
            write_samples(codecs.getwriter("utf-8")(file), points, names, text_suffix)


def run_tutorial(options: Namespace) -> None:
    """Write the tutorial page."""
    check_outputs([options.output])
    with name_in_errors(options.output):
        write_tutorial(options.output)
    print(f"Open {options.output} in a browser.")


def _warn_if_flagged(saved: object, mixture: Proxy) -> None:
    """The user of a file may never have seen the warnings of its fit."""
    if (quality := mixture.quality) and (quality.flagged or not quality.converged):
        kl = "" if quality.kl is None else f" (KL {quality.kl:.2g})"
        remedy = " `sample --draws` does not use it." * isinstance(saved, TargetFit)
        print_message(f"warning: The mixture was flagged, and may be inaccurate{kl}.{remedy}")


def _parse_assignment(text: str, names: Sequence[str]) -> tuple[int, float]:
    """Return the coordinate's index and its value, from `name=value` or `index=value`."""
    name, _, value = (part.strip() for part in text.rpartition("="))
    indices = {str(j): j for j in range(len(names))} | {each: j for j, each in enumerate(names)}
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not name or not math.isfinite(number):
        raise ValueError(f"{text!r} is not a name and a number; write it like {names[0]}=1.5.")
    if name not in indices:
        raise ValueError(f"The mixture has no coordinate {name!r}; it has {', '.join(names)}.")
    return indices[name], number


def _wrap_into_bounds(fit: TargetFit, index: int, value: float, name: str) -> float:
    """Wrap the value of a periodic coordinate. Reject any other value outside the bounds."""
    low, high = float(fit.low[index]), float(fit.high[index])
    if fit.periodic[index]:
        return low + (value - low) % (high - low)
    if not low <= value <= high:
        raise ValueError(f"{name}={value:g} is outside the target's bounds, {low:g} to {high:g}.")
    return value


def _get_layout(saved: object) -> Layout:
    record = saved.search_record if isinstance(saved, TargetFit) else None
    return record.signature.layout if record else Layout()


def _sample_mixture(saved: object, options: Namespace) -> tuple[Floats, Sequence[str]]:
    mixture = select_proxy(saved, options.file, options.plain)
    _check_size(options.n, mixture.dim)
    _warn_if_flagged(saved, mixture)
    if (outside := (mixture.quality and mixture.quality.outside) or 0) > _MIN_REPORTED_OUTSIDE:
        print_message(f"note: {outside:.1%} of the mixture is outside its target's support.")
    points = _get_layout(saved).round(mixture.sample(options.n, options.seed))
    return points, get_display_names(mixture.names, mixture.dim)


def _resample_draws(saved: object, options: Namespace) -> tuple[Floats, Sequence[str]]:
    if not isinstance(saved, TargetFit):
        raise ValueError(f"`--draws` needs the fit of a target, and {options.file} is not one.")
    draws = saved.draws.stack_derived()
    _check_size(options.n, draws.points.shape[1])
    for warning in saved.doubts:
        print_message(f"warning: {warning}")
    if options.n > (ess := draws.ess):
        print_message(f"note: The effective sample size is {ess:,.0f}, so many draws will repeat.")
    points = draws.resample(options.n, options.seed)
    return points, get_display_names(draws.names, points.shape[1])


def _check_size(row_count: int, dim: int) -> None:
    if row_count > (limit := _MAX_SAMPLED_VALUES // dim):
        raise ValueError(f"`-n` can be {limit:,} at most, in dimension {dim}.")
