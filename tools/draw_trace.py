"""Draws a short trace as the SVG of docs/tracing.md. Usage: draw_trace.py TRACE > SVG"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

Event = dict[str, Any]

LEFT, WIDTH, ROW = 130, 620, 24
COLORS = {"start": "#999999", "setup": "#e0a030", "task": "#3b78b8", "batch": "#2e9460"}


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def draw(events: list[Event]) -> str:
    spans = [each for each in events if each["ph"] == "X"]
    first = min(each["ts"] for each in spans)
    length = max(each["ts"] + each["dur"] for each in spans) - first

    def place(time: float) -> float:
        return float(LEFT + WIDTH * min(max((time - first) / length, 0), 1))

    def worker(row: Event, y: int) -> list[str]:
        own = [each for each in spans if each["tid"] == row["tid"]]
        # A batch covers its items.
        work = "batch" if any(each["cat"] == "batch" for each in own) else "task"
        busy = sum(each["dur"] for each in own if each["cat"] == work) / length
        parts = [
            text(20, y + 13, row["args"]["name"]),
            text(LEFT + WIDTH + 8, y + 13, f"{busy:.0%} busy"),
        ]
        for each in own:
            if each["cat"] in ("worker", work):
                left, right = place(each["ts"]), place(each["ts"] + each["dur"])
                color = COLORS[work if each["cat"] == work else each["name"]]
                parts.append(box(left, y, max(right - left - 1, 0.5), 17, color))
        return parts

    def queue(own: list[Event], y: int) -> list[str]:
        depths = [
            (each["ts"], each["args"]["tasks"]) for each in own if each["ph"] == "C"
        ]
        most = max(depth for _, depth in depths)
        steps = "".join(
            f"H{place(time):.1f}V{y + 17 - depth * 17 / 16:.1f}"
            for time, depth in depths
        )
        return [
            text(20, y + 13, "queue"),
            f'<path d="M{LEFT} {y + 17}{steps}H{LEFT + WIDTH}" fill="#ddd" stroke="#777"/>',
            text(LEFT + WIDTH + 8, y + 13, f"at most {most}"),
        ]

    parts: list[str] = []
    y = 8
    for pool in (
        each for each in events if each["ph"] == "M" and each["name"] == "process_name"
    ):
        own = [each for each in events if each["pid"] == pool["pid"]]
        names = sorted({each["name"] for each in own if each.get("cat") == "task"})
        if not names:
            continue
        parts.append(text(8, y + 15, f"{pool['args']['name']}: {', '.join(names)}"))
        for row in (
            each for each in own if each["ph"] == "M" and each["name"] == "thread_name"
        ):
            y += ROW
            parts += worker(row, y)
        parts += queue(own, y + ROW)
        y += 2 * ROW
    for time in range(0, int(length), 50_000):
        parts.append(text(place(first + time), y + 12, f"{time // 1000} ms", "middle"))
    for index, (name, color) in enumerate(COLORS.items()):
        x = LEFT + 80 * index
        parts += [box(x, y + 26, 12, 12, color), text(x + 17, y + 36, name)]
    width, height = LEFT + WIDTH + 90, y + 48
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12">',
            box(0, 0, width, height, "white"),
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())))
