"""Running a command, and converting its exceptions to messages and an exit status."""

import gc
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor

from proxymix._cli.model_file import ModelFileError
from proxymix._cli.parser import build_parser
from proxymix._cli.printing import print_message
from proxymix._target import is_user_exception

_SIGINT_STATUS = 130  # the shell's convention: 128 + the signal number
_INTERNAL_PACKAGES = ("proxymix", "runpy")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return the exit status: 0, 1 on failure or 130 on Ctrl-C.

    Raises:
        SystemExit: With status 2, if the command line is invalid.
    """
    if argv is None:  # The process is the command's own, so its collector may be changed.
        gc.freeze()  # Otherwise each full collection, and the exit, scan all the imported objects.
    options = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_message(f"warning: {message}")
            options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt as error:
        _print_with_notes("interrupted", error)
        return _SIGINT_STATUS
    except (Exception, SystemExit) as error:
        _print_error(error)
        return 1
    return 0


def _print_error(error: BaseException) -> None:
    """Print a traceback for an exception in the user's code, and a message for bad input."""
    if isinstance(error, ModelFileError):
        _print_traceback(error.__cause__ or error)
        print_message(f"error: {error}")
    elif isinstance(error, SystemExit) or is_user_exception(error):
        _print_traceback(error)
    elif isinstance(error, BrokenPipeError):  # as after `| head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    elif isinstance(error, OSError) and error.filename:
        _print_with_notes(f"error: {error.filename}: {error.strerror}.", error)
    elif isinstance(error, MemoryError):
        _print_with_notes(f"error: Out of memory. {error}".strip(), error)
    elif isinstance(error, ValueError | TypeError | OSError | ImportError | BrokenExecutor):
        _print_with_notes(f"error: {error}", error)
    else:
        raise error


def _print_with_notes(message: str, error: BaseException) -> None:
    """The exception's notes say where evaluations or a fit were saved, and how to resume."""
    for line in message, *getattr(error, "__notes__", ()):
        print_message(line)


def _print_traceback(error: BaseException) -> None:
    """Print the traceback from the first frame of the user's code."""
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_globals.get("__name__", "").split(".")[0] not in _INTERNAL_PACKAGES:
            break
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry)
