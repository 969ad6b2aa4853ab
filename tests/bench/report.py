"""The benchmark's rows, as tables."""

import dataclasses
import math
import statistics
from typing import Any


@dataclasses.dataclass(frozen=True)
class Row:
    """One job. A target of None means that the ratio is only reported."""

    job: str
    unit: str
    tine: float
    floor: float | None = None
    most_over_floor: float | None = None
    peer_name: str | None = None
    peer: float | None = None
    least_under_peer: float | None = None
    most: float | None = None  # A limit on tine's own figure, in `unit`.

    @property
    def over_floor(self) -> float | None:
        return self.tine / self.floor if self.floor else None

    @property
    def under_peer(self) -> float | None:
        return self.peer / self.tine if self.peer else None

    @property
    def holds(self) -> bool:
        near_floor = (self.over_floor or 0) <= (self.most_over_floor or math.inf)
        ahead = (self.under_peer or 0) >= (self.least_under_peer or 0)
        return near_floor and ahead and self.tine <= (self.most or math.inf)

    def as_json(self) -> dict[str, object]:
        derived = ("over_floor", "under_peer", "holds")
        return dataclasses.asdict(self) | {key: getattr(self, key) for key in derived}

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Row":
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in row.items() if name in names})


def by_job(runs: list[list[Row]]) -> list[list[Row]]:
    """Gives each job's rows from all the runs."""
    jobs: dict[str, list[Row]] = {}
    for run in runs:
        for row in run:
            jobs.setdefault(row.job, []).append(row)
    return list(jobs.values())


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "µs" and value >= 1e6:
        return amount(value / 1e6, "s")
    if unit == "µs" and value >= 1e3:
        return amount(value / 1e3, "ms")
    return f"{rounded(value)} {unit}"


def ratio(value: float | None, sign: str, target: float | None) -> str:
    if value is None:
        return ""
    return f"{rounded(value)}×" + (f" ({sign} {target:g})" if target else "")


def table(rows: list[Row]) -> str:
    """One run beside its targets, padded so that it reads on a terminal too."""
    heads = [
        "Job",
        "tine",
        "Floor",
        "tine ÷ floor",
        "Best peer",
        "Peer ÷ tine",
        "Holds",
    ]
    cells = [heads]
    for row in rows:
        has_target = row.most_over_floor or row.least_under_peer or row.most
        cells.append(
            [
                row.job,
                amount(row.tine, row.unit) + (f" (≤ {row.most:g})" if row.most else ""),
                amount(row.floor, row.unit),
                ratio(row.over_floor, "≤", row.most_over_floor),
                f"{amount(row.peer, row.unit)}, {row.peer_name}" if row.peer else "",
                ratio(row.under_peer, "≥", row.least_under_peer),
                ("yes" if row.holds else "NO") if has_target else "",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells
    )


def spread(ratios: list[float | None]) -> str:
    values = [value for value in ratios if value is not None]
    if not values:
        return ""
    middle, low, high = (
        f"{value:.2f}" if value < 10 else rounded(value)
        for value in (statistics.median(values), min(values), max(values))
    )
    return f"{middle} ({low} to {high})"


def summary(runs: list[list[Row]]) -> str:
    """The medians of several runs, with each ratio's range, as Markdown."""
    lines = [
        "| Job | tine | Best peer | Peer ÷ tine | tine ÷ floor |",
        "|---" * 5 + "|",
    ]
    for rows in by_job(runs):
        peers = sorted((row.peer, row.peer_name) for row in rows if row.peer)
        peer, name = peers[len(peers) // 2] if peers else (None, None)
        cells = [
            rows[0].job,
            amount(statistics.median(row.tine for row in rows), rows[0].unit),
            f"{amount(peer, rows[0].unit)}, {name}" if peer else "",
            spread([row.under_peer for row in rows]),
            spread([row.over_floor for row in rows]),
        ]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)
