// A buffer's heat map. It shows a window of the buffer, in as many patches as fit.

import type { BufferPatches } from "../src/protocol.js";
import { ask, coalesced, element } from "./page.js";

export type Position = [row: number, column: number];
type Range = [start: number, end: number];

/** The least side of a patch, in pixels, so that a lone mark can be seen. */
const PATCH_PIXELS = 4;
/** The theme's variables for the marks, which `style.css` sets. */
const MARK_COLOURS: Record<string, string> = { N: "--nan", I: "--infinity", X: "--difference", C: "--change" };

export class HeatMap {
  readonly canvas = element("canvas", { className: "map", role: "img", ariaLabel: "Heat map" });
  readonly caption = element("p", { className: "caption" });
  private size: Position = [1, 1];
  private window: [Range, Range] = [[0, 1], [0, 1]];
  private cursor: Position = [0, 0];
  private shown?: BufferPatches & { window: [Range, Range] };

  readonly refresh = coalesced(async () => {
    const window = this.window;
    const cells = [this.canvas.clientHeight, this.canvas.clientWidth].map((side) => Math.ceil(side / PATCH_PIXELS));
    this.shown = { ...(await ask<BufferPatches>("bufferPart", { rows: window[0], columns: window[1], cells })), window };
    this.draw();
  });

  constructor(choose: (position: Position) => void) {
    this.canvas.addEventListener("click", (event) => choose(this.positionOf(event)));
    this.canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 0.5 : 2, this.positionOf(event));
    });
    new ResizeObserver(() => this.shown && this.refresh()).observe(this.canvas);
    // VS Code puts the theme's colours into the style of the root.
    new MutationObserver(() => this.draw()).observe(document.documentElement, { attributeFilter: ["style"] });
  }

  setSize(size: Position): void {
    if (String(size) !== String(this.size)) {
      [this.size, this.window] = [size, [[0, size[0]], [0, size[1]]]];
    }
    this.refresh();
  }

  /** Moves the cursor's frame, and the window too if the cursor has left it. */
  setCursor(cursor: Position): void {
    this.cursor = cursor;
    if (this.window.some(([start, end], axis) => cursor[axis] < start || cursor[axis] >= end)) {
      this.zoom(1, cursor);
    }
    this.draw();
  }

  zoom(factor: number, centre = this.cursor): void {
    const longest = Math.max(...this.window.map(([start, end]) => end - start));
    const around = (axis: number): Range => {
      const length = Math.min(this.size[axis], Math.max(8, Math.ceil(longest * factor)));
      const start = Math.max(0, Math.min(this.size[axis] - length, centre[axis] - Math.floor(length / 2)));
      return [start, start + length];
    };
    this.window = [around(0), around(1)];
    this.refresh();
  }

  private positionOf({ offsetX, offsetY }: MouseEvent): Position {
    const fractions = [offsetY / this.canvas.clientHeight, offsetX / this.canvas.clientWidth];
    const window = this.shown?.window ?? this.window;
    return window.map(([start, end], axis) => Math.min(end - 1, start + Math.floor(fractions[axis] * (end - start)))) as Position;
  }

  private draw(): void {
    const [context, shown, style] = [this.canvas.getContext("2d"), this.shown, getComputedStyle(this.canvas)];
    if (!context || !shown) {
      return;
    }
    const [height, width] = [this.canvas.clientHeight, this.canvas.clientWidth].map((side) => Math.round(side * devicePixelRatio));
    [this.canvas.height, this.canvas.width] = [height, width];
    const [[top, bottom], [left, right]] = shown.window;
    const y = (row: number) => Math.round(((row - top) * height) / (bottom - top));
    const x = (column: number) => Math.round(((column - left) * width) / (right - left));
    const [[rows, columns], heat] = [shown.patchSize, style.getPropertyValue("--heat")];
    const colours = new Map(Object.entries(MARK_COLOURS).map(([mark, name]) => [mark, style.getPropertyValue(name)]));
    shown.levels.forEach((levels, down) =>
      levels.forEach((level, across) => {
        const [row, column, colour] = [top + down * rows, left + across * columns, colours.get(shown.marks[down][across])];
        // A changed patch keeps some of its heat, since most of a buffer can change at once.
        const isShaded = !colour || shown.marks[down][across] === "C";
        context.fillStyle = colour ?? heat;
        context.globalAlpha = !isShaded ? 1 : level < 0 ? 0 : (colour ? 0.35 : 0.08) + ((colour ? 0.65 : 0.92) * level) / 255;
        context.fillRect(x(column), y(row), x(column + columns) - x(column), y(row + rows) - y(row));
      }),
    );
    const [row, column] = this.cursor;
    [context.globalAlpha, context.strokeStyle, context.lineWidth] = [1, style.color, 2];
    context.strokeRect(x(column) - 2, y(row) - 2, x(column + 1) - x(column) + 4, y(row + 1) - y(row) + 4);
    const [low, high] = [shown.low, shown.high].map((bound) => Number(bound?.toPrecision(5)));
    const each = rows * columns > 1 ? `Means of ${rows} × ${columns} elements` : "Values";
    const scale = shown.low === undefined ? "" : ` ${each} go from ${low} (faint) to ${high} (strong).`;
    this.caption.textContent = `Rows ${top} to ${bottom - 1}, columns ${left} to ${right - 1}.${scale}`;
  }
}
