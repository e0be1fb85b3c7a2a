"""Time is integer nanoseconds and spans are half-open. Here are the conversions and spellings."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MILLISECOND = 10**6
SECOND = 10**9
DAY = 86_400 * SECOND


def nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND)


def seconds_until(retry_after: str) -> float | None:
    """The wait that HTTP's header Retry-After asks for, in seconds or by a date."""
    import email.utils

    with suppress(ValueError):
        return max(0.0, float(retry_after))
    date = email.utils.parsedate_tz(retry_after)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None


def typical_period_ns(times: "NDArray[np.int64]") -> float:
    """The usual time between sorted messages, unmoved by bursts, repeats and a few gaps."""
    import numpy as np  # which the command line starts without

    if len(times) < 2:
        return 0.0
    stride = min(max(len(times) // 8, 1), 30)
    spans = times[stride:] - times[:-stride]
    usual_ns = np.median(spans, overwrite_input=True) / stride
    return float(usual_ns or (int(times[-1]) - int(times[0])) / (len(times) - 1))


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:,.1f} h"


def format_hours(hours: float) -> str:
    """The length of some episodes: "18.0 s", "4.5 min" or "1,250.25 hours"."""
    return format_duration(hours * 3600) if hours < 1 else f"{hours:,.2f} hours"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[object], most: int = 6) -> str:
    """The first few, and a count of the rest: "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def listed(items: Sequence[object], most: int = 20) -> list[str]:
    """An indented line for each of the first few, and one that counts the rest."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return [f"  {item}" for item in (*items[:most], *more)]
