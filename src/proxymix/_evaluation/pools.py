"""Evaluating a target on worker processes, threads or a cluster."""

import math
import os
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing import Pipe, current_process
from numbers import Integral
from typing import Any

import cloudpickle
import numpy as np

from proxymix._evaluation import worker_payload
from proxymix._evaluation.evaluator import Backend, Kind, LocalBackend
from proxymix._evaluation.model_inspection import inspect_model
from proxymix._evaluation.worker_payload import (
    ModuleVariable,
    ReferenceValue,
    Task,
    TaskResult,
    WorkerPayload,
)
from proxymix._target import Target, layout, user_function
from proxymix._utils.threads import get_blas_controller
from proxymix._utils.types import Floats

MAX_PROCESSES = 1024  # above the core count of any one machine
ASSUMED_WORKER_COUNT = 64  # for a pool that does not report its size, or has no workers yet
TASKS_PER_WORKER = 4  # More than one balances the load when the cost varies between points.
# The largest module variable that is sent, in bytes: once per worker, or with every task.
MAX_VARIABLE_BYTES, MAX_VARIABLE_BYTES_PER_TASK = 2**28, 2**20

_SIZE_ATTRIBUTES = ("num_workers", "size", "_max_workers", "_processes")
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)

cloudpickle.register_pickle_by_value(layout)
cloudpickle.register_pickle_by_value(user_function)
cloudpickle.register_pickle_by_value(worker_payload)


@dataclass(frozen=True, eq=False)
class Workers:
    """`run_tasks` returns the results in order; `count` returns the pool's size, or 0."""

    run_tasks: Callable[[list[Task]], Iterable[TaskResult]]
    count: Callable[[], int]


