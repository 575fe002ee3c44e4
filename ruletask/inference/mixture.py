"""A mixture of Student's t distributions, fitted to weighted points and used as a proposal."""

import math
from typing import NamedTuple

import numpy as np

from ruletask.inference.warp import Warp, fit_warp

_FREEDOM = 4
# This share of proposals comes from one wide component, which guards against missed tails.
_WIDE_SHARE, _WIDE_SCALE = 0.05, 2.0


class Mixture(NamedTuple):
    """Shapes: shares (k,), centres (k, d) and Cholesky factors of the scales (k, d, d).

    They apply in the coordinates that `warp` straightens.
    """

    shares: np.ndarray
    centres: np.ndarray
    factors: np.ndarray
    warp: Warp = Warp()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent points, of shape (count, d)."""
        component = rng.choice(len(self.shares), count, p=self.shares)
        size = np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        return self.warp.bend(self.centres[component] + size * self._noise(component, rng))

    def turn(self, points: np.ndarray, angle: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rotate each point towards a fresh one, in a way that leaves the mixture as it is."""
        points = self.warp.straighten(points)
        parts, distances = self._parts(points)
        component = (parts + rng.gumbel(size=parts.shape)).argmax(axis=0)
        distance, centre = distances[component, np.arange(len(points))], self.centres[component]
        size = np.sqrt((_FREEDOM + distance) / rng.chisquare(_FREEDOM + len(points.T), len(points)))
        fresh = size[:, None] * self._noise(component, rng)
        return self.warp.bend(centre + np.cos(angle) * (points - centre) + np.sin(angle) * fresh)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The normalised log density at each point."""
        half = points.shape[1] / 2
        constant = math.lgamma(_FREEDOM / 2 + half) - math.lgamma(_FREEDOM / 2)
        constant -= half * math.log(_FREEDOM * math.pi)
        points = self.warp.straighten(points)
        constant -= np.log(self.warp.stretch(points).prod(axis=1))
        return constant + np.logaddexp.reduce(self._parts(points)[0], axis=0)

    def _parts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's log density, up to a constant, and squared distance; both (k, n)."""
        distances, log_heights = _distances(self, np.ascontiguousarray(points.T))
        power = (_FREEDOM + points.shape[1]) / 2
        return log_heights - power * np.log(1 + distances / _FREEDOM), distances

    def _noise(self, component: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(component), self.centres.shape[1]))
        return (noise @ self.factors.mT)[component, np.arange(len(component))]


def effective_count(weights: np.ndarray) -> float:
    """How many equally weighted points these weights are worth."""
    return float(weights.sum() ** 2 / (weights @ weights))


def fit_mixture(
    points: np.ndarray, weights: np.ndarray, rng: np.random.Generator, most: int
) -> Mixture:
    """Fit up to `most` components, as many as the points can support, by a few rounds of EM."""
    useful = weights > 1e-3 * weights.mean()
    warp = fit_warp(points, weights)
    across, weights = np.ascontiguousarray(warp.straighten(points[useful]).T), weights[useful]
    dimensions, worth = len(across), effective_count(weights)
    weights = weights * worth / weights.sum()
    # The identity is the prior's covariance; a trace of it keeps a collapsed cloud invertible.
    floor = np.eye(dimensions) * (1e-12 if worth > 2 * dimensions else 1e-3)
    whole = _maximise(across, weights[None], floor, 1.0)
    count = int(np.clip(worth // (dimensions * (dimensions + 3) / 2 + 15), 1, most))
    mixture = whole
    if count > 1:
        factor = whole.factors[0]
        seeds = across.T[rng.choice(len(weights), count, replace=False, p=weights / weights.sum())]
        mixture = Mixture(np.full(count, 1 / count), seeds, np.tile(factor, (count, 1, 1)))
        for _ in range(5):
            distances, log_heights = _distances(mixture, across)
            parts = log_heights - distances / 2
            parts = np.exp(parts - parts.max(axis=0))
            claims = parts * (weights / parts.sum(axis=0))
            mixture = _maximise(across, claims, factor @ factor.T / 2, dimensions / 2)
    return Mixture(
        np.append(mixture.shares * (1 - _WIDE_SHARE), _WIDE_SHARE),
        np.concatenate([mixture.centres, whole.centres]),
        np.concatenate([mixture.factors, whole.factors * _WIDE_SCALE]),
        warp,
    )


def _distances(mixture: Mixture, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances (k, n) of points (d, n), and each component's log share over volume."""
    whitened = np.linalg.inv(mixture.factors) @ (across - mixture.centres[:, :, None])
    volumes = np.log(np.diagonal(mixture.factors, axis1=1, axis2=2)).sum(axis=1)
    return np.einsum("kdn,kdn->kn", whitened, whitened), (np.log(mixture.shares) - volumes)[:, None]


def _maximise(across: np.ndarray, claims: np.ndarray, guess: np.ndarray, pull: float) -> Mixture:
    """Each component's weighted moments, with `pull` points' worth of the covariance `guess`."""
    totals = claims.sum(axis=1) + 1e-9
    centres = claims @ across.T / totals[:, None]
    offsets = across - centres[:, :, None]
    scatter = (offsets * claims[:, None]) @ offsets.transpose(0, 2, 1)
    covariances = (scatter + pull * guess) / (totals + pull)[:, None, None]
    return Mixture(totals / totals.sum(), centres, np.linalg.cholesky(covariances))
