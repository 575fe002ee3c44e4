"""The hidden Markov chain behind every model, and its passes (FA eq. 14–16).

Each trial is in the low or the high state, and every session starts low. What caused a trial's
outcome may trigger the high state for the next one. The passes take arrays and check nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ruletask._compiled import exp, inline, kernel

ERROR, CORRECT, MISS, TIMED_OUT = range(4)
LOW, HIGH = range(2)

# What the chain depends on, for one set of values and one kind of trial. `adapts` is 0 or 1.
PARAMETERS = ("memory", "lapse", "doze", "selectivity", "persistence")
RULES = np.dtype([(name, float) for name in (*PARAMETERS, "adapts", "window")])
# In one state: given each source of the RT, the weight of this outcome with each next state.
MOVES = np.dtype([("sound", float, 2), ("slip", float, 2), ("guess", float, 2)])
# What the forward pass knew of one trial, by state: its forward weight, and its RT's density.
WEIGHTS = np.dtype([("alpha", float, 2), ("density", float, 2)])


class Sequence(NamedTuple):
    """One entry for each trial, in order."""

    first: np.ndarray  # the trial starts a session
    # Columns are unsigned, so that numba need not allow for negative indices.
    kind: np.ndarray  # its column in the rules and the transition table
    density_column: np.ndarray  # its columns in the emission
    slip_column: np.ndarray


class Emission(NamedTuple):
    """What a decision gives in one state, with a row for each set of parameter values."""

    log_density: np.ndarray  # log p(RT); for a time-out, the log probability of one
    slip: np.ndarray  # p(slip | RT)


@kernel
def find_kinds(group: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the pairs of a group and an outcome: (each trial's kind, a trial of each kind)."""
    numbers, count = np.full((group.max() + 1, 4), -1), 0
    kind, example = (
        np.empty(len(group), np.uint32),
        np.empty(min(numbers.size, len(group)), np.intp),
    )
    for t in range(len(group)):
        if numbers[group[t], outcome[t]] < 0:
            numbers[group[t], outcome[t]], example[count] = count, t
            count += 1
        kind[t] = numbers[group[t], outcome[t]]
    return kind, example[:count]


@inline
def _triggers(rules: Any) -> tuple[float, float, float]:
    """The chance of triggering the high state after a fluke, a slip, and forgetting."""
    s, adapts = rules.selectivity, rules.adapts
    return adapts * max(s, 0), adapts * min(1, 1 + s), adapts * min(1, 1 - s)


@inline
def _share(out: np.ndarray, right: tuple, wrong: tuple, lasts: float) -> None:
    """Divide two causes, each a (weight, chance of triggering), between the next states."""
    triggered = right[0] * right[1] + wrong[0] * wrong[1]
    spared = right[0] * (1 - right[1]) + wrong[0] * (1 - wrong[1])
    out[LOW], out[HIGH] = spared * (1 - lasts), triggered + spared * lasts


@kernel
def transitions(rules: Any, outcomes: np.ndarray) -> np.ndarray:
    """The `MOVES` of each set, kind of trial and state."""
    table = np.empty((*rules.shape, 2), MOVES)
    for s, k in np.ndindex(rules.shape):
        own, outcome = rules[s, k], outcomes[k]
        decided, guessed = 1 - own.lapse, own.lapse / 2
        if outcome == TIMED_OUT:
            guessed *= own.doze
        elif outcome != MISS:
            decided, guessed = decided * (1 - own.doze), guessed * (1 - own.doze) / own.window
        remembered, forgot = decided * own.memory, decided * (1 - own.memory)
        # An outcome that was not seen may have been either.
        right, wrong = outcome != ERROR, outcome != CORRECT
        after_fluke, after_slip, after_forgetting = _triggers(own)
        for state, lasts in enumerate((0.0, own.persistence)):
            moves = table[s, k, state]
            _share(moves.sound, (right * remembered, 0), (wrong * forgot, after_forgetting), lasts)
            _share(
                moves.slip, (right * forgot, after_fluke), (wrong * remembered, after_slip), lasts
            )
            _share(moves.guess, (right * guessed, 0), (wrong * guessed, after_slip), lasts)
    return table


