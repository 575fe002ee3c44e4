"""The checks that every trial table passes, and its columns and windows as arrays."""

from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtr

from ruletask._arguments import in_range, label
from ruletask.trials import doubts
from ruletask.trials.cells import refuse, some

# The time allowed for a response: seconds, or the name of a column of them; None for the default.
Window = float | str | None

# No task has most RTs above this many seconds, and none has most below this many milliseconds.
_MILLISECONDS_FROM = 100
# An RT this many times the next slowest is a stray press, and says nothing of the time allowed.
_STRAY_GAP = 4
_MOST_LATE_SHARE = 0.05


class Columns(NamedTuple):
    """A checked table as arrays, with each subject's trials together."""

    order: np.ndarray | slice  # the table's rows, in this order
    subjects: list[str]
    edges: np.ndarray  # subject i has the trials from edges[i] to edges[i + 1]
    first: np.ndarray  # the trial starts a session
    bivalent: np.ndarray
    rt: np.ndarray  # NaN for a miss
    correct: np.ndarray  # false for a miss
    timed_out: np.ndarray


def columns(trials: pd.DataFrame, *, responses: bool = True) -> Columns:
    """Check a table and return its arrays. Without `responses`, only its design is read."""
    if not isinstance(trials, pd.DataFrame):
        raise ValueError(f"trials must be a DataFrame, as read_trials gives; got {type(trials)}.")
    if not (count := len(trials)):
        raise ValueError("trials has no rows.")
    if not (names := trials.columns).is_unique:
        raise ValueError(f"trials has two columns named {some(names[names.duplicated()])}.")
    for name in trials.index.names:
        if name in ("subject", "session") and name not in names:
            raise ValueError(f"{name!r} is in the index, not a column. Pass trials.reset_index().")
    order, subjects, edges = _group_subjects(trials)
    trials = trials if isinstance(order, slice) else trials.iloc[order]
    first = _changes(trials["session"])[0] if "session" in names else np.zeros(count, bool)
    first[edges[:-1]] = True
    bivalent = _flags(trials["bivalent"]) if "bivalent" in names else np.ones(count, bool)
    if responses:
        return Columns(order, subjects, edges, first, bivalent, *_responses(trials, first))
    correct, timed_out = np.zeros((2, count), bool)
    rt = np.full(count, np.nan)
    return Columns(order, subjects, edges, first, bivalent, rt, correct, timed_out)


def check_trials(
    trials: pd.DataFrame,
    *,
    responses: bool = True,
    window: ArrayLike | None = None,
    time_outs: bool = True,
    order: bool = True,
) -> pd.DataFrame:
    """Return a checked copy of a trial table, with each subject's trials together.

    `subject` becomes text and `correct` a nullable boolean, missing where there is no RT.
    A table with no `subject` or `session` column has one of each. Beyond what `columns` checks,
    this refuses a table that shows signs of being misread, unless ``attrs["trust"]`` allows them.

    RTs beyond `window`, a number or one for each row, are kept but raise no doubt. Turn off
    `time_outs` or `order` if the result does not depend on which misses timed out, or on which
    trials are neighbours.
    """
    found, trust = columns(trials, responses=responses), doubts.trusted(trials.attrs.get("trust"))
    if "subject" not in trials and "subjects" not in trust:
        doubts.several_people(trials, ["session"] if "session" in trials else [])
    table = tidy_design(trials, found)
    if not responses:
        return table
    missed = np.isnan(found.rt)
    table["rt"], table["correct"] = found.rt, pd.arrays.BooleanArray(found.correct, missed)
    if "timed_out" in table:
        table["timed_out"] = found.timed_out
    elif time_outs and missed.any():
        raise ValueError(
            f"{missed.sum()} trials have no RT, and no column `timed_out` says whether the time "
            "ran out. If it did, pass trials.assign(timed_out=trials['rt'].isna()); if they were "
            "lost or set aside, pass trials.assign(timed_out=False)."
        )
    if "practice" not in trust:
        doubts.practice(table, found.first, missed)
    if "order" not in trust:
        doubts.broken_count(table, found.edges, found.first, order)
    if "rts" not in trust:
        allowed = np.broadcast_to(np.inf if window is None else window, len(table))[found.order]
        in_time = np.where(found.rt > allowed, np.nan, found.rt)
        doubts.piles(in_time, found.correct, found.subjects, found.edges, not found.timed_out.any())
    return table


