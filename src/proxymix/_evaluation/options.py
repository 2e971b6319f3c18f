"""Where a fit's evaluations run, where they are saved, and whether progress is shown."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, open_budgeted_evaluator
from proxymix._evaluation.checkpoint_cache import CheckpointCache
from proxymix._evaluation.checkpoint_writer import open_checkpoint
from proxymix._evaluation.evaluator import Backend, Evaluator, LocalBackend
from proxymix._target import Target
from proxymix._utils.types import Seed


@dataclass(frozen=True, eq=False)
class ExecutionOptions:
    """The arguments of `fit` that have no effect on its result."""

    pool: Any
    checkpoint: str | os.PathLike[str] | None
    progress: bool | None

    @contextmanager
    def open(
        self, target: Target, budget: int, rng: Seed | None
    ) -> Iterator[tuple[BudgetedEvaluator, np.random.Generator]]:
        """Yield an evaluator limited to `budget` evaluations, and the run's generator.

        If `rng` is None and the checkpoint exists, the generator is that of the recorded run. If
        the block ends with an exception or SIGTERM, its evaluations are saved, to a recovery file
        if there is no checkpoint, and a message says how to resume.
        """
        backend: Backend = LocalBackend(target)
        with ExitStack() as stack:
            if self.pool is not None:
                from proxymix._evaluation.pools import open_pool

                backend = stack.enter_context(open_pool(target, self.pool))
            writer = stack.enter_context(open_checkpoint(target, backend, self.checkpoint, rng))
            evaluator = Evaluator(target, CheckpointCache(backend, writer, target))
            budgeted = open_budgeted_evaluator(evaluator, budget, self.progress)
            yield stack.enter_context(budgeted), writer.generator
