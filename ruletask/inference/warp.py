"""A change of each coordinate that takes most of the skew out of a cloud of points.

A posterior is often steep on one side and long on the other, as when a time is known to be short
but not how short. Proposals and Hamiltonian moves both do better once the two sides match.
"""

from typing import NamedTuple

import numpy as np

_MOST_TILT = 0.8


class Warp(NamedTuple):
    """x = centre + width (y + tilt √(y² + 2)), whose slope goes from 1 − tilt to 1 + tilt."""

    centre: np.ndarray | float = 0.0
    width: np.ndarray | float = 1.0
    tilt: np.ndarray | float = 0.0

    def bend(self, y: np.ndarray) -> np.ndarray:
        """From straightened coordinates to the points themselves."""
        return self.centre + self.width * (y + self.tilt * np.sqrt(y**2 + 2))

    def straighten(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `bend`."""
        u, rest = (x - self.centre) / self.width, 1 - self.tilt**2
        return (u - self.tilt * np.sqrt(u**2 + 2 * rest)) / rest

    def stretch(self, y: np.ndarray) -> np.ndarray:
        """dx/dy."""
        return self.width * (1 + self.tilt * y / np.sqrt(y**2 + 2))

    def slopes(self, y: np.ndarray, by_x: np.ndarray) -> np.ndarray:
        """The slopes of the log density of y, from those of the log density of x."""
        stretch, curvature = self.stretch(y), 2 * self.width * self.tilt / (y**2 + 2) ** 1.5
        return by_x * stretch + curvature / stretch


def fit_warp(points: np.ndarray, weights: np.ndarray) -> Warp:
    """Match the mean, the SD and, roughly, the skewness of each coordinate."""
    shares = weights / weights.sum()
    offsets = points - (mean := shares @ points)
    sd = np.sqrt(shares @ offsets**2) + 1e-12
    skewness = shares @ (offsets**2 * offsets) / sd**3
    tilt = _MOST_TILT * np.tanh(0.75 * skewness)
    return Warp(mean - sd * tilt * np.sqrt(3), sd, tilt)