def tidy_design(trials: pd.DataFrame, found: Columns) -> pd.DataFrame:
    """A copy of a table in the order of `found`, with its subjects, sessions and bivalence."""
    table = trials.iloc[found.order].reset_index(drop=True)
    names = pd.Series(found.subjects).array
    if "subject" not in table or names.dtype == object or table["subject"].dtype != names.dtype:
        table["subject"] = names.repeat(np.diff(found.edges))
    if "session" not in table:
        table["session"] = 1
    if "bivalent" in table and table["bivalent"].dtype != bool:
        table["bivalent"] = found.bivalent
    return table


def reversed_keys(checked: pd.DataFrame) -> str | None:
    """A message that names the subjects who are far below chance, if there are any."""
    scores = checked.groupby("subject", sort=False)["correct"].agg(["sum", "count"]).astype(int)
    right, answered = scores.to_numpy().T
    suspect = (right < 0.4 * answered) & (bdtr(right, answered, 0.5) < 0.001)
    named = ", ".join(f"{name!r} ({k} of {n})" for name, k, n in scores[suspect].itertuples())
    cause = "Far below chance, so likely to have reversed keys or a reversed `correct` column"
    remedy = "Flip `correct` for them, or leave them out."
    return f"{cause}: subject {named}. {remedy}" if named else None


def windows(trials: pd.DataFrame, found: Columns, window: Window) -> np.ndarray:
    """The window of each trial in `found`, or a single one if that serves for all."""
    if window is None:
        each = np.array([_default_window(found.rt[i:j]) for i, j in pairwise(found.edges)])
        return each if len(each) == 1 else each.repeat(np.diff(found.edges))
    given = given_windows(trials, window)
    return given[found.order] if given.ndim else given.reshape(1)


def given_windows(trials: pd.DataFrame, window: float | str) -> np.ndarray:
    """The number, or the column that is named."""
    if (window not in trials) if isinstance(window, str) else np.ndim(window):
        raise ValueError(f"window must be a number of seconds, or name a column; got {window!r}.")
    given = trials[window] if isinstance(window, str) else window
    return in_range("window, in seconds,", given, 0, 100, ends="(]")


def has_deadline(found: Columns, allowed: np.ndarray, window: Window) -> np.ndarray | bool:
    """Is time known to run out? It is if a window was given, or if the subject timed out."""
    if window is not None:
        return True
    late = np.logical_or.reduceat(found.timed_out | (found.rt > allowed), found.edges[:-1])
    return late.repeat(np.diff(found.edges))


def refuse_unanswered(found: Columns, allowed: np.ndarray) -> None:
    """Raise if a subject never responded, or if the window would discard many responses."""
    for subject, (start, end) in zip(found.subjects, pairwise(found.edges), strict=True):
        rt, window = found.rt[start:end], allowed[start:end]
        if not (responses := np.count_nonzero(rt > 0)):
            raise ValueError(f"Subject {subject!r} never responded; leave them out.")
        # Software that stores its deadline as the RT gives a pile just past the window.
        if (late := np.count_nonzero(rt > 1.05 * window)) > max(_MOST_LATE_SHARE * responses, 1):
            raise ValueError(
                f"window is the time allowed for a response, but {late} of the {responses} "
                f"responses by {subject!r} came after {window.min():g} s."
            )


def _default_window(rt: np.ndarray) -> float:
    """The largest RT, once any strays far beyond the rest are set aside; infinite if none."""
    longest = np.fmax.reduce(rt)
    most_late = max(int(_MOST_LATE_SHARE * np.count_nonzero(rt > 0)), 1)
    if np.count_nonzero(rt >= longest / _STRAY_GAP) > most_late:
        return longest
    slowest = np.sort(rt[rt > 0])[-most_late - 1 :]
    gaps = np.flatnonzero(slowest[1:] > _STRAY_GAP * slowest[:-1])
    return slowest[gaps[0] if len(gaps) else -1] if len(slowest) else np.inf


