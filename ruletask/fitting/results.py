"""What `fit` returns."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ruletask._arguments import Seed, label, whole_number
from ruletask.fitting import storage
from ruletask.fitting.design import Design, Estimate
from ruletask.fitting.plan import Plan
from ruletask.fitting.prediction import PredictiveCheck, predictive_check, replay
from ruletask.fitting.summaries import name_rows, panels, summarise, with_unit
from ruletask.inference.parallel import root_seed, stream
from ruletask.inference.sampler import LEAST_ESS, MOST_R_HAT, converged, diagnose
from ruletask.models.base import Model
from ruletask.models.ddm import DDM
from ruletask.models.thresholds import DiffusionBAT, GaussianBAT
from ruletask.trials.table import columns, windows

_MODELS = {kind.__name__: kind for kind in (DDM, DiffusionBAT, GaussianBAT)}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The posterior of every subject, with the trials and options that gave it.

    An estimate that a subject's trials cannot inform is left out, or is NaN.

    Attributes
    ----------
    subjects : DataFrame
        By subject: counts of trials, errors and misses, the (longest) window, the log evidence
        with its standard error, and whether the diagnostics were met.
    trials : DataFrame
        The checked trial table.
    posterior : xarray.Dataset
        The draws, laid out as in the saved file.
    seed : int
        Repeats this fit.
    plan : Plan
        The options as used: `plan.model`, `plan.priors`, `plan.fixed` and `plan.vary`.

    Examples
    --------
    >>> from ruletask import DDM, fit
    >>> design = pd.DataFrame({"load": [1, 2] * 200, "bivalent": False})
    >>> truth = dict(v=3 / design["load"], a=1.4, t0=0.3, memory=1)
    >>> synthetic = DDM("none").simulate(design, seed=1, **truth)
    >>> result = fit(DDM("none"), synthetic, vary={"v": "load"}, seed=1)
    >>> result.summary()["parameter"].tolist()
    ['v[1]', 'v[2]', 'a', 't0', 't0_range', 'lapse']
    >>> bool(result.contrast("v", 2, 1).loc[0, "upper"] < 0)
    True
    """

    plan: Plan
    trials: pd.DataFrame
    seed: int
    posterior: Any
    subjects: pd.DataFrame
    estimates: pd.DataFrame
    group: pd.DataFrame | None = None

    def summary(self, *, interval: float = 0.9) -> pd.DataFrame:
        """A row for each subject and parameter: mean, SD, central `interval`, ESS and R-hat."""
        table = self.estimates.copy()
        for name, rows in table.groupby("parameter").groups.items() if interval != 0.9 else ():
            own = self.subjects.index.get_indexer(table["subject"][rows])
            table.update(summarise(self._by_subject[name][..., own], interval).set_axis(rows))
        return table

    def group_summary(self, *, interval: float = 0.9) -> pd.DataFrame:
        """The mean and the spread (SD) of each parameter among people, from a hierarchical fit."""
        if self.group is None:
            raise ValueError("Only a fit with hierarchical=True estimates the group.")
        found = {kind: self._arrays(f"_group_{kind}") for kind in ("mean", "spread")}
        draws = [found[row.statistic][row.parameter] for row in self.group.itertuples()]
        return self.group.assign(**summarise(np.dstack(draws), interval))

    @property
    def log_evidence(self) -> pd.Series:
        """The log of each subject's marginal likelihood."""
        if self.group is not None:
            raise ValueError("A hierarchical fit has no evidence; compare fits that are not.")
        return self.subjects["log_evidence"].copy()

    @property
    def log_evidence_se(self) -> pd.Series:
        """The Monte Carlo standard error of `log_evidence`."""
        return self.subjects["log_evidence_se"].loc[self.log_evidence.index]

    @property
    def unconverged(self) -> list[str]:
        """The subjects who fell short of the diagnostics, after "(group)" if the group did."""
        short = self.group is not None and not converged(self.group["ess"], self.group["r_hat"])
        return ["(group)"] * short + list(self.subjects.index[~self.subjects["converged"]])

    @property
    def table(self) -> pd.DataFrame:
        """What the fit displays, which is each subject's counts and posterior means."""
        means = self.estimates.pivot(index="subject", columns="parameter", values="mean")
        order = [name for name in self._by_subject if name in means]
        return self.subjects[["trials", "errors"]].join(means[order])

    def draws(self, subject: str | None = None) -> pd.DataFrame:
        """One subject's draws, chain after chain, with a column for each parameter."""
        names = list(self.subjects.index)
        subject = names[0] if subject is None and len(names) == 1 else label(subject)
        if subject not in names:
            raise ValueError(f"subject must be one of {names}; got {subject!r}.")
        own = {name: x[..., names.index(subject)].ravel() for name, x in self._by_subject.items()}
        return pd.DataFrame(own).dropna(axis="columns")

    def contrast(
        self, parameter: str, level: object, baseline: object, *, interval: float = 0.9
    ) -> pd.DataFrame:
        """The posterior of a parameter at one level of its `vary` column, less that at another.

        A hierarchical fit gives one row, the difference of the group means, whether the levels
        differ within or between subjects. Any other fit gives a row for each subject who met
        both. `p_positive` is the posterior probability that the difference is above zero.
        """
        source = self._by_subject if self.group is None else self._arrays("_group_mean")
        varied = [name for name, draws in source.items() if "[" in name and np.any(draws > -np.inf)]
        pair = [str(Estimate(parameter, label(each))) for each in (level, baseline)]
        if not set(pair) <= set(varied) or pair[0] == pair[1]:
            raise ValueError(f"A contrast needs two estimates among {varied}; got {pair}.")
        difference = np.atleast_3d(source[pair[0]] - source[pair[1]])
        met = ~np.isnan(difference[0, 0])
        if not met.any():
            raise ValueError("No subject met both levels; compare groups with hierarchical=True.")
        difference = difference[..., met]
        table = summarise(difference, interval).assign(p_positive=(difference > 0).mean((0, 1)))
        table["ess"], table["r_hat"] = diagnose(difference)
        table.insert(0, "subject", self.subjects.index[met] if self.group is None else "(group)")
        table.insert(1, "contrast", " - ".join(pair))
        return table

    def simulate(self, *, seed: Seed = None) -> pd.DataFrame:
        """The experiment again: the same subjects and design, under one draw from the posterior.

        The result is synthetic. A miss that did not time out stays a miss.
        """
        rng = stream(root_seed(seed))
        (rt,), (correct,), (timed_out,) = replay(self._design.everyone(), self._sample(1, rng), rng)
        correct = pd.arrays.BooleanArray(correct, np.isnan(rt))
        return self.trials.assign(rt=rt, correct=correct, timed_out=timed_out)

    def check(
        self,
        *,
        by: str | Sequence[str] | None = None,
        replications: int = 200,
        interval: float = 0.9,
        seed: Seed = None,
        cores: int | None = None,
    ) -> PredictiveCheck:
        """Simulate the experiment many times from the posterior, and set it beside the data.

        The statistics are given for all trials, and again at each level of `by`, a column or a
        list of them. By default that is each column in `vary` in turn. A covariate with over a
        dozen values is split into thirds. `seed` and `cores` are as in `fit`.
        """
        seed = root_seed(seed)
        natural = self._sample(whole_number("replications", replications, 20), stream(seed))
        return predictive_check(self._design, self.trials, natural, by, interval, seed, cores)

    def plot(self, parameters: Iterable[str] | None = None, *, interval: float = 0.9) -> Any:
        """Each subject's posterior mean and interval, in a panel for each parameter."""
        table = self.summary(interval=interval)
        table[["name", "level"]] = table["parameter"].str.extract(r"(?s)(.*?)(?:\[(.*)\])?$")
        known = list(table["name"].unique())
        names = [parameters] if isinstance(parameters, str) else list(parameters or known)
        if not set(names) <= set(known):
            raise ValueError(f"parameters must be among {known}; got {names}.")
        named = len(self.subjects) <= 20
        height = 1.6 + 0.17 * len(self.subjects) if named else 2.8
        keyed = set()  # Panels with the same levels share the first one's legend.
        with panels(len(names), height, sharey=True) as (figure, axes, style):
            for axis, name in zip(axes, names, strict=True):
                own = table[table["name"] == name]
                place = pd.Series(range(len(self.subjects)), self.subjects.index)
                place = place if named else own.groupby("subject")["mean"].mean().rank()
                levels = own.groupby("level", sort=False, dropna=False)
                inks = style.shades(len(levels)) if len(levels) > 1 else [style.colour.model]
                for k, (level, rows) in enumerate(levels):
                    y = rows["subject"].map(place) + 0.6 * ((k + 0.5) / len(levels) - 0.5)
                    axis.hlines(y, rows["lower"], rows["upper"], color=inks[k], lw=0.8)
                    axis.plot(rows["mean"], y, ".", color=inks[k], label=f" {level}")
                if len(levels) > 1 and (key := tuple(own["level"].unique())) not in keyed:
                    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1))
                    keyed.add(key)
                axis.locator_params(axis="x", nbins=4)
                axis.set_xlabel(with_unit(name))
            if named:
                name_rows(axes[0], self.subjects.index)
            figure.supylabel("subject" if named else "subjects, sorted", size="medium")
        return figure

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `ruletask.load` and ArviZ open."""
        plan, kind = self.plan, type(self.plan.model)
        priors = {
            name: {"family": prior.dist.name, "args": prior.args, "kwds": prior.kwds}
            for name, prior in plan.priors.items()
        }
        settings = {"model": kind.__name__, "own_model": kind not in _MODELS.values()}
        settings |= {"options": vars(plan.model), "priors": priors, "fixed": plan.fixed}
        # Other JSON readers would round a whole number as large as a seed.
        settings |= {"vary": plan.vary, "window": plan.window, "seed": str(self.seed)}
        tables = {"trials": self.trials, "subjects": self.subjects.reset_index()}
        tables |= {"estimates": self.estimates, "covariates": plan.covariates}
        tables |= {} if self.group is None else {"group": self.group}
        storage.write(Path(path).expanduser().resolve(), self.posterior, settings, tables)

    def shortfall(self) -> str:
        """A sentence on the diagnostics, naming whoever fell short of them."""
        targets = f"ESS ≥ {LEAST_ESS} and R-hat ≤ {MOST_R_HAT}"
        if not self.unconverged:
            return f"Every estimate has {targets}."
        return (
            f"Short of {targets}, or of a precise evidence: {', '.join(self.unconverged)}. "
            "Do not trust these estimates; fewer levels in vary or tighter priors may help."
        )

    def __repr__(self) -> str:
        parts = self._display()
        return "\n".join(x if isinstance(x, str) else x.to_string(max_rows=60) for x in parts)

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html(max_rows=60)
            for part in self._display()
        )

    def _display(self) -> list[Any]:
        parts = [f"{self.plan.model}: posterior means", self.table.round(4)]
        if self.group is not None:
            group = self.group.set_index(["parameter", "statistic"])
            parts += ["The group", group.drop(columns=["ess", "r_hat"]).round(4)]
        return [*parts, self.shortfall()]

    def _arrays(self, suffix: str = "") -> dict[str, np.ndarray]:
        """The draws of every estimate, by names such as "v[stress]"."""
        arrays = {}
        for name in (name for name, x in self.posterior.items() if "subject" in x.dims):
            if name + suffix in self.posterior:
                draws = self.posterior[name + suffix].to_numpy()
                if (levels := self.posterior.indexes.get(f"{name}_level")) is None:
                    arrays[name] = draws
                else:
                    arrays |= {str(Estimate(name, x)): draws[..., k] for k, x in enumerate(levels)}
        return arrays

    @cached_property
    def _by_subject(self) -> dict[str, np.ndarray]:
        return self._arrays()

    @cached_property
    def _design(self) -> Design:
        return Design(self.plan, self.trials, pooled=self.group is not None)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws, since pooled subjects depend on each other: (count, subjects, estimates)."""
        sizes = self.posterior.sizes
        picks = tuple(rng.integers([sizes["chain"], sizes["draw"]], size=(count, 2)).T)
        sample = np.full((count, *self._design.present.shape), np.nan)
        for name, own in self._design.scale.columns.items():
            saved = [x for key, x in self._by_subject.items() if key.startswith(f"{name}[")]
            for level, k in enumerate(own if name in self.posterior else ()):
                # Format 1 spelt some levels with more digits, and so they are found by position.
                draws = self._by_subject.get(str(self._design.scale.estimates[k]))
                sample[..., k] = (saved[level] if draws is None else draws)[picks]
        return sample


