"""Every table and row. A row's workload is a command line for the programs in test/bench."""

from dataclasses import replace

from .figures import size
from .front_ends import LINKS, FrontEnds, PingPong
from .solver import Solver
from .tables import Alone, Levels, Overhead, Peers, Row, Table

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZES = {"4k": 4 * KIB, "1m": MIB, "256m": 256 * MIB, "16g": 16 * GIB}
# About 25 ms of work for each allocator.
HEAPS = {"glibc": 5, "jemalloc": 5, "tcmalloc": 60, "mimalloc": 60, "TBB": 5}
CALLS = "memfeed-calls"
KERNELS = [("", "", ""), ("-old", ", no `PROCMAP_QUERY`", " procmap_query=0")]
MESSAGES = [4 * KIB * 4**step for step in range(8)]

MAIN = [
    replace(row, launches=5 if row.rounds == 1 else 3)
    for row in (
        Row("hit-1", "hit, 1 region", "hit-one", 6),
        Row("hit-1k", "hit, 1,000 regions", "hit-random regions=1000", 5),
        Row("hit-100k", "hit, 100,000 regions", "hit-random regions=100000", 3),
        Row("hit-shared", "hit, two threads, one buffer", "hit-threads regions=1", 30),
        Row("hit-own", "hit, two threads, own buffers", "hit-threads", 20),
        Row("miss", "miss and evict, 1 MiB, 1,000 regions", "miss", 4),
        Row("munmap", "added to an unrelated munmap", "unrelated unmaps=1", 3),
        Row("madvise", "added to an unrelated madvise", "unrelated", 3),
        Row("pin", "mmap, acquire with real pins, munmap, 1 MiB", "remap pins=1", 0.8),
        Row("discard", "touch and discard 64 KiB beside a cached buffer", "discard-beside", 0.6),
        Row("start-up", "start-up", "start-up", 50, rounds=1),
    )
]

SCALE = [
    *(
        Row(f"miss-{name}", f"miss and evict, {size(n)}, 64 regions", f"miss regions=64 bytes={n}")
        for name, n in SIZES.items()
    ),
    *(
        Row(f"invalidate-{name}", f"discard a page of {size(n)}, acquire", f"invalidate bytes={n}")
        for name, n in SIZES.items()
    ),
    *(
        Row(f"remap-{name}", f"mmap, acquire, munmap, {size(n)}", f"remap bytes={n}")
        for name, n in SIZES.items()
    ),
    Row("hit-million", "hit, a million regions", "hit-random regions=1000000", launches=1),
    Row(
        "miss-million",
        "miss and evict, 64 KiB, a million regions",
        f"miss regions=1000000 buffers=1500000 bytes={64 * KIB}",
        launches=1,
    ),
    *(
        Row(
            f"bytes-{name}",
            f"own memory a region, {n:,} regions",
            f"footprint regions={n}",
            launches=1,
            rounds=2,
            unit=size,
        )
        for name, n in (("100k", 100_000), ("million", 1_000_000))
    ),
    *(
        replace(row, name=row.name + suffix, title=row.title + note, workload=row.workload + more)
        for row in (
            Row("crowd-remap", "30,000 mappings: mmap, acquire, munmap", "remap mappings=30000"),
            Row(
                "crowd-miss",
                "30,000 mappings: misses that go round 2,000 more",
                "miss mappings=30000 regions=250 separate=1",
            ),
            Row("crowd-start-up", "30,000 mappings: start-up", "start-up mappings=30000", rounds=1),
        )
        for suffix, note, more in KERNELS
    ),
    Row("remap-caches", "mmap, acquire, munmap, beside 31 more caches", "remap caches=32"),
]

CROWD = "hit-threads threads=64"
THREADS = [
    Row("hit-key", "hit, and read the key", "hit-one key=1"),
    Row("hit-kept", "hit, in a kept range", "hit-one keep=1"),
    Row("hit-lasting", "hit, beside 10 lasting holds", "hit-one lasting=10"),
    Row("hit-2-held", "hit, with 2 holds at a time", "hit-window holds=2"),
    Row("hit-1k-held", "hit, with 1,000 holds at a time", "hit-window holds=1000"),
    Row("hit-1k-random", "hit, with 1,000 that end at random", "hit-window holds=1000 random=1"),
    Row("hit-3-caches", "hit, in 3 caches at random", "hit-caches caches=3"),
    Row("hit-limited", "hit, with a limit on regions", "hit-one max_regions=1000"),
    Row("hit-64-shared", "hit, 64 threads, one buffer", f"{CROWD} regions=1", rounds=3),
    Row("hit-64-own", "hit, 64 threads, own buffers", CROWD, rounds=3),
    Row("hit-new-thread", "start a thread, hit, join it", "hit-new-thread"),
    Row("hit-beside-misses", "hit, while a thread misses", "hit-disturbed"),
    Row("hit-beside-unmaps", "hit, while a thread unmaps cached buffers", "hit-disturbed unmaps=1"),
    Row("one-core-miss", "one core: miss and evict", "miss one_core=1"),
    Row("one-core-remap", "one core: mmap, acquire, munmap", "remap one_core=1"),
    Row("one-core-discard", "one core: touch and discard", "discard-beside one_core=1"),
]

TABLES: list[Table] = [
    Peers("peers", MAIN),
    Peers("calls", [replace(r, name=f"calls-{r.name}", aim=None) for r in MAIN[:3]], CALLS),
    Alone("floor", [Row("empty-calls", "two calls that return at once", "empty-calls")], CALLS),
    Overhead(
        "programs",
        [
            Row(f"churn-{a.lower()}", a, f"churn heaps={heaps}", allocator=a, launches=15)
            for a, heaps in HEAPS.items()
        ],
    ),
    Peers("scale", SCALE),
    Peers("threads", THREADS),
    Levels(
        "levels",
        [
            replace(row, name=f"levels-{row.name}", rounds=min(row.rounds, 3))
            for row in MAIN
            if row.name in ("hit-1", "miss", "munmap", "pin", "discard", "start-up")
        ],
    ),
    Alone(
        "feed",
        [
            Row("feed-empty", "`memfeed_read`, with nothing new", "empty"),
            Row("feed-event", "`memfeed_read`, for each event of a batch", "events"),
            *(
                Row(f"feed-{n}", f"discard a page that {who} watching", f"publish feeds={n}")
                for n, who in ((0, "no feed is"), (1, "one feed is"), (64, "64 feeds are"))
            ),
            Row("feed-callback", "from a discard to its callback", "callback"),
        ],
        peer="feed",
    ),
    FrontEnds(
        "front-ends",
        [Row(f"hit-{link}", title, link) for link, title in LINKS.items()],
    ),
    *(
        PingPong(
            f"ping-pong-{link}",
            [Row(f"{link}-{n >> 10}k", size(n), str(n)) for n in MESSAGES],
            link,
        )
        for link in LINKS
    ),
    Solver(
        "memory",
        [
            Row(f"solver-{name}", name, f"solver bytes={3 * GIB}", allocator=name)
            for name in ("glibc", "jemalloc", "tcmalloc")
        ],
    ),
    Alone(
        "reclaim",
        [
            Row("reclaim-unmap", "from munmap", "reclaim", launches=3, rounds=15),
            Row("reclaim-release", "from last release", "reclaim held=1", launches=3, rounds=15),
        ],
    ),
]