class PoolBackend:
    """Distributes the points among workers.

    Points are evaluated in this process until one has a finite value. That value accompanies every
    task, and a worker process must reproduce it before it evaluates anything else.
    """

    def __init__(self, workers: Workers, local: LocalBackend, target: Target) -> None:
        self._workers, self._local = workers, local
        self._tasks_per_worker = 1 if target.vectorized else TASKS_PER_WORKER
        self._batch_size = target.batch_size or 1
        self._reference: ReferenceValue | None = None

    def evaluate(self, kind: Kind, points: Floats, out: Floats) -> None:
        size = self._batch_size
        while self._reference is None and len(points):
            self._local.evaluate(kind, points[:size], out[:size])
            best = out[:size, -1].argmax()
            if kind == "value" and out[best, -1] > -np.inf:
                self._reference = ReferenceValue(tuple(points[best].tolist()), float(out[best, -1]))
            points, out = points[size:], out[size:]
        if self._reference is None or not len(points):
            return
        batch_count = math.ceil(len(points) / size)
        task_count = min(self.count_workers() * self._tasks_per_worker, batch_count)
        starts = size * (np.arange(1, task_count) * batch_count // task_count)
        outputs = np.split(out, starts)
        tasks: list[Task] = [
            (kind, chunk, output, self._reference)
            for chunk, output in zip(np.split(points, starts), outputs, strict=True)
        ]
        for output, (results, error) in zip(outputs, self._workers.run_tasks(tasks), strict=True):
            output[:] = results
            if error is not None:
                raise error.to_exception()

    def count_workers(self) -> int:
        return self._workers.count() or ASSUMED_WORKER_COUNT


@contextmanager
def open_pool(target: Target, pool: Any) -> Iterator[Backend]:
    """Yield a backend for the `pool` argument of `fit`. A pool that the user owns is left open."""
    local = LocalBackend(target)
    with _open_workers(target, local, pool) as workers:
        yield PoolBackend(workers, local, target)


def _open_workers(
    target: Target, local: LocalBackend, pool: Any
) -> AbstractContextManager[Workers]:
    if isinstance(pool, Integral) and not isinstance(pool, bool):
        if not 1 <= int(pool) <= MAX_PROCESSES:
            raise ValueError(f"`pool` must be 1 to {MAX_PROCESSES} processes; got {pool}.")
        return _start_processes(int(pool), _pickle_model(target, local, MAX_VARIABLE_BYTES))
    if "distributed" in sys.modules and isinstance(pool, sys.modules["distributed"].Client):
        return _open_dask_workers(pool, _pickle_model(target, local, MAX_VARIABLE_BYTES))
    if isinstance(pool, type) or not callable(getattr(pool, "map", None)):
        raise TypeError(
            f"`pool` is {pool!r}; give a number of processes, a Dask client, or an open pool with "
            "a `map` method, such as concurrent.futures.ProcessPoolExecutor(4)."
        )

    def run_in_thread(task: Task) -> TaskResult:
        kind, points, results, _ = task
        local.functions[kind].evaluate(points, results)
        return results, None

    run_task: Callable[[Task], TaskResult] = run_in_thread
    if not _shares_memory(pool):
        run_task = _PickledModel(_pickle_model(target, local, MAX_VARIABLE_BYTES_PER_TASK))
    sizes = (getattr(pool, attribute, None) for attribute in _SIZE_ATTRIBUTES)
    size = next((size for size in sizes if isinstance(size, int)), 0)
    return nullcontext(Workers(lambda tasks: pool.map(run_task, tasks), lambda: size))


def _shares_memory(pool: Any) -> bool:
    """Return whether `pool.map` calls its function without copying it, as threads do."""
    token = object()
    return all(result is token for result in list(pool.map({0: token}.get, [0, 0])))


def _pickle_model(target: Target, local: LocalBackend, max_variable_bytes: int) -> bytes:
    """Pickle the functions, and the module variables that a fresh import would reset."""
    variables = []
    for (owner, name), value in inspect_model(target).variables.items():
        with suppress(Exception):  # The reference value shows whether the variable mattered.
            is_small = not isinstance(value, np.ndarray) or value.nbytes <= max_variable_bytes
            if is_small and not owner.startswith("__"):  # `__main__` is pickled by value.
                variables.append(ModuleVariable(owner, name, cloudpickle.dumps(value)))
    variables = [variable for variable in variables if len(variable.pickled) <= max_variable_bytes]
    try:
        return bytes(cloudpickle.dumps((local.functions, variables)))
    except Exception as error:
        raise TypeError(
            f"The target's function cannot be pickled for `pool`: {error}. Open files, locks "
            "and compiled models inside the function, define it in a module that the workers "
            "can import, or use concurrent.futures.ThreadPoolExecutor."
        ) from error


@dataclass(frozen=True, eq=False)
class _PickledModel:
    """A function for `pool.map` that plain pickle can send, even if the target has closures."""

    pickled: bytes

    def __call__(self, task: Task) -> TaskResult:
        return _get_payload(self.pickled)(task)


@lru_cache(maxsize=1)
def _get_payload(pickled: bytes) -> WorkerPayload:
    """Return the same payload for each task, so that a worker unpickles and compiles only once."""
    return WorkerPayload(pickled)


@contextmanager
def _start_processes(count: int, pickled: bytes) -> Iterator[Workers]:
    """Start processes that receive the model once, and divide the cores among their threads.

    The functions that run on them are nested, so that they are pickled by value.
    """
    import loky

    def initialize(payload: WorkerPayload, parent_connection: Any) -> None:
        def exit_with_parent() -> None:
            with suppress(EOFError, OSError):
                parent_connection.recv()  # returns when the parent's end closes, even on SIGKILL
            os._exit(1)

        threading.Thread(target=exit_with_parent, daemon=True).start()
        signal.signal(signal.SIGINT, lambda *_: None)  # The parent handles Ctrl-C.
        vars(current_process())["payload"] = payload

    def run_task(task: Task) -> Any:
        return vars(current_process())["payload"](task)

    def run_tasks(tasks: list[Task]) -> Iterator[TaskResult]:
        """Not `map`, which cancels tasks after a failure: loky then fails to kill its workers."""
        futures = [executor.submit(run_task, task) for task in tasks]
        return (future.result() for future in futures)

    thread_limits = [library.num_threads for library in get_blas_controller().lib_controllers]
    thread_count = min([max(loky.cpu_count() // count, 1), *thread_limits])
    worker_end, parent_end = Pipe(duplex=False)
    with worker_end, parent_end:
        executor = loky.ProcessPoolExecutor(
            count,
            initializer=initialize,
            initargs=(WorkerPayload(pickled), worker_end),
            env=dict.fromkeys(_THREAD_VARIABLES, str(thread_count)),
        )
        try:
            yield Workers(run_tasks, lambda: count)
        except BaseException:
            executor.shutdown(kill_workers=True)
            raise
        executor.shutdown()


@contextmanager
def _open_dask_workers(client: Any, pickled: bytes) -> Iterator[Workers]:
    """Send the model as a plug-in, which reaches each worker once, also one that joins later."""
    from distributed import WorkerPlugin, get_worker

    class PayloadPlugin(WorkerPlugin):
        def __init__(self, payload: WorkerPayload) -> None:
            self.payload = payload

    name, executor = f"proxymix-{uuid.uuid4().hex}", client.get_executor(pure=False)

    def run_task(task: Task) -> Any:
        plugin: Any = get_worker().plugins[name]
        return plugin.payload(task)

    client.register_plugin(PayloadPlugin(WorkerPayload(pickled)), name=name)
    try:
        yield Workers(
            lambda tasks: executor.map(run_task, tasks), lambda: sum(client.nthreads().values())
        )
    finally:
        client.unregister_worker_plugin(name)
