"""The drift-diffusion model in the field's terms, with a state that follows errors."""

from collections.abc import Iterable

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from ruletask import _first_passage, bat
from ruletask._arguments import one_of
from ruletask.models import base
from ruletask.models.base import Model, Parameter, Values

_ORDINARY = {
    # Log-normal in its upper tail, and nearly flat around zero, where slow tasks have their drift.
    "v": Parameter(stats.johnsonsu(-1.2, 0.9, scale=0.5), -np.inf),
    "a": Parameter(stats.lognorm(0.7, scale=1.8)),
    "t0": base.T0,
    "memory": base.MEMORY,
    "bivalent_factor": base.FACTOR._replace(default=1.0),
}
_CHANGES = {
    "a": ("a_factor", Parameter(stats.lognorm(0.3))),
    "v": ("v_factor", base.FACTOR),
    "t0": ("delay", base.DELAY),
}
_STATE = ("v", "a", "t0", "t0_range")  # Derivatives by these values come in this order.
_PERSISTENCE = Parameter(stats.uniform(0, 0.9), 0, 1, "[]", default=0.0)
_SELECTIVITY = Parameter(stats.uniform(-1, 2), -1, 1, "[]")
_SV = Parameter(stats.halfnorm(scale=1), ends="[)", default=0.0)

# An even grid of standard normal scores, for averages over the drift.
_SCORES = np.linspace(-8, 8, 161).reshape(-1, 1, 1)
_WEIGHTS = softmax(-(_SCORES**2) / 2)


