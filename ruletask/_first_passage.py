"""First-passage times of a diffusion with noise 1 and drift v, from midway between bounds a apart.

The density at the upper or lower bound is the driftless one times exp(±va/2 − v²t/2). That has two
series, one for early times and one for late, and both read 1 − 3q + 5q³ − 7q⁶ + …

`spread` adds a delay that is uniform from 0 to `spread`. The public functions take arrays that
broadcast, and check nothing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy.special import erfcx

from ruletask._compiled import exp, filled, inline, kernel, polynomial

# Until t = 0.04 a², one early term is within 1e-10 of the sum. From then on, six late terms are.
_EARLY = 0.04
_ODD = (1.0, 3.0, 5.0, 7.0, 9.0, 11.0)
_ODD_BY_POWER = tuple(odd * k * (k + 1) / 2 for k, odd in enumerate(_ODD))
_FINE_RULE = np.array(legendre.leggauss(48)).T
_NODES, _NODE_WEIGHTS = legendre.leggauss(8)


def log_density(t: np.ndarray, v: np.ndarray, a: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The log density of a decision at either bound."""
    return _density(1, t, v, a, spread)[0]


def log_density_with_slopes(t: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
    """Given (v, a, spread): that log density, and its derivatives by v, a, a delay and spread."""
    return _density(5, t, *parameters)


def log_density_with_sv(t: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
    """Given (v, a, spread, sv): that log density, and the lower bound's share of the density."""
    return _apply(_fill_with_sv, 2, t, *parameters)


def log_survival(t: np.ndarray, v: np.ndarray, a: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The log probability that there is no decision by t."""
    return _apply(_fill_survival, 1, t, v, a, spread)[0]


def sample(v: np.ndarray, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Exact decision times, for drifts and separations of one shape."""
    return _draw(filled(v, v.shape).ravel(), filled(a, v.shape).ravel(), rng).reshape(v.shape)


def _density(results: int, *arrays: np.ndarray) -> np.ndarray:
    if np.count_nonzero(arrays[-1]):
        return _apply(_fill_density, results, *arrays)
    shape = np.broadcast(*arrays).shape
    out = np.empty((results, math.prod(shape)))
    _fill_without_spread(*(filled(x, shape).ravel() for x in arrays[:-1]), out)
    return out.reshape(results, *shape)


def _apply(fill: Callable, results: int, *arrays: np.ndarray) -> np.ndarray:
    """Hand a kernel plain tables, so that it is compiled once; it broadcasts them itself."""
    shape = np.broadcast(*arrays).shape
    table = math.prod(shape[:-1]), math.prod(shape[-1:])
    if len(shape) > 2:
        arrays = tuple(np.broadcast_to(x, shape).reshape(table) for x in arrays)
    out = np.zeros((results, *table))
    plain = [np.array(x, copy=not x.flags.writeable or None, order="C", ndmin=2) for x in arrays]
    fill(*plain, out)
    return out.reshape(results, *shape)


class _Series(NamedTuple):
    """The late density is exp(log_factor − rate t) × the series in q = exp(−gap t)."""

    v: float
    a: float
    beta: float  # the chance of the bound that the drift points to
    log_factor: float
    rate: float
    gap: float
    tail: tuple[float, ...]  # the coefficients of the survival function's series
    tail_area: tuple[float, ...]  # and of its integral


@inline
def _integrated(c: tuple[float, ...], rate: float, gap: float) -> tuple[float, ...]:
    """Each late term is an exponential, so its integral is itself over its own rate."""
    slow = c[0] / rate, c[1] / (rate + gap), c[2] / (rate + 3 * gap)
    fast = c[3] / (rate + 6 * gap), c[4] / (rate + 10 * gap), c[5] / (rate + 15 * gap)
    return slow + fast


@inline
def _series_of(v: float, a: float) -> _Series:
    v, gap = abs(v), (2 * math.pi / a) ** 2
    beta, rate = 1 / (1 + math.exp(-v * a)), v * v / 2 + gap / 8
    log_factor, tail = v * a / 2 + math.log(math.pi / (beta * a * a)), _integrated(_ODD, rate, gap)
    return _Series(v, a, beta, log_factor, rate, gap, tail, _integrated(tail, rate, gap))


@inline
def _sum(c: tuple[float, ...], q: float) -> float:
    """c₀ − c₁q + c₂q³ − c₃q⁶ + c₄q¹⁰ − c₅q¹⁵."""
    return c[0] - q * (c[1] - q**2 * (c[2] - q**3 * (c[3] - q**4 * (c[4] - q**5 * c[5]))))


@inline
def _driftless(t: float, a: float) -> tuple[float, float, float]:
    """With no drift, at one bound: (log scale, density, the log density's derivative by t)."""
    u = t / a**2
    if u < _EARLY:
        return -1 / (8 * u), 1 / (2 * t * math.sqrt(2 * math.pi * u)), (1 / (8 * u) - 1.5) / t
    q = exp(-4 * math.pi**2 * u)
    series = _sum(_ODD, q)
    slope = -((math.pi / a) ** 2) * (0.5 + 4 * _sum(_ODD_BY_POWER, q) / series)
    return -(math.pi**2) * u / 2, math.pi / a**2 * series, slope


@inline
def _over_drifts(t: float, v: float, a: float, sv: float) -> tuple[float, float, float]:
    """With a normal drift, at either bound: (log scale, density, the lower bound's share)."""
    widening = 1 + sv * sv * t
    scale, driftless, _ = _driftless(t, a)
    scale += ((sv * a / 2) ** 2 + abs(v) * a - v * v * t) / (2 * widening)
    odds = exp(-abs(v) * a / widening)
    lower_share = (odds if v > 0 else 1.0) / (1 + odds)
    return scale, driftless * (1 + odds) / math.sqrt(widening), lower_share


@inline
def _without_spread(t: float, v: float, a: float) -> tuple:
    """(log scale, density, the log density's derivatives by v, by t and by a spread)."""
    scale, density, lower_share = _over_drifts(t, v, a, 0.0)
    by_t = _driftless(t, a)[2] - v * v / 2
    return scale, density, (a * (0.5 - lower_share) - v * t, by_t, -by_t / 2)


@inline
def _slopes(t: float, v: float, a: float, spread: float, by: tuple) -> tuple:
    """From derivatives by v, t and the spread, those by v, a, a delay and the spread."""
    by_v, by_t, by_spread = by
    # Scaling a by λ, times by λ² and v by 1/λ scales the density by 1/λ².
    return by_v, (v * by_v - 2 * (1 + t * by_t + spread * by_spread)) / a, -by_t, by_spread


@inline
def _if_possible(t: float, log_density: float) -> float:
    return log_density if 0 < t < np.inf else t if math.isnan(t) else -np.inf


@kernel
def _fill_without_spread(t: np.ndarray, v: np.ndarray, a: np.ndarray, out: np.ndarray) -> None:
    densities = np.empty(len(t))
    for j in range(len(t)):
        out[0, j], densities[j], by = _without_spread(t[j], v[j], a[j])
        if len(out) > 1:
            out[1, j], out[2, j], out[3, j], out[4, j] = _slopes(t[j], v[j], a[j], 0.0, by)
    # The logarithms have a loop to themselves, so that the first can take several trials at once.
    for j in range(len(t)):
        out[0, j] = _if_possible(t[j], out[0, j] + math.log(densities[j]))


def _erfcx_polynomial() -> np.ndarray:
    """(1 + x) erfcx(x) is so smooth in u = (x − 4)/(x + 4) that 20 powers have it to 3e-14."""
    u = chebyshev.chebpts1(20)
    x = 4 * (1 + u) / (1 - u)
    return chebyshev.cheb2poly(chebyshev.chebfit(u, (1 + x) * erfcx(x), 19))


_ERFCX = _erfcx_polynomial()


@inline
def _erfcx(x: float) -> float:
    """exp(x²) erfc(x) for x ≥ 0, which numba lacks. Unlike erfc, it never underflows."""
    return polynomial(_ERFCX, (x - 4) / (x + 4)) / (1 + x)


class _Passage(NamedTuple):
    """Decisions up to some time. Each field is to be multiplied by exp(`scale`)."""

    scale: float
    mass: float  # their chance, plus any constant
    travel: float  # the integral of v t over them, plus any constant
    density: float  # at that time


@inline
def _late(t: float, q: float, scale: float, size: float, s: _Series) -> _Passage:
    """The late series, which counts back from infinity."""
    survival = size * _sum(s.tail, q)
    travel = s.v * (t * survival + size * _sum(s.tail_area, q))
    return _Passage(scale, -survival, -travel, size * _sum(_ODD, q))


@inline
def _cdf(t: float, s: _Series) -> _Passage:
    """Counted from t = 0. Early on it is Wald's distribution, over β."""
    if t <= 0:
        return _Passage(-np.inf, 0.0, 0.0, 0.0)
    if t >= _EARLY * s.a**2:
        rest = _late(t, math.exp(-s.gap * t), 0.0, math.exp(s.log_factor - s.rate * t), s)
        return _Passage(0.0, 1 + rest.mass, s.a * (s.beta - 0.5) + rest.travel, rest.density)
    root = math.sqrt(2 * t)
    near, far = (s.a / 2 - s.v * t) / root, (s.a / 2 + s.v * t) / root
    scale, bell, direct, mirrored = -(near**2), 1.0, _erfcx(abs(near)), _erfcx(far)
    if near < 0:
        scale, bell = 0.0, math.exp(scale)
        direct, mirrored = 2 - bell * direct, bell * mirrored
    density = s.a * bell / (t * root * math.sqrt(math.pi))
    mass, travel, share = direct + mirrored, s.a / 2 * (direct - mirrored), 1 / (2 * s.beta)
    return _Passage(scale, share * mass, share * travel, share * density)


@inline
def _is_flat(t: float, spread: float, s: _Series) -> bool:
    """Is the interval so narrow that its middle will do? Its two CDFs would cancel."""
    if spread <= 1e-11 * t:
        return True
    return spread <= 1e-6 * t and spread * (s.a**2 / (8 * t * t) + s.rate) < 1e-4


@inline
def _between(before: _Passage, after: _Passage, width: float, v: float, s: _Series) -> tuple:
    """The mean density from `before` to `after`, in the form of `_without_spread`."""
    weight = 1.0 if before.scale == after.scale else math.exp(before.scale - after.scale)
    mass = max(after.mass - weight * before.mass, 0.0)
    entering, leaving = after.density / mass, weight * before.density / mass
    travel = (after.travel - weight * before.travel) / mass
    by_v = math.copysign(1, v) * (s.a * (s.beta - 0.5) - travel)
    return after.scale, mass / width, (by_v, entering - leaving, leaving - 1 / width)


@kernel
def _fill_density(
    t: np.ndarray, v: np.ndarray, a: np.ndarray, spread: np.ndarray, out: np.ndarray
) -> None:
    t, v, a, spread = np.broadcast_arrays(t, v, a, spread)
    held: tuple = (0.0, 1.0, 0.0)
    s, decay, shrink = _series_of(0.0, 1.0), 1.0, 1.0
    for i in range(t.shape[0]):
        for j in range(t.shape[1]):
            start, end, width = t[i, j] - spread[i, j], t[i, j], spread[i, j]
            if not 0 < end < np.inf:
                out[0, i, j] = _if_possible(end, 0.0)
                continue
            # Neighbouring trials often share their parameters, and so the series' coefficients.
            if held != (v[i, j], a[i, j], width):
                held, s = (v[i, j], a[i, j], width), _series_of(v[i, j], a[i, j])
                if width > 0:
                    decay, shrink = math.exp(-s.rate * width), math.exp(-s.gap * width)
            if _is_flat(end, width, s):
                scale, density, by = _without_spread(end - width / 2, v[i, j], s.a)
            elif start >= _EARLY * s.a**2:
                q, scale = math.exp(-s.gap * start), s.log_factor - s.rate * start
                before = _late(start, q, scale, 1.0, s)
                after = _late(end, q * shrink, scale, decay, s)
                scale, density, by = _between(before, after, width, v[i, j], s)
            else:
                scale, density, by = _between(_cdf(start, s), _cdf(end, s), width, v[i, j], s)
            out[0, i, j] = scale + math.log(density)
            if len(out) > 1:
                slopes = _slopes(end, v[i, j], s.a, width, by)
                out[1, i, j], out[2, i, j], out[3, i, j], out[4, i, j] = slopes


@inline
def _log_mean_survival(start: float, span: float, s: _Series) -> float:
    """The log of the survival function's mean from `start` to `start` + `span`."""
    late = max(start, _EARLY * s.a**2)
    early_share = 0.0 if late == start else min((late - start) / span, 1.0)
    scale = s.log_factor - s.rate * start if late == start else 0.0
    mean = 0.0
    if early_share > 0:
        for node, weight in _FINE_RULE:
            done = _cdf(start + early_share * span * (1 + node) / 2, s)
            mean += early_share * weight / 2 * max(1 - math.exp(done.scale) * done.mass, 0.0)
    if early_share < 1:
        # Each late term is an exponential, whose mean is known.
        for k in range(len(s.tail)):
            rate = s.rate + s.gap * k * (k + 1) / 2
            fall = rate * (1 - early_share) * span
            term = (-1) ** k * s.tail[k] * math.exp(s.log_factor - rate * late - scale)
            mean += (1 - early_share) * term * (-math.expm1(-fall) / fall if fall else 1.0)
            if abs(term) < 1e-17 * mean:
                break
    return scale + math.log(mean)


@kernel
def _fill_survival(
    t: np.ndarray, v: np.ndarray, a: np.ndarray, spread: np.ndarray, out: np.ndarray
) -> None:
    t, v, a, spread = np.broadcast_arrays(t, v, a, spread)
    for k in np.ndindex(t.shape):
        out[0][k] = _log_survival_at(t[k], v[k], a[k], spread[k])


@kernel
def _log_survival_at(t: float, v: float, a: float, spread: float) -> float:
    if not 0 < t < np.inf:
        return 0.0 if t <= 0 else -t
    if spread <= t:
        return _log_mean_survival(t - spread, spread, _series_of(v, a))
    started = t / spread
    return math.log(1 - started + started * math.exp(_log_mean_survival(0.0, t, _series_of(v, a))))


@inline
def _with_varying_drift(
    t: float, v: float, a: float, spread: float, sv: float, nodes: np.ndarray
) -> tuple:
    """The log density and the lower bound's share. `nodes` is room for one panel's values."""
    if not 0 < t < np.inf:
        return _if_possible(t, 0.0), 0.5
    if spread <= 1e-9 * t:
        scale, density, lower_share = _over_drifts(t, v, a, sv)
        return scale + math.log(density), lower_share
    first, end, total, lower = max(t - spread, 0.0), t, 0.0, 0.0
    mode = a * a / (12 + 2 * abs(v) * a)
    peak = _over_drifts(min(max(mode, first), t), v, a, sv)[0]
    # Integrate back from t, in panels over which no term of the exponent changes by more than 8.
    while end > first:
        start = max(0.35 * end, end - 16 / (v * v + (math.pi / a) ** 2), 1 / (1 / end + 64 / a**2))
        start = max(min(start, end - (t - first) / 1000), first)
        half = (end - start) / 2
        for k in range(nodes.shape[1]):  # With a constant count, numba takes one node at a time.
            scale, density, lower_share = _over_drifts(start + half * (1 + _NODES[k]), v, a, sv)
            nodes[0, k], nodes[1, k] = density * exp(scale - peak), lower_share
        # The sums have a loop to themselves, so that the first can take several nodes at once.
        for k in range(len(_NODES)):
            mass = _NODE_WEIGHTS[k] * half * nodes[0, k]
            total, lower = total + mass, lower + mass * nodes[1, k]
        # A density this low is on the rising side, where all that is left is lower still.
        end = first if nodes[0, 0] * (start - first) < 1e-7 * total else start
    return peak + math.log(total / spread), lower / total if total > 0 else 0.5


@kernel
def _fill_with_sv(
    t: np.ndarray, v: np.ndarray, a: np.ndarray, spread: np.ndarray, sv: np.ndarray, out: np.ndarray
) -> None:
    t, v, a, spread, sv = np.broadcast_arrays(t, v, a, spread, sv)
    nodes = np.empty((2, len(_NODES)))
    for i, j in np.ndindex(t.shape):
        out[0, i, j], out[1, i, j] = _with_varying_drift(
            t[i, j], v[i, j], a[i, j], spread[i, j], sv[i, j], nodes
        )


@inline
def _missed_other_bound(u: float, chance: float) -> bool:
    """Did a path that reaches one bound at t = u a² avoid the other? The early series says."""
    # The series exceeds 1 − 3q, and (1 + 1/16u)¹⁶ < 1/q, which settles most cases with no exp.
    if (1 - chance) * (1 + 1 / (16 * u)) ** 16 > 3:
        return True
    q, total, power, step, k = math.exp(-1 / u), 1.0, 1.0, 1.0, 0
    while True:
        k += 1
        step *= q
        power *= step
        total += (-1) ** (k % 2) * (2 * k + 1) * power
        # Once the terms shrink, the partial sums bracket the limit.
        if step * q * (2 * k + 3) < 2 * k + 1 and (chance < total) == (k % 2 == 1):
            return chance < total


@kernel
def _draw(v: np.ndarray, a: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the Wald time to the bound that the drift points to, until a path avoids the other."""
    time = np.empty(len(v))
    for j in range(len(time)):
        z = abs(v[j]) * a[j]
        while True:
            # Michael, Schucany and Haas's two roots, in a form that holds as the drift goes to 0.
            square = rng.standard_normal() ** 2
            reach = square + z + math.sqrt(square * (square + 2 * z))
            roots = 1 / (2 * reach), reach / (2 * z * z)
            u = roots[int(rng.random() * (reach + z) > reach)]
            # Past u = 10 the chance is under 1e-18, and the series slow.
            if u < 10 and _missed_other_bound(u, rng.random()):
                break
        time[j] = u * a[j] ** 2
    return time
