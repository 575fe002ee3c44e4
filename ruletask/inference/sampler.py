"""Posterior draws and evidence for any batched log-likelihood, under a standard normal prior.

Tempered sequential Monte Carlo carries a few hundred particles to the posterior, however many peaks
it has, and importance sampling refines a mixture fitted to them. Each particle then runs a
Metropolis chain, with proposals from that mixture. Where no mixture fits, fewer particles run
longer, and make Hamiltonian moves too. Bridge sampling between the proposals and the draws gives
the evidence.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, ndtri
from scipy.stats import rankdata

from ruletask.inference.mixture import Mixture, effective_count, fit_mixture
from ruletask.inference.warp import fit_warp

# Takes points of shape (count, dimensions).
Batched = Callable[[np.ndarray], np.ndarray]
# The same, but gives the log-likelihood's slopes too.
Gradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

CHAINS, LEAST_ESS, MOST_R_HAT, MOST_EVIDENCE_SE = 4, 400, 1.01, 0.05
_LONGEST = 16  # Chains double in each round, but grow by at most so many times their kept draws.
ACCEPTANCE, _MOST_STEPS, _MOST_FORCE = 0.75, 16, 30  # of a Hamiltonian move
_GLIDERS, _STEPS_AT_ONCE = 64, 8
_IMPOSSIBLE = -1e15  # stands for a log-likelihood of −∞, which arithmetic would turn into NaN


class Posterior(NamedTuple):
    """Reported draws, of shape (chain, draw, quantity), with their diagnostics."""

    draws: np.ndarray
    ess: np.ndarray
    r_hat: np.ndarray
    log_evidence: float
    log_evidence_se: float


def diagnose(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bulk effective sample size and rank-normalised R-hat of draws (chain, draw, quantity)."""
    from arviz_stats.base import array_stats  # takes a second to import

    ess, r_hat = np.full(draws.shape[-1], np.nan), np.full(draws.shape[-1], np.nan)
    # An estimate that is left out is NaN throughout, and one that never moved is worth nothing.
    moving = np.ptp(draws, axis=(0, 1)) > 0
    ess[~moving & ~np.isnan(draws[0, 0])] = 0
    if moving.any():
        chains = draws.transpose(2, 0, 1)[moving]
        # ArviZ would rank each quantity by itself, and three times.
        bulk = _normal_scores(chains)
        tail = _normal_scores(abs(chains - np.median(chains, axis=(1, 2), keepdims=True)))
        with np.errstate(divide="ignore", invalid="ignore"):
            ess[moving] = array_stats.ess(bulk, method="mean")
            r_hat[moving] = np.fmax(*array_stats.rhat(np.array([bulk, tail]), method="split"))
    return ess, r_hat


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    ranks = rankdata(chains.reshape(len(chains), -1), axis=1)
    return ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(chains.shape)


def converged(ess: np.ndarray, r_hat: np.ndarray) -> bool:
    """Do all quantities meet both targets?"""
    return not np.any((ess < LEAST_ESS) | (r_hat > MOST_R_HAT))


def glide(
    slopes_at: Callable, log_density: Callable, start: tuple, step: ArrayLike, rng: Generator
) -> tuple:
    """A Hamiltonian move for each row of roughly standard normal noise: (its end, its chance).

    `slopes_at` takes noise, and gives the log density's slopes and a state, which `log_density`
    takes. `start` is noise with those two. Standard normal noise would circle with its momentum,
    which is followed exactly, so only the rest of the force needs steps. Capping that force keeps
    a wild path finite, and the draws exact. Each row may have its own longest `step`.
    """
    noise, slopes, state = start
    length, longest = rng.uniform(1.2, 2.2), np.multiply(step, rng.uniform(0.6, 1.2))
    steps = min(int(np.ceil(length / longest.min())), _MOST_STEPS)
    angle, momentum = np.minimum(length / steps, longest), rng.standard_normal(noise.shape)
    energy = np.vecdot(momentum, momentum) / 2 - log_density(state)
    force, cos, sin = _capped(slopes + noise), np.cos(angle), np.sin(angle)
    for _ in range(steps):
        momentum += angle / 2 * force
        noise, momentum = cos * noise + sin * momentum, cos * momentum - sin * noise
        slopes, state = slopes_at(noise)
        force = _capped(slopes + noise)
        momentum += angle / 2 * force
    energy_lost = energy - np.vecdot(momentum, momentum) / 2 + log_density(state)
    return state, np.exp(np.minimum(energy_lost, 0))


def _capped(force: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(force, -_MOST_FORCE), _MOST_FORCE)


