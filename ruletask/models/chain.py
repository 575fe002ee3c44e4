"""The hidden Markov chain behind every model, and its passes (FA eq. 14–16).

Each trial is in the low or the high state, and every session starts low. What caused a trial's
outcome may trigger the high state for the next one. The passes take arrays and check nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ruletask._compiled import inline, kernel

ERROR, CORRECT, MISS, TIMED_OUT = range(4)
# By outcome: one that was not seen may have been either.
_MAY_BE_RIGHT, _MAY_BE_WRONG = np.array([[0.0, 1, 1, 1], [1, 0, 1, 1]])


class Sequence(NamedTuple):
    """One entry for each trial, in order. A cell is a group of trials that share their values."""

    outcome: np.ndarray  # ERROR, CORRECT, MISS or TIMED_OUT
    first: np.ndarray  # the trial starts a session
    # Columns are unsigned, so that numba need not allow for negative indices.
    cell: np.ndarray  # its column in the transition table
    density_column: np.ndarray  # its columns in the emission
    slip_column: np.ndarray


class Emission(NamedTuple):
    """What a decision gives in one state, with a row for each set of parameter values."""

    log_density: np.ndarray  # log p(RT); for a time-out, the log probability of one
    slip: np.ndarray  # p(slip | RT)


# The transition table has one of these records for each set and cell.
TRANSITIONS = np.dtype(
    [
        ("memory", float),
        ("lapse", float),
        ("doze", float),
        ("guess_density", float),  # 1 / window
        ("after_fluke", float),  # the chance that each cause triggers the high state
        ("after_slip", float),
        ("after_forgetting", float),
        ("persistence", float),
    ]
)
# What the forward pass knows of one trial, by the state that it was in.
WEIGHTS = np.dtype(
    [
        ("alpha", float, 2),  # the forward weights
        ("to_low", float, 2),  # ψ(i, j)
        ("to_high", float, 2),
        ("decided", float, 2),  # the weight of a decision with this RT
        ("guessed", float),
    ]
)


@inline
def _exp(x: float) -> float:
    """The library takes a slow path to underflow."""
    return 0.0 if x < -700 else math.exp(x)


@inline
def _moves(outcome: int, decided: float, guessed: float, slip: float, cell: Any) -> tuple:
    """The weight of a trial in one state, split by whether it triggers the high state."""
    memory, after_fluke = cell.memory, cell.after_fluke
    after_slip, after_forgetting = cell.after_slip, cell.after_forgetting
    right, wrong = _MAY_BE_RIGHT[outcome], _MAY_BE_WRONG[outcome]
    earned = right * (decided * memory * (1 - slip) + guessed / 2)
    fluke = right * decided * (1 - memory) * slip
    slipped = wrong * (decided * memory * slip + guessed / 2)
    forgot = wrong * decided * (1 - memory) * (1 - slip)
    triggered = fluke * after_fluke + slipped * after_slip + forgot * after_forgetting
    spared = (
        fluke * (1 - after_fluke) + slipped * (1 - after_slip) + forgot * (1 - after_forgetting)
    )
    return earned + spared, triggered


@inline
def _sources(outcome: int, log_low: float, log_high: float, cell: Any) -> tuple:
    """What could give this RT: (log scale, a decision when low, one when high, a guess)."""
    decided, guessed, doze = 1 - cell.lapse, cell.lapse, cell.doze
    if outcome == TIMED_OUT:
        guessed *= doze
    elif outcome != MISS:
        decided, guessed = decided * (1 - doze), guessed * (1 - doze) * cell.guess_density
    if guessed > 0:
        return 0.0, decided * _exp(log_low), decided * _exp(log_high), guessed
    # A stray RT's density may underflow, so the larger is factored out.
    if log_high == -np.inf:
        return log_low, decided, 0.0, 0.0
    if log_low >= log_high:
        return log_low, decided, decided * _exp(log_high - log_low), 0.0
    return log_high, decided * _exp(log_low - log_high), decided, 0.0


@kernel
def forward(
    trials: Sequence, emissions: tuple, table: np.ndarray, edges: np.ndarray, record: Any = None
) -> np.ndarray:
    """The exact log-likelihood (FA eq. 15), for each set and each subject between two edges.

    A `record` receives the `WEIGHTS` of each set and trial.
    """
    outcomes, first, cells, density_columns, slip_columns = trials
    (density_low, slip_low), (density_high, slip_high) = emissions
    result = np.empty((len(table), len(edges) - 1))
    for s, subject in np.ndindex(result.shape):
        low, high, log_scale = 1.0, 0.0, 0.0
        for t in range(np.uintp(edges[subject]), np.uintp(edges[subject + 1])):
            if first[t]:
                low, high = low + high, 0.0
            outcome, cell, column = outcomes[t], table[s, cells[t]], slip_columns[t]
            log_low = density_low[s, density_columns[t]] if low > 0 else -np.inf
            log_high = density_high[s, density_columns[t]] if high > 0 else -np.inf
            scale, when_low, when_high, guessed = _sources(outcome, log_low, log_high, cell)
            stays, rises = _moves(outcome, when_low, guessed, slip_low[s, column], cell)
            spared, triggered = _moves(outcome, when_high, guessed, slip_high[s, column], cell)
            falls, lasts = spared * (1 - cell.persistence), triggered + spared * cell.persistence
            if record is not None:
                own = record[s, t]
                own.alpha[0], own.to_low[0], own.to_high[0] = low, stays, rises
                own.alpha[1], own.to_low[1], own.to_high[1] = high, falls, lasts
                own.decided[0], own.decided[1], own.guessed = when_low, when_high, guessed
            low, high = low * stays + high * falls, low * rises + high * lasts
            # Rescaling only when needed saves a logarithm and a division on nearly every trial.
            # The floor keeps 1 / total finite.
            total, log_scale = max(low + high, 1e-300), log_scale + scale
            if not 1e-30 < total < 1e30:
                low, high, log_scale = low / total, high / total, log_scale + math.log(total)
        result[s, subject] = log_scale + math.log(low + high)
    return result


@kernel
def backward(first: np.ndarray, record: np.ndarray) -> np.ndarray:
    """The backward weights γ of the state after each trial (FA eq. 16), scaled so that
    α(i) ψ(i, j) γ(j) is the chance of going from i to j there, given all the trials."""
    gamma = np.empty((*record.shape, 2))
    for s in range(len(record)):
        low, high = 1.0, 1.0
        for t in range(len(first) - 1, -1, -1):
            own = record[s, t]
            from_low = own.to_low[0] * low + own.to_high[0] * high
            from_high = own.to_low[1] * low + own.to_high[1] * high
            total = own.alpha[0] * from_low + own.alpha[1] * from_high
            gamma[s, t, 0], gamma[s, t, 1] = low / total, high / total
            low, high = (1.0, 1.0) if first[t] else (from_low / total, from_high / total)
    return gamma


@kernel
def add_slopes(
    trials: Sequence, state: int, emission: Emission, table: np.ndarray, weights: tuple, out: tuple
) -> None:
    """Add up the log-likelihood's derivatives over the trials of each cell, within one state.

    Along a first axis, the emission is followed by its derivative by each of the state's values.
    `out` receives the derivatives by those values, and by each entry of the table.
    """
    outcomes, _, cells, density_columns, slip_columns = trials
    (densities, slips), (record, gamma), (by_value, by_table) = emission, weights, out
    for s in range(len(record)):
        for t in range(len(outcomes)):
            own = record[s, t]
            alpha, decided, guessed = own.alpha[state], own.decided[state], own.guessed
            if alpha == 0:
                continue
            outcome, c = outcomes[t], cells[t]
            cell, slopes = table[s, c], by_table[s, c]
            density_column, slip_column = density_columns[t], slip_columns[t]
            log_density, slip = densities[0, s, density_column], slips[0, s, slip_column]
            memory, right, wrong = cell.memory, _MAY_BE_RIGHT[outcome], _MAY_BE_WRONG[outcome]
            # What it is worth to the other trials that this one is spared, and the gain if not.
            rise = alpha * (gamma[s, t, 1] - gamma[s, t, 0])
            gain = rise * (1 - state * cell.persistence)
            spared = alpha * gamma[s, t, 1] - gain
            earned, fluke = right * spared, right * (spared + cell.after_fluke * gain)
            slipped = wrong * (spared + cell.after_slip * gain)
            forgot = wrong * (spared + cell.after_forgetting * gain)
            remembered = (1 - slip) * earned + slip * slipped
            lost = slip * fluke + (1 - slip) * forgot
            # The chances, given all the trials, of a decision and of a guess in this state.
            decision = decided * (memory * remembered + (1 - memory) * lost)
            guess = guessed * (earned + slipped) / 2
            slopes.memory += decided * (remembered - lost)
            slopes.lapse += guess / cell.lapse - decision / (1 - cell.lapse)
            if outcome == TIMED_OUT:
                by_doze = math.expm1(-log_density) / (1 - cell.doze)
                slopes.doze += guess / cell.doze + decision * by_doze
            elif outcome != MISS:
                slopes.doze -= (decision + guess) / (1 - cell.doze)
            slopes.after_fluke += gain * right * decided * (1 - memory) * slip
            slopes.after_slip += gain * wrong * (decided * memory * slip + guessed / 2)
            slopes.after_forgetting += gain * wrong * decided * (1 - memory) * (1 - slip)
            slopes.persistence += state * rise * own.to_low[1] / (1 - cell.persistence)
            by_slip = decided * (memory * (slipped - earned) + (1 - memory) * (fluke - forgot))
            for k in range(len(by_value) if decision > 0 else 0):
                through_density = decision * densities[k + 1, s, density_column]
                by_value[k, s, c] += through_density + by_slip * slips[k + 1, s, slip_column]


@inline
def _happens(chance: float, rng: np.random.Generator) -> bool:
    return chance >= 1 or (chance > 0 and rng.random() < chance)


@kernel
def simulate(
    trials: Sequence,
    slip_low: np.ndarray,
    slip_high: np.ndarray,
    table: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw (was in the high state, was correct, was a guess), each of shape (sets, trials)."""
    drawn = np.empty((3, len(table), len(trials.first)), dtype=np.bool_)
    high = False
    for s in range(len(table)):
        for t in range(len(trials.first)):
            high, cell = high and not trials.first[t], table[s, trials.cell[t]]
            guess = _happens(cell.lapse, rng)
            # A guess is right half of the time, and if wrong is blamed as a slip would be.
            remembered = guess or _happens(cell.memory, rng)
            column = trials.slip_column[t]
            slip = slip_high[s, column] if high else slip_low[s, column]
            slipped = rng.random() < (0.5 if guess else slip)
            drawn[0, s, t], drawn[1, s, t], drawn[2, s, t] = high, remembered != slipped, guess
            if slipped:
                trigger = cell.after_slip if remembered else cell.after_fluke
            else:
                trigger = 0.0 if remembered else cell.after_forgetting
            high = _happens(trigger, rng) or (high and _happens(cell.persistence, rng))
    return drawn
