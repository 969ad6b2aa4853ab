"""Times tine beside the bare system calls and its peers, and prints a table."""

import argparse
import json
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import chart
import classify
import messages
import report
from programs import output_of, run_benchmarks
from report import Row

FOLDER = Path(__file__).parent


class Job(NamedTuple):
    name: str  # In the benchmarks.
    title: str
    most_over_floor: float | None = None
    least_under_peer: float | None = None
    name_in_peers: str | None = None  # If it is not the start of `name`.


JOBS = [
    Job("launch_fork", "Launch and join, fork", 2, 2),
    Job("launch_spawn", "Launch and join, spawn", 1.3, 10),
    Job("launch_forkserver", "Launch and join, forkserver", 1.25, 8),
    Job("round_trip", "One pool task, there and back", 0.25, 5),
    Job(
        "tiny_tasks/10000",
        "Map 10,000 tiny tasks, with the defaults",
        least_under_peer=1,
        name_in_peers="tiny_tasks_chunked",
    ),
    Job("tiny_tasks/10000", "Map 10,000 tiny tasks, the peer one by one", None, 10),
    Job("new_shared_tensor", "Send a new shared 64 MiB tensor"),
    Job("shared_tensor", "Send the same shared tensor again", 1, 10),
    Job("private_tensor", "Send a new private 16 MiB tensor", 1.2, 10),
    Job("small_tensors/200", "Send 200 new 1 KiB tensors, against PyTorch", None, 100),
    Job(
        "small_tensors/200",
        "Send 200 new 1 KiB tensors, against NumPy",
        name_in_peers="small_arrays",
    ),
    Job("sru", "SRU forward pass", 1.2, 1.2),
    Job("loader", "Load 2,048 images that are already in memory", None, 5),
]
# Which run of peers.py does which jobs.
ROUNDS = {
    "stdlib": [
        "launch_fork",
        "launch_spawn",
        "launch_forkserver",
        "round_trip",
        "tiny_tasks",
    ],
    "torch": [
        "new_shared_tensor",
        "shared_tensor",
        "private_tensor",
        "small_tensors",
        "loader",
        "sru",
    ],
}
# The floor here is the time at the usual size, times the growth in the work.
GROWTH = [
    ("children", 20, 10, "Ten times as many children (200)"),
    ("tiny_tasks", 10_000, 10, "Ten times as many tasks (100,000)"),
    ("small_tensors", 200, 10, "Ten times as many tensors (2,000)"),
    ("parent_mib", 100, 1, "Launch from ten times the parent (1,000 MiB)"),
]
# Ten times the data no longer fits the same caches.
MOST_GROWTH = 1.5
# torchvision's resizing may round a byte the other way, which moves a value by 0.017.
CHECKSUM_TOLERANCE = 0.002

WITH_TINE = """
#include "tine/tine.h"
int Square(int x) { return x * x; }
int main(int argc, char** argv) {
  tine::Init(argc, argv);
  return tine::Launch({}, &Square, 7)->Join().value();
}
"""


def job_rows(programs: Path) -> list[Row]:
    entries: dict[str, Any] = {}
    peers: dict[str, dict[str, float]] = {}
    # A process for each job, since the memory that one leaves slows another's
    # forks, and the peers soon after, since a machine's speed drifts.
    for kind, jobs in ROUNDS.items():
        for job in jobs:
            entries |= run_benchmarks(
                programs / ("sru_jobs" if job == "sru" else "jobs"), job
            )
        peers |= json.loads(output_of(sys.executable, FOLDER / "peers.py", kind))
    for job in ("children", "idle_pool", "parent_mib"):
        entries |= run_benchmarks(programs / "jobs", job)
    times = {name: entry["real_time"] for name, entry in entries.items()}

    def best(job: Job) -> tuple[str, float]:
        figures = peers[job.name_in_peers or job.name.split("/")[0]]
        return min(figures.items(), key=lambda peer: peer[1])

    rows = [
        Row(
            job.title,
            "µs",
            times[f"tine/{job.name}"],
            times.get(f"floor/{job.name}"),
            job.most_over_floor,
            *best(job),
            job.least_under_peer,
        )
        for job in JOBS
    ]
    for job, size, growth, title in GROWTH:
        usual, large = times[f"tine/{job}/{size}"], times[f"tine/{job}/{10 * size}"]
        rows.append(Row(title, "µs", large, growth * usual, MOST_GROWTH))
    idle = entries["tine/idle_pool"]["cpu_us"]
    return [*rows, Row("CPU time of a pool idle for 200 ms", "µs", idle)]


