"""Parallel array work on as many threads as the caller's BLAS limit allows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def use_thread_pool() -> Iterator[None]:
    """Give BLAS's threads to `threaded_map`; BLAS itself is slower with them on narrow blocks.

    `OMP_NUM_THREADS` and `threadpool_limits` set the thread count.
    """
    blas = get_blas_controller()
    n_threads = min((library.num_threads for library in blas.lib_controllers), default=1)
    if n_threads == 1:
        yield
        return
    with blas.limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
        token = _POOL.set(pool)
        try:
            yield
        finally:
            _POOL.reset(token)


def threaded_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Map `function` over `items` in order; serially outside `use_thread_pool`."""
    pool = _POOL.get()
    return pool.map(function, items) if pool else map(function, items)


@cache
def get_blas_controller() -> Any:
    """Return the threadpoolctl controller of the loaded BLAS libraries."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
