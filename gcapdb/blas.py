"""Keeping BLAS on one thread.

Its threads wait for each other by spinning. On many small problems, or on a busy machine, that
makes them many times slower than one.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0  # the limit is the whole process's, so the last one to leave lifts it


@contextmanager
def one_thread() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()