def compile_rows(programs: Path) -> list[Row]:
    """The floor includes statusor.h, time.h and tine.h's standard headers."""
    compiler = Path(output_of("tools/environment", "build").strip()) / "bin/g++"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tine").symlink_to(Path.cwd())
        command = [compiler, "-std=c++20", "-O2", "-DNDEBUG", f"-I{folder}"]
        with_tine, without = folder / "with.cc", folder / "without.cc"
        with_tine.write_text(WITH_TINE)
        standard = {
            line
            for path in output_of(*command, "-M", with_tine).split()
            if path.startswith(f"{folder}/tine/")
            for line in Path(path).read_text().splitlines()
            if line.startswith("#include <")
        }
        abseil = ['#include "absl/status/statusor.h"', '#include "absl/time/time.h"']
        without.write_text("\n".join([*sorted(standard), *abseil, "int main() {}\n"]))

        def cpu_us(source: Path) -> float:
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            output_of(*command, "-c", source, "-o", os.devnull)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            return 1e6 * (
                after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            )

        pairs = [(cpu_us(with_tine), cpu_us(without)) for _ in range(3)]
    tine, floor = map(min, zip(*pairs, strict=True))
    return [Row("Compile a file that launches a function", "µs", tine, floor, 2)]


def jpeg_rows(programs: Path) -> list[Row]:
    photos = classify.prepare(classify.models_environment()) / "photos"
    entries = run_benchmarks(
        programs / "jpeg_jobs", "jpeg_loader", "--benchmark_repetitions=5", photos
    )
    tine = entries["tine/jpeg_loader"]
    peers = json.loads(output_of(sys.executable, "-B", FOLDER / "jpeg_peer.py", photos))
    rows = []
    for name, (peer, checksum) in peers.items():
        if abs(checksum - tine["checksum"]) > CHECKSUM_TOLERANCE:
            sys.exit(f"tine's photos gave {tine['checksum']}, and {name} {checksum}")
        title = f"Load {classify.PHOTOS} JPEG files, against {name}"
        rows.append(Row(title, "µs", tine["real_time"], None, None, "DataLoader", peer))
    return rows


def classify_rows(programs: Path) -> list[Row]:
    tine, peer = classify.measure(programs.parents[1] / "examples/classify_images")
    figures = [
        ("each photo, after start-up", "µs", tine.photo_us, peer.photo_us, 1),
        ("start-up and exit", "µs", tine.start_up_us, peer.start_up_us, None),
        ("peak memory (PSS)", "MiB", tine.pss_mib, peer.pss_mib, 2),
    ]
    name = "torch.multiprocessing"
    return [
        Row(f"ResNet-18: {title}", unit, ours, None, None, name, theirs, least)
        for title, unit, ours, theirs, least in figures
    ]


PARTS: dict[str, Callable[[Path], list[Row]]] = {
    "jobs": job_rows,
    "messages": messages.rows,
    "jpeg": jpeg_rows,
    "classify": classify_rows,
    "compile": compile_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser("compare", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    parser.add_argument("--chart", type=Path, help="also write a chart, as SVG")
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part")
    parser.add_argument(
        "--summarize",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="time nothing, but give the medians of runs that were saved from --json",
    )
    arguments = parser.parse_args()
    caller = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."))

    if arguments.summarize:
        runs = [
            list(map(Row.from_json, json.loads((caller / path).read_bytes())))
            for path in arguments.summarize
        ]
        print(report.summary(runs))
    else:
        rows: list[Row] = []
        for part in arguments.only or PARTS:
            print(f"Running: {part}", file=sys.stderr)
            rows += PARTS[part](arguments.programs)
        if arguments.json:
            print(json.dumps([row.as_json() for row in rows], indent=2))
        else:
            print(report.table(rows))
        runs = [rows]
    if arguments.chart:
        (caller / arguments.chart).write_text(chart.draw(runs), encoding="utf-8")


if __name__ == "__main__":
    main()
