"""What is to be estimated: the options of `fit`, checked against a model and a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted
from scipy import stats
from scipy.special import expit, logit

from ruletask._arguments import label
from ruletask.models.base import TIMES, Model, Parameter
from ruletask.trials.table import Window

Vary = Mapping[str, str | Sequence[str]] | str | Sequence[str]

MOST_ESTIMATES = 40


@dataclass(frozen=True, eq=False)
class Plan:
    """A model's free parameters with their priors, and its fixed ones with their values.

    `vary` holds a list of columns, or a formula. `covariates` has a row for each trial, and a
    column such as "a:theta" for each coefficient of a formula.
    """

    model: Model
    priors: dict[str, Any]
    fixed: dict[str, float]
    vary: dict[str, Any]
    window: Window = None
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)

    def columns_of(self, name: str) -> list[str]:
        """The columns whose levels each give a parameter a value of its own."""
        return [] if isinstance(given := self.vary.get(name, []), str) else given

    def columns_in(self, trials: pd.DataFrame) -> list[str]:
        """Every column that `vary` uses."""
        given = self.vary.values()
        used = [_formula_columns(x, trials) if isinstance(x, str) else x for x in given]
        return list(dict.fromkeys(column for columns in used for column in columns))

    def coefficients_of(self, name: str) -> list[str]:
        """The names of the coefficients in a parameter's formula."""
        return [each for each in self.covariates if each.partition(":")[0] == name]


def make_plan(
    model: Model,
    trials: pd.DataFrame,
    vary: Vary | None,
    fixed: Mapping[str, float] | None,
    priors: Mapping[str, Any] | None,
    window: Window,
) -> Plan:
    """Check the options, and fill in the default priors."""
    if not isinstance(model, Model):
        raise ValueError(f"model must be a model such as DDM(); got {model!r}.")
    for argument, given in {"fixed": fixed, "priors": priors}.items():
        if not isinstance(given, Mapping | None):
            raise ValueError(f"{argument} must be a dict with parameter names as keys.")
    fixed, priors = fixed or {}, priors or {}
    if not isinstance(vary, Mapping):
        vary = {name: vary for name in model.ordinary_parameters() if vary and name not in fixed}
    parameters = model.parameters([*vary, *fixed, *(str(x).partition(":")[0] for x in priors)])
    if both := [name for name in vary if name in fixed]:
        raise ValueError(f"{both[0]} is named in both vary and fixed; it can be only one.")
    free = {name: parameter for name, parameter in parameters.items() if name not in fixed}
    if "memory" in free and "bivalent" not in trials:
        raise ValueError(
            "To estimate memory, trials needs the column 'bivalent': true where the answer "
            "depends on the remembered rule. Add it, or pass fixed={'memory': 1}."
        )
    vary = {name: _columns_or_formula(vary[name], trials) for name in free if name in vary}
    chosen: dict[str, Any] = {}
    covariates = {}
    for name, parameter in free.items():
        chosen[name] = _prior(name, priors.get(name, parameter.prior), parameter)
        if isinstance(formula := vary.get(name), str):
            # A change of one SD in a covariate is expected to move it by half its prior's SD.
            scale = np.ptp(link(parameter)[0](chosen[name].interval(0.68))) / 4
            for term, values in _covariates(formula, trials).items():
                key, usual = f"{name}:{term}", stats.norm(0, scale / values.std(ddof=0))
                covariates[key] = values
                chosen[key] = _prior(key, priors.get(key, usual), Parameter(usual, -np.inf))
    if unknown := [name for name in priors if ":" in name and name not in chosen]:
        raise ValueError(f"priors names {unknown[0]!r}; the coefficients are {list(covariates)}.")
    fixed = {name: _number(name, fixed[name], p) for name, p in parameters.items() if name in fixed}
    _refuse_long_times(fixed, {name: chosen[name] for name in priors if name in chosen}, trials)
    return Plan(model, chosen, fixed, vary, window, pd.DataFrame(covariates))


def link(parameter: Parameter) -> tuple[Any, Any]:
    """The scale on which covariates add, and the way back from it."""
    if parameter.low < 0:
        return np.asarray, np.asarray
    return (logit, expit) if parameter.high == 1 else (np.log, np.exp)


