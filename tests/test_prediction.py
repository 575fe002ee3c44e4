import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ruletask import DDM, DiffusionBAT, behaviour, fit
from ruletask.fitting.prediction import statistics

DESIGN = pd.DataFrame({"subject": np.repeat(["a", "b"], 400), "bivalent": [True, False] * 400})
TRUTH = dict(memory=0.85, beta_low=0.9, step=1.5, drift=8, t0=0.3, t0_range=0.1)


@given(st.lists(st.tuples(st.sampled_from("cccem"), st.floats(0.2, 2), st.booleans()), min_size=1))
def test_statistics_equal_their_definitions(rows):
    kind, rt, first = map(np.array, zip(*rows, strict=True))
    first[0] = True
    table = pd.DataFrame({"kind": kind, "rt": np.where(kind == "m", np.nan, rt)})
    sessions = table.groupby(first.cumsum())["kind"]
    table = table.assign(before=sessions.shift(1), after=sessions.shift(-1), right=kind == "c")
    table["earlier"] = sessions.shift(3)
    right, answered = table[kind == "c"], table[kind != "m"]

    def gap(rows, value, column):
        return rows[value][rows[column] == "e"].mean() - rows[value][rows[column] == "c"].mean()

    expected = {
        "RT quantile 30%": right["rt"].quantile(0.3),
        "accuracy, bivalent": answered["right"].mean(),
        "post-error slowing": gap(right, "rt", "before"),
        "post-error accuracy gain": gap(answered, "right", "before"),
        "pre-error slowing": gap(right, "rt", "after"),
        "error minus correct RT": gap(table, "rt", "kind"),
        "error RT quantile 70%": table["rt"][kind == "e"].quantile(0.7),
        "slowing at lag 3": gap(right, "rt", "earlier"),
    }
    every = np.ones_like(first)
    rt, correct = table["rt"].to_numpy()[None], (kind == "c")[None]
    found = statistics(rt, correct, every, first, every[None])
    assert {name: found[name].item() for name in expected} == pytest.approx(expected, nan_ok=True)


def test_the_true_model_passes_and_a_wrong_one_fails_where_it_should():
    trials = DiffusionBAT("outcome").simulate(DESIGN, seed=1, window=1.5, **TRUTH)
    true, wrong = (
        fit(DiffusionBAT(rule), trials, seed=1).check(seed=1, replications=1000)
        for rule in ("outcome", "none")
    )
    assert true.table["p"].between(0.001, 0.999).all()
    assert wrong.table.loc["post-error slowing", "p"] == 0
    assert true.table.loc["share missed", "observed"] == pytest.approx(trials["timed_out"].mean())
    assert true.by_subject.loc[("b", "RT quantile 50%"), "observed"] == pytest.approx(
        trials[400:].query("correct")["rt"].median()
    )


@pytest.fixture(scope="module")
def two_loads():
    design = DESIGN.assign(load=["low", "low", "high", "high"] * 200, hand=["l"] * 3 + ["r"] * 797)
    v = np.where(design["load"] == "low", 2.5, 1)
    trials = DDM("none").simulate(design, seed=1, v=v, a=1.5, t0=0.3, memory=1)
    trials.loc[5, "rt"] = np.nan
    return trials.assign(timed_out=False), dict(fixed={"memory": 1, "t0_range": 0}, seed=1)


def test_a_check_splits_by_the_vary_columns_or_by_those_asked_for(two_loads):
    trials, options = two_loads
    right, blind = (fit(DDM("none"), trials, vary=v, **options) for v in ({"v": "load"}, None))
    table = right.check(seed=1).table
    slowing = behaviour.post_error_slowing(trials, by="load").groupby("load")["slowing"].mean()
    assert table.loc["post-error slowing [load=high]", "observed"] == pytest.approx(slowing["high"])
    assert 0.001 < table.loc["RT quantile 50% [load=high]", "p"] < 0.999
    assert "accuracy [load=high]" not in blind.check(seed=1).table.index
    assert blind.check(by="load", seed=1).table.loc["RT quantile 50% [load=high]", "p"] == 0
    assert (
        right.check(by=["load", "hand"], seed=1).table.loc["accuracy [load, hand=low, l]"].subjects
        == 1
    )
    narrow = right.check(seed=1, interval=0.5).table
    assert (narrow["upper"] <= table["upper"]).all() and (narrow["lower"] > table["lower"]).any()


def test_a_replay_keeps_the_design_and_follows_the_posterior(two_loads):
    trials, options = two_loads
    result = fit(DDM("none"), trials, vary={"v": "load"}, **options)
    again = result.simulate(seed=1)
    pd.testing.assert_frame_equal(again, result.simulate(seed=1))
    assert again["load"].equals(trials["load"]) and not again["rt"].equals(trials["rt"])
    assert again.index[again["rt"].isna()].tolist() == [5] and not again["timed_out"].any()
    seen, replayed = (x.groupby("load")["rt"] for x in (trials, again))
    assert (abs(seen.mean() - replayed.mean()) < 4 * np.sqrt(3) * seen.sem()).all()


def test_the_share_missed_can_fail_for_someone_who_never_timed_out():
    """This person hurries to beat the deadline, which no diffusion does."""
    trials = DDM("none").simulate(DESIGN[:400], seed=1, v=1, a=1.8, t0=0.3, memory=1)
    hurried = trials[trials["rt"] < 1.2]
    options = dict(fixed={"memory": 1, "v": 1, "a": 1.8}, seed=1)
    told = fit(DDM("none"), hurried, window=1.2, **options).check(seed=1).table
    assert told.loc["share missed", ["observed", "p"]].tolist() == [0, 1]
    assert "share missed" not in fit(DDM("none"), hurried, **options).check(seed=1).table.index
