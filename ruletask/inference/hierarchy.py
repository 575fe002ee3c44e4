"""Partial pooling of any subjects' likelihoods.

On the normal-score scale, subject s has the value μ[p, l] + b[s, p] + e[s, p, l] for parameter p at
level l. The subject's own offset b has the SD τ[p]. The term e, with the SD ω[p], exists only where
a parameter varies within subjects. Each μ is standard normal, and τ and ω are log-normal.

If every likelihood were Gaussian, this would be a linear mixed model, in which μ and the subjects
are linear in standard normal noise. So each likelihood gets a Gaussian stand-in, and Hamiltonian
Monte Carlo moves that noise, whose true posterior is nearly round. The draws are exact however poor
the stand-ins are; good ones only allow long steps. Every array has a leading axis of chains.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.linalg import block_diag, helmert

from ruletask.inference.parallel import Workers
from ruletask.inference.sampler import (
    ACCEPTANCE,
    CHAINS,
    Batched,
    Gradient,
    balance,
    choose,
    explore,
    glide,
)

# The medians of τ and ω, in units of the prior's SD, and the SD of their logarithms.
SPREAD_MEDIANS, SPREAD_LOG_SD = (0.35, 0.2), 0.5
_WARM_UPS, _TUNING = (12, 18, 36), 15  # iterations
_SIDE_BY_SIDE = 40_000  # Under this much work, the chains share one job and its overheads.


class Population:
    """How subjects scatter around μ. `spreads` are the normal scores of every τ and ω.

    `sizes` counts each parameter's levels. One that is `shared` is the same for everyone.
    """

    def __init__(self, sizes: list[int], shared: list[bool], present: np.ndarray) -> None:
        # Along a parameter's mean over levels, and its contrasts, the covariance is diagonal.
        self.axes = block_diag(*(helmert(size, full=True).T for size in sizes))
        self.present, owner = present, np.repeat(np.arange(len(sizes)), sizes)
        tau, omega = SPREAD_MEDIANS
        parts = []
        for p in np.flatnonzero(np.logical_not(shared)):
            own = owner == p
            if present[:, own].sum(axis=1).max() > 1:
                mean = np.arange(len(own)) == own.argmax()
                parts += [sizes[p] * tau**2 * mean, omega**2 * own]
            else:
                parts.append(tau**2 * own)
        self.parts = np.reshape(parts, (-1, len(owner)))

    def variances(self, spreads: np.ndarray) -> np.ndarray:
        """Along each axis. The floor stands for zero, where a parameter is shared."""
        return np.exp(2 * SPREAD_LOG_SD * spreads) @ self.parts + 1e-12

    def distances(self, state: "_State") -> np.ndarray:
        """Each subject's squared distance from μ along each axis, in SDs."""
        offsets = (state.points - state.mu[:, None]) @ self.axes
        return offsets**2 / self.variances(state.spreads)[:, None]


class _State(NamedTuple):
    """Where the chains are, and what the subjects' likelihoods are there."""

    mu: np.ndarray
    spreads: np.ndarray
    points: np.ndarray
    log_likelihood: np.ndarray
    slopes: np.ndarray


def _state(gradient: Gradient, mu: np.ndarray, spreads: np.ndarray, points: np.ndarray) -> _State:
    log_likelihood, slopes = gradient(points)
    return _State(mu, spreads, points, np.fmax(log_likelihood, -1e9), slopes)


