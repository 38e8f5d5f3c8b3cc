"""Text as dates. Each value is read by itself, once with the day first and once with the month first."""

import re
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

DATE = (
    r"^(?:(?:\d\d?|\d{4})[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9} \d\d?,? \d{4})"
    r"(?:[ t]\d\d?:\d\d.*)?$"
)
_DAY_AND_TIME = r"^(?P<day>.*?)(?:[ t](?P<time>\d\d?:\d\d.*))?$"
_CLEAR = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y %m %d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
]
_DAY_FIRST = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"]


def _days(text: pa.Array, formats: list[str]) -> np.ndarray:
    codes, values = pd.factorize(text.to_numpy(zero_copy_only=False))
    days = np.full(len(values), "NaT", "datetime64[us]")
    for form in formats:
        if (unread := np.isnat(days)).any():
            days[unread] = pd.to_datetime(values[unread], format=form, errors="coerce").as_unit("us")
    return days[codes]


def _since_midnight(text: str) -> timedelta | None:
    """In UTC. pandas is not asked, since one value's time zone or precision changes how it reads the others."""
    text = re.sub(r"^\d:", r"0\g<0>", text.replace(" ", "").upper())
    try:
        if text.endswith("M"):
            clock = datetime.strptime(text, "%I:%M:%S%p" if text.count(":") > 1 else "%I:%M%p").time()
        else:
            clock = time.fromisoformat(text or "00:00")
    except ValueError:
        return None
    return datetime.combine(date.min, clock, None) - datetime.min - (clock.utcoffset() or timedelta())


def both_orders(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """datetime64 with the day first, and with the month first, from text in lower case. NaT is no date."""
    day_first = np.full(len(text), "NaT", "datetime64[us]")
    month_first = day_first.copy()
    dated = pc.match_substring_regex(text, DATE).fill_null(False).to_numpy(zero_copy_only=False)
    if dated.any():
        days, times = pc.extract_regex(text.filter(dated), _DAY_AND_TIME).flatten()
        codes, clocks = pd.factorize(times.to_numpy(zero_copy_only=False))
        offsets = np.array([_since_midnight(clock) for clock in clocks], "timedelta64[us]")[codes]
        day_first[dated] = _days(days, _DAY_FIRST + _CLEAR) + offsets
        month_first[dated] = _days(days, _MONTH_FIRST + _CLEAR) + offsets
    return day_first, month_first
