"""Keeps the generated parts of docs/performance.md."""

import os
import platform
import re
from pathlib import Path

from .worker import ROOT

PAGE = ROOT / "docs/performance.md"
PLOTS = ROOT / "docs/plots"


def write(name: str, lines: list[str]) -> None:
    opening, closing = f"<!-- tools/bench {name} -->\n", "<!-- end -->"
    before, found, rest = PAGE.read_text().partition(opening)
    if not found:
        raise RuntimeError(f"{PAGE} has no line {opening.strip()}")
    PAGE.write_text(before + opening + "\n".join(lines) + "\n" + rest[rest.index(closing) :])


def hardware() -> str:
    processor = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"(?m)^(model name|cpu family|model|cpu MHz)\s*: (.*)", processor))
    name = facts.get("model name", platform.machine())
    if "cpu MHz" in facts:
        gigahertz = float(facts["cpu MHz"]) / 1000
        name += f" (family {facts['cpu family']}, model {facts['model']}, {gigahertz:.1f} GHz)"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    return (
        f"{len(os.sched_getaffinity(0))} {'virtual ' if ' hypervisor' in processor else ''}cores: "
        f"{name}, {memory:.0f} GiB, Linux {platform.release().partition('-')[0]}, "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {' '.join(platform.libc_ver())}."
    )
