import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ruletask.inference.mixture import fit_mixture
from ruletask.inference.warp import Warp, fit_warp

SKEWED = np.random.default_rng(1).gamma(3, size=(5000, 2)) * [1, -0.2]


@given(y=st.floats(-20, 20), width=st.floats(0.01, 3), tilt=st.floats(-0.8, 0.8))
def test_a_warp_has_the_inverse_and_the_slopes_that_it_reports(y, width, tilt):
    warp, near = Warp(0.3, width, tilt), y + np.array([-1e-5, 1e-5])
    assert warp.straighten(warp.bend(y)) == pytest.approx(y, abs=1e-9)
    assert warp.stretch(y) == pytest.approx(np.diff(warp.bend(near))[0] / 2e-5, rel=1e-5)
    log_density = stats.norm.logpdf(warp.bend(near)) + np.log(warp.stretch(near))
    slope = np.diff(log_density)[0] / 2e-5
    assert warp.slopes(y, -warp.bend(y)) == pytest.approx(slope, rel=1e-4, abs=1e-4)


def test_a_fitted_warp_takes_out_most_of_the_skew():
    straight = fit_warp(SKEWED, np.ones(len(SKEWED))).straighten(SKEWED)
    assert (abs(stats.skew(straight)) < abs(stats.skew(SKEWED)) / 2).all()


def test_a_warped_mixture_draws_from_the_density_that_it_reports():
    """If so, any other density has the mean weight 1, before and after the points are turned."""
    rng = np.random.default_rng(2)
    mixture = fit_mixture(SKEWED, np.ones(len(SKEWED)), rng, 3)
    drawn = mixture.draw(50_000, rng)
    for points in drawn, mixture.turn(drawn, np.full((len(drawn), 1), 0.7), rng):
        weights = stats.gamma.pdf(points / [1, -0.2], 3).prod(axis=1) / 0.2
        weights /= np.exp(mixture.log_density(points))
        assert abs(weights.mean() - 1) < 4 * stats.sem(weights)
