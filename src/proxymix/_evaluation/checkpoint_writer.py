"""Saving a run's evaluations: at intervals, and however the run ends."""

import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from time import monotonic

import numpy as np

from proxymix._evaluation.checkpoint_file import (
    Checkpoint,
    EvaluationBlocks,
    Fingerprint,
    select_completed,
)
from proxymix._evaluation.checkpoint_verification import verify_checkpoint
from proxymix._evaluation.evaluator import Backend
from proxymix._evaluation.recovery import list_recovery_paths, save_on_termination
from proxymix._target import Target
from proxymix._utils.exceptions import ProxymixWarning, warn
from proxymix._utils.types import Seed

# Seconds between saves, with `checkpoint` and without: about what SIGKILL or a crash can lose.
CHECKPOINT_INTERVAL, RECOVERY_INTERVAL = 4.0, 60.0


class CheckpointWriter:
    """Saves to the user's `path`; if there is none, or it cannot be written, to a recovery file."""

    def __init__(self, target: Target, path: Path | None, rng: Seed | None) -> None:
        self.path, self.generator = path, np.random.default_rng(rng)
        self.interval = CHECKPOINT_INTERVAL if path else RECOVERY_INTERVAL
        dim = target.argument_dim
        self.evaluations: EvaluationBlocks = {
            "value": [np.empty((0, dim + len(target.derived) + 1))],
            "gradient": [np.empty((0, 2 * dim))],
        }
        self._target, self._rng = target, rng
        self._seed = dict(self.generator.bit_generator.state)
        self._last_save_time, self._saved_path = monotonic(), path

    def resume(self, path: Path, backend: Backend) -> None:
        """Load the file if it exists, and its seed unless `rng` was given. Then test writing it."""
        if path.is_file() and path.stat().st_size:
            checkpoint = Checkpoint.read(path)
            verify_checkpoint(checkpoint, path, self._target, self._fingerprint, backend)
            self.evaluations = checkpoint.evaluations
            if self._rng is None:
                self.generator, self._seed = checkpoint.restore_generator(), checkpoint.seed
        try:
            self._write(path)
        except OSError as error:
            raise OSError(f"Cannot write the checkpoint {path}: {error}.") from error

    def save_if_due(self) -> None:
        if monotonic() > self._last_save_time + self.interval:
            self._save_or_warn()

    def save_after_success(self) -> None:
        """Complete the user's file, or delete the recovery file of a run that had none."""
        if self.path:
            self._save_or_warn()
        elif self._saved_path:
            for path in self._recovery_paths:
                with suppress(OSError):
                    path.unlink()

    def save_after_failure(self) -> str:
        """Save, and return a message on how to resume; it is empty if nothing was evaluated."""
        count = len(select_completed("value", self.evaluations["value"]))
        if not count:
            return ""
        errors = self._save()
        if self._saved_path is None:
            return f"The {count} evaluations could not be saved. {errors}".rstrip()
        subject = "1 evaluation is" if count == 1 else f"{count} evaluations are"
        is_stateful = isinstance(self._rng, np.random.Generator | np.random.BitGenerator)
        return (
            f"{errors}{subject} saved in {self._saved_path}. To resume, repeat the "
            f"call with checkpoint={str(self._saved_path)!r}{' and rng=None' * is_stateful}, or "
            f"the command with --checkpoint {shlex.quote(str(self._saved_path))}"
        )

    def _save_or_warn(self) -> None:
        """A failed write does not stop the run, whose evaluations are still in memory."""
        previous_path, errors = self._saved_path, self._save()
        if errors and self.path and self._saved_path != previous_path:
            location = f"are saved in {self._saved_path}" if self._saved_path else "are not saved"
            warn(f"{errors}The fit continues, and its evaluations {location}.", ProxymixWarning)

    def _save(self) -> str:
        """Write the first path that can be written, and return the errors of those before it."""
        errors, self._saved_path = "", None
        for path in self._iterate_paths():
            try:
                self._write(path)
            except OSError as error:
                errors += f"Cannot write {path}: {error.strerror or error}. "
            else:
                self._saved_path = path
                break
        self._last_save_time = monotonic()
        return errors

    def _write(self, path: Path) -> None:
        Checkpoint(self._fingerprint, self._seed, self.evaluations).write(path)

    def _iterate_paths(self) -> Iterator[Path]:
        if self.path:
            yield self.path
        yield from self._recovery_paths

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.from_target(self._target)

    @cached_property
    def _recovery_paths(self) -> list[Path]:
        return list_recovery_paths("checkpoint", ".npz")


@contextmanager
def open_checkpoint(
    target: Target, backend: Backend, checkpoint: str | os.PathLike[str] | None, rng: Seed | None
) -> Iterator[CheckpointWriter]:
    """Yield a writer that saves however the block ends. An exception gets a note on resuming."""
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"`checkpoint` must be the path of a file; got {checkpoint!r}.")
    writer = CheckpointWriter(
        target, None if checkpoint is None else Path(checkpoint).resolve(), rng
    )
    with ExitStack() as stack:
        if writer.path:
            stack.enter_context(_lock_checkpoint(writer.path))
            writer.resume(writer.path, backend)
        stack.enter_context(save_on_termination(writer.save_after_failure))
        try:
            yield writer
            writer.save_after_success()
        except BaseException as error:
            if message := writer.save_after_failure():
                error.add_note(message)
            raise


@contextmanager
def _lock_checkpoint(path: Path) -> Iterator[None]:
    """Hold a lock that the operating system releases if the process dies."""
    import filelock

    if not path.parent.is_dir():  # `filelock` would create it.
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {path.parent}.")
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        lock = filelock.FileLock(lock_path, blocking=False).acquire()
    except filelock.Timeout:
        raise BlockingIOError(
            f"The checkpoint {path} is in use by another running fit. Wait for that fit to end, "
            "or give another `checkpoint`."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # `filelock` rejects a lock on a file that has been unlinked.
                lock_path.unlink()
