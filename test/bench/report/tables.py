"""The kinds of table: which programs take turns in a row, and how their figures are compared."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from . import figures
from .worker import Command, Context, alternate


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: str
    aim: float | None = None  # The least ratio to UCX that is wanted.
    allocator: str = "glibc"
    launches: int = 2
    rounds: int = 8
    unit: Callable[[float], str] = figures.duration


@dataclass(frozen=True)
class Table(ABC):
    name: str
    rows: Sequence[Row]

    @abstractmethod
    def columns(self) -> list[str]: ...

    @abstractmethod
    def cells(self, context: Context, row: Row) -> list[str]: ...

    def prepare(self, context: Context, rows: Sequence[Row]) -> None:
        """Called before these rows are measured."""

    def plot(self, context: Context) -> None:
        """Called once every row has been measured."""


def sample(context: Context, row: Row, commands: Mapping[str, Command]) -> dict[str, list[float]]:
    least = 2 if row.rounds == 1 else 1  # Quartiles need two samples.
    launches = max(row.launches // 3, least) if context.quick else row.launches
    running = {name: c.running(row.workload, row.allocator) for name, c in commands.items()}
    return alternate(context, running, launches, row.rounds)


@dataclass(frozen=True)
class Peers(Table):
    """memfeed beside the peers that are built, with their time over memfeed's."""

    subject: str = "memfeed"

    def columns(self) -> list[str]:
        aims = ["aim"] if any(row.aim for row in self.rows) else []
        return ["memfeed", "UCX", "libfabric", "UCX / memfeed", "libfabric / memfeed", *aims]

    def cells(self, context: Context, row: Row) -> list[str]:
        peers = [self.subject, "ucx", "libfabric"]
        built = [peer for peer in peers if peer == self.subject or context.has(peer)]
        found = sample(context, row, {peer: Command(peer) for peer in built})
        ratios = {peer: figures.ratios(found[peer], found[self.subject]) for peer in built}
        cells = [row.unit(median(found[peer])) if peer in built else "not built" for peer in peers]
        cells += [figures.times(ratios[peer]) if peer in built else "" for peer in peers[1:]]
        if row.aim:
            missed = "ucx" in built and median(ratios["ucx"]) < row.aim
            cells.append(f"{row.aim:g}x" + (", not met" if missed else ""))
        return cells


class Overhead(Table):
    def columns(self) -> list[str]:
        return ["no memfeed", "memfeed", "added"]

    def cells(self, context: Context, row: Row) -> list[str]:
        found = sample(context, row, {peer: Command(peer) for peer in ("none", "memfeed")})
        added = figures.percent(figures.ratios(found["memfeed"], found["none"]))
        return [*(row.unit(median(samples)) for samples in found.values()), added]


class Levels(Table):
    LEVELS = {
        "full": Command("memfeed"),
        "checked": Command("memfeed", "level=2", {"MEMFEED_STRICT": "1"}),
        "hooks": Command("memfeed", "level=1", {"MEMFEED_SOURCES": "symbols,sites"}),
        "off": Command("memfeed", "level=0", {"MEMFEED_CACHE": "off"}),
    }

    def columns(self) -> list[str]:
        return list(self.LEVELS)

    def cells(self, context: Context, row: Row) -> list[str]:
        return [row.unit(median(found)) for found in sample(context, row, self.LEVELS).values()]


@dataclass(frozen=True)
class Alone(Table):
    peer: str = "memfeed"

    def columns(self) -> list[str]:
        return ["median", "quartiles", "worst round"]

    def cells(self, context: Context, row: Row) -> list[str]:
        [found] = sample(context, row, {self.peer: Command(self.peer)}).values()
        low, middle, high = map(row.unit, figures.quartiles(found))
        return [middle, f"{low} to {high}", row.unit(max(found))]
