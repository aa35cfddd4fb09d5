"""Watches the memory of the job that uses 70%, then 1%, then 75%."""

import re
import select
import time
from dataclasses import dataclass, field
from pathlib import Path

from . import figures
from .gnuplot import draw
from .tables import Row, Table
from .worker import Command, Context, start

PEERS = {"none": "no cache", "memfeed": "memfeed", "ucx": "UCX", "mallopt": "`mallopt`"}


def gibibytes(path: str) -> dict[str, float]:
    fields = re.findall(r"(?m)^(\S+):\s+(\d+) kB", Path(path).read_text())
    return {name: int(kibibytes) / (1 << 20) for name, kibibytes in fields}


def unmapped_pins() -> float:
    """Anonymous pages that nobody maps. They are in no process's resident size."""
    machine = gibibytes("/proc/meminfo")
    listed = machine["Active(anon)"] + machine["Inactive(anon)"] + machine["Unevictable"]
    return listed - machine["AnonPages"] - machine["Shmem"]


def watch(context: Context, command: Command) -> list[list[float]]:
    """Lines of time, and GiB in all, resident and pinned.

    Time is counted in phases, since the speed of page faults varies severalfold between runs."""
    trace = []
    with start(context, command) as worker:
        status = f"/proc/{worker.process.pid}/status"
        baseline = unmapped_pins()
        for phase in range(3):
            samples = []
            worker.begin()
            while not select.select([worker.process.stdout], [], [], 0.025)[0]:
                own = gibibytes(status)
                resident, pinned = own.get("VmRSS", 0), own.get("VmPin", 0)
                samples.append([resident + max(unmapped_pins() - baseline, 0), resident, pinned])
            worker.answer()
            trace += [[phase + i / len(samples), *sample] for i, sample in enumerate(samples)]
    # io_uring lets go of a closed ring's pages late, which would lower the next job's figures.
    deadline = time.monotonic() + 2
    while unmapped_pins() > baseline + 0.02 and time.monotonic() < deadline:
        time.sleep(0.05)
    return trace


@dataclass(frozen=True)
class Solver(Table):
    traces: dict[str, list[list[float]]] = field(default_factory=dict)

    def columns(self) -> list[str]:
        return list(PEERS.values())

    def cells(self, context: Context, row: Row) -> list[str]:
        peaks = []
        for peer in PEERS:
            # In its default mode, UCX refuses to make a cache under tcmalloc.
            hooks = {"UCX_MEM_MMAP_HOOK_MODE": "reloc"} if row.allocator == "tcmalloc" else {}
            trace = watch(context, Command(peer, row.workload, hooks, row.allocator))
            self.traces[f"{row.allocator}_{peer}"] = trace[:: max(len(trace) // 100, 1)]
            peaks.append(max(taken for _, taken, _, _ in trace))
        first, *others = peaks
        rest = (f"{peak:.2f} GiB (**{100 * (peak / first - 1):+.1f}%**)" for peak in others)
        return [f"{figures.digits(first)} GiB", *rest]

    def plot(self, context: Context) -> None:
        draw(context, "memory", self.name, self.traces)
