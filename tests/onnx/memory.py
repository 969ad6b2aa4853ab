"""A job's processes and their memory, from /proc."""

from pathlib import Path


def family(pid: int) -> list[int]:
    """A process and all its descendants, parents first."""
    try:
        lists = [
            path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")
        ]
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [
        pid,
        *(each for child in " ".join(lists).split() for each in family(int(child))),
    ]


def pss_mib(pid: int) -> float:
    """The summed proportional set size of a process and its descendants."""
    kib = 0
    for member in family(pid):
        try:
            lines = Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()
        except (FileNotFoundError, ProcessLookupError):
            continue
        kib += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return kib / 1024