def find_levels(trials: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each trial's level of some columns as a number, and the levels' names in their order."""
    if not columns:
        return np.zeros(len(trials), dtype=np.intp), []
    codes, names = [], []
    for _, column in filled(trials, columns).items():
        code, found = column.factorize(sort=column.dtype == "category")
        labels = [label(x) for x in (found if column.dtype == "category" else natsorted(found))]
        names.append(pd.Index(labels).unique())
        codes.append(names[-1].get_indexer([label(x) for x in found])[code])
    shape = [len(each) for each in names]
    met, level = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
    if len(met) > MOST_ESTIMATES:
        raise ValueError(
            f"{columns} has {len(met)} levels, and the limit is {MOST_ESTIMATES}. Each level gets "
            f"its own estimate, so bin a continuous column, or use a formula: '~ {columns[0]}'."
        )
    parts = [each[k] for each, k in zip(names, np.unravel_index(met, shape), strict=True)]
    return level, [label(each) for each in zip(*parts, strict=True)]


def filled(trials: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """These columns, in which a miss that stands for a gap takes its neighbour's values."""
    table = trials[columns]
    for name in table.columns[table.isna().any()]:
        near = table[name].groupby(trials["subject"]).ffill().groupby(trials["subject"]).bfill()
        if (empty := near.isna() | (table[name].isna() & pd.notna(trials.get("rt")))).any():
            raise ValueError(
                f"The column {name!r} is empty on {empty.sum()} trials, first for subject "
                f"{trials['subject'][empty].iloc[0]!r}. Give them a value, or make them misses."
            )
        table = table.assign(**{name: near})
    return table


def _columns_or_formula(given: Any, trials: pd.DataFrame) -> list[str] | str:
    if isinstance(given, str) and given not in trials and given.lstrip().startswith("~"):
        return given
    columns = list(dict.fromkeys(given)) if isinstance(given, list | tuple) else [given]
    if not columns or any(not isinstance(c, str) or c not in trials for c in columns):
        raise ValueError(
            f"vary must name columns of trials, or be a formula such as '~ theta'; got {given!r}."
        )
    for column in columns:
        _refuse_outcome(column, trials[column], trials)
    return columns


def _formula_columns(formula: str, trials: pd.DataFrame) -> list[str]:
    return [x for x in trials if re.search(rf"(?<![\w.]){re.escape(str(x))}(?![\w.(])", formula)]


def _covariates(formula: str, trials: pd.DataFrame) -> pd.DataFrame:
    """A formula's design matrix, without its intercept."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        parsed, table = Formula(formula), filled(trials, _formula_columns(formula, trials))
        with np.errstate(all="ignore"):
            matrix = pd.DataFrame(parsed.get_model_matrix(table, na_action="ignore"), dtype=float)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula {formula!r} in vary failed: {error}") from None
    if "Intercept" not in matrix:
        raise ValueError(f"The formula {formula!r} needs its intercept; leave out the 0 or -1.")
    for term, values in (matrix := matrix.drop(columns="Intercept")).items():
        if not np.isfinite(values).all() or not values.std() > abs(values.mean()) / 20:
            raise ValueError(
                f"{term} in {formula!r} must be finite, and must vary by more than a twentieth "
                "of its mean. If it lies far from zero, centre it, as in '~ center(year)'."
            )
        _refuse_outcome(term, values, trials)
    return matrix


def _refuse_outcome(name: str, values: pd.Series, trials: pd.DataFrame) -> None:
    """A parameter that is told a trial's own result explains it away."""
    copies = name in ("rt", "correct", "timed_out")
    if not copies and "rt" in trials and (answered := trials["rt"].notna()).sum() >= 30:
        for result in trials["rt"][answered], trials["correct"][answered].astype(float):
            # In a copy of a result, or bins of it, the order of results seldom changes the value.
            if result.value_counts().iloc[1:].sum() >= 5:
                ordered = values[answered].factorize()[0][np.argsort(result, kind="stable")]
                runs, kinds = 1 + np.count_nonzero(np.diff(ordered)), ordered.max() + 1
                copies |= bool(1 < runs == kinds <= min(result.nunique(), len(ordered) / 10))
                copies |= values.dtype.kind == "f" and _agree(values[answered], result)
    if copies:
        raise ValueError(
            f"vary names {name!r}, which gives away the result of the trial itself. Use what was "
            "known before the response, such as previous_correct from behaviour.neighbours."
        )


def _agree(values: pd.Series, result: pd.Series) -> bool:
    return values.nunique() > 1 and abs(values.corr(result, method="spearman")) > 0.9999


def _refuse_long_times(fixed: dict[str, float], priors: dict, trials: pd.DataFrame) -> None:
    least = {name: prior.ppf(0.01) for name, prior in priors.items()} | fixed
    for name in least.keys() & set(TIMES) if "rt" in trials else ():
        typical = trials["rt"].groupby(trials["subject"]).median()
        if least[name] > (typical.min() if name == "t0" else 10 * typical.max()):
            raise ValueError(
                f"{name} is at least {least[name]:g} s by fixed or priors, which is impossible: "
                f"a subject's median RT is {typical.min():g} s. Times are in seconds."
            )


def _number(name: str, value: float, parameter: Parameter) -> float:
    checked = parameter.checked(name, value)
    if checked.ndim:
        raise ValueError(f"fixed[{name!r}] must be one number; got {value!r}.")
    return float(checked)


def _prior(name: str, prior: Any, parameter: Parameter) -> Any:
    family = getattr(prior, "dist", None)
    # Only a named family can be saved with the fit and built again.
    named = getattr(stats, family.name, None) if isinstance(family, stats.rv_continuous) else None
    if named is None or type(family) is not type(named):
        raise ValueError(
            f"priors[{name!r}] must be a frozen continuous distribution from scipy.stats, such "
            f"as stats.uniform(0.9, 0.04); got {prior!r}."
        )
    if prior is not parameter.prior:
        ends = prior.ppf(np.array([[0.01], [0.99]]))
        if ends.size != 2 or not parameter.allows(ends).all():
            raise ValueError(
                f"priors[{name!r}] must be one distribution with nearly all its mass between "
                f"{parameter.low:g} and {parameter.high:g}; its 1% and 99% points are "
                f"{ends.ravel().round(4).tolist()}. Note that stats.uniform takes (start, width)."
            )
    return prior
