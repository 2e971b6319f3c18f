"""The commands that make a fit."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from proxymix._cli.model_file import is_model_source, load_target, run_model_file
from proxymix._cli.output_paths import FIT_SUFFIXES, check_outputs, check_suffix, name_in_errors
from proxymix._cli.printing import print_message, print_result
from proxymix._evaluation.recovery import list_recovery_paths
from proxymix._fit import fit
from proxymix._io.serialization import load, save
from proxymix._report import report
from proxymix._sample_fit import SampleFit
from proxymix._target_fit import TargetFit

_TARGET_OPTIONS = (
    *("tol", "min_ess", "max_evals", "search", "objective"),
    *("workers", "checkpoint", "proposal"),
)
_CHANGES = ("prior", "extra_log_likelihood")
_SAMPLE_OPTIONS = ("columns", "weights", "burn_in", "decimal", "sheet", "all_rows")


def run_fit(options: Namespace) -> None:
    """Fit the source, save the result, and print its summary."""
    inputs = [path for source in options.sources for path in (source, source.rpartition(":")[0])]
    inputs += filter(None, (options.proposal, options.data))
    check_outputs([options.output, options.report, options.checkpoint], inputs)
    check_suffix(options.output, FIT_SUFFIXES)
    if options.report_rows and not options.report:
        raise ValueError("`--report-rows` needs `--report PATH`.")
    if options.maximum and options.format in ("latex", "modes"):
        raise ValueError(f"`--{options.format}` does not print `--maximum`; omit one of them.")
    fitter = _fit_target if is_model_source(options.sources[0]) else _fit_samples
    with redirect_stdout(sys.stderr):  # What a model prints is not part of the result.
        result, report_rows = fitter(options)
    is_saved, maximum = False, None
    try:
        if options.output:
            with name_in_errors(options.output):
                save(result, options.output)
            is_saved = True
        if options.report:
            with name_in_errors(options.report):
                report(result, options.report, samples=report_rows)
        if options.maximum and isinstance(result, TargetFit):
            with redirect_stdout(sys.stderr):
                maximum = result.find_maximum(options.maximum, pool=options.workers)
    except BaseException as error:
        error.add_note(
            f"The fit is saved in {options.output}." if is_saved else _rescue_fit(result)
        )
        raise
    finally:
        print_result(result, options, maximum)


def run_reweight(options: Namespace) -> None:
    """Reweight a saved fit by what a Python file defines, save the result, and print it."""
    check_outputs([options.output], [options.file, options.changes])
    check_suffix(options.output, FIT_SUFFIXES)
    if not isinstance(saved := load(options.file), TargetFit):
        raise ValueError(f"`reweight` needs the fit of a target, and {options.file} is not one.")
    with redirect_stdout(sys.stderr):
        namespace = run_model_file(Path(options.changes))
        if not (changes := {name: namespace[name] for name in _CHANGES if name in namespace}):
            raise ValueError(f"{options.changes} defines neither `{'` nor `'.join(_CHANGES)}`.")
        result = saved.reweight(**changes, rng=options.seed)
    if options.output:
        with name_in_errors(options.output):
            save(result, options.output)
    print_result(result, options)


def _fit_target(options: Namespace) -> tuple[TargetFit, None]:
    _reject_options(options, (*_SAMPLE_OPTIONS, "report_rows"), "samples")
    if len(options.sources) > 1:
        raise ValueError(f"`fit` takes one target at a time; got {' '.join(options.sources)}.")
    given = _get_given_options(options, _TARGET_OPTIONS)
    if "workers" in given:
        given["pool"] = given.pop("workers")
    if "proposal" in given:
        given["proposal"] = load(given["proposal"])
    target = load_target(options.sources[0], options.data)
    return fit(target, options.n_components, rng=options.seed, **given), None


def _fit_samples(options: Namespace) -> tuple[SampleFit, Any]:
    """Return the fit, and the rows that its report may contain, or None."""
    from proxymix._io.sample_files import ReadOptions, read_samples  # pandas is slow to import.

    _reject_options(options, (*_TARGET_OPTIONS, "data", "maximum"), "a target")
    if options.format in ("latex", "modes"):
        raise ValueError(f"`--{options.format}` is only for a target; omit it.")
    read_options = ReadOptions(**_get_given_options(options, _SAMPLE_OPTIONS))
    samples = read_samples(map(Path, options.sources), read_options)
    for note in samples.notes:
        print_message(f"note: {note}")
    result = fit(samples.values, options.n_components, weights=samples.weights, rng=options.seed)
    return result, samples.values if options.report_rows else None


def _rescue_fit(result: TargetFit | SampleFit) -> str:
    """Save the fit, or else its much smaller mixture, in a recovery file. Return a message."""
    for content, subject in (result, "The fit"), (result.mixture, "Only the fit's mixture"):
        for path in list_recovery_paths("fit", ".npz"):
            with suppress(OSError):
                save(content, path)
                return f"{subject} is saved in {path}."
    return "The fit could not be saved in a recovery file either; its summary was printed."


def _get_given_options(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _reject_options(options: Namespace, names: tuple[str, ...], purpose: str) -> None:
    for name in _get_given_options(options, names):
        raise ValueError(f"`--{name.replace('_', '-')}` is only for {purpose}; omit it.")
