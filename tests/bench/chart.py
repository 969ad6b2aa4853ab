"""Draws every ratio of the benchmark, the losses as well as the wins, as an SVG."""

import html
import math
import statistics
from collections.abc import Callable

from report import Row, by_job

WIDTH = 940
LABELS_END = 400  # The x at which the jobs' names end.
PLOT_START, PLOT_END = 500, 830  # The bars' labels need the room outside these.
PITCH = 21
WIN, LOSS = "#2b6cb0", "#c05621"
COMPARATIVES = {"µs": ("faster", "slower"), "MiB": ("smaller", "larger")}

# A job, and for each run the other's figure over tine's.
Bar = tuple[Row, list[float]]


def text(x: float, y: float, words: str, anchor: str, weight: str = "normal") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" '
        f'font-weight="{weight}">{html.escape(words)}</text>'
    )


def verdict(lead: float, unit: str) -> str:
    better, worse = COMPARATIVES.get(unit, ("less", "more"))
    times = max(lead, 1 / lead)
    number = f"{times:.0f}" if times >= 10 else f"{times:.1f}"
    if number == "1.0":
        return "the same"
    return f"{number}× {better if lead > 1 else worse}"


def panel(
    title: str, bars: list[Bar], top: int, x_of: Callable[[float], float]
) -> list[str]:
    parts = [text(12, top + 14, title, "start", "bold")]
    bottom = top + PITCH * (len(bars) + 1)
    for power in range(-3, 5):
        x = x_of(10**power)
        if PLOT_START <= round(x) <= PLOT_END:
            colour = "#ddd" if power else "#333"
            parts.append(f'<path d="M{x:.0f} {top + 19}V{bottom}" stroke="{colour}"/>')
            parts.append(text(x, top + 14, f"{10 ** abs(power)}×", "middle"))
    for index, (row, leads) in enumerate(bars):
        y = top + PITCH * (index + 1) + 2
        lead = statistics.median(leads)
        start, end = sorted([x_of(1), x_of(lead)])
        low, high = x_of(min(leads)), x_of(max(leads))
        x, anchor = (high + 6, "start") if lead > 1 else (low - 6, "end")
        parts += [
            text(LABELS_END, y + 12, row.job, "end"),
            (
                f'<rect x="{start:.1f}" y="{y}" width="{end - start:.1f}" '
                f'height="15" fill="{WIN if lead > 1 else LOSS}"/>'
            ),
            f'<path d="M{low:.1f} {y + 7.5}H{high:.1f}" stroke="black"/>',
            text(x, y + 12, verdict(lead, row.unit), anchor),
        ]
    return parts


def draw(runs: list[list[Row]]) -> str:
    """Bars are medians on a logarithmic scale, and lines the range of the runs."""
    jobs = by_job(runs)
    panels: dict[str, list[Bar]] = {
        "tine against the best peer": [
            (rows[0], [row.peer / row.tine for row in rows if row.peer])
            for rows in jobs
            if rows[0].peer
        ],
        "tine against the floor": [
            (rows[0], [row.floor / row.tine for row in rows if row.floor])
            for rows in jobs
            if rows[0].floor
        ],
        "tine against a fixed limit": [
            (rows[0], [row.most / row.tine for row in rows if row.most])
            for rows in jobs
            if rows[0].most
        ],
    }
    leads = [lead for bars in panels.values() for _, each in bars for lead in each]
    least, most = min([0.1, *leads]), max([10, *leads])

    def x_of(lead: float) -> float:
        share = math.log(lead / least) / math.log(most / least)
        return PLOT_START + share * (PLOT_END - PLOT_START)

    parts = []
    top = 10
    for title, bars in panels.items():
        if bars:
            parts += panel(title, bars, top, x_of)
            top += PITCH * (len(bars) + 2)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
        'font-family="sans-serif" font-size="13">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>\n"])
