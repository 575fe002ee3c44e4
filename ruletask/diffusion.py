"""The continuum limit: dI = m dt + √(2m) dW, from 0 until the log odds I reach ±z.

`drift` is m, per second. With symmetric bounds the decision time does not depend on which bound
is hit, so every density here is for either bound. With noise 1, the same process has the drift
rate v = √(m/2) and the boundary separation a = z/v.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ruletask import _first_passage
from ruletask._arguments import Seed, in_range

# With a delay or for survival, the series cancel beyond this bound, where β rounds to 1 anyway.
HIGHEST_BOUND = 40.0


def correct_rate(z: ArrayLike) -> np.ndarray:
    """The chance of ending at the correct bound, which is β (TR eq. 18).

    >>> print(f"{correct_rate(2.0):.3f}")
    0.881
    """
    return expit(in_range("z", z, 0))


def mean_decision_time(z: ArrayLike, drift: ArrayLike) -> np.ndarray:
    """The mean decision time in seconds, (z/m)(2β − 1) (TR eq. 18).

    >>> print(f"{mean_decision_time(2.0, 4.0):.3f}")
    0.381
    """
    z = in_range("z", z, 0)
    return z / in_range("drift", drift, 0) * np.tanh(z / 2)


def log_density(
    t: ArrayLike, z: ArrayLike, drift: ArrayLike, *, spread: ArrayLike = 0.0
) -> np.ndarray:
    """Log density of the decision time `t`, in seconds. The arguments broadcast.

    With `spread`, it is the density of the decision time plus a delay that is uniform on
    [0, `spread`]. It is −inf at t ≤ 0, and NaN where t is. With a spread, z must be under 40.

    >>> print(f"{log_density(0.3, 2.0, 2.0):.6f}")
    0.197277
    """
    return _evaluate(_first_passage.log_density, t, z, drift, spread)


def log_survival(
    t: ArrayLike, z: ArrayLike, drift: ArrayLike, *, spread: ArrayLike = 0.0
) -> np.ndarray:
    """Log probability that the decision takes longer than `t`; arguments as in `log_density`.

    >>> print(f"{np.exp(log_survival(1.0, 2.0, 2.0)):.3f}")
    0.247
    """
    return _evaluate(_first_passage.log_survival, t, z, drift, spread)


def sample(
    z: ArrayLike,
    drift: ArrayLike,
    size: int | tuple[int, ...] | None = None,
    *,
    seed: Seed = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw decision times and whether each decision is correct: exactly, with no time step.

    `z` and `drift` may differ from trial to trial; `size` defaults to their shape.

    >>> time, correct = sample(2.0, 4.0, 100_000, seed=1)
    >>> print(f"{time.mean():.2f} s, {correct.mean():.0%} correct")
    0.38 s, 88% correct
    """
    z, v = in_range("z", z, 0), np.sqrt(in_range("drift", drift, 0) / 2)
    try:
        shape = np.broadcast_shapes(z.shape, v.shape) if size is None else size
        rates, separations = np.broadcast_to(v, shape), np.broadcast_to(z / v, shape)
    except (TypeError, ValueError):
        raise ValueError(
            f"size must be a count or shape that z {z.shape} and drift {v.shape} "
            f"broadcast to; got {size!r}."
        ) from None
    rng = np.random.default_rng(seed)
    time = _first_passage.sample(rates, separations, rng)
    return time[()], rng.random(time.shape) < expit(z)


def _evaluate(
    function: Callable, t: ArrayLike, z: ArrayLike, drift: ArrayLike, spread: ArrayLike
) -> np.ndarray:
    try:
        t = np.asarray(t, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"t must be a time in seconds, or an array of them; got {t!r}.") from None
    spread = in_range("spread", spread, 0, ends="[)")
    limited = function is _first_passage.log_survival or np.count_nonzero(spread)
    z = in_range("z", z, 0, HIGHEST_BOUND if limited else np.inf)
    v = np.sqrt(in_range("drift", drift, 0) / 2)
    return function(t, v, z / v, spread)[()]