def load(path: str | PathLike[str], *, model: Model | None = None) -> Fit:
    """Open a file written by `Fit.save`. It can do all that the original fit could.

    The file holds no code, so a fit of your own model class needs that `model` passed again.

    >>> import tempfile
    >>> from ruletask import GaussianBAT, fit
    >>> trials = pd.DataFrame({"rt": [0.6, 0.8, 0.7], "correct": [1, 0, 1], "bivalent": True})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit(GaussianBAT(), trials, seed=7).save(Path(folder, "fit.nc"))
    ...     print(load(Path(folder, "fit.nc")).seed)
    7
    """
    posterior, settings, tables = storage.read(Path(path).expanduser())
    name, options = settings["model"], settings["options"]
    if model is None and not settings["own_model"]:
        model = _MODELS[name](**options)
    given = json.loads(storage.to_json(vars(model))) if isinstance(model, Model) else None
    if model is None or (type(model).__name__, given) != (name, options):
        listed = ", ".join(f"{key}={value!r}" for key, value in options.items())
        raise ValueError(f"This file needs the model that was fitted: pass model={name}({listed}).")
    priors = {
        name: getattr(stats, prior["family"]).freeze(*prior["args"], **prior["kwds"])
        for name, prior in settings["priors"].items()
    }
    covariates, subjects = tables.pop("covariates", pd.DataFrame()), tables.pop("subjects")
    plan = Plan(
        model, priors, settings["fixed"], settings["vary"], settings.get("window"), covariates
    )
    if "window" not in settings:  # Format 1 kept each subject's window, but not if it was given.
        usual = windows(tables["trials"], columns(tables["trials"]), None)
        if set(usual) != set(subjects["window"]):
            plan = replace(plan, window=subjects["window"][0])
    seed, subjects = int(settings["seed"]), subjects.set_index("subject")
    return Fit(plan, seed=seed, posterior=posterior, subjects=subjects, **tables)
