"""Evidence within a trial: the log-odds increment, its moments, and observers that add it up.

At each time step the context and the stimulus each send a Gaussian sample, with mean ±1 and
standard deviation σ_c or σ_s (TR eq. 1). A sample matters only through ℓ_c = x_c/σ_c² and
ℓ_s = x_s/σ_s², which are half the log-likelihood ratios of the two channels.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import vectorize
from numpy.typing import ArrayLike
from scipy.special import logit

from ruletask._arguments import Seed, in_range, one_of, whole_number
from ruletask._compiled import CACHE, kernel

SIGMA_RANGE = (0.05, 10_000.0)
OBSERVERS = ("univalent", "recursive", "exact")

# Pairs of noise levels integrated at once, which bounds the memory used.
_BLOCK = 4096


class Decisions(NamedTuple):
    """Simulated trials. `log_odds` is the final total, positive if it favours the right answer."""

    steps: np.ndarray
    correct: np.ndarray
    log_odds: np.ndarray


def log_odds_increment(
    x_c: ArrayLike, x_s: ArrayLike, sigma_c: ArrayLike, sigma_s: ArrayLike
) -> np.ndarray:
    """The log odds for "left" in one pair of samples (TR eq. 20). The arguments broadcast.

    It is log cosh(ℓ_c + ℓ_s) − log cosh(ℓ_c − ℓ_s). Given the *sums* of a trial's samples, it is
    the exact observer's log odds.

    >>> print(f"{log_odds_increment(1.0, 0.5, 1.0, 1.0):.4f}")
    0.7353
    """
    a = in_range("x_c", x_c, -np.inf) / in_range("sigma_c", sigma_c, 0) ** 2
    b = in_range("x_s", x_s, -np.inf) / in_range("sigma_s", sigma_s, 0) ** 2
    return _log_odds(a, b)


def increment_moments(sigma_c: ArrayLike, sigma_s: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean g_m and variance g_v of one step's log-odds increment (TR eq. 22–24).

    The arguments broadcast. Each may lie between 0.05 and 10,000, and throughout that range both
    moments are accurate to 1e-8 of their value.

    >>> g_m, g_v = increment_moments(1.63, 7.4)
    >>> print(f"{g_m:.6f} {g_v:.6f}")
    0.010251 0.020586
    """
    sigma_c = in_range("sigma_c", sigma_c, *SIGMA_RANGE, ends="[]")
    sigma_s = in_range("sigma_s", sigma_s, *SIGMA_RANGE, ends="[]")
    try:
        sigma_c, sigma_s = np.broadcast_arrays(sigma_c, sigma_s)
    except ValueError:
        shapes = f"sigma_c {sigma_c.shape} and sigma_s {sigma_s.shape}"
        raise ValueError(f"The shapes of {shapes} must broadcast together.") from None
    moments = np.empty((2, sigma_c.size))
    for start in range(0, sigma_c.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        moments[:, block] = _raw_moments(sigma_c.flat[block], sigma_s.flat[block])
    mean, mean_square = moments.reshape(2, *sigma_c.shape)
    return mean, mean_square - mean**2


def simulate(
    observer: str,
    size: int,
    *,
    beta: ArrayLike,
    sigma_s: ArrayLike,
    sigma_c: ArrayLike | None = None,
    max_steps: int = 1_000_000,
    seed: Seed = None,
) -> Decisions:
    """Run an observer step by step until its belief in either response reaches `beta`.

    Parameters
    ----------
    observer
        "univalent", the sequential probability ratio test on the stimulus alone (TR eq. 5–8);
        "recursive", TR's bivalent observer (eq. 2–4); or "exact", the bivalent observer that
        keeps all four hypotheses about context and stimulus.
    size
        The number of trials.
    beta
        The threshold: a number, or an array with one value a trial.
    sigma_s
        The stimulus noise per step, given likewise.
    sigma_c
        The context noise per step, given likewise. The univalent observer ignores it.
    max_steps
        A trial that is still undecided after this many steps raises a ValueError.

    Examples
    --------
    >>> trials = simulate("exact", 4000, beta=0.92, sigma_c=1.63, sigma_s=7.4, seed=1)
    >>> print(f"{trials.correct.mean():.1f}, after about {round(trials.steps.mean(), -1):.0f}")
    0.9, after about 60
    """
    one_of("observer", observer, OBSERVERS)
    size, max_steps = whole_number("size", size, 0), whole_number("max_steps", max_steps, 1)
    if sigma_c is None and observer != "univalent":
        raise ValueError(f"sigma_c must be given for the {observer!r} observer.")
    parameters = {
        "beta": in_range("beta", beta, 0.5, 1),
        "sigma_c": in_range("sigma_c", 1.0 if sigma_c is None else sigma_c, 0),
        "sigma_s": in_range("sigma_s", sigma_s, 0),
    }
    for name, value in parameters.items():
        if value.shape not in ((), (size,)):
            raise ValueError(f"{name} must be one number or {size}; got shape {value.shape}.")
    beta, sigma_c, sigma_s = (np.full(size, value) for value in parameters.values())
    rng = np.random.default_rng(seed)
    univalent, exact = observer == "univalent", observer == "exact"
    steps, log_odds = _accumulate(univalent, exact, logit(beta), sigma_c, sigma_s, max_steps, rng)
    return Decisions(steps, log_odds > 0, log_odds)


@vectorize(cache=CACHE)
def _log_odds(a: float, b: float) -> float:
    """log cosh(a + b) − log cosh(a − b), in a form that neither cancels nor overflows."""
    weaker, stronger = min(abs(a), abs(b)), max(abs(a), abs(b))
    if weaker < 1:
        return 2 * math.atanh(math.tanh(a) * math.tanh(b))
    ratio = (1 + math.exp(-2 * (stronger + weaker))) / (1 + math.exp(-2 * (stronger - weaker)))
    return math.copysign(2 * weaker + math.log(ratio), a * b)


def _raw_moments(sigma_c: np.ndarray, sigma_s: np.ndarray) -> np.ndarray:
    """E[ΔI] and E[ΔI²], by a trapezoid rule whose nodes in (a, b) serve every noise level.

    Only the densities depend on σ, so each moment is density @ table @ density.
    """
    levels_c, row = np.unique(sigma_c, return_inverse=True)
    levels_s, column = np.unique(sigma_s, return_inverse=True)
    # a has mean 1/σ² and deviation 1/σ. Rounding its reach up lets calls share a table.
    least = min(levels_c[0], levels_s[0])
    nodes, tables = _tables(2 ** math.ceil(math.log2(max(1 / least**2 + 8 / least, 16))))
    left, right = _density(nodes, levels_c) @ tables, _density(nodes, levels_s)
    # On a map few levels make many pairs, and one matrix product is quicker than picking rows.
    if levels_c.size * levels_s.size <= 16 * row.size:
        return (left @ right.T)[:, row, column]
    return np.vecdot(left[:, row], right[column])


def _density(nodes: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """The density of a = x/σ² at the nodes, one row for each σ."""
    sigma = sigma[:, None]
    # The floor keeps underflow, which is slow, out of the far tails.
    exponent = np.maximum(-0.5 * (sigma * nodes - 1 / sigma) ** 2, -200)
    return np.exp(exponent) * (sigma / math.sqrt(2 * math.pi))


@lru_cache
def _tables(reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes from 0 to `reach`, and ΔI and ΔI² at each pair of them, times the cell's area."""
    # Even steps in t give nodes in geometric progression near 0, where a noisy channel's density
    # is narrow, and 0.34 apart far from it, which resolves the bend in ΔI along a = b.
    step, scale = 0.17, 0.5 / SIGMA_RANGE[1]
    t = np.arange(step / 2, reach / 2 - math.log(scale), step)
    nodes = 2 * np.arcsinh(scale * np.sinh(t))
    widths = 2 * step * scale * np.cosh(t) / np.cosh(nodes / 2)
    # ΔI is odd in a, and the density at −a is exp(−2a) times that at a: fold the negative half in.
    odd, even = widths * -np.expm1(-2 * nodes), widths * (1 + np.exp(-2 * nodes))
    increment = _log_odds(nodes[:, None], nodes)
    return nodes, np.stack([increment * np.outer(odd, odd), increment**2 * np.outer(even, even)])


@kernel
def _accumulate(
    univalent: bool,
    exact: bool,
    z: np.ndarray,
    sigma_c: np.ndarray,
    sigma_s: np.ndarray,
    max_steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Steps taken and final log odds. By symmetry, every trial may have both means at +1."""
    steps, log_odds = np.zeros(z.size, np.int64), np.zeros(z.size)
    for trial in range(z.size):
        total = sum_a = sum_b = 0.0
        while abs(total) < z[trial]:
            if steps[trial] == max_steps:
                raise ValueError("A trial outlasted max_steps; raise it, or lower the noise.")
            steps[trial] += 1
            b = (1 / sigma_s[trial] + rng.standard_normal()) / sigma_s[trial]
            if univalent:
                total += 2 * b
                continue
            a = (1 / sigma_c[trial] + rng.standard_normal()) / sigma_c[trial]
            sum_a, sum_b = sum_a + a, sum_b + b
            total = _log_odds(sum_a, sum_b) if exact else total + _log_odds(a, b)
        log_odds[trial] = total
    return steps, log_odds
