"""The rows for small messages, and for processes and threads that share a machine."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import iceoryx
from programs import output_of, run_benchmarks
from report import Row

# By the start of their benchmarks' names.
PEERS = {
    "boost": "Boost.Interprocess",
    "zeromq": "ZeroMQ",
    "iceoryx_polling": "iceoryx, polling",
    "iceoryx_blocking": "iceoryx, blocking",
}
# A job, the numbers of waiters to compare, the most for their ratio, and a title.
WAITERS = [
    ("waiting_receivers", 10, 200, 2, "CPU for a message, 200 waiting receivers"),
    ("waiting_senders", 10, 200, 2, "CPU for a message, 200 waiting senders"),
    ("idle_threads", 0, 63, 1.5, "CPU for a task beside 63 idle threads"),
]
CROWDED = {
    "crowded_tiny_map": "8 workers on 2 cores: map 10,000 tiny tasks",
    "crowded_short_map": "8 workers on 2 cores: map 2,000 tasks of 50 µs",
    "crowded_callers": "8 workers on 2 cores: 8 threads, 500 tasks each",
}


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines the programs that start meanwhile, with their threads and children."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cpus)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


def repeat(program: Path, job: str, times: int, *arguments: object) -> dict[str, Any]:
    return run_benchmarks(program, job, f"--benchmark_repetitions={times}", *arguments)


def build_peers(names: list[str]) -> list[Path]:
    """They are not among the data of :compare, since they may need installing first."""
    prefix = output_of("tools/environment", "message_peers").strip()
    targets = [f"//tests/bench:{name}" for name in names]
    output_of(
        "tools/bazel", "build", f"--repo_env=TINE_MESSAGE_PEERS={prefix}", *targets
    )
    return [Path("bazel-bin/tests/bench", name) for name in names]


def word_times(programs: list[Path], job: str, *arguments: object) -> dict[str, float]:
    """The µs for one word, by library. Rows show only some, so it prints them all."""
    times = {
        name.split("/")[0]: entry["real_time"]
        for program in programs
        for name, entry in repeat(program, job, 7, *arguments).items()
    }
    figures = ", ".join(f"{name} {time:.3g}" for name, time in times.items())
    cores = len(os.sched_getaffinity(0))
    print(f"  {job}, in µs on {cores} of the cores: {figures}", file=sys.stderr)
    return times


def word_row(
    title: str,
    times: dict[str, float],
    peers: list[str],
    most_over_floor: float | None = None,
    least_under_peer: float | None = None,
) -> Row:
    peer, name = min((times[peer], PEERS[peer]) for peer in peers if peer in times)
    tine, floor = times["tine"], times["floor"]
    return Row(title, "µs", tine, floor, most_over_floor, name, peer, least_under_peer)


def channel_rows(jobs: Path) -> list[Row]:
    with iceoryx.daemon() as has_iceoryx:
        peers = build_peers(["message_peers"] + ["iceoryx_peer"] * has_iceoryx)
        programs = [jobs, *peers]
        trip = word_times(programs, "word_round_trip")
        stream = word_times(programs, "word_stream")
        with on_cores(1):
            # One that polls would keep the core until its time slice ends.
            blocking = "(tine|floor|boost|zeromq|iceoryx_blocking)/word_round_trip/"
            one_core = word_times(
                programs, "word_round_trip", f"--benchmark_filter={blocking}"
            )
    others = [peer for peer in PEERS if peer != "boost"]
    return [
        word_row("Channel, 8 bytes there and back", trip, [*PEERS], 0.2, 1),
        word_row("Channel, there and back on one core", one_core, [*PEERS], 1.3),
        word_row("Channel, a stream, against Boost", stream, ["boost"], None, 1),
        word_row("Channel, a stream, against the other peers", stream, others),
    ]


def waiter_rows(jobs: Path) -> list[Row]:
    """The floor is the same job with few waiters."""
    rows = []
    for job, few, many, most, title in WAITERS:
        entries = repeat(jobs, job, 3)
        usual, crowded = (entries[f"tine/{job}/{n}"]["cpu_us"] for n in (few, many))
        rows.append(Row(title, "µs", crowded, usual, most))
    cores = repeat(jobs, "idle_barrier", 2)["tine/idle_barrier/1000"]["cores"]
    return [*rows, Row("1,000 idle waiters at a barrier", "cores", cores, most=0.1)]


def pool_rows(jobs: Path) -> list[Row]:
    size = repeat(jobs, "size_beside_send", 3)["tine/size_beside_send"]
    title = "Worst size() while another pool sends 200 MiB"
    rows = [Row(title, "µs", size["worst_us"], size["usual_worst_us"], 10)]
    with on_cores(2):
        for job, title in CROWDED.items():
            entries = repeat(jobs, job, 5)
            two, eight = (entries[f"tine/{job}/{n}"]["real_time"] for n in (2, 8))
            rows.append(Row(title, "µs", eight, two))
    return rows


def copy_rows(program: Path) -> list[Row]:
    rows = []
    for name, entry in sorted(repeat(program, "copies", 2).items()):
        call = name.split("/")[-1]
        title = f"64 workers, copies of a 4 MiB tensor: {call}"
        rows.append(Row(title, "per tensor", entry["copies"], most=1))
        print(f"  {call} made {entry['buffers']:.0f} buffers", file=sys.stderr)
    return rows


def rows(programs: Path) -> list[Row]:
    jobs = programs / "jobs"
    copies = copy_rows(programs / "copy_jobs")
    return [*channel_rows(jobs), *waiter_rows(jobs), *pool_rows(jobs), *copies]
