"""Embeds sentences with MiniLM, from CSV to Parquet: onnx_batch beside peer.py.

This process never loads NumPy or Arrow, since pages that it shared with the peer
would count only partly as the peer's.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hub
import memory
import texts

HERE = Path(__file__).parent
TINE = [
    str(HERE.parents[1] / "bazel-bin/examples/onnx_batch"),
    *("--id_column=id", "--pooling=mean", "--normalize"),
]
PEER = [sys.executable, "-B", str(HERE / "peer.py")]
COMPARE = """
import sys, job, pathlib
ours, theirs = (job.read(pathlib.Path(path)) for path in sys.argv[1:])
assert list(ours["id"]) == list(theirs["id"])
job.assert_close(ours["embedding"], theirs["embedding"], 1e-4)
"""


class Bench:
    def __init__(self, folder: Path, sentences: int) -> None:
        self.folder = folder
        with (folder / "in.csv").open("w", newline="") as file:
            rows = enumerate(texts.sentences(sentences, most_phrases=4))
            csv.writer(file).writerows([("id", "text"), *rows])
        self.flags = [
            f"--model={hub.model()}",
            f"--tokenizer={hub.tokenizer()}",
            f"--inputs={folder}/in.csv",
        ]

    def start(self, command: list[str]) -> tuple[subprocess.Popen[bytes], Path]:
        # In a new folder, or onnx_batch would resume.
        output = Path(tempfile.mkdtemp(dir=self.folder)) / "out.parquet"
        arguments = [*command, *self.flags, f"--output={output}"]
        return subprocess.Popen(arguments, stdout=subprocess.DEVNULL), output

    def seconds(self, command: list[str]) -> tuple[float, Path]:
        start = time.perf_counter()
        process, output = self.start(command)
        if process.wait() != 0:
            sys.exit(f"{command} failed")
        return time.perf_counter() - start, output

    def peak_mib(self, command: list[str], workers: int) -> tuple[float, float]:
        """The peak of summed PSS while all the workers are alive, and in the whole run."""
        process, _ = self.start([*command, f"--workers={workers}"])
        processes = workers + (1 if command[0] == PEER[0] else 2)
        working = overall = 0.0
        while process.poll() is None:
            before = memory.family(process.pid)
            size = memory.pss_mib(process.pid)
            # A sum over a fork or an exit would count some pages twice.
            if before == memory.family(process.pid):
                overall = max(overall, size)
                working = max(working, size if len(before) >= processes else 0)
            time.sleep(0.05)
        if process.returncode != 0:
            sys.exit(f"{command} failed")
        return working, overall


def compare_speed(bench: Bench, workers: int, runs: int) -> None:
    times: dict[str, list[float]] = {"onnx_batch": [], "Python": []}
    for _ in range(runs):
        outputs = []
        for name, command in zip(times, (TINE, PEER), strict=True):
            seconds, output = bench.seconds([*command, f"--workers={workers}"])
            times[name].append(seconds)
            outputs.append(output)
    subprocess.run(
        [sys.executable, "-B", "-c", COMPARE, *outputs], cwd=HERE, check=True
    )
    for name, each in times.items():
        print(
            f"{name}: {statistics.median(each):.2f} s ({min(each):.2f} to {max(each):.2f})"
        )
    ours, theirs = map(statistics.median, times.values())
    print(f"Time beside Python's, with {workers} workers: {ours / theirs:.2f}")


def compare_memory(bench: Bench, workers: int) -> None:
    for name, command in (("onnx_batch", TINE), ("Python", PEER)):
        working, overall = bench.peak_mib(command, workers)
        print(
            f"{name}: {working:.0f} MiB while working, and {overall:.0f} MiB with loading"
        )
    for method in ("fork", "spawn", "forkserver"):
        command = [*TINE, f"--start_method={method}", "--batch_size=4"]
        one, four = (bench.peak_mib(command, count)[0] for count in (1, 4))
        print(
            f"{method}: one worker {one:.0f} MiB, four {four:.0f} MiB: {four / one:.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=2048)
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each side")
    parser.add_argument("--only", choices=["speed", "memory"])
    arguments = parser.parse_args()
    cpus = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.sentences)
        if arguments.only != "memory":
            compare_speed(bench, cpus, arguments.runs)
        if arguments.only != "speed":
            compare_memory(bench, cpus)
