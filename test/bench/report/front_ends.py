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


# Runs the program, $0, once for each further argument. An empty line ends each run's output.
EACH = 'for run; do "$0" $run || exit; echo; done'
# Soft-RoCE's time goes by the packet.
JUMBO_FRAMES = "ip link set dummy0 mtu 9000 && "


def turns(context: Context, link: str, workloads: list[str]) -> list[list[Sequence[float]]]:
    """For each workload, each rival's times. The guest starts once for all of them."""
    milliseconds = (500 if link == "uring" else 2000) // (3 if context.quick else 1)
    shell = ["bash", "-c", EACH]
    if link == "verbs":
        shell = [str(ROOT / "tools/guest"), "bash", "-c", JUMBO_FRAMES + EACH]
    runs = [f"{link}-{workload} milliseconds={milliseconds}" for workload in workloads]
    command = [*shell, str(context.program("front-ends")), *runs]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    check_status(result.returncode, f"bench-front-ends {runs[0]}")
    return [
        list(zip(*(map(float, line.split()) for line in run.splitlines())))
        for run in result.stdout.strip().split("\n\n")
    ]


class FrontEnds(Table):
    def columns(self) -> list[str]:
        return ["hit and `memfeed_region_key`", "the front end's accessor adds", "C++ adds"]

    def cells(self, context: Context, row: Row) -> list[str]:
        [[core, *others]] = turns(context, row.workload, ["hits"])
        added = (figures.percent(figures.ratios(other, core)) for other in others)
        return [figures.duration(median(core)), *added]


@dataclass(frozen=True)
class PingPong(Table):
    link: str
    # Each size's times with no cache, with memfeed, and registered beforehand.
    times: dict[int, list[Sequence[float]]] = field(default_factory=dict)

    def columns(self) -> list[str]:
        return ["registered beforehand", "memfeed", "no cache"]

    def prepare(self, context: Context, rows: Sequence[Row]) -> None:
        found = turns(context, self.link, [f"ping-pong bytes={row.workload}" for row in rows])
        self.times.update(zip((int(row.workload) for row in rows), found, strict=True))

    def megabytes_a_second(self, length: int) -> list[float]:
        return [2e3 * length / median(times) for times in self.times[length]]

    def cells(self, context: Context, row: Row) -> list[str]:
        none, memfeed, before = self.times[int(row.workload)]
        return [
            f"{figures.digits(self.megabytes_a_second(int(row.workload))[2])} MB/s",
            *(figures.percent(figures.ratios(before, times)) for times in (memfeed, none)),
        ]

    def plot(self, context: Context) -> None:
        rates = [[length, *self.megabytes_a_second(length)] for length in self.times]
        draw(context, "ping-pong", self.name, {"rates": rates})
