// The elements around the cursor. Only those that fit are asked for, so the buffer's size does not matter.

import type { BufferElements, BufferSummary } from "../src/protocol.js";
import type { Position } from "./heatMap.js";
import { ask, coalesced, element, unravel } from "./page.js";

/** The height and the width of a cell in pixels, as in `style.css`. */
const CELL: Position = [22, 84];
const MARKS: Record<string, string> = { N: "nan", I: "infinity", X: "difference", C: "change" };

export class ElementTable {
  readonly area = element("div", { className: "elements", tabIndex: 0, role: "grid", ariaLabel: "Elements" });
  private summary?: BufferSummary;
  private corner: Position = [0, 0];
  private cursor: Position = [0, 0];

  private readonly refresh = coalesced(async () => {
    const [corner, [rows, columns]] = [this.corner, this.room()];
    const window = { rows: [corner[0], corner[0] + rows], columns: [corner[1], corner[1] + columns] };
    this.draw(corner, await ask<BufferElements>("bufferPart", window));
  });

  constructor(
    private readonly choose: (position: Position) => void,
    private readonly showOrigin: (name: string) => void,
  ) {
    this.area.addEventListener("wheel", (event) => {
      event.preventDefault();
      const [down, across] = event.shiftKey ? [0, event.deltaY + event.deltaX] : [event.deltaY, event.deltaX];
      this.scrollTo([this.corner[0] + Math.round(down / CELL[0]), this.corner[1] + Math.sign(across)]);
    });
    this.area.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.summary && this.refresh()).observe(this.area);
  }

  /** Returns how many rows and columns fit beside the headers. */
  private room(): Position {
    const sides = [this.area.clientHeight, this.area.clientWidth];
    return sides.map((side, axis) => Math.max(1, Math.floor(side / CELL[axis]) - 1)) as Position;
  }

  private scrollTo(corner: Position): void {
    const [size, room] = [[this.summary?.rows ?? 1, this.summary?.columns ?? 1], this.room()];
    this.corner = corner.map((at, axis) => Math.max(0, Math.min(at, size[axis] - room[axis]))) as Position;
    this.refresh();
  }

  show(summary: BufferSummary, cursor: Position): void {
    [this.summary, this.cursor] = [summary, cursor];
    const room = this.room();
    this.scrollTo(this.corner.map((at, axis) => Math.max(cursor[axis] - room[axis] + 1, Math.min(at, cursor[axis]))) as Position);
  }

  private press(event: KeyboardEvent): void {
    const [[row, column], [page], isFar] = [this.cursor, this.room(), event.ctrlKey || event.metaKey];
    const moves: Record<string, Position> = {
      ArrowUp: [row - 1, column],
      ArrowDown: [row + 1, column],
      ArrowLeft: [row, column - 1],
      ArrowRight: [row, column + 1],
      PageUp: [row - page, column],
      PageDown: [row + page, column],
      Home: [isFar ? 0 : row, 0],
      End: [isFar ? Infinity : row, Infinity],
    };
    if (event.key in moves) {
      event.preventDefault();
      this.choose(moves[event.key]);
    } else if (event.key === "Enter") {
      this.area.querySelector<HTMLElement>("#cursor")?.click();
    }
  }

  /** Names a row by its indices in the real shape, or else by that of its first element. */
  private rowName(row: number): string {
    const { shape, columns } = this.summary as BufferSummary;
    const isReal = shape.length > 1 && shape.at(-1) === columns;
    return isReal ? `[${unravel(shape.slice(0, -1), row).join(", ")}]` : `${row * columns} +`;
  }

  private draw([top, left]: Position, { elements, marks }: BufferElements): void {
    const heads = (elements[0] ?? []).map((_, across) => element("th", { scope: "col" }, String(left + across)));
    const rows = elements.map((cells, down) => {
      const shown = cells.map(({ name, text = "" }, across) => {
        const [position, mark] = [[top + down, left + across] as Position, MARKS[marks[down][across]] ?? ""];
        const title = `${name ?? "This element"} is ${text}${mark ? ` (${mark})` : ""}`;
        const cell = element("td", { className: mark, role: "gridcell", title, ariaLabel: title }, text);
        cell.id = String(position) === String(this.cursor) ? "cursor" : "";
        cell.addEventListener("click", () => {
          this.choose(position);
          if (name) {
            this.showOrigin(name);
          }
        });
        return cell;
      });
      return element("tr", {}, element("th", { scope: "row" }, this.rowName(top + down)), ...shown);
    });
    this.area.replaceChildren(element("table", {}, element("tr", {}, element("th"), ...heads), ...rows));
    this.area.setAttribute("aria-activedescendant", "cursor");
  }
}