class DDM(Model):
    """A diffusion with drift rate `v`, boundary separation `a` and noise 1, starting midway.

    An RT is its decision time plus a time uniform on [`t0`, `t0` + `t0_range`]. On a bivalent
    trial the rule is remembered with the chance `memory`, and `v` is multiplied by
    `bivalent_factor`. An error may trigger the *high state*, which multiplies `a` by `a_factor`
    and `v` by `v_factor`, adds `delay` to `t0`, and lasts another trial with the chance
    `persistence`.

    Parameters
    ----------
    adaptation
        What triggers the high state: any error ("outcome"), faulty accumulation ("bayesian") or
        nothing ("none"). Under "graded" it depends on `selectivity`, which is 0 for the first
        rule and 1 for the second.
    adapts
        Which of "a", "v" and "t0" the high state changes.
    free_sv
        Whether `fit` estimates `sv`, the SD of the drift over trials, which makes errors slow.
        Naming it in `priors` or `vary` does the same. It makes a fit several times as slow.

    Examples
    --------
    >>> list(DDM("graded", adapts="a").change_parameters())
    ['a_factor', 'persistence', 'selectivity']
    """

    costly = True

    def __init__(
        self,
        adaptation: str = "outcome",
        adapts: str | Iterable[str] = ("a", "v", "t0"),
        *,
        free_sv: bool = False,
    ) -> None:
        one_of("adaptation", adaptation, (*bat.ADAPTATIONS, "graded"))
        names = list(adapts) if isinstance(adapts, list | tuple | set) else [adapts]
        for name in names:
            one_of("each name in adapts", name, tuple(_CHANGES))
        self.adaptation = adaptation if names else "none"
        self.adapts = tuple(name for name in _CHANGES if name in names)
        self.free_sv = bool(free_sv)

    def parameters(self, named: Iterable[str] = ()) -> dict[str, Parameter]:
        named, change = set(named), self.change_parameters()
        rest = {"t0_range": base.T0_RANGE, "sv": _SV}
        rest |= {"lapse": base.RARE_EVENT, "doze": base.RARE_EVENT}
        self.refuse_unknown(named, [*_ORDINARY, *change, *rest])
        if not (self.free_sv or "sv" in named):
            del rest["sv"]
        return _ORDINARY | ({} if self.adaptation == "none" else change) | rest

    def change_parameters(self) -> dict[str, Parameter]:
        change = dict(_CHANGES[name] for name in self.adapts) | {"persistence": _PERSISTENCE}
        graded = self.adaptation in ("graded", "none")
        return change | {"selectivity": _SELECTIVITY} if graded else change

    def ordinary_parameters(self) -> list[str]:
        return list(_ORDINARY)

    def state_limits(self) -> dict[str, Parameter]:
        return _ORDINARY

    def low_state(self, values: Values) -> Values:
        state = {name: values[name] for name in _STATE} | {"v": _drift(values)}
        return state | {"sv": values["sv"]} if "sv" in values and values["sv"].any() else state

    def changed(self, values: Values) -> Values:
        high = {}
        if "a" in self.adapts:
            high["a"] = values["a"] * values["a_factor"]
        if "v" in self.adapts:
            high["v"] = _drift(values) * values["v_factor"]
        if "t0" in self.adapts:
            high["t0"] = values["t0"] + values["delay"]
        return high

    def parameter_slopes(self, values: Values, low: Values, high: Values) -> Values:
        """The chain rule, taken back through `low_state` and `changed`."""
        by_drift = low["v"] + high["v"] * values.get("v_factor", 1)
        by_delay = high["t0"] * (values["t0"] + values.get("delay", 0) > 0)
        return {name: low[name] + high[name] for name in low} | {
            "v": by_drift * _bivalent_factor(values),
            "bivalent_factor": by_drift * values["v"] * values["bivalent"],
            "a": low["a"] + high["a"] * values.get("a_factor", 1),
            "t0": low["t0"] + by_delay,
            "v_factor": high["v"] * _drift(values),
            "a_factor": high["a"] * values["a"],
            "delay": by_delay,
        }

    def varies_by_trial(self, state: Values) -> bool:
        return "sv" in state

    def slip(self, state: Values) -> np.ndarray:
        if not self.varies_by_trial(state):
            return expit(-state["v"] * state["a"])
        return (_WEIGHTS * expit(-_drifts(state) * state["a"])).sum(axis=0)

    def emission(self, rt: np.ndarray, state: Values) -> tuple:
        arguments = rt - state["t0"], state["v"], state["a"], state["t0_range"]
        if not self.varies_by_trial(state):
            return _first_passage.log_density(*arguments), None
        return tuple(_first_passage.log_density_with_sv(*arguments, state["sv"]))

    def knows_slopes(self, state: Values) -> bool:
        return "sv" not in state

    def density_slopes(self, rt: np.ndarray, state: Values) -> np.ndarray:
        """The log density, then its derivative by each of the state's values."""
        arguments = rt - state["t0"], state["v"], state["a"], state["t0_range"]
        return _first_passage.log_density_with_slopes(*arguments)

    def slip_slopes(self, state: Values) -> np.ndarray:
        """The chance of a slip, then its derivatives by `v` and by `a`."""
        slip = self.slip(state)
        rate = slip * (slip - 1)
        return np.array([slip, rate * state["a"], rate * state["v"]])

    def survival(self, rt: np.ndarray, state: Values) -> tuple:
        time, rest = rt - state["t0"], (state["a"], state["t0_range"])
        if not self.varies_by_trial(state):
            return _first_passage.log_survival(time, state["v"], *rest), None
        v = _drifts(state)
        # The floor keeps the shares defined where no drift could be so slow.
        log_slow = np.log(_WEIGHTS) + np.maximum(_first_passage.log_survival(time, v, *rest), -1e15)
        slip = (softmax(log_slow, axis=0) * expit(-v * state["a"])).sum(axis=0)
        return logsumexp(log_slow, axis=0), slip

    def draw_trial(self, state: Values, rng: np.random.Generator, shape: tuple) -> Values:
        """The state with each trial's own drift."""
        v = state["v"] + state["sv"] * rng.standard_normal(shape)
        return {name: state[name] for name in _STATE} | {"v": v}

    def draw_rt(self, rng: np.random.Generator, **state: np.ndarray) -> np.ndarray:
        rt = _first_passage.sample(state["v"], state["a"], rng)
        rt += state["t0"]
        return rt + state["t0_range"] * rng.random(rt.shape) if state["t0_range"].any() else rt


def _bivalent_factor(values: Values) -> np.ndarray:
    return np.where(values.get("bivalent", True), values["bivalent_factor"], 1)


def _drift(values: Values) -> np.ndarray:
    return values["v"] * _bivalent_factor(values)


def _drifts(state: Values) -> np.ndarray:
    return state["v"] + state["sv"] * _SCORES
