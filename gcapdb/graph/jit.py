"""Compiling loops with numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `njit`. The machine code is kept for later runs if numba has a folder to write it to."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, and no home
            return njit(**options)(function)

    return decorate
