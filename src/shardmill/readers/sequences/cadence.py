"""How often a series has a step, and where steps are missing."""

from dataclasses import dataclass
from math import inf

import numpy as np

from shardmill.store.columns import Ragged

CADENCE = "cadence"
"""The attribute in which a reader that sees all series hands their `Cadence` to the stage."""

_DAY = 86400
_GAP = 1.5
"""An interval of more usual steps than this is a gap. Months and clock changes stay below it."""
_ENOUGH = 3
"""A series must show its step, or skip a day of the week, this often to be believed."""
_SAMPLE = 200_000
_WEEKEND = np.arange(7) >= 5
_DISORDER = 2**62
"""The missing steps of a place where time goes back."""


@dataclass(frozen=True)
class Cadence:
    """What to assume of a series that is too short to show its own."""

    step: float = inf
    weekends: bool = False
    """Whether daily series are known to have steps on Saturdays or Sundays."""
    given: bool = False
    """Whether the user has set the step, which then holds for all series on all days."""


def cadence_of(times: Ragged) -> Cadence:
    """That of most steps of the first series."""
    offsets = times.offsets[: times.offsets.searchsorted(_SAMPLE) + 1]
    times = _on_calendar(Ragged(times.values[: offsets[-1]], offsets))
    steps, shown = _usual_steps(times, _intervals(times))
    if not shown.any():
        return Cadence()
    step = float(np.quantile(steps.repeat(shown), 0.5, method="lower"))
    daily = _is_daily(np.where(shown >= _ENOUGH, steps, step))
    return Cadence(step, bool(daily.any() and _weekdays(times)[1][daily][:, _WEEKEND].any()))


def gaps_in(times: Ragged, cadence: Cadence) -> Ragged:
    """For each series `[gap, 2]`: the step that follows a gap, and how many are missing there."""
    times = times if cadence.given else _on_calendar(times)
    intervals = _intervals(times)
    least = min(cadence.step, intervals.min(where=intervals > 0, initial=inf))
    if intervals.min(initial=0) >= 0 and intervals.max(initial=0) <= _GAP * least:
        return Ragged(np.zeros((0, 2), np.int64), np.zeros(len(times) + 1, np.int64))

    steps = np.full(len(times), cadence.step)
    if not cadence.given:
        own, shown = _usual_steps(times, intervals)
        steps = np.where(shown >= _ENOUGH, own, np.minimum(own, steps))
    at = np.flatnonzero((intervals > _GAP * steps.repeat(times.lengths)) | (intervals < 0))
    owners = times.offsets.searchsorted(at, "right") - 1
    missing = np.rint(np.minimum(intervals[at] / steps[owners], _DISORDER)).astype(np.int64) - 1
    if not cadence.given and (daily := _is_daily(steps[owners])).any():
        missing[daily] = _open_days_before(times, at[daily], owners[daily], cadence)
    missing[intervals[at] < 0] = _DISORDER
    gaps = np.stack([at - times.offsets[owners], missing], 1)[missing > 0]
    return Ragged.from_lengths(gaps, np.bincount(owners[missing > 0], minlength=len(times)))


def _owners(times: Ragged) -> np.ndarray:
    return np.arange(len(times)).repeat(times.lengths)


def _on_calendar(times: Ragged) -> Ragged:
    """A series of whole numbers such as 202401 in months, and one such as 20240131 in seconds."""
    values = times.values
    if values.dtype.kind != "i" or values.max(initial=0) < 1800_01 or values.min() > 2200_00_00:
        return times
    has_day, owners = values > 9999_99, _owners(times)
    year_month, day = np.where(has_day, np.divmod(values, 100), [values, np.ones_like(values)])
    year, month = np.divmod(year_month, 100)
    sound = (year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    dated = (np.bincount(owners, ~sound, len(times)) == 0)[owners]
    months = np.where(dated, (year - 1970) * 12 + month - 1, 0)
    days = months.astype("M8[M]").astype("M8[D]").astype(np.int64) + day - 1
    return Ragged(np.where(dated, np.where(has_day, days * _DAY, months), values), times.offsets)


def _intervals(times: Ragged) -> np.ndarray:
    """The time since the step before, and 0 at a start. Series that run backwards count too."""
    values, filled = times.values, times.lengths > 0
    starts, stops = times.offsets[:-1][filled], times.offsets[1:][filled]
    intervals = np.zeros(len(values))
    intervals[1:] = values[1:] - values[:-1]
    intervals[starts] = 0
    if (backwards := values[stops - 1] < values[starts]).any():
        intervals[backwards.repeat(stops - starts)] *= -1
    return intervals


def _usual_steps(times: Ragged, intervals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each series' step, and how many intervals show it.

    It is the mean of the shortest intervals that make up a tenth of all or more. So neither many
    gaps nor a few stray readings change it.
    """
    owners, intervals = _owners(times)[intervals > 0], intervals[intervals > 0]
    totals, least = np.bincount(owners, minlength=len(times)), np.full(len(times), inf)
    np.minimum.at(least, owners, intervals)
    stray = 10 * np.bincount(owners, intervals <= _GAP * least[owners], len(times)) < totals
    if stray.any():
        some = stray[owners]
        ordered = intervals[some][np.lexsort([intervals[some], owners[some]])]
        least[stray] = ordered[totals[stray].cumsum() - totals[stray] + totals[stray] // 10]
    usual = (intervals >= least[owners]) & (intervals <= _GAP * least[owners])
    shown = np.bincount(owners[usual], minlength=len(times))
    sums = np.bincount(owners[usual], intervals[usual], len(times))
    return np.where(shown > 0, sums / np.maximum(shown, 1), inf), shown


def _is_daily(steps: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(steps - _DAY) < _DAY / 10)


def _weekdays(times: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Each step's day, counted from a Monday, and `[series, 7]`: the weekdays that occur."""
    owners = _owners(times)
    firsts = times.values[times.offsets[owners]]
    # From the first step, so that a clock change moves no step over midnight.
    days = (np.rint((times.values - firsts) / _DAY) + firsts // _DAY + 3).astype(np.int64)
    seen = np.zeros((len(times), 7), bool)
    seen[owners, days % 7] = True
    return days, seen


def _open_days_before(
    times: Ragged, at: np.ndarray, owners: np.ndarray, cadence: Cadence
) -> np.ndarray:
    """The days skipped before the steps `at`, less weekdays that their series never has."""
    days, seen = _weekdays(times)
    seen = seen[owners]
    spans = np.abs(days[times.offsets[owners + 1] - 1] - days[times.offsets[owners]])
    shows_own = (spans >= 7 * _ENOUGH) & (seen.sum(1) >= 5)
    business = ~seen[:, _WEEKEND].any(1) & (not cadence.weekends)
    opened = np.where(shows_own[:, None], seen, ~(business[:, None] & _WEEKEND)).cumsum(1)
    weeks, weekdays = np.divmod([days[at - 1], days[at]], 7)
    before, after = weeks * opened[:, 6] + opened[np.arange(len(at)), weekdays]
    return np.asarray(np.abs(after - before) - 1)