class _Frame:
    """A map from noise to μ, the spreads and the subjects.

    Each stand-in is the log-likelihood shift · x − x · precision x / 2. The spreads have this
    `centre` and `width`.
    """

    def __init__(
        self, population: Population, stand_ins: tuple, centre: np.ndarray, width: np.ndarray
    ) -> None:
        self.population, self.centre, self.width = population, centre, width
        self.precision, shift = stand_ins
        self.variances = population.variances(centre)
        root, identity = population.axes * np.sqrt(self.variances), np.eye(len(self.variances))
        # Given μ, a subject's offsets in SDs are factor (pull − coupling μ + noise).
        self.unfactor = np.linalg.cholesky(identity + root.T @ self.precision @ root).mT
        self.factor = np.linalg.inv(self.unfactor)
        self.pull = np.vecmat(shift, root @ self.factor)
        self.coupling = (root @ self.factor).mT @ self.precision
        # With the subjects integrated out, μ is group_mean + group_factor noise.
        coupling = self.coupling.reshape(-1, len(root))
        covariance = np.linalg.inv(identity + self.precision.sum(axis=0) - coupling.T @ coupling)
        self.group_mean = covariance @ (shift.sum(axis=0) - self.pull.ravel() @ coupling)
        self.group_factor = np.linalg.cholesky(covariance)
        # An offset stretches with its spread only as far as the subject's trials leave it free.
        self.freedom = (self.factor**2).sum(axis=2)

    def values(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cuts = np.cumsum([len(self.variances), len(self.centre)])
        of_mu, of_spreads, of_subjects = np.split(noise, cuts, axis=1)
        mu = self.group_mean + of_mu @ self.group_factor.T
        spreads = self.centre + self.width * of_spreads
        expected = self.pull - np.matvec(self.coupling, mu[:, None])
        offsets = np.matvec(self.factor, expected + of_subjects.reshape(expected.shape))
        return mu, spreads, mu[:, None] + (offsets * self._sds(spreads)) @ self.population.axes.T

    def noise(self, state: _State) -> np.ndarray:
        mu, spreads, points = state[:3]
        offsets = (points - mu[:, None]) @ self.population.axes / self._sds(spreads)
        expected = self.pull - np.matvec(self.coupling, mu[:, None])
        of_subjects = (np.matvec(self.unfactor, offsets) - expected).reshape(len(mu), -1)
        of_mu = np.linalg.solve(self.group_factor, (mu - self.group_mean).T).T
        return np.hstack([of_mu, (spreads - self.centre) / self.width, of_subjects])

    def log_density(self, state: _State) -> np.ndarray:
        """The log posterior density of the noise, up to a constant."""
        variances = self.population.variances(state.spreads)[:, None]
        volume = np.log(self._sds(state.spreads) ** 2 / variances)
        subjects = (volume - self.population.distances(state)).sum(axis=2) / 2
        group = np.vecdot(state.mu, state.mu) + np.vecdot(state.spreads, state.spreads)
        return (subjects + state.log_likelihood).sum(axis=1) - group / 2

    def slopes(self, state: _State) -> list[np.ndarray]:
        """The derivatives of that density, by the noise of μ, the spreads and the subjects."""
        population, (mu, spreads, points, _, by_point) = self.population, state
        variances = population.variances(spreads)
        offsets = (points - mu[:, None]) @ population.axes
        standard = offsets / variances[:, None]
        by_offset = by_point @ population.axes - standard
        by_log_sd = self.freedom * (by_offset * offsets + 1) + standard * offsets - 1
        by_part = (by_log_sd.sum(axis=1) / variances) @ population.parts.T
        by_spread = SPREAD_LOG_SD * np.exp(2 * SPREAD_LOG_SD * spreads) * by_part - spreads
        by_subject = np.vecmat(by_offset * self._sds(spreads), self.factor)
        by_mu = (by_point - np.vecmat(by_subject, self.coupling)).sum(axis=1) - mu
        return [by_mu @ self.group_factor, by_spread * self.width, by_subject.reshape(len(mu), -1)]

    def _sds(self, spreads: np.ndarray) -> np.ndarray:
        ratios = self.population.variances(spreads) / self.variances
        return np.sqrt(self.variances * ratios[:, None] ** self.freedom)


def _glide(gradient: Gradient, frame: _Frame, start: _State, step: float, rng: Generator) -> tuple:
    """One Hamiltonian move of everything, and its mean chance of being accepted."""

    def slopes_at(noise: np.ndarray) -> tuple:
        state = _state(gradient, *frame.values(noise))
        return np.hstack(frame.slopes(state)), state

    begin = frame.noise(start), np.hstack(frame.slopes(start)), start
    end, chance = glide(slopes_at, frame.log_density, begin, step, rng)
    return _State(*choose(rng.random(len(chance)) < chance, end, start)), chance.mean()


def _jump(
    gradient: Gradient, population: Population, start: _State, jumps: np.ndarray, rng: Generator
) -> _State:
    """Offer each subject a leap, forwards or back, that may reach another peak."""
    shape = start.log_likelihood.shape
    leap = rng.choice([-1, 1], (*shape, 1)) * jumps[rng.integers(len(jumps))]
    end = _state(gradient, start.mu, start.spreads, start.points + leap)
    farther = (population.distances(end) - population.distances(start)).sum(axis=2)
    gain = end.log_likelihood - start.log_likelihood - farther / 2
    taken = gain > -rng.standard_exponential(shape)
    return _State(*start[:2], *choose(taken, end[2:], start[2:]))


class _Guide(NamedTuple):
    """What earlier draws have taught. It decides only how quickly the chains mix."""

    frame: _Frame
    jumps: np.ndarray  # (kinds, subjects, estimates)
    step: float


def _run(
    gradient: Gradient, guide: _Guide, state: _State, gaps: np.ndarray, tune: bool, rng: Generator
) -> tuple[float, _State]:
    """The step size, and a state after each gap of so many iterations, on a second axis."""
    (frame, jumps, step), kept = guide, []
    for count, gap in enumerate(gaps):
        for _ in range(gap):
            if len(jumps):
                state = _jump(gradient, frame.population, state, jumps, rng)
            state, chance = _glide(gradient, frame, state, step, rng)
            if tune:
                step = min(step * np.exp((chance - ACCEPTANCE) * 4 / (count + 5)), 2)
        kept.append(state)
    return step, _State(*(np.stack(part, axis=1) for part in zip(*kept, strict=True)))


def _learn(guide: _Guide, drawn: _State) -> _Guide:
    """New stand-ins and jumps, from the last two thirds of some draws."""
    frame, population = guide.frame, guide.frame.population
    count = drawn.mu.shape[1]
    drawn = _State(*(np.concatenate(x[:, count // 3 :: 1 + count // 200]) for x in drawn))
    centre = drawn.spreads.mean(axis=0)
    steepness = frame.slopes(drawn)[1].std(axis=0) / frame.width
    width = np.sqrt((drawn.spreads.std(axis=0) + 0.1 * frame.width) / (steepness + 0.1))
    prior = (population.axes / (population.variances(centre) + 1e-3)) @ population.axes.T

    def scatter(x: np.ndarray, before: np.ndarray) -> np.ndarray:
        """With five draws' worth of what was thought before."""
        deviations = (x - x.mean(axis=0)).swapaxes(0, 1)
        return (deviations.mT @ deviations + 5 * before) / (len(x) + 5)

    before = frame.precision + prior
    of_points = scatter(drawn.points, np.linalg.inv(before))
    oddness, axes = balance(of_points, scatter(drawn.slopes - drawn.points @ prior, before))
    precision = _positive((axes * np.sqrt(oddness)[:, None]) @ axes.mT - prior)
    shift = np.matvec(precision, drawn.points.mean(axis=0)) + drawn.slopes.mean(axis=0)

    # Along an axis that is far from Gaussian there may be two peaks, one on each side.
    jumps, offsets = [], drawn.points - drawn.mu[:, None]
    offsets -= offsets.mean(axis=0)
    for k in np.flatnonzero(oddness.max(axis=0) > 16)[-2:]:
        above = np.vecdot(offsets, axes[..., k])[..., None] > 0
        share = np.clip(above.mean(axis=0), 0.01, 0.99)
        jumps.append((above * offsets).mean(axis=0) / (share * (1 - share)))
    frame = _Frame(population, (precision, shift), centre, width)
    return _Guide(frame, np.array(jumps), guide.step)


def _positive(matrices: np.ndarray) -> np.ndarray:
    """Symmetric matrices, with any negative eigenvalues set to zero."""
    sizes, axes = np.linalg.eigh(matrices)
    return (axes * np.maximum(sizes, 0)[..., None, :]) @ axes.mT


def _first_frame(
    alone: Sequence[Batched], population: Population, rng: Generator, workers: Workers
) -> _Frame:
    """Stand-ins with the mean and covariance of each subject's posterior, when fitted alone."""
    count, size = population.present.shape
    own = [np.flatnonzero(present) for present in population.present]
    jobs = [(each, len(k), *rng.spawn(1)) for each, k in zip(alone, own, strict=True)]
    precision, shift = np.zeros((count, size, size)), np.zeros((count, size))
    for s, points in enumerate(workers.run(explore, jobs)):
        k, prior = own[s], np.eye(len(own[s]))
        found = _positive(np.linalg.inv(np.atleast_2d(np.cov(points.T))) - prior)
        precision[s][np.ix_(k, k)], shift[s, k] = found, (found + prior) @ points.mean(axis=0)
    centre = np.zeros(len(population.parts))
    return _Frame(population, (precision, shift), centre, centre + min(1, 2 / np.sqrt(count)))


def sample_group(
    gradient: Gradient,
    alone: Sequence[Batched],
    population: Population,
    draws: int,
    rng: Generator,
    workers: Workers,
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield (chain, draw, ...) draws of μ, the spreads and the subjects, from ever longer chains.

    `alone` has each subject's log-likelihood, of the estimates that are present for that subject.
    """
    guide = _Guide(_first_frame(alone, population, rng, workers), np.empty(0), 0.3)
    noise = rng.standard_normal((CHAINS, sum(population.parts.shape)))
    noise = np.hstack([noise, np.zeros((CHAINS, population.present.size))])
    state = _state(gradient, *guide.frame.values(noise))
    teams = np.split(np.arange(CHAINS), 1 if workers.trials < _SIDE_BY_SIDE else CHAINS)

    def run(iterations: int, draws: int, *, tune: bool) -> _State:
        nonlocal guide, state
        gaps = np.diff(np.linspace(0, iterations, draws + 1).astype(int))
        starts = [_State(*(x[team] for x in state)) for team in teams]
        jobs = [(gradient, guide, start, gaps, tune, *rng.spawn(1)) for start in starts]
        steps, parts = zip(*workers.run(_run, jobs), strict=True)
        drawn = _State(*map(np.concatenate, zip(*parts, strict=True)))
        guide, state = guide._replace(step=np.median(steps)), _State(*(x[:, -1] for x in drawn))
        return drawn

    for iterations in _WARM_UPS:
        drawn = run(iterations, iterations, tune=True)
        guide = _learn(guide, drawn)
    run(_TUNING, _TUNING, tune=True)
    iterations, kept = draws, run(draws, draws, tune=False)
    while True:
        yield kept[:3]
        # The chains grow by half, their first tenth is dropped, and the rest is thinned.
        guide = _learn(guide, kept)
        run(_TUNING, _TUNING, tune=True)
        fresh, iterations = run(iterations // 2, draws // 3, tune=False), iterations * 3 // 2
        old = np.linspace(draws // 10, draws - 1, draws - draws // 3).astype(int)
        kept = _State(*(np.hstack([a[:, old], b]) for a, b in zip(kept, fresh, strict=True)))
