"""Draws the scripts in test/bench/plots."""

import subprocess
from collections.abc import Mapping, Sequence

from .worker import ROOT, Context

Lines = Sequence[Sequence[float]]


def draw(context: Context, kind: str, name: str, data: Mapping[str, Lines]) -> None:
    """The script finds each of `data` as a data block of that name."""
    script = ""
    for block, lines in data.items():
        text = "\n".join(" ".join(map(str, line)) for line in lines)
        script += f"${block} << END\n{text}\nEND\n"
    script += f"load 'style.gp'\nload '{kind}.gp'\n"
    folder = ROOT / "test/bench/plots"
    svg = subprocess.check_output(["gnuplot"], input=script, cwd=folder, text=True)
    context.plots.mkdir(exist_ok=True)
    (context.plots / f"{name}.svg").write_text(svg)
    print(f"\nThe plot is {context.plots / name}.svg")