@inline
def _psi(density: float, slip: float, moves: Any) -> tuple[float, float]:
    """ψ(i, j): the weight of a trial in one state, by the state that follows."""
    sound, slipped = density * (1 - slip), density * slip
    return (
        sound * moves.sound[LOW] + slipped * moves.slip[LOW] + moves.guess[LOW],
        sound * moves.sound[HIGH] + slipped * moves.slip[HIGH] + moves.guess[HIGH],
    )


@kernel
def _fill_with_exp(x: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(x)):
        out[j] = exp(x[j])


@kernel
def _factor_out(log_low: float, log_high: float) -> tuple[float, float, float]:
    """The log of the larger density, and each density over that one."""
    scale = max(log_low, log_high, -1e300)
    return scale, math.exp(log_low - scale), math.exp(log_high - scale)


def forward(
    trials: Sequence, emissions: tuple, table: np.ndarray, edges: np.ndarray, record: Any = None
) -> np.ndarray:
    """The exact log-likelihood (FA eq. 15), for each set and each subject between two edges.

    The high state's emission is read only where that state is possible. A `record` receives the
    `WEIGHTS` of each set and trial.
    """
    # NumPy gets memory for a long table more quickly than numba does.
    return _forward(trials, emissions, table, edges, record, np.empty((2, len(trials.first))))


@kernel
def _forward(
    trials: Sequence,
    emissions: tuple,
    table: np.ndarray,
    edges: np.ndarray,
    record: Any,
    densities: np.ndarray,
) -> np.ndarray:
    first, kinds, density_columns, slip_columns = trials
    (log_low, slip_low), (log_high, slip_high) = emissions
    result = np.empty((len(table), len(edges) - 1))
    for s in range(len(table)):
        _fill_with_exp(log_low[s], densities[LOW])
        _fill_with_exp(log_high[s], densities[HIGH])
        for subject in range(len(edges) - 1):
            low, high, log_scale = 1.0, 0.0, 0.0
            for t in range(np.uintp(edges[subject]), np.uintp(edges[subject + 1])):
                if first[t]:
                    low, high = low + high, 0.0
                kind, j, column = kinds[t], density_columns[t], slip_columns[t]
                moves = table[s, kind, LOW]
                when_low, when_high = densities[LOW, j], densities[HIGH, j] if high > 0 else 0.0
                is_stray = not 1e-100 < low * when_low + high * when_high < 1e100
                # A stray RT's densities may underflow, which matters if it cannot be a guess.
                if is_stray and moves.guess[LOW] + moves.guess[HIGH] == 0:
                    scale, when_low, when_high = _factor_out(
                        log_low[s, j] if low > 0 else -np.inf,
                        log_high[s, j] if high > 0 else -np.inf,
                    )
                    log_scale += scale
                if record is not None:
                    own = record[s, t]
                    own.alpha[LOW], own.density[LOW] = low, when_low
                    own.alpha[HIGH], own.density[HIGH] = high, when_high
                stays, rises = _psi(when_low, slip_low[s, column], moves)
                falls, lasts = 0.0, 0.0
                if high > 0:
                    falls, lasts = _psi(when_high, slip_high[s, column], table[s, kind, HIGH])
                low, high = low * stays + high * falls, low * rises + high * lasts
                # Rescaling only when needed saves a logarithm and a division on nearly every trial.
                # The floor keeps 1 / total finite.
                if not 1e-30 < low + high < 1e30:
                    total = max(low + high, 1e-300)
                    low, high, log_scale = low / total, high / total, log_scale + math.log(total)
            result[s, subject] = log_scale + math.log(low + high)
    return result


@inline
def _credit(alpha: float, gamma: tuple, density: float, slip: float, moves: Any, by: Any) -> tuple:
    """Differentiate α(i) ψ(i, j) γ(j), summed over j. The derivatives by the `moves` are added to
    `by`, and those by the log density and by the slip are returned."""
    sound, slipped, by_log_density, by_slip = density * (1 - slip), density * slip, 0.0, 0.0
    for j in LOW, HIGH:
        weight = alpha * gamma[j]
        by.sound[j] += weight * sound
        by.slip[j] += weight * slipped
        by.guess[j] += weight
        by_log_density += weight * (sound * moves.sound[j] + slipped * moves.slip[j])
        by_slip += weight * density * (moves.slip[j] - moves.sound[j])
    return by_log_density, by_slip


