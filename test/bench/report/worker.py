"""Starts benchmark programs and makes them take turns. harness.hpp describes the protocol."""

import ctypes.util
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SKIPPED = 77


class Unavailable(Exception):
    """This machine cannot run the program. The reason has been printed, or is the message."""


@dataclass(frozen=True)
class Context:
    programs: Path
    libraries: Path | None  # Where libmemfeed must be loaded from.
    quick: bool
    plots: Path

    def has(self, name: str) -> bool:
        return (self.programs / f"bench-{name}").exists()

    def program(self, name: str) -> Path:
        if not self.has(name):
            raise Unavailable(f"bench-{name} is not built")
        return self.programs / f"bench-{name}"


@dataclass(frozen=True)
class Command:
    peer: str
    arguments: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    allocator: str = "glibc"

    def running(self, workload: str, allocator: str = "glibc") -> "Command":
        return replace(self, arguments=f"{workload} {self.arguments}", allocator=allocator)


ALLOCATORS = {
    "glibc": None,
    "jemalloc": "jemalloc",
    "tcmalloc": "tcmalloc_minimal",
    "mimalloc": "mimalloc",
    "TBB": "tbbmalloc_proxy",
}


class Worker:
    def __init__(self, process: "subprocess.Popen[str]", name: str) -> None:
        self.name = name
        self.process = process

    def begin(self) -> None:
        assert self.process.stdin
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def answer(self) -> str:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            self.finish()
        return line

    def round(self) -> float:
        self.begin()
        return float(self.answer())

    def finish(self) -> None:
        self.process.communicate()
        check_status(self.process.returncode, self.name)


def check_status(status: int, command: str) -> None:
    if status == SKIPPED:
        raise Unavailable(f"{command} cannot run here")
    if status != 0:
        raise RuntimeError(f"{command} ended with status {status}")


@contextmanager
def start(context: Context, command: Command) -> Iterator[Worker]:
    program = context.program(command.peer)
    environment = {**os.environ, **command.environment}
    if library := ALLOCATORS[command.allocator]:
        if not (found := ctypes.util.find_library(library)):
            raise Unavailable(f"{command.allocator} is not installed")
        environment["LD_PRELOAD"] = found
    with subprocess.Popen(
        [program, *command.arguments.split()],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        worker = Worker(process, f"{program.name} {command.arguments.strip()}")
        worker.answer()
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            if context.libraries and "/libmemfeed" in line:
                if Path(line.split(maxsplit=5)[5]).parent != context.libraries.resolve():
                    raise RuntimeError(f"{program.name} did not load the installed library")
        yield worker
        worker.finish()


def alternate(
    context: Context, commands: Mapping[str, Command], launches: int, rounds: int
) -> dict[str, list[float]]:
    """Each command's figures. Those at one index are from neighbouring moments.

    Each launch starts new processes, since where their memory lands sways the figures."""
    figures: dict[str, list[float]] = {name: [] for name in commands}
    for launch in range(launches):
        with ExitStack() as stack:
            workers = [(n, stack.enter_context(start(context, c))) for n, c in commands.items()]
            for turn in range(rounds):
                first = (launch + turn) % len(workers)
                for name, worker in workers[first:] + workers[:first]:
                    figures[name].append(worker.round())
    return figures
