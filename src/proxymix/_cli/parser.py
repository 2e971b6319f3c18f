"""The command-line arguments."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from functools import partial

from proxymix._cli.fitting import run_fit, run_reweight
from proxymix._cli.queries import run_condition, run_sample, run_show, run_tutorial
from proxymix._utils.version import __version__

_FORMATS = {
    "json": "print the result as JSON",
    "latex": "print a target's parameters as a LaTeX table",
    "modes": "print a target's modes as CSV",
}


def build_parser() -> ArgumentParser:
    """Return a parser whose result has the command's function as `run`."""
    parser = ArgumentParser(prog="proxymix", description="Fit Gaussian mixtures, and query them.")
    parser.add_argument("--version", action="version", version=f"proxymix {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, define, run, purpose in (
        ("fit", _define_fit, run_fit, "fit a mixture to a target or to samples"),
        ("reweight", _define_reweight, run_reweight, "change a saved fit's prior, or add data"),
        ("show", _define_show, run_show, "describe a saved fit or mixture"),
        ("sample", _define_sample, run_sample, "draw from a saved mixture, as CSV"),
        ("condition", _define_condition, run_condition, "fix some coordinates of a saved mixture"),
        ("tutorial", _define_tutorial, run_tutorial, "write the interactive tutorial"),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
        command.set_defaults(run=run)
        define(command)
    return parser


def _define_fit(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="model.py:target; model.stan; tables (CSV, xlsx, Parquet, NPY); or a sampler's files",
    )
    add("-o", "--output", metavar="PATH", help="save the fit, as .json or .npz")
    add("--report", metavar="PATH", help="write an HTML report on the fit")
    add("-k", "--n-components", type=_parse_count, metavar="N", help="by default, it is selected")
    _add_seed(command)
    _add_formats(command, *_FORMATS)

    add = command.add_argument_group("for a target").add_argument
    add("--data", metavar="PATH", help="the JSON data of a Stan program")
    add("--tol", type=float, help="the standard error of log Z at which to stop (0.01)")
    add("--min-ess", type=float, metavar="N", help="the minimum effective sample size (2000)")
    add("--max-evals", type=_parse_count, metavar="N", help="the maximum number of evaluations")
    add("--search", type=float, metavar="FRACTION", help="the smallest basin to search for (0.01)")
    add("--objective", choices=["forward", "reverse"], help="the KL to minimise (forward)")
    add("--workers", type=_parse_count, metavar="N", help="evaluate on N processes")
    add("--checkpoint", metavar="PATH", help="save the evaluations here, and resume from them")
    add("--proposal", metavar="FILE", help="a saved fit or mixture to start from")
    add("--maximum", choices=["likelihood", "posterior"], help="also find this maximum")

    add = command.add_argument_group("for samples").add_argument
    add_flag = partial(add, action="store_true", default=None)
    add("--columns", nargs="+", metavar="NAME", help="the columns to fit, as in a,b,c")
    add("--weights", metavar="NAME", help="the column of weights")
    add("--burn-in", type=_parse_fraction, metavar="FRACTION", help="drop each chain's start")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if ambiguous")
    add("--sheet", metavar="NAME", help="the sheet of an xlsx file, if several have numbers")
    add_flag("--all-rows", help="also fit rows that look like totals or means")
    add_flag("--report-rows", help="plot the rows in the report, whose readers can recover them")


def _define_reweight(command: ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help="the saved fit of a target")
    add(
        "changes", metavar="CHANGES", help="a .py file with `prior`, `extra_log_likelihood` or both"
    )
    add("-o", "--output", metavar="PATH", help="save the new fit, as .json or .npz")
    _add_seed(command)
    _add_formats(command, *_FORMATS)


def _define_show(command: ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a saved fit or mixture")
    _add_formats(command, *_FORMATS)


def _define_sample(command: ArgumentParser) -> None:
    _add_query(command)
    add = command.add_argument
    add("--json", action="store_true", help=_FORMATS["json"])
    add("-n", type=_parse_count, default=1000, help="the number of draws (1000)")
    add("-o", "--output", metavar="PATH", help="write them here: .csv, .tsv, .json or .npy")
    add("--draws", action="store_true", help="resample a target's weighted draws instead")
    _add_seed(command)


def _define_condition(command: ArgumentParser) -> None:
    _add_query(command)
    _add_formats(command, "json")
    add = command.add_argument
    add("given", nargs="+", metavar="NAME=VALUE", help="a coordinate and its value")
    add("-o", "--output", metavar="PATH", help="save the conditional mixture")


def _define_tutorial(command: ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", default="tutorial.html", metavar="PATH", help="the page (tutorial.html)"
    )


def _add_seed(command: ArgumentParser) -> None:
    parse_seed = partial(_parse_count, minimum=0)
    command.add_argument("--seed", type=parse_seed, metavar="N", help="the random seed")


def _add_query(command: ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help="a saved fit or mixture")
    add(
        "--plain", action="store_true", help="use a fit's Gaussian mixture, not its transformed one"
    )


def _add_formats(command: ArgumentParser, *formats: str) -> None:
    command.add_argument("--level", type=_parse_level, help="the probability of each interval")
    add = command.add_mutually_exclusive_group().add_argument
    for name in formats:
        add(f"--{name}", action="store_const", dest="format", const=name, help=_FORMATS[name])


def _parse_count(text: str, minimum: int = 1) -> int:
    """Parse an integer, which may be written like 1e6."""
    found = re.fullmatch(r"(\d+)(?:[eE](\d\d?))?", text)
    if not found or (number := int(found[1]) * int(10 ** int(found[2] or 0))) < minimum:
        raise ArgumentTypeError(f"expected an integer, {minimum} or more; got {text!r}")
    return number


def _parse_fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"expected a fraction in [0, 1), such as 0.3; got {text!r}")


def _parse_level(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"expected a probability in (0, 1), such as 0.68; got {text!r}")
