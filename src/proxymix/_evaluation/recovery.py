"""Keeping a run's results when it is terminated, or when its own file cannot be written."""

import os
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def list_recovery_paths(stem: str, suffix: str) -> list[Path]:
    """Return unused paths, to be tried in order, in directories that exist.

    The user's state directory comes first, because a cluster clears a job's temporary directory.
    """
    import platformdirs

    name = f"proxymix-{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}{suffix}"
    paths = []
    with suppress(OSError):
        paths.append(platformdirs.user_state_path("proxymix", ensure_exists=True) / name)
    with suppress(OSError):
        paths.append(Path(tempfile.gettempdir(), name))
    return paths


@contextmanager
def save_on_termination(save: Callable[[], str]) -> Iterator[None]:
    """Call `save` and print its message before SIGTERM or SIGHUP ends the process.

    The handler raises no exception, which the user's function might catch. A signal that the
    program handles or ignores itself is left alone.
    """

    def handle_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # `timeout` and batch systems send it repeatedly.
        try:
            if os.getpid() == owner_pid:  # A forked child inherits this handler.
                os.write(2, os.fsencode(f"\nproxymix: terminated. {save()}\n"))
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    owner_pid, is_main_thread = os.getpid(), threading.current_thread() is threading.main_thread()
    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    numbers = [n for n in numbers if is_main_thread and signal.getsignal(n) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