def _changes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Which rows start a run of one label, and the label of each run."""
    labels, starts = column.array, np.ones(len(column), bool)
    # Comparing neighbours is quicker than hashing, but pandas.NA is neither equal nor unequal.
    if isinstance(labels, pd.arrays.NumpyExtensionArray):
        labels = np.asarray(labels)
    comparable = isinstance(labels, np.ndarray | pd.arrays.ArrowStringArray)
    keys = labels if comparable else labels.factorize()[0]
    with suppress(TypeError, ValueError):
        starts[1:] = keys[1:] != keys[:-1]
    found = np.asarray(labels[starts] if starts[1:].any() else labels[:1])
    if pd.isna(found).any():
        refuse(column, pd.isna(labels), "every trial needs a label there.")
    return starts, found


def _group_subjects(trials: pd.DataFrame) -> tuple[np.ndarray | slice, list[str], np.ndarray]:
    if "subject" not in trials:
        return slice(None), ["1"], np.array([0, len(trials)])
    starts, labels = _changes(trials["subject"])
    edges, names = np.array([*starts.nonzero()[0], len(starts)]), list(map(label, labels))
    if len(set(names)) == len(names):
        return slice(None), names, edges
    person, subjects = pd.factorize(np.array(names, object).repeat(np.diff(edges)))
    return person.argsort(kind="stable"), list(subjects), np.append(0, np.bincount(person).cumsum())


def _responses(trials: pd.DataFrame, first: np.ndarray) -> tuple[np.ndarray, ...]:
    if absent := [name for name in ("rt", "correct") if name not in trials]:
        problem = f"trials needs the column {absent[0]!r}; it has {some(trials.columns)}."
        raise ValueError(f"{problem} read_trials finds and renames columns.")
    rt = _numbers(column := trials["rt"], "RTs must be numbers of seconds.")
    missed = np.isnan(rt)
    if np.fmin.reduce(rt) <= 0 or np.fmax.reduce(rt) > _MILLISECONDS_FROM:
        advice = "RTs must be positive and finite, and a miss has none (NaN)."
        refuse(column, (rt <= 0) | (rt == np.inf), advice)
        long, session = rt > _MILLISECONDS_FROM, np.cumsum(first) - 1
        mostly = np.bincount(session, long) > np.bincount(session, ~missed) / 2
        advice = "these look like milliseconds, and RTs must be in seconds: divide by 1000."
        refuse(column, long & mostly[session], advice)
    correct = _flags(trials["correct"], needed=~missed) & ~missed
    if "timed_out" not in trials:
        return rt, correct, np.zeros(len(rt), bool)
    timed_out = _flags(trials["timed_out"], needed=missed)
    refuse(column, timed_out & ~missed, "a trial marked `timed_out` has no RT (NaN).")
    return rt, correct, timed_out


def _numbers(column: pd.Series, advice: str) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        refuse(column, column.notna() & (numbers.isna() | (column.dtype.kind in "mM")), advice)
        column = numbers
    return column.to_numpy() if column.dtype == float else column.to_numpy(float, na_value=np.nan)


def _flags(column: pd.Series, needed: np.ndarray | bool = True) -> np.ndarray:
    """A yes-or-no column, which may be empty only where it is not `needed`."""
    if isinstance(values := column.values, np.ndarray) and values.dtype == bool:
        return values.copy()
    advice = "it must be True or False, or 1 or 0 (read_trials translates other codings)."
    if isinstance(values, pd.arrays.BooleanArray):
        refuse(column, values.isna() & needed, advice)
        return values.to_numpy(bool, copy=True, na_value=False)
    numbers = _numbers(column, advice)
    refuse(column, (numbers != 1) & (numbers != 0) & (~np.isnan(numbers) | needed), advice)
    return numbers == 1
