"""What can a design recover? Simulate subjects whose truth is known, and fit them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ruletask._arguments import Seed, whole_number
from ruletask.fitting.comparison import leaders
from ruletask.fitting.design import Design, Subjects
from ruletask.fitting.fit import fit
from ruletask.fitting.plan import filled, make_plan
from ruletask.fitting.summaries import ShownAsTable, name_rows, panels, with_unit
from ruletask.inference.parallel import root_seed, stream
from ruletask.models.base import Model
from ruletask.trials.doubts import KINDS
from ruletask.trials.table import check_trials, columns, windows

_MOST_REDRAWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class ParameterRecovery(ShownAsTable):
    """Estimates of synthetic subjects beside their true values.

    Attributes
    ----------
    table : DataFrame
        By parameter: how often the interval covers the truth, and the posterior mean's
        correlation with the truth, bias and root-mean-square error.
    estimates : DataFrame
        The fit's summary, with the `true` value and its `rank`, the share of draws below it.
        When the truth is drawn from the prior, ranks should be uniform.
    """

    table: pd.DataFrame
    estimates: pd.DataFrame

    def plot(self) -> Any:
        """Estimated against true values, in a panel for each parameter."""
        groups = self.estimates.groupby("parameter", sort=False)
        with panels(len(groups), 2.0) as (figure, axes, style):
            for axis, (name, rows) in zip(axes, groups, strict=True):
                true, ink = rows["true"], style.colour.model
                axis.vlines(true, rows["lower"], rows["upper"], ink, lw=0.5, alpha=0.5)
                axis.plot(true, rows["mean"], ".", color=ink)
                axis.axline((true.mean(),) * 2, slope=1, color=style.colour.guide, lw=0.8)
                axis.set_title(with_unit(name), size="medium")
            figure.supxlabel("true value of a synthetic subject", size="medium")
            figure.supylabel("estimate", size="medium")
        return figure


@dataclass(frozen=True, eq=False, repr=False)
class ModelRecovery(ShownAsTable):
    """Which model the evidence picks for synthetic subjects.

    Attributes
    ----------
    table : DataFrame
        The confusion matrix: of each true model's subjects (rows), the share for whom each
        fitted model (columns) has the most evidence. Models that tie share the subject.
    log_evidence : DataFrame
        By true model and subject, for each fitted model.
    """

    table: pd.DataFrame
    log_evidence: pd.DataFrame

    def plot(self) -> Any:
        """The confusion matrix."""
        with panels(1, 1.8 + 0.5 * len(self.table)) as (figure, (axis,), _):
            axis.imshow(self.table, vmin=0, vmax=1, aspect="auto")
            for (row, column), share in np.ndenumerate(self.table.to_numpy()):
                ink = "black" if share > 0.5 else "white"
                axis.text(column, row, f"{share:.0%}", ha="center", va="center", color=ink)
            axis.set_xticks(range(len(self.table)), map(str, self.table), parse_math=False)
            axis.set(xlabel="model with the most evidence", ylabel="true model (synthetic)")
            name_rows(axis, self.table.index)
        return figure


def recover_parameters(
    model: Model,
    design: pd.DataFrame,
    *,
    subjects: int = 50,
    truth: Mapping[str, Any] | None = None,
    interval: float = 0.9,
    seed: Seed = None,
    **options: Any,
) -> ParameterRecovery:
    """Simulate subjects on your design, fit them, and compare the estimates with the truth.

    The arguments that are not listed here are those of `fit`. A design with no responses needs a
    `window`, or `lapse` fixed at 0.

    Parameters
    ----------
    design
        A trial table, with or without responses. The synthetic subjects take its subjects'
        designs in turn.
    subjects
        How many to simulate. One who would miss half of the trials is drawn again.
    truth
        True values, as numbers or SciPy distributions, by parameter or by a name such as
        ``"memory[3]"``. The others are drawn from the priors.
    interval
        The probability of the intervals whose coverage is counted.

    Examples
    --------
    >>> from ruletask import GaussianBAT
    >>> design = pd.DataFrame({"bivalent": [True, False] * 100})
    >>> recovery = recover_parameters(GaussianBAT("none"), design, subjects=10, window=5, seed=1)
    >>> bool(recovery.table.loc["rt_sd", "correlation"] > 0.9)
    True
    """
    design, options = _prepare(design, seed, options)
    trials, true = _simulate_study(model, design, subjects, truth or {}, options, "")
    result = fit(model, trials, **options)
    estimates = result.summary(interval=interval)
    estimates["true"] = [true[row.subject][row.parameter] for row in estimates.itertuples()]
    estimates["rank"] = [
        (draws < true[subject][name]).mean()
        for subject in result.subjects.index
        for name, draws in result.draws(subject).items()
    ]
    table = estimates.groupby("parameter", sort=False)[list(estimates)].apply(_score)
    return ParameterRecovery(table, estimates)


def recover_models(
    models: Mapping[str, Model],
    design: pd.DataFrame,
    *,
    subjects: int = 20,
    truth: Mapping[str, Any] | None = None,
    seed: Seed = None,
    **options: Any,
) -> ModelRecovery:
    """Simulate `subjects` from each named model, fit them all with each, and count the winners.

    The other arguments are those of `recover_parameters`. Each model takes from `truth`, `vary`,
    `fixed` and `priors` the parameters that it has.

    >>> from ruletask import GaussianBAT
    >>> models = {rule: GaussianBAT(rule) for rule in ["none", "outcome"]}
    >>> design = pd.DataFrame({"bivalent": [True, False] * 100})
    >>> truth = dict(memory=0.8, beta_low=0.9, step=2, slope=0.3, rt_sd=0.1)
    >>> recover_models(models, design, subjects=2, truth=truth, window=3, seed=1)
    chosen   none  outcome
    true
    none      1.0      0.0
    outcome   0.0      1.0
    """
    given = list(models.values()) if isinstance(models, Mapping) else []
    if len(given) < 2 or not all(isinstance(model, Model) for model in given):
        raise ValueError("models must be a dict of two or more models, by name.")
    design, options = _prepare(design, seed, options | {"truth": truth or {}})
    named = {argument: x for argument, x in options.items() if isinstance(x, Mapping)}
    has = [{*model.parameters(), *model.change_parameters()} for model in given]
    for argument, values in named.items():
        if unknown := [key for key in values if _parameter(key) not in set().union(*has)]:
            raise ValueError(f"{argument} names {unknown[0]!r}, which none of the models has.")
    studies, own = [], [options.copy() for _ in given]
    for name, model, known, chosen in zip(models, given, has, own, strict=True):
        for argument, values in named.items():
            chosen[argument] = {key: x for key, x in values.items() if _parameter(key) in known}
        study, _ = _simulate_study(model, design, subjects, chosen.pop("truth"), chosen, name)
        studies.append(study)
    trials = pd.concat(studies, ignore_index=True)
    fits = [fit(model, trials, **chosen) for model, chosen in zip(given, own, strict=True)]
    evidence = np.transpose([each.log_evidence for each in fits])
    top = leaders(evidence, np.transpose([each.log_evidence_se for each in fits]))
    shares = (top / top.sum(axis=1, keepdims=True)).reshape(len(given), subjects, -1).mean(axis=1)
    names = pd.Index(list(models), name="model", tupleize_cols=False)
    rows = pd.MultiIndex.from_product([names, range(1, subjects + 1)], names=["true", "subject"])
    table = pd.DataFrame(shares, names.rename("true"), names.rename("chosen"))
    return ModelRecovery(table, pd.DataFrame(evidence, rows, names))


def _prepare(design: pd.DataFrame, seed: Seed, options: dict) -> tuple[pd.DataFrame, dict]:
    """The design without its responses, and options that name the window of its real trials."""
    design = check_trials(design, responses=False)
    if options.get("window") is None and "rt" in design and design["rt"].notna().any():
        design["allowed time"] = windows(design, columns(design), None) * np.ones(len(design))
        options = options | {"window": "allowed time"}
    if options.get("window") is None and (options.get("fixed") or {}).get("lapse") != 0:
        raise ValueError("To simulate lapses, give the window in seconds, or fix lapse at 0.")
    design.attrs["trust"] = list(KINDS)  # Whatever made it suspect, its responses will be ours.
    return design.drop(columns="rt", errors="ignore"), options | {"seed": root_seed(seed)}


def _parameter(name: str) -> str:
    return re.split(r"[\[:]", name)[0]


def _simulate_study(
    model: Model, trials: pd.DataFrame, count: int, truth: Mapping, options: dict, tag: object
) -> tuple[pd.DataFrame, dict[str, dict[str, float]]]:
    """A synthetic trial table, and each of its subjects' true values."""
    plan = make_plan(model, trials, *map(options.get, ["vary", "fixed", "priors", "window"]))
    design = Design(plan, trials, pooled=options.get("hierarchical", False), responses=False)
    names, templates = list(map(str, design.scale.estimates)), design.each()
    for key in truth.keys() - {*names, *plan.priors}:
        if model.adaptation != "none" or _parameter(key) not in model.change_parameters():
            raise ValueError(f"truth names {key!r}; the free parameters are {names}.")
    trials, tables, true = trials.assign(**filled(trials, plan.columns_in(trials))), [], {}
    for number in range(whole_number("subjects", count, 2)):
        template, name = templates[number % len(templates)], f"synthetic {tag}{number + 1}"
        rng = stream(options["seed"], name, "true")
        rt, correct, values = _simulate_subject(template, truth, rng)
        true[name] = dict(zip(map(str, design.scale.reported), values, strict=True))
        responses = {"rt": rt, "correct": correct, "timed_out": np.isnan(rt)}
        tables.append(trials.iloc[template.span].assign(subject=name, **responses))
    return pd.concat(tables, ignore_index=True), true


