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

    def log_densities(self, state: "_State") -> np.ndarray:
        """Of each subject's offset from μ along each axis, up to a constant."""
        variances = self.variances(state.spreads)[:, None]
        offsets = (state.points - state.mu[:, None]) @ self.axes
        return -(offsets**2 / variances + np.log(variances)) / 2

    def redraw(self, state: "_State", rng: Generator) -> "_State":
        """Move the group given the subjects, which needs no likelihood."""
        count, variances = len(self.present), self.variances(state.spreads)
        precision = 1 + count / variances
        mean = (state.points @ self.axes).sum(axis=1) / variances / precision
        mu, spreads = rng.normal(mean, precision**-0.5) @ self.axes.T, state.spreads
        squares = (((state.points - mu[:, None]) @ self.axes) ** 2).sum(axis=1)

        def log_density(spreads: np.ndarray) -> np.ndarray:
            variances = self.variances(spreads)
            by_axis = squares / variances + count * np.log(variances)
            return -(by_axis @ (self.parts > 0).T + spreads**2) / 2

        # No two τ share an axis, nor do two ω, so each can take or refuse its own Metropolis step.
        for moving in [self.is_tau, ~self.is_tau] * 3:
            offered = rng.normal(spreads, moving * 3 / np.sqrt(count))
            gain = log_density(offered) - log_density(spreads)
            spreads = np.where(gain > -rng.standard_exponential(gain.shape), offered, spreads)
        return state._replace(mu=mu, spreads=spreads)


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

    def values(self, of_group: np.ndarray, of_subjects: np.ndarray) -> tuple[np.ndarray, ...]:
        of_mu, of_spreads = of_group[:, : len(self.variances)], of_group[:, len(self.variances) :]
        mu = self.group_mean + of_mu @ self.group_factor.T
        spreads = self.centre + self.width * of_spreads
        expected = self.pull - np.matvec(self.coupling, mu[:, None])
        offsets = np.matvec(self.factor, expected + of_subjects)
        return mu, spreads, mu[:, None] + (offsets * self._sds(spreads)) @ self.population.axes.T

    def noise(self, state: _State) -> tuple[np.ndarray, np.ndarray]:
        mu, spreads, points = state[:3]
        offsets = (points - mu[:, None]) @ self.population.axes / self._sds(spreads)
        expected = self.pull - np.matvec(self.coupling, mu[:, None])
        of_subjects = np.matvec(self.unfactor, offsets) - expected
        of_mu = np.linalg.solve(self.group_factor, (mu - self.group_mean).T).T
        return np.hstack([of_mu, (spreads - self.centre) / self.width]), of_subjects

    def subject_log_density(self, state: _State) -> np.ndarray:
        """The log posterior density of each subject's noise, given the group's."""
        offsets = self.population.log_densities(state) + np.log(self._sds(state.spreads))
        return offsets.sum(axis=2) + state.log_likelihood

    def log_density(self, state: _State) -> np.ndarray:
        """The log posterior density of all the noise, up to a constant."""
        group = np.vecdot(state.mu, state.mu) + np.vecdot(state.spreads, state.spreads)
        return self.subject_log_density(state).sum(axis=1) - group / 2

    def slopes(self, state: _State) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of that density, by the group's noise and by the subjects'."""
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
        return np.hstack([by_mu @ self.group_factor, by_spread * self.width]), by_subject

    def _sds(self, spreads: np.ndarray) -> np.ndarray:
        ratios = self.population.variances(spreads) / self.variances
        return np.sqrt(self.variances * ratios[:, None] ** self.freedom)


def _glide_subjects(
    gradient: Gradient, frame: _Frame, start: _State, steps: np.ndarray, rng: Generator
) -> tuple[_State, np.ndarray]:
    """A Hamiltonian move for each subject, taken or refused by itself, and its mean chance."""
    of_group, noise = frame.noise(start)

    def slopes_at(noise: np.ndarray) -> tuple:
        state = _state(gradient, *frame.values(of_group, noise))
        return frame.slopes(state)[1], state

    begin = noise, frame.slopes(start)[1], start
    end, chance = glide(slopes_at, frame.subject_log_density, begin, steps[:, None], rng)
    taken = rng.random(chance.shape) < chance
    return _State(*start[:2], *choose(taken, end[2:], start[2:])), chance.mean(axis=0)


def _glide_group(
    gradient: Gradient, frame: _Frame, start: _State, step: float, rng: Generator
) -> tuple[_State, float]:
    """A Hamiltonian move of the group, which the subjects follow, and its mean chance."""
    noise, of_subjects = frame.noise(start)

    def slopes_at(noise: np.ndarray) -> tuple:
        state = _state(gradient, *frame.values(noise, of_subjects))
        return frame.slopes(state)[0], state

    begin = noise, frame.slopes(start)[0], start
    end, chance = glide(slopes_at, frame.log_density, begin, step, rng)
    return _State(*choose(rng.random(len(chance)) < chance, end, start)), chance.mean()


def _jump(
    gradient: Gradient, population: Population, start: _State, jumps: np.ndarray, rng: Generator
) -> _State:
    """Offer each subject a leap, forwards or back, that may reach another peak."""
    shape = start.log_likelihood.shape
    leap = rng.choice([-1, 1], (*shape, 1)) * jumps[rng.integers(len(jumps))]
    end = _state(gradient, start.mu, start.spreads, start.points + leap)
    nearer = (population.log_densities(end) - population.log_densities(start)).sum(axis=2)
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
                excess = np.append(chance - ACCEPTANCE, chances - _SUBJECT_ACCEPTANCE)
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
    steepness = frame.slopes(drawn)[0][:, len(frame.variances) :].std(axis=0) / frame.width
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
    of_group = rng.standard_normal((CHAINS, sum(population.parts.shape)))
    of_subjects = rng.standard_normal((CHAINS, *population.present.shape))
    state = _state(gradient, *frame.values(of_group, of_subjects))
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
