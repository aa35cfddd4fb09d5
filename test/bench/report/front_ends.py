"""The tables that bench-front-ends measures: on io_uring here, and on verbs in the guest."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from . import figures
from .gnuplot import draw
from .tables import Row, Table
from .worker import ROOT, Context, check_status

LINKS = {"uring": "io_uring", "verbs": "verbs, in the guest"}


def turns(context: Context, workload: str) -> list[Sequence[float]]:
    """Each rival's times."""
    milliseconds = 150 if context.quick else 500
    command = [str(context.program("front-ends")), *workload.split()]
    command.append(f"milliseconds={milliseconds}")
    if workload.startswith("verbs"):
        command.insert(0, str(ROOT / "tools/guest"))
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    check_status(result.returncode, f"bench-front-ends {workload}")
    return list(zip(*(map(float, line.split()) for line in result.stdout.splitlines())))


class FrontEnds(Table):
    def columns(self) -> list[str]:
        return ["hit and `memfeed_region_key`", "the front end's accessor adds", "C++ adds"]

    def cells(self, context: Context, row: Row) -> list[str]:
        core, *others = turns(context, row.workload)
        added = (figures.percent(figures.ratios(other, core)) for other in others)
        return [figures.duration(median(core)), *added]


@dataclass(frozen=True)
class PingPong(Table):
    # For each link, lines of a size and three bandwidths.
    points: dict[str, list[list[float]]] = field(default_factory=dict)

    def columns(self) -> list[str]:
        return [
            column
            for title in LINKS.values()
            for column in (f"{title}: registered beforehand", "memfeed", "no cache")
        ]

    def cells(self, context: Context, row: Row) -> list[str]:
        length = int(row.workload)
        cells = []
        for link in LINKS:
            none, memfeed, before = turns(context, f"{link}-ping-pong bytes={length}")
            rates = [2e3 * length / median(times) for times in (none, memfeed, before)]
            self.points.setdefault(link, []).append([length, *rates])
            cells.append(f"{figures.digits(rates[2])} MB/s")
            cells += [figures.percent(figures.ratios(before, times)) for times in (memfeed, none)]
        return cells

    def plot(self, context: Context) -> None:
        draw(context, "ping-pong", self.points)
