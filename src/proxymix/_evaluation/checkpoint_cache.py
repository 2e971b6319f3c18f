"""Recording a run's evaluations, and replaying those of an earlier run.

A fit is a function of its seed and of the values that it gets. A restarted run therefore requests
the same points, gets the recorded values, and reaches the same state bit for bit. Values are
looked up by point, so a run that takes another path finds fewer of them, and never a wrong one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from time import monotonic

import numpy as np

from proxymix._evaluation.checkpoint_writer import CheckpointWriter
from proxymix._evaluation.derived import to_keys
from proxymix._evaluation.evaluator import Backend, Kind
from proxymix._target import Target
from proxymix._utils.types import Floats, Ints

# A batch is evaluated in slices, and can be saved between them. Sizes are in points per worker.
MAX_SLICE_SIZE = 1024  # large enough to amortise the cost of a vectorised call
MAX_SLICE_GROWTH = 16  # limits the effect of a rate measured on unusually cheap points
SLICE_ALIGNMENT = 8  # BLAS tends to round a row alike in any batch that starts at a multiple of 8.
MIN_DEFAULT_SLICE_SIZE = 16  # Workers idle at the end of each slice, for about half an evaluation.


class CheckpointCache:
    """A backend that replays recorded results, and computes and records the others."""

    def __init__(self, backend: Backend, writer: CheckpointWriter, target: Target) -> None:
        self._backend, self._writer, vectorized = backend, writer, target.vectorized
        self._batch_size = target.batch_size or 1
        # Without `checkpoint`, a vectorised function's batches never depend on the clock.
        if writer.path is None:
            self._min_size = MAX_SLICE_SIZE if vectorized else MIN_DEFAULT_SLICE_SIZE
        else:
            self._min_size = SLICE_ALIGNMENT if vectorized else 1
        self._slice_sizes = dict.fromkeys(writer.evaluations, self._min_size)
        self._unused: dict[Kind, dict[bytes, list[Floats]]] = {}
        for kind, blocks in writer.evaluations.items():
            self._unused[kind] = defaultdict(list)
            for rows in blocks:
                points, results = np.hsplit(rows[::-1], [target.argument_dim])
                for key, result in zip(to_keys(points), results, strict=True):
                    self._unused[kind][key].append(result)

    def evaluate(self, kind: Kind, points: Floats, out: Floats) -> None:
        missing, dim = self._replay(kind, points, out), points.shape[1]
        block = np.full((len(missing), dim + out.shape[1]), np.nan)
        block[:, :dim] = points[missing]
        self._writer.evaluations[kind].append(block)
        for rows in self._iterate_slices(kind, len(block)):
            self._backend.evaluate(kind, block[rows, :dim], block[rows, dim:])
            self._writer.save_if_due()
        out[missing] = block[:, dim:]

    def count_workers(self) -> int:
        return self._backend.count_workers()

    def _replay(self, kind: Kind, points: Floats, out: Floats) -> Ints:
        """Fill in the recorded rows of `out`, and return the indices of the others.

        Each record is used once, so a point that is requested twice still reveals noise.
        """
        is_missing = np.ones(len(points), dtype=bool)
        if unused := self._unused[kind]:
            for index, key in enumerate(to_keys(points)):
                if recorded := unused.get(key):
                    out[index], is_missing[index] = recorded.pop(), False
        return np.flatnonzero(is_missing)

    def _iterate_slices(self, kind: Kind, row_count: int) -> Iterator[slice]:
        """Yield slices that take one save interval each, at the rate of the slice before."""
        worker_count, start = self.count_workers(), 0
        while start < row_count:
            size, start_time = self._slice_sizes[kind], monotonic()
            padding = -size % self._batch_size
            stop = min(start + worker_count * (size + padding), row_count)
            yield slice(start, stop)
            completed, start = math.ceil((stop - start) / worker_count), stop
            affordable = completed * self._writer.interval / max(monotonic() - start_time, 1e-6)
            size = int(min(affordable, max(MAX_SLICE_GROWTH * completed, size), MAX_SLICE_SIZE))
            self._slice_sizes[kind] = max(size - size % SLICE_ALIGNMENT or size, self._min_size)
