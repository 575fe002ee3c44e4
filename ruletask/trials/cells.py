"""What a source's column names and cells mean: labels, flags, outcomes and times."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ruletask._arguments import label

_RT = "(rt|responsetime|reactiontime|resptime|latency|responselatency)"
_SUBJECT = "(subject|subj|sub|participant|ppt)(id|idx|nr|no|num|number|code)?"
_UNIT = "(in)?(ms|msecs?|milliseconds|s|secs?|seconds)"
# Each role's usual names, then those that count only if the first are absent. After a dot comes
# the measure, as in key_resp.rt. `block` is no usual session, since E-Prime counts trials in it.
USUAL = {
    "subject": [_SUBJECT, "[ups]?id|pp|vp|workerid|prolificp?id"],
    "session": ["(session|sess|ses)(id|nr|no|num|number)?"],
    "rt": [f"{_RT}({_UNIT})?", r".*\.rt"],
    "correct": [r"(is|response|resp)?(correct|corr|acc|accuracy)|.*\.(corr|acc)"],
    "bivalent": ["bivalent"],
    "timed_out": ["timedout"],
}
MISSING = {"", "n/a", "#n/a", "<na>", "[]", ".", "-", "--"}
MISSING |= {"na", "nan", "none", "null", "undefined"}
# Spreadsheets save true and false in their user's language.
_TRUE = {"true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant"}
_FALSE = {"false", "falsch", "faux", "falso", "onwaar", "falskt"}
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,14}|(?=[.,]\d))([.,]\d*)?([eE][+-]?\d+)?")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark, or one for thousands
_WHOLE = r"(\d+|[1-9]\d{{0,2}}([{1} '’\xa0\u202f]\d{{3}})+|(?=[{0}]\d))"  # with thousands marks
_DECIMAL = "nan|[+-]?" + _WHOLE + r"([{0}]\d*)?(e[+-]?\d\d?)?"
_NUMBER = {".": re.compile(_DECIMAL.format(".", ",")), ",": re.compile(_DECIMAL.format(",", "."))}
_FIRST_IN_LIST = re.compile(r"^\[['\"\s]*(\d,\d+(?![\d.])|[^,;\s'\"\]]*).*\]$")


class NotATableError(ValueError):
    """A source lacks the shape or the columns of a table of trials."""


def origin(rows: pd.DataFrame | pd.Series) -> Path:
    """The file that the rows came from, whose path names their index of line numbers."""
    return rows.index.name or Path("the DataFrame")


def refuse(column: pd.Series, wrong: Any, advice: str) -> None:
    """Raise for the first wrong cell of a column, if there is one."""
    if wrong.any():
        [(row, cell)] = column.iloc[[wrong.argmax()]].astype(object).items()
        held = f"{column.name!r} holds {cell!r}"
        if isinstance(column.index.name, Path):
            raise ValueError(f"{origin(column).name}, line {row}: column {held}. {advice}")
        raise ValueError(f"Column {held} in row {row}: {advice}")


def some(values: Iterable, most: int = 12, show: Callable = repr) -> str:
    """The first few distinct values, for a message."""
    shown = [show(value)[:80] for value in dict.fromkeys(values)]
    return ", ".join(shown[:most]) + f" and {len(shown) - most:,} more" * (len(shown) > most)


def simplify(name: Hashable) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


@lru_cache(2**14)
def is_named(name: Hashable, pattern: str) -> bool:
    """Whether a name matches a pattern, with or without its punctuation."""
    return any(re.fullmatch(pattern, form) for form in (simplify(name), str(name).casefold()))


def named(names: Iterable[Hashable], pattern: str) -> list:
    """The names that match a pattern."""
    return [name for name in names if is_named(name, pattern)]


def candidates(names: Iterable[Hashable], role: str, given: Hashable = None) -> list:
    """The names that could be the column `given`, or else a usual column for the role."""
    if given is not None:
        return [name for name in names if name == given] or named(names, simplify(given))
    return next(filter(None, (named(names, pattern) for pattern in USUAL[role])), [])


def find(rows: pd.DataFrame, role: str, given: Hashable = None) -> Hashable:
    """The one column that plays a role, or None if the role may go unfilled."""
    found, file = candidates(rows, role, given), origin(rows).name
    if len(found) > 1:
        problem = f"{file} has {len(found)} columns that could be {role}: {some(found)}."
        raise ValueError(f"{problem} Pick one with {role}=, after renaming any that are alike.")
    if found or (given is None and role not in ("rt", "correct")):
        return next(iter(found), None)
    usual = f"with a usual name for {role}. Name it with {role}="
    raise NotATableError(
        f"{file} has no column {usual if given is None else f'{given!r}, which {role}= names'}. "
        f"Its columns are {some(rows)}. If the file has no header row, list its names in columns=."
    )


def cell_text(cell: Any) -> str:
    """A cell of a workbook or DataFrame, as a text file would hold it."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if pd.isna(cell) is True else label(cell)


def distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Which of a column's distinct cells each row holds, and those cells as text."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(cell_text)
    codes, cells = pd.factorize(column.to_numpy() if column.dtype == object else column.array)
    return codes, [cell_text(cell) for cell in cells.tolist()] + [""] * int((codes < 0).any())


def each(column: pd.Series, read: Callable[[str], Any], dtype: type = object) -> np.ndarray:
    """The meaning of every cell, worked out once for each distinct cell."""
    codes, texts = distinct(column)
    return np.array([read(text) for text in texts], dtype=dtype)[codes]


def meaning(cell: Any) -> bool | float | str:
    """The truth value, number or lower-case text in a cell, so that 1, "1.0" and TRUE are equal."""
    text = cell_text(cell).casefold()
    if _PLAIN_NUMBER.fullmatch(text) and not ("," in text and _EITHER_MARK.fullmatch(text)):
        return float(text.replace(",", "."))
    return text in _TRUE if text in _TRUE or text in _FALSE else text


def is_among(column: pd.Series, values: Any) -> np.ndarray:
    """Which cells hold the value, or one of the values. None stands for any empty cell."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    codes, texts = distinct(column)
    spelling = cell_text if _are_outline_numbers(texts) else meaning
    wanted = set(map(spelling, values if several else [values]))
    wanted |= MISSING if "" in wanted else set()
    return np.array([spelling(text) in wanted for text in texts], dtype=bool)[codes]


def selected(rows: pd.DataFrame, wanted: Any, argument: str = "where") -> np.ndarray:
    """Which rows hold ``{column: values}``, or make an expression true; all of them for None."""
    if isinstance(wanted, Mapping | None):
        found = np.ones(len(rows), dtype=bool)
        for name, values in (wanted or {}).items():
            found &= is_among(rows[find(rows, argument, name)], values)
        return found
    rule = "where must be {column: values}, or an expression that is true or false of each row"
    try:
        chosen = (rows.apply(typed) if rows.index.name else rows).eval(wanted, engine="python")
    except (AttributeError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"{rule}; {wanted!r:.80} failed: {error}.") from None
    if not isinstance(chosen, pd.Series) or not pd.api.types.is_bool_dtype(chosen):
        raise ValueError(f"{rule}; its values are not True and False.")
    return chosen.to_numpy(dtype=bool, na_value=False)


def typed(column: pd.Series) -> pd.Series:
    """A column as numbers or booleans if that is all it holds; ordered ones stay so."""
    if getattr(column.dtype, "ordered", False):
        return column
    codes, texts = distinct(column)
    decimal = any("," in x and not _EITHER_MARK.fullmatch(x) for x in texts)  # 0,5 explains 1,084.
    values = (meaning(text.replace(",", ".") if decimal else text) for text in texts)
    cells = pd.Series([None if value in MISSING else value for value in values])
    if cells.dtype == float and not _are_outline_numbers(texts):
        cells = cells.astype("int64") if ((cells % 1 == 0) & (cells.abs() < 2**53)).all() else cells
    elif pd.api.types.infer_dtype(cells) == "boolean":
        cells = cells.astype("boolean") if cells.hasnans else cells
    else:
        cells = pd.Series([text or None for text in texts])
    return pd.Series(cells.array.take(codes), column.index)


def _are_outline_numbers(texts: list[str]) -> bool:
    """Whether there are labels such as 1.1 and 1.10, which would be one as numbers."""
    tens = {text[:-1] for text in texts if text.endswith("0") and re.search(r"\.\d*[1-9]0$", text)}
    return not tens.isdisjoint(texts)


def decoded(column: pd.Series, coding: Mapping[Any, str], advice: str) -> np.ndarray:
    """What `coding` makes of each cell. An empty one gives "" unless `coding` has that key."""
    known = dict.fromkeys(MISSING, coding.get("", "")) | {meaning(k): v for k, v in coding.items()}
    codes, texts = distinct(column)
    found = np.array([known.get(meaning(text), "?") for text in texts], dtype=str)
    refuse(column, (found == "?")[codes], f"Its values are {some(texts)}. {advice}")
    return found[codes]


def flags(column: pd.Series) -> np.ndarray:
    """A yes-or-no column as "yes" and "no", with "" where it is empty."""
    advice = "It must hold 1 or 0, or true or false. (bivalent= also takes {column: values}.)"
    return decoded(column, {1: "yes", "yes": "yes", 0: "no", "no": "no"}, advice)


def unit_in_name(name: Hashable) -> str | None:
    """The unit that a name such as "RT (ms)" states."""
    stated = is_named(name, _RT + _UNIT) and str(name).casefold() != "rts"
    return ("ms" if is_named(name, _RT + "(in)?m.*") else "s") if stated else None


def times(column: pd.Series, unit: str | None, no_response: Any) -> np.ndarray:
    """The numbers in an RT column, in the file's unit, with NaN where there is none."""
    column = column if no_response is None else column.mask(is_among(column, no_response))
    if column.dtype.kind in "iuf":
        return column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    codes, texts = distinct(column)
    texts = [_FIRST_IN_LIST.sub(r"\1", x) if x.startswith("[") else x for x in texts]
    texts = ["nan" if text in MISSING else text for text in map(str.casefold, texts)]
    mark = "." if all(map(_NUMBER["."].fullmatch, texts)) else ","
    if mark == ",":
        point, comma = (np.array([*map(_NUMBER[x].fullmatch, texts)], bool)[codes] for x in ".,")
        advice = "That is no number. If it means no response, pass it in no_response=; "
        refuse(column, ~point & ~comma, advice + "if no trial, use where=.")
        refuse(column, ~comma, "Other rows have a decimal comma; use one mark.")
    either = mark == "." and all(map(_NUMBER[","].fullmatch, texts))
    if either and (marked := list(filter(_EITHER_MARK.fullmatch, texts))):  # 1,084 or 1.084
        mark = marked[0][-4]
        whole = [int(text) for text in texts if text.isdecimal() and int(text) > 10]
        if unit != "s" and np.median([int(text[:-4]) for text in marked]) < 100:
            if unit == "ms" or (len(whole) > 1 and np.median(whole) >= 100):
                mark = "," if mark == "." else "."
            elif whole:
                advice = f"Beside {whole[0]}, it may have a decimal or a thousands mark. "
                refuse(column, codes == texts.index(marked[0]), advice + "Pass rt_unit=.")
    digits = str.maketrans(dict.fromkeys(".,'’ \xa0\u202f") | {mark: "."})
    return np.array("\n".join(texts).translate(digits).split(), dtype=float)[codes]


def unit_of(column: pd.Series, rt: np.ndarray, unit: str | None, run: np.ndarray) -> str:
    """The one unit of a file's RTs: the stated one, or else the one that their median shows."""
    tolerated, median = 0.5 if unit else 0.1, np.median(rt[rt > 0])
    unit = unit or ("s" if 0.1 <= median <= 10 else "ms" if 100 <= median <= 10_000 else None)
    if unit is None:
        problem = f"{origin(column).name}: the median of column {column.name!r} is {median:g}"
        remedy = "Pass rt_unit='s' or rt_unit='ms'."
        raise ValueError(f"{problem}, which is not plainly seconds or milliseconds. {remedy}")
    # One stray value is an outlier, but a session with many has two units in it.
    stray = rt > 100 if unit == "s" else (rt > 0) & (rt < 10) & (rt % 1 > 0)
    mixed = np.bincount(run, stray) > np.maximum(1, tolerated * np.bincount(run, rt > 0))
    advice = (
        f"The file's unit was taken as {unit!r}, but this RT and others in its session look like "
        "the other unit. Give the file one unit, and check rt_unit=; a code goes in no_response=."
    )
    refuse(column, stray & mixed[run], advice)
    return unit
