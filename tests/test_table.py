import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ruletask.trials.table import check_trials, columns, reversed_keys

GOOD = pd.DataFrame(
    {"subject": "07", "session": 1, "rt": [0.5, np.nan, 0.7], "correct": [1, 0, 0], "bivalent": 1}
).assign(timed_out=False)


def test_a_miss_is_neither_correct_nor_an_error():
    checked = check_trials(GOOD)
    assert checked["correct"].tolist() == [True, pd.NA, False]
    pd.testing.assert_frame_equal(check_trials(checked), checked)


@given(
    st.lists(st.tuples(st.integers(10, 12), st.integers(10, 12)), min_size=1, max_size=30),
    st.sampled_from([int, float, str, object, "category", "Int64", "string"]),
)
def test_sessions_are_unbroken_runs_within_a_subject(rows, dtype):
    table = pd.DataFrame(rows, columns=["subject", "session"]).astype(dtype)
    checked = check_trials(table, responses=False)
    subjects = [subject for subject, _ in rows]
    grouped = sorted(rows, key=lambda row: subjects.index(row[0]))
    assert checked["subject"].tolist() == [str(subject) for subject, _ in grouped]
    starts = [i == 0 or grouped[i] != grouped[i - 1] for i in range(len(rows))]
    assert columns(checked, responses=False).first.tolist() == starts


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rt": [500, np.nan, 700]}, "milliseconds"),
        ({"rt": [0.5, 600, 700], "session": [1, 2, 2]}, "600.0 in row 1: these look like milli"),
        ({"rt": [0.5, -0.6, 0.7]}, "-0.6 in row 1"),
        ({"rt": [0.5, 0, 0.7]}, "a miss has none"),
        ({"rt": ["0.5", "slow", "0.7"]}, "'slow' in row 1"),
        ({"rt": pd.to_timedelta([1, 2, 3], unit="s")}, "numbers of seconds"),
        ({"correct": [1, 1, 2]}, "'correct' holds 2 in row 2"),
        ({"correct": ["f", "j", "f"]}, "'correct' holds 'f'"),
        ({"correct": [np.nan, 1, 1]}, "'correct' holds nan in row 0"),
        ({"correct": pd.array([True, None, None])}, "'correct' holds <NA> in row 2"),
        ({"rt": [0.5, np.inf, 0.7]}, "inf in row 1: RTs must be positive and finite"),
        ({"bivalent": [1, None, 0]}, "'bivalent' holds nan"),
        ({"subject": ["a", None, "a"]}, "'subject' holds .* in row 1"),
        ({"subject": pd.array(["a", "a", None], dtype="string")}, "'subject' holds .* in row 2"),
        ({"subject": pd.Categorical(["a", None, "a"])}, "'subject' holds .* in row 1"),
        ({"session": [1, 1, np.nan]}, "'session' holds nan in row 2"),
        ({"timed_out": [True, False, False]}, "timed_out"),
    ],
)
def test_faults_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        check_trials(GOOD.assign(**change))


def test_what_is_no_trial_table_is_refused():
    for bad, message in [
        ("a.csv", "read_trials"),
        (GOOD.set_index("subject"), "reset_index"),
        (GOOD[:0], "no rows"),
        (GOOD[["rt"]], "correct"),
    ]:
        with pytest.raises(ValueError, match=message):
            check_trials(bad)


def test_only_a_subject_far_below_chance_is_named():
    correct = np.concatenate([np.arange(100) < right for right in (90, 45, 10)])
    table = pd.DataFrame(
        {"subject": np.repeat(["a", "b", "c"], 100), "rt": 1.0, "correct": correct}
    )
    assert "subject 'c' (10 of 100)." in reversed_keys(check_trials(table))
    assert reversed_keys(check_trials(table[:200])) is None