def choose(taken: np.ndarray, new: tuple, old: tuple) -> list[np.ndarray]:
    """The new values where a move was taken, whatever axes follow those of `taken`."""
    return [np.where(taken.T, a.T, b.T).T for a, b in zip(new, old, strict=True)]


def balance(of_points: np.ndarray, of_slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the covariances of points and of their slopes: (oddness, axes).

    Projected on the axes, the points are uncorrelated with variance 1, and their slopes have the
    variance `oddness`. That is 1 for a Gaussian. Its square root is a good precision to move by.
    """
    root = np.linalg.cholesky(of_points)
    oddness, axes = np.linalg.eigh(root.mT @ of_slopes @ root)
    return oddness, np.linalg.inv(root).mT @ axes


class _Particles:
    """Points, each with its log-likelihood."""

    def __init__(self, log_likelihood: Batched, dimensions: int, rng: Generator) -> None:
        """Start from the prior or, if that makes the data impossible, from its far tails."""
        self.log_likelihood, self.rng, self.count = log_likelihood, rng, 100 + 20 * dimensions
        self.points, self.values = np.empty((0, dimensions)), np.empty(0)
        for attempt in range(100):
            fresh = rng.standard_normal((self.count, dimensions)) * (1 if attempt < 50 else 3)
            found = log_likelihood(fresh)
            self.points = np.concatenate([self.points, fresh[np.isfinite(found)]])
            self.values = np.concatenate([self.values, found[np.isfinite(found)]])
            if len(self.values) >= self.count / 2:
                break
        if len(self.values) <= dimensions:
            raise ValueError(
                "These priors and fixed values make a subject's trials impossible. "
                "The usual cause is an RT below t0, with lapse fixed at 0."
            )

    def temper(self) -> Mixture:
        """Raise the likelihood's power from 0 to 1, and return a mixture like the posterior."""
        power = 0.0
        for _ in range(200):
            rise = _largest_power(self.values, 1 - power, 0.4)
            weights, power = _relative(rise * self.values), power + rise
            mixture = fit_mixture(self.points, weights, self.rng, 3)
            self.resample(self.points, self.values, weights)
            travelled = 0.0
            for step in range(10):
                travelled += self.move(mixture, power, jump=step % 2 == 0)
                if travelled > 0.4:
                    break
            if power >= 1 - 1e-12:
                break
        return mixture

    def reweigh(self, mixture: Mixture) -> tuple[Mixture, bool]:
        """Refit the mixture to its own importance samples, and start again from those.

        Particles lag behind a moving target, and a mixture fitted to them cannot tell. Weights can,
        so this also says whether the mixture fits. Chains that rely on a poor one miss the tails.
        """
        dimensions = self.points.shape[1]
        for attempt in range(4):
            points = mixture.draw(800 + 12 * dimensions**2, self.rng)
            _, values, log_weights = self.offer(mixture, points)
            power = _largest_power(log_weights, 1.0, 0.1)
            weights = _relative(power * log_weights)
            mixture = fit_mixture(points, weights, self.rng, 3)
            efficiency = effective_count(weights) / len(weights)
            # In many dimensions, so low a power seldom recovers in the attempts that are left.
            if efficiency > 0.3 or (attempt > 0 and power < 0.75 and dimensions > 12):
                break
        self.resample(points, values, weights)
        return mixture, efficiency > 0.2

    def resample(self, points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        """Become copies of these points, each in proportion to its weight."""
        places = (self.rng.random() + np.arange(self.count)) / self.count
        chosen = np.searchsorted(np.cumsum(weights) / weights.sum(), places)
        self.points, self.values = points[chosen], values[chosen]

    def move(self, mixture: Mixture, power: float, *, jump: bool) -> float:
        """One Metropolis step, and how far the particles travelled. Jumps cross between peaks;
        turns work where the mixture fits badly."""
        count = len(self.points)
        angle = np.full((count, 1), np.pi / 2) if jump else self.rng.uniform(0.3, 1.1, (count, 1))
        points = (
            mixture.draw(count, self.rng) if jump else mixture.turn(self.points, angle, self.rng)
        )
        held = _log_weights(mixture, self.points, power * self.values)
        _, values, offered = self.offer(mixture, points, power)
        taken = self.consider(points, values, offered, held)
        return np.mean(taken * (1 - np.cos(angle[:, 0])))

    def run(self, mixture: Mixture, count: int) -> Iterator[tuple]:
        """For each jump: the new points, their log weights, and those of the proposals."""
        held = _log_weights(mixture, self.points, self.values)
        for points, values, offered in self.jumps(mixture, count):
            held = np.where(self.consider(points, values, offered, held), offered, held)
            yield self.points, held, offered

    def jumps(self, mixture: Mixture, count: int) -> Iterator[tuple]:
        """Offers for so many steps. Being independent, they are weighed several at once."""
        for done in range(0, count, _STEPS_AT_ONCE):
            steps = min(count - done, _STEPS_AT_ONCE)
            offers = self.offer(mixture, mixture.draw(steps * self.count, self.rng))
            yield from zip(
                *(x.reshape(steps, self.count, *x.shape[1:]) for x in offers), strict=True
            )

    def offer(self, mixture: Mixture, points: np.ndarray, power: float = 1) -> tuple:
        """Proposed points, with their log-likelihoods and log weights."""
        values = np.maximum(self.log_likelihood(points), _IMPOSSIBLE)
        return points, values, _log_weights(mixture, points, power * values)

    def consider(
        self, points: np.ndarray, values: np.ndarray, offered: np.ndarray, held: np.ndarray
    ) -> np.ndarray:
        """Take or refuse an offer by Metropolis's rule, and say which particles took it."""
        taken = offered - held > -self.rng.standard_exponential(len(held))
        self.points, self.values = choose(taken, (points, values), (self.points, self.values))
        return taken


class _Gliders(_Particles):
    """A few of the particles, which make a Hamiltonian move before each jump."""

    def __init__(self, particles: _Particles, gradient: Gradient) -> None:
        self.log_likelihood, self.rng = particles.log_likelihood, particles.rng
        self.gradient, self.count, self.step = gradient, _GLIDERS, 0.3
        self.resample(particles.points, particles.values, np.ones(particles.count))
        self.slopes = gradient(self.points)[1]

    def warm_up(self) -> Mixture:
        """Learn the posterior's shape and a step size, and return a mixture like the posterior."""
        seen = [(self.points, self.slopes)]
        for moves in 2, 3, 5, 10, 10:
            points, slopes = map(np.concatenate, zip(*seen[len(seen) // 2 :], strict=True))
            floor = 1e-12 * np.eye(points.shape[1])
            self.warp = fit_warp(points, np.ones(len(points)))
            straight = self.warp.straighten(points)
            slopes = self.warp.slopes(straight, slopes - points)
            oddness, axes = balance(np.cov(straight.T) + floor, np.cov(slopes.T) + floor)
            self.centre, self.whiten = straight.mean(axis=0), axes * np.maximum(oddness, 1) ** 0.25
            for _ in range(moves):
                self.step = min(self.step * np.exp(self.glide() - ACCEPTANCE), 2)
                seen.append((self.points, self.slopes))
        points = np.concatenate([points for points, _ in seen[-20:-2]])
        return fit_mixture(points, np.ones(len(points)), self.rng, 3)

    def glide(self) -> float:
        """Make a Hamiltonian move, and return its mean chance of being accepted."""
        factor, warp = np.linalg.inv(self.whiten), self.warp

        def slopes_at(noise: np.ndarray) -> tuple:
            points = warp.bend(straight := self.centre + noise @ factor)
            values, slopes = self.gradient(points)
            force = warp.slopes(straight, slopes - points) @ factor.T
            return force, (points, np.fmax(values, _IMPOSSIBLE), slopes)

        def log_density(state: tuple) -> np.ndarray:
            stretch = warp.stretch(warp.straighten(state[0]))
            return _log_prior(state[0]) + state[1] + np.log(stretch).sum(axis=1)

        straight = warp.straighten(self.points)
        noise = (straight - self.centre) @ self.whiten
        force = warp.slopes(straight, self.slopes - self.points) @ factor.T
        before = self.points, self.values, self.slopes
        after, chance = glide(slopes_at, log_density, (noise, force, before), self.step, self.rng)
        taken = self.rng.random(self.count) < chance
        self.points, self.values, self.slopes = choose(taken, after, before)
        return chance.mean()

    def run(self, mixture: Mixture, count: int) -> Iterator[tuple]:
        for points, values, offered in self.jumps(mixture, count):
            self.glide()
            held = _log_weights(mixture, self.points, self.values)
            if (taken := self.consider(points, values, offered, held)).any():
                self.slopes[taken] = self.gradient(points[taken])[1]
            yield self.points, np.where(taken, offered, held), offered


def explore(log_likelihood: Batched, dimensions: int, rng: Generator) -> np.ndarray:
    """A few hundred points that are spread like the posterior."""
    particles = _Particles(log_likelihood, dimensions, rng)
    particles.temper()
    return particles.points


def sample_posterior(
    log_likelihood: Batched,
    gradient: Gradient,
    report: Batched,
    dimensions: int,
    draws: int,
    rounds: int,
    rng: Generator,
) -> Posterior:
    """Sample until the quantities that `report` makes of the points pass the diagnostics."""
    particles = _Particles(log_likelihood, dimensions, rng)
    mixture, fits = particles.reweigh(particles.temper())
    length: float = 2 ** min(dimensions // 6, 3)
    steps: list[tuple] = []
    error = 0.0
    for _ in range(rounds):
        gliding = isinstance(particles, _Gliders)
        # So large an error means that proposals have found a region that the chains had missed.
        if astray := error > 3 * MOST_EVIDENCE_SE:
            particles.reweigh(mixture)
        if astray or not (fits or gliding):
            particles, length, steps = _Gliders(particles, gradient), length if gliding else 1, []
            mixture = particles.warm_up()
        # A reported chain is a quarter of the particles' own chains, laid end to end.
        kept = -(-CHAINS * draws // particles.count)
        steps += particles.run(mixture, int(length * kept) + 2 - len(steps))
        history, held, proposed = map(np.array, zip(*steps, strict=True))
        thinned = len(steps) - 1 - (length * np.arange(kept)).astype(int)
        points, log_weights = (_end_to_end(x[thinned], draws) for x in (history, held))
        reported = report(points.reshape(-1, dimensions)).reshape(CHAINS, draws, -1)
        log_evidence, error = _bridge(proposed.ravel(), log_weights)
        posterior = Posterior(reported, *diagnose(reported), log_evidence, error)
        # Without Hamiltonian moves, the chains need weights of finite variance to reach the tails.
        reaches = isinstance(particles, _Gliders) or _tail_index(proposed.ravel()) < 0.5
        fits = error <= MOST_EVIDENCE_SE and reaches
        if fits and converged(posterior.ess, posterior.r_hat):
            break
        # The latest points are left out, so that the next chains do not start on fitted ones.
        earlier = np.concatenate(history[: -len(history) // 5 : int(length)])
        mixture = fit_mixture(earlier, np.ones(len(earlier)), rng, min(2 + int(length), 6))
        # A near miss needs only a little more.
        near = fits and np.nanmax(posterior.r_hat) < MOST_R_HAT + 0.01
        length += min(length / 2 if near else length, _LONGEST)
    return posterior


def _end_to_end(steps: np.ndarray, draws: int) -> np.ndarray:
    by_particle = steps.swapaxes(0, 1)
    return by_particle.reshape(CHAINS, -1, *by_particle.shape[2:])[:, :draws]


def _bridge(proposed: np.ndarray, held: np.ndarray) -> tuple[float, float]:
    """The log evidence and its error, from the log weights of proposals and of draws.

    With the right evidence, proposals look as much like draws as draws look like proposals.
    """

    def imbalance(guess: float) -> float:
        return expit(proposed - guess).mean() - expit(guess - held).mean()

    log_evidence = brentq(imbalance, held.min() - 50, max(held.max(), proposed.max()) + 50)
    forward, back = expit(proposed - log_evidence), expit(log_evidence - held)
    variance = forward.var() / len(forward) + back.var() / diagnose(back[..., None])[0][0]
    # If the proposals alone find more evidence than that, the draws have missed some.
    excess = logsumexp(proposed) - np.log(len(proposed)) - log_evidence
    return log_evidence, max(np.sqrt(variance) / forward.mean(), excess / 3)


def _tail_index(log_weights: np.ndarray) -> float:
    """Hill's estimate, from the largest 3%. The weights have moments below the order 1 / this."""
    largest = np.sort(log_weights)[-len(log_weights) // 33 :]
    return np.mean(largest - largest[0])


def _log_weights(mixture: Mixture, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The posterior's density over the proposal's, given the points' log-likelihoods."""
    return values + _log_prior(points) - mixture.log_density(points)


def _log_prior(points: np.ndarray) -> np.ndarray:
    return -(np.vecdot(points, points) + points.shape[1] * np.log(2 * np.pi)) / 2


def _largest_power(log_weights: np.ndarray, limit: float, share: float) -> float:
    """The largest power up to `limit` at which the weights are worth this share of their number."""

    def spare(log_power: float) -> float:
        return effective_count(_relative(np.exp(log_power) * log_weights)) - share * len(
            log_weights
        )

    highest = np.log(limit)
    return limit if spare(highest) >= 0 else np.exp(brentq(spare, highest - 80, highest, xtol=0.02))


def _relative(log_weights: np.ndarray) -> np.ndarray:
    return np.exp(log_weights - log_weights.max())
