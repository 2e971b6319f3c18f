"""Evaluation of a target within a budget, with a progress bar."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from proxymix._evaluation.evaluator import Evaluator
from proxymix._target import Target
from proxymix._utils.threads import get_blas_controller
from proxymix._utils.types import Floats

PROGRESS_BLOCK_SIZE = 2**14  # points between updates of the progress bar


class OutOfEvaluationsError(Exception):
    """A batch would have exceeded the budget, and was not evaluated."""


def run_within_budget[T](steps: Iterable[T], initial: T) -> tuple[T, bool]:
    """Return the last value that `steps` yields, and whether it ended before the budget did.

    This is the only handler of `OutOfEvaluationsError`. A stage of the fitter is a generator that
    yields each usable result, and need not check the budget.
    """
    last = initial
    try:
        for last in steps:  # noqa: B007
            pass
    except OutOfEvaluationsError:
        return last, False
    return last, True


@dataclass(frozen=True, eq=False)
class BudgetedEvaluator:
    """Evaluates log f at points (n, dim), as long as the evaluator's count stays within `limit`."""

    evaluator: Evaluator
    limit: int
    progress_bar: Any
    restore_threads: Callable[[], AbstractContextManager[Any]]

    @property
    def target(self) -> Target:
        return self.evaluator.target

    @property
    def n_used(self) -> int:
        return self.evaluator.n_evals

    @property
    def n_remaining(self) -> int:
        return self.limit - self.n_used

    def __call__(self, x: Floats) -> Floats:
        if len(x) > self.n_remaining:
            raise OutOfEvaluationsError
        values = np.empty(len(x))
        with self.restore_threads():
            for start in range(0, len(x), PROGRESS_BLOCK_SIZE):
                rows = slice(start, start + PROGRESS_BLOCK_SIZE)
                values[rows] = self.evaluator(x[rows])
                self.progress_bar.update(self.n_used - self.progress_bar.n)
        return values

    def gradient(self, x: Floats) -> Floats:
        with self.restore_threads():
            return self.evaluator.gradient(x)

    def with_budget_fraction(self, fraction: float) -> BudgetedEvaluator:
        """Return an evaluator that allows only `fraction` of the remaining evaluations."""
        return replace(self, limit=self.n_used + int(fraction * self.n_remaining))

    def with_total_budget(self, limit: int) -> BudgetedEvaluator:
        """Return an evaluator with another `limit`, which the progress bar shows as its total."""
        self.progress_bar.total = limit
        return replace(self, limit=limit)

    def show_progress(self, stage: str, status: str = "") -> None:
        self.progress_bar.set_postfix_str(status, refresh=False)
        self.progress_bar.set_description_str(stage)


@contextmanager
def fitter_context() -> Iterator[None]:
    """Limit BLAS to one thread, and ignore floating-point errors, for the fitter's arithmetic.

    Its matrices are small, so more threads only cost CPU and change the rounding. Points far in
    the tails overflow routinely, and get zero density.
    """
    with get_blas_controller().limit(limits=1), np.errstate(all="ignore"):
        yield


@contextmanager
def open_budgeted_evaluator(
    evaluator: Evaluator, budget: int, progress: bool | None
) -> Iterator[BudgetedEvaluator]:
    """Enter `fitter_context`, and yield an evaluator that gives the user's function its threads."""
    from tqdm import tqdm

    libraries = get_blas_controller().lib_controllers
    thread_counts = [(each, each.num_threads) for each in libraries if each.num_threads != 1]
    is_shown = True if progress is None and "ipykernel" in sys.modules else progress
    layout = "{desc}: {n:,} of at most {total:,} evaluations [{elapsed}{postfix}]"
    disable = None if is_shown is None else not is_shown  # with None, only on a terminal
    with (
        tqdm(desc="starting", total=budget, bar_format=layout, leave=False, disable=disable) as bar,
        fitter_context(),
    ):
        yield BudgetedEvaluator(evaluator, budget, bar, partial(_use_threads, thread_counts))


@contextmanager
def _use_threads(thread_counts: list[tuple[Any, int]]) -> Iterator[None]:
    """Raise each BLAS library from one thread. The controller's `limit` is slow for every batch."""
    try:
        for library, count in thread_counts:
            library.set_num_threads(count)
        yield
    finally:
        for library, _ in thread_counts:
            library.set_num_threads(1)
