"""Compiling with Numba, also where nothing can be written."""

from collections.abc import Callable
from typing import Any

import numba


def cached_njit(*signature: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached on disk if the package's folder or the user's cache can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(*signature, cache=True, **options)(function)
        except RuntimeError:  # "cannot cache function: no locator available"
            return numba.njit(*signature, **options)(function)

    return decorate