@kernel
def backward(
    trials: Sequence, emissions: tuple, table: np.ndarray, record: np.ndarray, out: tuple
) -> np.ndarray:
    """Each trial's chance of the high state given all the trials, from FA's γ (eq. 16).

    The log-likelihood's derivatives by the two emissions and by the table are added to `out`.
    """
    first, kinds, density_columns, slip_columns = trials
    (_, slip_low), (_, slip_high) = emissions
    (by_log_low, by_slip_low), (by_log_high, by_slip_high), by_table = out
    chance = np.empty(record.shape)
    for s in range(len(record)):
        low, high = 1.0, 1.0
        for t in range(len(first) - 1, -1, -1):
            own, kind, j, column = record[s, t], kinds[t], density_columns[t], slip_columns[t]
            when_low = own.density[LOW], slip_low[s, column], table[s, kind, LOW]
            to_low, to_high = _psi(*when_low)
            from_low, from_high = to_low * low + to_high * high, 0.0
            if own.alpha[HIGH] > 0:
                when_high = own.density[HIGH], slip_high[s, column], table[s, kind, HIGH]
                to_low, to_high = _psi(*when_high)
                from_high = to_low * low + to_high * high
            total = own.alpha[LOW] * from_low + own.alpha[HIGH] * from_high
            gamma = low / total, high / total
            by = _credit(own.alpha[LOW], gamma, *when_low, by_table[s, kind, LOW])
            by_log_low[s, j] = by[0]
            by_slip_low[s, column] += by[1]
            if own.alpha[HIGH] > 0:
                by = _credit(own.alpha[HIGH], gamma, *when_high, by_table[s, kind, HIGH])
                by_log_high[s, j] = by[0]
                by_slip_high[s, column] += by[1]
            chance[s, t] = own.alpha[HIGH] * from_high / total
            low, high = (1.0, 1.0) if first[t] else (from_low / total, from_high / total)
    return chance


@kernel
def add_by_cell(weights: np.ndarray, slopes: np.ndarray, cell: np.ndarray, out: np.ndarray) -> None:
    """Add weights (sets, columns) × slopes (values, sets, columns) to each column's cell."""
    for s in range(len(weights)):
        for j in range(len(cell)):
            weight, own = weights[s, j], np.uintp(cell[j])
            if weight != 0:  # Where a state is impossible, its slopes may not be numbers.
                for k in range(len(slopes)):
                    out[k, s, own] += weight * slopes[k, s, j]


@kernel
def simulate(
    trials: tuple,
    slip_low: np.ndarray,
    slip_high: np.ndarray,
    rules: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw (was in the high state, was correct, was a guess), each of shape (sets, trials).

    `trials` has the `first`, `kind` and `slip_column` of a `Sequence`.
    """

    def happens(chance: float) -> bool:
        return chance >= 1 or (chance > 0 and rng.random() < chance)

    first, kinds, slip_columns = trials
    drawn, high = np.empty((3, len(rules), len(first)), dtype=np.bool_), False
    for s in range(len(rules)):
        for t in range(len(first)):
            high, own, column = high and not first[t], rules[s, kinds[t]], slip_columns[t]
            guess = happens(own.lapse)
            # A guess is right half of the time, and if wrong is blamed as a slip would be.
            remembered = guess or happens(own.memory)
            slip = slip_high[s, column] if high else slip_low[s, column]
            slipped = rng.random() < (0.5 if guess else slip)
            drawn[0, s, t], drawn[1, s, t], drawn[2, s, t] = high, remembered != slipped, guess
            trigger = 0.0
            if slipped or not remembered:
                after_fluke, after_slip, after_forgetting = _triggers(own)
                trigger = after_slip if remembered else after_fluke if slipped else after_forgetting
            high = happens(trigger) or (high and happens(own.persistence))
    return drawn
