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


def gibibytes(path: str, *names: str) -> float:
    fields = dict(re.findall(r"(?m)^(\S+):\s+(\d+) kB", Path(path).read_text()))
    return sum(int(fields.get(name, 0)) for name in names) / (1 << 20)


def machine_memory() -> float:
    """A pinned page that has been unmapped is in no process's RSS, but is still counted here."""
    return gibibytes("/proc/meminfo", "Active(anon)", "Inactive(anon)")


def watch(context: Context, command: Command) -> list[list[float]]:
    """Lines of seconds, and GiB taken from the machine, resident and pinned."""
    trace: list[list[float]] = []
    with start(context, command) as worker:
        status = f"/proc/{worker.process.pid}/status"
        baseline, begin = machine_memory(), time.monotonic()
        worker.begin()
        while not select.select([worker.process.stdout], [], [], 0.025)[0]:
            own = [gibibytes(status, name) for name in ("VmRSS", "VmPin")]
            trace.append([time.monotonic() - begin, machine_memory() - baseline, *own])
        worker.answer()
    # io_uring lets go of a closed ring's pages late, which would lower the next job's figures.
    while machine_memory() > baseline + 0.02 and time.monotonic() < begin + trace[-1][0] + 3:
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
            self.traces[f"{row.allocator}_{peer}"] = trace
            peaks.append(max(taken for _, taken, _, _ in trace))
        first, *others = peaks
        rest = (f"{peak:.2f} GiB (**{100 * (peak / first - 1):+.1f}%**)" for peak in others)
        return [f"{figures.digits(first)} GiB", *rest]

    def plot(self, context: Context) -> None:
        draw(context, "memory", self.name, self.traces)
