"""Times classify_images beside classify_peer.py: ResNet-18, each with its defaults.

Any Python 3.11 runs this; it installs the models environment for the peer. The
caller must not have loaded torch, whose pages would then count partly as its own.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PHOTOS = 256
TOLERANCE = 1e-3

# Each photo's likeliest classes, in order, with their probabilities.
Results = dict[str, dict[int, float]]


class Run(NamedTuple):
    seconds: float
    pss_mib: float
    results: Results


class Figures(NamedTuple):
    start_up_us: float  # A whole job of one photo.
    photo_us: float  # What each further photo adds to it.
    pss_mib: float  # The peak, summed over the job's processes.


def models_environment() -> Path:
    command = [str(ROOT / "tools/environment"), "models"]
    return Path(subprocess.check_output(command, text=True).strip())


def prepare(environment: Path) -> Path:
    """Gives a folder with photos/ and model.safetensors, made on first use."""
    folder = environment.with_name(f"{environment.name}-photos-{PHOTOS}")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fresh = Path(scratch) / "new"
            script = ROOT / "tests/torch/photos.py"
            subprocess.run(
                [environment / "bin/python", "-B", script, fresh, str(PHOTOS)],
                check=True,
            )
            fresh.rename(folder)
    return folder


def tree_pss_kib(pid: int) -> int:
    """Sums over a process and its descendants. One that has just ended counts as 0."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        lists = [
            path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return own + sum(tree_pss_kib(int(child)) for child in " ".join(lists).split())


def peak_pss_mib(process: subprocess.Popen[bytes]) -> float:
    if not Path(f"/proc/{process.pid}/task/{process.pid}/children").exists():
        sys.exit("This kernel does not list a process's children in /proc")
    peak = 0
    while process.poll() is None:
        peak = max(peak, tree_pss_kib(process.pid))
        time.sleep(0.1)
    return peak / 1024


def run(command: list[str], watch_memory: bool) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "classes.jsonl"  # New, or the job would resume.
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, f"--output={output}"], stdout=subprocess.DEVNULL
        ) as job:
            pss_mib = peak_pss_mib(job) if watch_memory else 0
        seconds = time.perf_counter() - start
        if job.returncode != 0:
            sys.exit(f"{' '.join(command)} exited with {job.returncode}")
        results = {
            record["input"]: {
                top["class"]: top["probability"] for top in record["result"]
            }
            for record in map(json.loads, output.read_text().splitlines())
        }
    return Run(seconds, pss_mib, results)


def check(ours: Results, theirs: Results, photos: int) -> None:
    if len(ours) != photos or ours.keys() != theirs.keys():
        sys.exit(
            f"Of {photos} photos, tine classified {len(ours)} and the peer {len(theirs)}"
        )
    for name, top in ours.items():
        # Classes that all but tie may change places.
        best = next(iter(top))
        pairs = [*zip(top.values(), theirs[name].values(), strict=True)]
        pairs.append((top[best], theirs[name].get(best, -1)))
        if not all(abs(a - b) <= TOLERANCE for a, b in pairs):
            sys.exit(f"For {name}, tine gave {top} and the peer {theirs[name]}")


def measure(program: Path, runs: int = 1) -> tuple[Figures, Figures]:
    """Gives tine's figures and the peer's. Times are medians."""
    environment = models_environment()
    folder = prepare(environment)
    photos = folder / "photos"
    script = [f"{environment}/bin/python", "-B", f"{ROOT}/tests/bench/classify_peer.py"]

    def both(inputs: Path, watch_memory: bool = False) -> tuple[Run, Run]:
        flags = [f"--model={folder}/model.safetensors", f"--inputs={inputs}"]
        tine = run([str(program.absolute()), *flags], watch_memory)
        peer = run([*script, *flags], watch_memory)
        check(tine.results, peer.results, len(list(inputs.iterdir())))
        return tine, peer

    # Reading PSS slows a process, so that has its own run, which also warms the page cache.
    watched = both(photos, watch_memory=True)
    with tempfile.TemporaryDirectory() as one_photo:
        shutil.copy(min(photos.iterdir()), one_photo)
        short = [both(Path(one_photo)) for _ in range(3)]
    long = [both(photos) for _ in range(runs)]

    def figures(side: int) -> Figures:
        start_up = statistics.median(pair[side].seconds for pair in short)
        whole = statistics.median(pair[side].seconds for pair in long)
        photo = (whole - start_up) / (PHOTOS - 1)
        return Figures(1e6 * start_up, 1e6 * photo, watched[side].pss_mib)

    return figures(0), figures(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="bazel-bin/examples/classify_images")
    parser.add_argument("--runs", type=int, default=1, help="timed runs of each side")
    arguments = parser.parse_args()
    ours, theirs = measure(arguments.program, arguments.runs)
    print(json.dumps({"tine": ours._asdict(), "peer": theirs._asdict()}, indent=2))
