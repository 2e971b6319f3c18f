"""The fitter runs BLAS on one thread, and the user's function on the caller's threads."""

import numpy as np
from threadpoolctl import threadpool_limits

import proxymix as pxm
from proxymix._evaluation.options import ExecutionOptions
from proxymix._utils.threads import get_blas_controller


def get_thread_counts():
    return {library.num_threads for library in get_blas_controller().lib_controllers}


def test_function_gets_the_threads_of_the_caller():
    recorded = []
    target = pxm.Target(lambda x: recorded.append(get_thread_counts()) or 0.0, 1)
    with threadpool_limits(2, user_api="blas"):
        with ExecutionOptions(None, None, False).open(target, 10, 0) as (evaluator, _):
            evaluator(np.zeros((1, 1)))
            recorded.append(get_thread_counts())
        recorded.append(get_thread_counts())
    assert recorded == [{2}, {1}, {2}]
