#!/usr/bin/env python3
"""Draws a terminal screen as SVG: tmux capture-pane -ep | scripts/screenshot.py > docs/screen.svg"""

import html
import re
import sys

CELL_WIDTH, CELL_HEIGHT = 8.4, 18
PAPER, INK = "#1e1e2e", "#d8dae5"
PALETTE = ["#45475a", "#f38ba8", "#a6e3a1", "#f9e2af", "#89b4fa", "#f5c2e7", "#94e2d5", INK]


class Pen:
    """The attributes that escape codes have set."""

    def __init__(self) -> None:
        self.colour = INK
        self.flags: set[int] = set()

    def apply(self, codes: str) -> None:
        for code in (int(part or 0) for part in re.sub(r"38;5;(\d)\b", r"3\1", codes).split(";")):
            if code in (0, 39):
                self.colour = INK
            if code in (0, 22, 27):
                self.flags -= {0: {1, 2, 7}, 22: {1, 2}, 27: {7}}[code]
            elif code in (1, 2, 7):
                self.flags.add(code)
            elif 30 <= code <= 37:
                self.colour = PALETTE[code - 30]

    def draw(self, text: str, column: int, row: int) -> str:
        x, y, width = column * CELL_WIDTH, row * CELL_HEIGHT, len(text) * CELL_WIDTH
        box = f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{CELL_HEIGHT}" fill="{self.colour}"/>'
        style = f'fill="{PAPER if 7 in self.flags else self.colour}"'
        style += ' font-weight="bold"' * (1 in self.flags) + ' opacity=".6"' * (2 in self.flags)
        words = (
            f'<text x="{x + word.start() * CELL_WIDTH:.1f}" y="{y + 14}" '
            f'textLength="{len(word[0]) * CELL_WIDTH:.1f}" {style}>{html.escape(word[0])}</text>'
            for word in re.finditer(r"\S+", text)
        )
        return box * (7 in self.flags) + "".join(words)


def main() -> None:
    rows, pen, shapes, columns = sys.stdin.read().splitlines(), Pen(), [], 0
    for row, line in enumerate(rows):
        column = 0
        for index, part in enumerate(re.split(r"\x1b\[([\d;]*)m", line)):
            if index % 2:
                pen.apply(part)
            else:
                shapes.append(pen.draw(part, column, row))
                column += len(part)
        columns = max(columns, column)
    size = f"-8 -8 {columns * CELL_WIDTH + 16:.0f} {len(rows) * CELL_HEIGHT + 16}"
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" font-family="monospace" font-size="14">')
    print(f'<rect x="-8" y="-8" width="100%" height="100%" fill="{PAPER}"/>{"".join(shapes)}</svg>')


if __name__ == "__main__":
    main()
