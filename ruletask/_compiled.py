"""How the package's inner loops are compiled, and the arithmetic that they share.

numba's cache notices a change only in a function's own file. So compiled functions call nothing
elsewhere but what is here, and after editing this file you must delete the `__pycache__` folders.
"""

import math
from typing import Any

import numpy as np
from numba import njit


def _can_cache() -> bool:
    """numba refuses to cache if neither the package's folder nor the user's is writable."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHE = _can_cache()
_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp"}}

kernel = njit(cache=CACHE, nogil=True, **_ARITHMETIC)
inline = njit(forceinline=True, **_ARITHMETIC)

_TAYLOR = np.array([1 / math.factorial(k) for k in range(16)])


def filled(value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A plain, writable array of that shape, the one type that kernels are compiled for."""
    if value.shape == shape and value.flags.carray and value.dtype == float:
        return value
    result = np.empty(shape)
    result[...] = value
    return result


@inline
def polynomial(c: np.ndarray, x: float) -> float:
    """c₀ + c₁x + c₂x² + …, four powers at a time, which the processor can overlap."""
    total = 0.0
    for k in range(len(c) - 4, -1, -4):
        total = total * x**4 + (c[k] + c[k + 1] * x + (c[k + 2] + c[k + 3] * x) * x**2)
    return total


@inline
def exp(x: float) -> float:
    """eˣ as the 1024th power of its Taylor series at x / 1024, good to 11 digits for |x| < 700.

    Being plain arithmetic, it lets a loop take several trials at once, which `math.exp` does not.
    """
    return 0.0 if x < -700 else polynomial(_TAYLOR, x / 1024) ** 1024