def _simulate_subject(template: Subjects, truth: Mapping, rng: np.random.Generator) -> tuple:
    scale = template.scale
    for _ in range(_MOST_REDRAWS):
        natural = scale.natural(rng.standard_normal((1, *template.present.shape)), template.present)
        for k, estimate in enumerate(scale.estimates):
            if (value := truth.get(str(estimate), truth.get(estimate.name))) is not None:
                natural[..., k] = value.rvs(random_state=rng) if hasattr(value, "rvs") else value
        values = template.values(natural)
        inside = [each.allows(values[name]).all() for name, each in scale.parameters.items()]
        if all(inside) and scale.model.allows_change(values).all():
            (rt,), (correct,) = template.likelihood.simulate(values, rng, True)
            # Choosing by the data alone leaves the posterior, and so its calibration, as it is.
            if np.isnan(rt).mean() < 0.5:
                return rt, correct, scale.report(natural).ravel()
    raise ValueError(
        "truth and priors give values out of range, or subjects who miss most trials. "
        "Check that times are in seconds, and that the window is long enough."
    )


def _score(estimates: pd.DataFrame) -> pd.Series:
    true, error = estimates["true"], estimates["mean"] - estimates["true"]
    return pd.Series(
        {
            "coverage": true.between(estimates["lower"], estimates["upper"]).mean(),
            "correlation": true.corr(estimates["mean"]) if true.nunique() > 1 else np.nan,
            "bias": error.mean(),
            "rmse": np.sqrt((error**2).mean()),
        }
    )
