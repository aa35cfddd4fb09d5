"""Turns samples into text."""

import math
import statistics
from collections.abc import Iterable, Sequence


def digits(value: float, count: int = 3) -> str:
    places = count - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(places, 0)}f}"


def duration(nanoseconds: float) -> str:
    for scale, unit in (1e9, "s"), (1e6, "ms"), (1e3, "µs"):
        if nanoseconds >= scale:
            return f"{digits(nanoseconds / scale)} {unit}"
    return f"{nanoseconds:.1f} ns" if nanoseconds < 100 else f"{nanoseconds:.0f} ns"


def size(count: float) -> str:
    for shift, unit in (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if count >= 1 << shift:
            return f"{count / (1 << shift):.4g} {unit}"
    return f"{count:.0f} B"


def quartiles(samples: Sequence[float]) -> list[float]:
    return statistics.quantiles(samples, n=4, method="inclusive")


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round. A difference of times may be zero, so less than 1 ns counts as 1 ns."""
    return [max(a, 1) / max(b, 1) for a, b in zip(above, below, strict=True)]


def times(samples: Sequence[float]) -> str:
    low, middle, high = (digits(q, 3 if 1 <= q < 10 else 2) for q in quartiles(samples))
    return f"**{middle}x** ({low} to {high})"


def percent(samples: Sequence[float]) -> str:
    low, middle, high = (100 * (q - 1) for q in quartiles(samples))
    return f"**{middle:+.1f}%** ({low:+.1f} to {high:+.1f})"


def markdown(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(cells: Sequence[str]) -> list[str]:
    return [markdown(cells), "|" + "---|" * len(cells)]
