// The buffer view: a summary, a heat map, and a table of the elements at the cursor.

import type { BufferSummary } from "../src/protocol.js";
import { HeatMap, type Position } from "./heatMap.js";
import { ask, attempt, count, element, followStops, notice } from "./page.js";
import { ElementTable } from "./table.js";

let summary: BufferSummary | undefined;
let cursor: Position = [0, 0];

const map = new HeatMap((position) => {
  moveTo(position);
  table.area.focus();
});
const table = new ElementTable(moveTo, (name) => attempt(ask("origin", { element: name })));
const counts = element("p", { className: "counts" });
const columns = element("input", { type: "number", min: "1", ariaLabel: "Columns", onchange: () => refresh() });

function moveTo([row, column]: Position): void {
  if (!summary) {
    return;
  }
  const last = summary.shape.reduce((all, length) => all * length) - 1;
  const clamp = (at: number, length: number) => Math.max(0, Math.min(at, length - 1));
  const index = Math.min(last, clamp(row, summary.rows) * summary.columns + clamp(column, summary.columns));
  cursor = [Math.floor(index / summary.columns), index % summary.columns];
  map.setCursor(cursor);
  table.show(summary, cursor);
}

async function goToNextMark(): Promise<void> {
  const width = summary?.columns ?? 1;
  const { index } = await ask<{ index?: number }>("bufferMark", { after: cursor[0] * width + cursor[1] });
  if (index === undefined) {
    throw new Error("No element is marked.");
  }
  moveTo([Math.floor(index / width), index % width]);
  table.area.focus();
}

function describe({ shape, isRecomputed, nans, infinities, differences, changes }: BufferSummary): void {
  const marks = {
    nan: [nans, count(nans, "NaN")],
    infinity: [infinities, count(infinities, "infinity", "infinities")],
    difference: [differences, count(differences, "difference")],
    change: [changes, `${changes.toLocaleString("en")} changed`],
  } as const;
  const badges = Object.entries(marks).filter(([, [number]]) => number > 0);
  const size = shape.length > 1 ? shape.join(" × ") : count(shape[0], "element");
  counts.replaceChildren(
    `${size}${isRecomputed ? ", computed on the CPU" : ""}`,
    ...badges.map(([className, [, text]]) => element("span", { className }, text)),
  );
}

const button = (label: string, title: string, act: () => void) => element("button", { title, onclick: act }, label);
const keys: Record<string, () => void> = {
  n: () => attempt(goToNextMark()),
  "+": () => map.zoom(0.5),
  "-": () => map.zoom(2),
};
const tools = element(
  "div",
  { className: "tools" },
  element("label", {}, "Columns ", columns),
  button("Next mark", "Go to the next NaN, infinity, difference or change (N)", keys.n),
  button("+", "Zoom in (+)", keys["+"]),
  button("−", "Zoom out (-)", keys["-"]),
  button("Compare…", "Mark the differences from an array in a file", () => attempt(ask("compare").then(refresh))),
);
const hint = element("p", { className: "caption" }, "Click an element, or press Enter, for its origin.");
document.body.append(tools, notice, element("main", {}, counts, map.canvas, map.caption, table.area, hint));
table.area.addEventListener("keydown", ({ key, ctrlKey, metaKey, altKey }) => ctrlKey || metaKey || altKey || keys[key]?.());

const refresh = followStops(async () => {
  summary = await ask<BufferSummary>("buffer", { columns: columns.valueAsNumber >= 1 ? Math.floor(columns.valueAsNumber) : undefined });
  columns.placeholder = String(summary.columns);
  describe(summary);
  map.setSize([summary.rows, summary.columns]);
  moveTo(cursor);
});
