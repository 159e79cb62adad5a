"""Numba compilation that also works where nothing can be written to disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float32]
Function = TypeVar("Function", bound=Callable[..., Any])


def jit(*, reorder: bool = False) -> Callable[[Function], Function]:
    """Compile on first use, and keep the result on disk if Numba finds a folder that it can write to.

    `reorder` lets the compiler regroup sums for SIMD. Without it, arithmetic runs exactly as written, and so gives
    the same bits on every machine.

    Numba notices edits to a kernel's own file only, so a kernel must not call one from another file.
    """

    def decorate(function: Function) -> Function:
        flags = {"reassoc", "contract", "nsz"} if reorder else False
        kernel: Any = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
        with suppress(RuntimeError, OSError, AttributeError):
            kernel.enable_caching()
            # For a zip import Numba picks a folder without trying it, and would fail on the first call instead.
            try:
                kernel._cache._impl.locator.ensure_cache_path()
            except OSError:
                kernel._cache.disable()
        return cast(Function, kernel)

    return decorate
