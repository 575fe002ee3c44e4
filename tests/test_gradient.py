"""The slopes that guide the samplers, against differences of the log-likelihood itself."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erfcx

from ruletask import DDM, DiffusionBAT, GaussianBAT, _compiled, _first_passage
from ruletask.fitting.design import Design
from ruletask.fitting.plan import make_plan
from ruletask.trials.table import check_trials

MODELS = {
    "graded": (DDM("graded"), {"v": "level", "a": "~ x", "memory": "~ x", "delay": "~ x"}, {}),
    "one trial": (DDM(), {"t0": "level"}, {"persistence": 0, "t0_range": 0}),
    "varying drift": (DDM("bayesian", free_sv=True), {"sv": "level"}, {"t0_range": 0, "doze": 0}),
    "sv fixed at zero": (DDM(), {"v": "level"}, {"sv": 0}),
    "no adaptation": (DDM("none"), "level", {}),
    "diffusion observer": (DiffusionBAT(), {"step": "level"}, {}),
    "gaussian observer": (GaussianBAT(), "level", {"lapse": 0}),
}


def subjects(model, vary, fixed):
    """Three synthetic people, with guesses, time-outs and plain misses."""
    rng, row = np.random.default_rng(1), np.arange(180)
    design = pd.DataFrame({"subject": row // 60, "session": row // 30, "level": row % 2})
    design = design.assign(bivalent=rng.random(180) < 0.6, x=rng.normal(size=180))
    truth = dict(v=1.2, a=1.6, t0=0.3, memory=0.85, lapse=0.05)
    trials = DDM("none").simulate(design, window=1.6, seed=1, **truth)
    trials.loc[::41, ["rt", "correct"]] = np.nan, None
    trials = check_trials(trials)
    assert trials["timed_out"].sum() < trials["rt"].isna().sum() and trials["timed_out"].any()
    return Design(make_plan(model, trials, vary, fixed, None, 1.6), trials, pooled=True).everyone()


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_the_slope_of_the_log_likelihood(name):
    everyone = subjects(*MODELS[name])
    scores = np.random.default_rng(2).normal(0, 0.7, (4, *everyone.present.shape))
    found, slopes = everyone.gradient(scores)
    assert found == pytest.approx(everyone.log_likelihood(scores), abs=1e-9)
    for k, nudge in enumerate(1e-6 * np.eye(scores.shape[-1])):
        rise = everyone.log_likelihood(scores + nudge) - everyone.log_likelihood(scores - nudge)
        assert slopes[..., k] == pytest.approx(rise / 2e-6, rel=1e-3, abs=1e-3)


@settings(max_examples=200)
@given(
    t=st.floats(0.02, 4),
    v=st.floats(-6, 6),
    a=st.floats(0.5, 5),
    spread=st.just(0.0) | st.floats(0.01, 0.5),
)
def test_the_density_has_the_slopes_that_it_reports(t, v, a, spread):
    def log_density(v, a, delay, spread):
        return _first_passage.log_density(*np.array([[t - delay], [v], [a], [spread]]))[0]

    _, *slopes = _first_passage.log_density_with_slopes(*np.array([[t], [v], [a], [spread]]))[:, 0]
    point = np.array([v, a, 0, spread])
    for slope, nudge in zip(slopes[: 3 + (spread > 0)], 1e-5 * np.eye(4), strict=False):
        rise = log_density(*(point + nudge)) - log_density(*(point - nudge))
        # Where the series change over, they differ by 1e-10 of a term that may be far larger.
        assert slope == pytest.approx(rise / 2e-5, rel=1e-3, abs=1e-3)


def test_the_polynomial_for_erfcx_holds_everywhere():
    x = np.append(0, np.logspace(-4, 8, 500))
    assert [_first_passage._erfcx(each) for each in x] == pytest.approx(erfcx(x), rel=1e-13)


def test_the_series_for_exp_holds_everywhere():
    x = np.linspace(-700, 700, 2001)
    assert [_compiled.exp(each) for each in x] == pytest.approx(np.exp(x), rel=1e-11, abs=0)
    assert _compiled.exp(-np.inf) == 0 and np.isnan(_compiled.exp(np.nan))
