"""Partial pooling of any subjects' likelihoods.

On the normal-score scale, subject s has the value μ[p, l] + b[s, p] + e[s, p, l] for parameter p at
level l. The subject's own offset b has the SD τ[p]. The term e, with the SD ω[p], exists only where
a parameter varies within subjects. Each μ is standard normal, and τ and ω are log-normal.

If every likelihood were Gaussian, this would be a linear mixed model, in which μ and the subjects
are linear in standard normal noise. So each likelihood gets a Gaussian stand-in, and Hamiltonian
Monte Carlo moves that noise, whose true posterior is nearly round. The draws are exact however poor
the stand-ins are; good ones only allow long steps.

Each iteration moves the subjects, then the group with the subjects held still, then the group with
the subjects in tow. No move's dimensions grow with the number of subjects, so nor do its steps.
Every array has a leading axis of chains.
"""

from collections.abc import Iterator, Sequence
from functools import partial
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
_SUBJECT_ACCEPTANCE = 0.9  # With less, a subject gets stuck where its posterior is steepest.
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
        parts, is_tau = [], []
        for p in np.flatnonzero(np.logical_not(shared)):
            own = owner == p
            if present[:, own].sum(axis=1).max() > 1:
                mean = np.arange(len(own)) == own.argmax()
                parts += [sizes[p] * tau**2 * mean, omega**2 * own]
                is_tau += [True, False]
            else:
                parts.append(tau**2 * own)
                is_tau.append(True)
        self.parts, self.is_tau = np.reshape(parts, (-1, len(owner))), np.array(is_tau, bool)

    def variances(self, spreads: np.ndarray) -> np.ndarray:
        """Along each axis. The floor stands for zero, where a parameter is shared."""
        return np.exp(2 * SPREAD_LOG_SD * spreads) @ self.parts + 1e-12

    def offsets(self, mu: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Each subject's offset from μ, along each axis."""
        return (points - mu[:, None]) @ self.axes

    def log_densities(self, state: "_State") -> np.ndarray:
        """Of each subject's offsets, up to a constant."""
        squares = self.offsets(state.mu, state.points) ** 2
        return _log_normal(squares, self.variances(state.spreads)[:, None]).sum(axis=2)

    def redraw(self, state: "_State", rng: Generator) -> "_State":
        """Move the group given the subjects, which needs no likelihood."""
        count, variances = len(self.present), self.variances(state.spreads)
        precision = 1 + count / variances
        mean = (state.points @ self.axes).sum(axis=1) / variances / precision
        mu = (mean + rng.standard_normal(mean.shape) / np.sqrt(precision)) @ self.axes.T
        squares = (self.offsets(mu, state.points) ** 2).sum(axis=1) / count
        spreads, axes_of = state.spreads, (self.parts > 0).T * float(count)

        def log_density(spreads: np.ndarray) -> np.ndarray:
            return _log_normal(squares, self.variances(spreads)) @ axes_of - spreads**2 / 2

        # No two τ share an axis, nor do two ω, so each can take or refuse its own Metropolis step.
        moving = np.array([self.is_tau, ~self.is_tau] * 3)[:, None]
        steps = moving * rng.normal(0, 3 / np.sqrt(count), (len(moving), *spreads.shape))
        for step, least in zip(steps, -rng.standard_exponential(steps.shape), strict=True):
            before, after = log_density(np.array([spreads, spreads + step]))
            spreads = spreads + step * (after - before > least)
        return state._replace(mu=mu, spreads=spreads)


def _log_normal(squares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return (squares / variances + np.log(variances)) / -2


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


class _Group(NamedTuple):
    """μ and the spreads, and how a frame then lays out the subjects."""

    mu: np.ndarray
    spreads: np.ndarray
    variances: np.ndarray
    sds: np.ndarray  # the unit of each subject's offsets
    log_volume: np.ndarray  # the sum of their logarithms
    expected: np.ndarray  # pull − coupling μ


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
        self.group_unfactor = np.linalg.inv(self.group_factor)
        # An offset stretches with its spread only as far as the subject's trials leave it free.
        self.freedom = (self.factor**2).sum(axis=2)

    def group(self, noise: np.ndarray) -> _Group:
        """What the group's noise stands for."""
        of_mu, of_spreads = noise[:, : len(self.variances)], noise[:, len(self.variances) :]
        mu = self.group_mean + of_mu @ self.group_factor.T
        return self.given(mu, self.centre + self.width * of_spreads)

    def given(self, mu: np.ndarray, spreads: np.ndarray) -> _Group:
        """What follows for the subjects from these values of the group."""
        variances = self.population.variances(spreads)[:, None]
        log_sds = (np.log(self.variances) + self.freedom * np.log(variances / self.variances)) / 2
        expected = self.pull - np.matvec(self.coupling, mu[:, None])
        return _Group(mu, spreads, variances, np.exp(log_sds), log_sds.sum(axis=2), expected)

    def points(self, group: _Group, noise: np.ndarray) -> np.ndarray:
        """What the subjects' noise stands for."""
        offsets = np.matvec(self.factor, group.expected + noise) * group.sds
        return group.mu[:, None] + offsets @ self.population.axes.T

    def group_noise(self, group: _Group) -> np.ndarray:
        of_mu = (group.mu - self.group_mean) @ self.group_unfactor.T
        return np.concatenate([of_mu, (group.spreads - self.centre) / self.width], axis=1)

    def subject_noise(self, group: _Group, points: np.ndarray) -> np.ndarray:
        offsets = self.population.offsets(group.mu, points)
        return np.matvec(self.unfactor, offsets / group.sds) - group.expected

    def subject_log_density(self, group: _Group, state: _State) -> np.ndarray:
        """The log posterior density of each subject's noise, given the group's."""
        return self.population.log_densities(state) + group.log_volume + state.log_likelihood

    def log_density(self, group: _Group, state: _State) -> np.ndarray:
        """The log posterior density of all the noise, up to a constant."""
        squares = np.vecdot(state.mu, state.mu) + np.vecdot(state.spreads, state.spreads)
        return self.subject_log_density(group, state).sum(axis=1) - squares / 2

    def subject_slopes(self, group: _Group, state: _State) -> np.ndarray:
        """The derivatives of that density by the subjects' noise."""
        standard = self.population.offsets(state.mu, state.points) / group.variances
        return np.vecmat((state.slopes @ self.population.axes - standard) * group.sds, self.factor)

    def group_slopes(self, group: _Group, state: _State) -> np.ndarray:
        """And by the group's."""
        population, (mu, spreads, points, _, by_point) = self.population, state
        offsets = population.offsets(mu, points)
        surprise = offsets**2 / group.variances - 1
        by_log_sd = self.freedom * (by_point @ population.axes * offsets - surprise) + surprise
        by_part = (by_log_sd / group.variances).sum(axis=1) @ population.parts.T
        by_spread = SPREAD_LOG_SD * np.exp(2 * SPREAD_LOG_SD * spreads) * by_part - spreads
        by_subject = self.subject_slopes(group, state)
        by_mu = (by_point - np.vecmat(by_subject, self.coupling)).sum(axis=1) - mu
        return np.concatenate([by_mu @ self.group_factor, by_spread * self.width], axis=1)


def _glide_subjects(
    gradient: Gradient, frame: _Frame, start: _State, steps: np.ndarray, rng: Generator
) -> tuple[_State, np.ndarray]:
    """A Hamiltonian move for each subject, taken or refused by itself, and its chance."""
    group = frame.given(start.mu, start.spreads)

    def slopes_at(noise: np.ndarray) -> tuple:
        state = _state(gradient, start.mu, start.spreads, frame.points(group, noise))
        return frame.subject_slopes(group, state), state

    begin = frame.subject_noise(group, start.points), frame.subject_slopes(group, start), start
    log_density = partial(frame.subject_log_density, group)
    end, chance = glide(slopes_at, log_density, begin, steps[:, None], rng)
    taken = rng.random(chance.shape) < chance
    return _State(*start[:2], *choose(taken, end[2:], start[2:])), chance


def _glide_group(
    gradient: Gradient, frame: _Frame, start: _State, step: float, rng: Generator
) -> tuple[_State, np.ndarray]:
    """A Hamiltonian move of the group, which the subjects follow, and its chance."""
    group = frame.given(start.mu, start.spreads)
    of_subjects = frame.subject_noise(group, start.points)

    def slopes_at(noise: np.ndarray) -> tuple:
        group = frame.group(noise)
        state = _state(gradient, group.mu, group.spreads, frame.points(group, of_subjects))
        return frame.group_slopes(group, state), (group, state)

    begin = frame.group_noise(group), frame.group_slopes(group, start), (group, start)
    (_, end), chance = glide(slopes_at, lambda pair: frame.log_density(*pair), begin, step, rng)
    return _State(*choose(rng.random(len(chance)) < chance, end, start)), chance


def _jump(
    gradient: Gradient, population: Population, start: _State, jumps: np.ndarray, rng: Generator
) -> _State:
    """Offer each subject a leap, forwards or back, that may reach another peak."""
    shape = start.log_likelihood.shape
    leap = rng.choice([-1, 1], (*shape, 1)) * jumps[rng.integers(len(jumps))]
    end = _state(gradient, start.mu, start.spreads, start.points + leap)
    nearer = population.log_densities(end) - population.log_densities(start)
    gain = end.log_likelihood - start.log_likelihood + nearer
    taken = gain > -rng.standard_exponential(shape)
    return _State(*start[:2], *choose(taken, end[2:], start[2:]))


class _Guide(NamedTuple):
    """What earlier draws have taught. It decides only how quickly the chains mix."""

    frame: _Frame
    jumps: np.ndarray  # (kinds, subjects, estimates)
    steps: np.ndarray  # the group's, then each subject's


def _run(
    gradient: Gradient, guide: _Guide, state: _State, gaps: np.ndarray, tune: bool, rng: Generator
) -> tuple[np.ndarray, _State]:
    """The step sizes, and a state after each gap of so many iterations, on a second axis."""
    (frame, jumps, steps), kept = guide, []
    for count, gap in enumerate(gaps):
        for _ in range(gap):
            if len(jumps):
                state = _jump(gradient, frame.population, state, jumps, rng)
            state, chances = _glide_subjects(gradient, frame, state, steps[1:], rng)
            state = frame.population.redraw(state, rng)
            state, chance = _glide_group(gradient, frame, state, steps[0], rng)
            if tune:
                excess = np.append(
                    chance.mean() - ACCEPTANCE, chances.mean(axis=0) - _SUBJECT_ACCEPTANCE
                )
                steps = np.minimum(steps * np.exp(excess * 4 / (count + 5)), 2)
        kept.append(state)
    return steps, _State(*(np.stack(part, axis=1) for part in zip(*kept, strict=True)))


def _settled(drawn: _State) -> _State:
    """Some draws from the last two thirds of every chain."""
    count = drawn.mu.shape[1]
    return _State(*(np.concatenate(x[:, count // 3 :: 1 + count // 200]) for x in drawn))


def _learn(frame: _Frame, drawn: _State) -> tuple[_Frame, np.ndarray]:
    """New stand-ins, and the one or two axes along which each subject is far from Gaussian."""
    population = frame.population
    centre = drawn.spreads.mean(axis=0)
    by_group = frame.group_slopes(frame.given(drawn.mu, drawn.spreads), drawn)
    steepness = by_group[:, len(frame.variances) :].std(axis=0) / frame.width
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
    odd = np.flatnonzero(oddness.max(axis=0) > 16)[-2:]
    return _Frame(population, (precision, shift), centre, width), np.moveaxis(axes, 2, 0)[odd]


def _jumps(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Each axis may have a peak on either side. This is the way from the one to the other."""
    offsets = (points - points.mean(axis=0))[:, None]
    above = np.vecdot(offsets, axes)[..., None] > 0
    share = np.clip(above.mean(axis=0), 0.01, 0.99)
    return (above * offsets).mean(axis=0) / (share * (1 - share))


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
    frame = _first_frame(alone, population, rng, workers)
    guide = _Guide(frame, np.empty(0), np.full(1 + len(alone), 0.5))
    # The chains start apart, so that R-hat can tell if a subject's posterior has several peaks.
    group = frame.group(rng.standard_normal((CHAINS, sum(population.parts.shape))))
    points = frame.points(group, rng.standard_normal((CHAINS, *population.present.shape)))
    state = _state(gradient, group.mu, group.spreads, points)
    teams = np.split(np.arange(CHAINS), 1 if workers.trials < _SIDE_BY_SIDE else CHAINS)

    def run(iterations: int, draws: int, *, tune: bool) -> _State:
        nonlocal guide, state
        gaps = np.diff(np.linspace(0, iterations, draws + 1).astype(int))
        starts = [_State(*(x[team] for x in state)) for team in teams]
        jobs = [(gradient, guide, start, gaps, tune, *rng.spawn(1)) for start in starts]
        steps, parts = zip(*workers.run(_run, jobs), strict=True)
        drawn = _State(*map(np.concatenate, zip(*parts, strict=True)))
        guide = guide._replace(steps=np.median(steps, axis=0))
        state = _State(*(x[:, -1] for x in drawn))
        return drawn

    for iterations in _WARM_UPS:
        drawn = _settled(run(iterations, iterations, tune=True))
        guide = guide._replace(frame=_learn(guide.frame, drawn)[0])
    run(_TUNING, _TUNING, tune=True)
    iterations, kept = draws, run(draws, draws, tune=False)
    while True:
        yield kept[:3]
        # Jumps cost time, so they are kept for chains that have once fallen short.
        frame, odd_axes = _learn(guide.frame, drawn := _settled(kept))
        guide = _Guide(frame, _jumps(drawn.points, odd_axes), guide.steps)
        run(_TUNING, _TUNING, tune=True)
        # The chains grow by half, their first tenth is dropped, and the rest is thinned.
        fresh, iterations = run(iterations // 2, draws // 3, tune=False), iterations * 3 // 2
        old = np.linspace(draws // 10, draws - 1, draws - draws // 3).astype(int)
        kept = _State(*(np.hstack([a[:, old], b]) for a, b in zip(kept, fresh, strict=True)))
