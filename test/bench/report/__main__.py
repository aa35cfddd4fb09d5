import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from . import figures, page
from .plan import TABLES
from .tables import Row, Table
from .worker import Context, Unavailable


def select(patterns: list[str]) -> list[tuple[Table, list[Row]]]:
    def matches(table: Table, row: Row, pattern: str) -> bool:
        return fnmatchcase(table.name, pattern) or fnmatchcase(row.name, pattern)

    for pattern in patterns:
        if not any(matches(table, row, pattern) for table in TABLES for row in table.rows):
            raise ValueError(f"there is no workload '{pattern}'; --list shows them")
    chosen = [
        (table, [row for row in table.rows if any(matches(table, row, p) for p in patterns)])
        for table in TABLES
    ]
    return [(table, rows) for table, rows in chosen if rows]


@contextmanager
def noting(problems: list[str], name: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        problems.append(f"skipped: {name}: {error}")
    except RuntimeError as error:
        problems.append(f"failed: {name}: {error}")


def measure(context: Context, table: Table, rows: list[Row], problems: list[str]) -> list[str]:
    """Prints the table row by row, and returns its lines."""
    lines = figures.heading(["workload", *table.columns()])
    print(f"\n## {table.name}\n", *lines, sep="\n", flush=True)
    with noting(problems, table.name):
        table.prepare(context, rows)
        for row in rows:
            cells = ["not measured"]
            with noting(problems, row.name):
                cells = table.cells(context, row)
            lines.append(figures.markdown([row.title, *cells]))
            print(lines[-1], flush=True)
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench", usage="see tools/bench --help")
    parser.add_argument("workloads", nargs="*", default=["*"])
    parser.add_argument("--programs", type=Path)
    parser.add_argument("--libraries", type=Path)
    for flag in "--list", "--quick", "--write-docs":
        parser.add_argument(flag, action="store_true")
    options = parser.parse_intermixed_args()
    try:
        chosen = select(options.workloads)
    except ValueError as error:
        parser.error(str(error))
    if options.write_docs and any(rows != table.rows for table, rows in chosen):
        parser.error("--write-docs takes whole tables: " + ", ".join(t.name for t in TABLES))
    if options.list:
        for table, rows in chosen:
            print(table.name, *(f"  {row.name:20} {row.workload}" for row in rows), sep="\n")
        return 0

    plots = page.PLOTS if options.write_docs else options.programs
    context = Context(options.programs, options.libraries, options.quick, plots)
    print(page.hardware())
    problems: list[str] = []
    for table, rows in chosen:
        earlier = len(problems)
        lines = measure(context, table, rows, problems)
        # A table with a gap replaces nothing.
        if rows == table.rows and len(problems) == earlier:
            table.plot(context)
            if options.write_docs:
                page.write(table.name, lines)
                page.write("hardware", [page.hardware()])
    for problem in problems:
        print(problem, file=sys.stderr)
    return int(any(problem.startswith("failed") for problem in problems))


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
