"""Runs the benchmark's programs, and reads their figures."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any


def output_of(*command: object) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def run_benchmarks(program: Path, job: str, *arguments: object) -> dict[str, Any]:
    """Gives each median by name. Repetitions are shuffled, to share the noise."""
    text = output_of(
        program,
        f"--benchmark_filter=/{job}/",
        "--benchmark_format=json",
        "--benchmark_min_time=0.08s",
        "--benchmark_repetitions=11",
        "--benchmark_enable_random_interleaving",
        *arguments,
    )
    return {
        re.sub(r"(/iterations:\d+)?/real_time$", "", entry["run_name"]): entry
        for entry in json.loads(text)["benchmarks"]
        if entry.get("aggregate_name") == "median"
    }
