// The warp view: a map of blocks and warps, and the lanes by their variables. A click moves the focus.

import type { Warp } from "../src/protocol.js";
import { ask, attempt, count, element, followStops, notice, unravel } from "./page.js";

const WARP_SIZE = 32;
const BLOCKS_IN_PAGE = 256;
const GLYPHS: Record<string, string> = { live: "●", spilled: "◐", dead: "○", recomputed: "◆", unknown: "?" };

const main = element("main", { className: "warp" });
document.body.append(notice, main);

const volume = (sides: number[]) => sides.reduce((all, side) => all * side);
/** The section in which the user has last chosen a thread. It gets the keyboard back after that stop. */
let used: string | undefined;

function focus(to: string): void {
  used = document.activeElement?.closest("section")?.id;
  attempt(ask("focus", { to }));
}

/** Writes coordinates as the command `focus` takes them, without the axes that the launch does not use. */
function coordinates(indices: number[], sides: number[]): string {
  return indices.slice(0, sides[2] > 1 ? 3 : sides[1] > 1 ? 2 : 1).join(",");
}

/** Makes a group of items one stop of the Tab key. The arrows move within it, and Enter chooses. */
function navigable<Group extends HTMLElement>(group: Group, items: HTMLElement[], chosen: number): Group {
  items.forEach((item, index) => {
    item.tabIndex = index === Math.max(chosen, 0) ? 0 : -1;
    item.ariaCurrent = String(index === chosen);
    item.addEventListener("keydown", (event) => {
      const inRow = items.filter(({ offsetTop }) => offsetTop === items[0].offsetTop).length;
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -inRow, ArrowDown: inRow }[event.key];
      if (step !== undefined) {
        event.preventDefault();
        items[index + step]?.focus();
      } else if (event.key === "Enter" && item.tagName !== "BUTTON") {
        item.click();
      }
    });
  });
  return group;
}

function blockMap(warp: Warp, first = warp.block - (warp.block % BLOCKS_IN_PAGE)): HTMLElement {
  const [all, resident] = [volume(warp.gridDim), new Set(warp.residentBlocks)];
  const end = Math.min(all, first + BLOCKS_IN_PAGE);
  const blocks = Array.from({ length: end - first }, (_, offset) => {
    const name = `block ${coordinates(unravel([...warp.gridDim].reverse(), first + offset).reverse(), warp.gridDim)}`;
    const isResident = resident.has(first + offset);
    const title = isResident ? name : `${name}, which is not running`;
    return element("button", { className: isResident ? "resident" : "", title, ariaLabel: title, onclick: () => focus(name) });
  });
  const turn = (label: string, to: number) =>
    element("button", { disabled: to < 0 || to >= all, onclick: () => section.replaceWith(blockMap(warp, to)) }, label);
  const pages = all > BLOCKS_IN_PAGE ? [` ${first} to ${end - 1} `, turn("‹", first - BLOCKS_IN_PAGE), turn("›", end)] : [];
  const head = element("h2", {}, `${count(all, "block")}, ${resident.size.toLocaleString("en")} running`, ...pages);
  const map = navigable(element("div", { className: "blocks" }, ...blocks), blocks, warp.block < end ? warp.block - first : -1);
  const section = element("section", { id: "blocks" }, head, map);
  return section;
}

function warpMap({ blockDim, warps, warp: chosen }: Warp): HTMLElement {
  const buttons = Array.from({ length: Math.ceil(volume(blockDim) / WARP_SIZE) }, (_, number) => {
    const found = warps.find(({ warp }) => warp === number);
    const place = !found ? "exited" : `${found.line ? `line ${found.line}` : "no line"}${found.isDiverged ? ", diverged" : ""}`;
    return element("button", { className: found ? "resident" : "", onclick: () => focus(`warp ${number}`) }, `${number}: ${place}`);
  });
  const map = navigable(element("div", { className: "warps" }, ...buttons), buttons, chosen);
  return element("section", { id: "warps" }, element("h2", {}, "The block's warps"), map);
}

function laneTable({ blockDim, lanes, variables, warp, lane: chosen }: Warp): HTMLElement {
  const heads = ["lane", "thread", "line", ...variables.map(({ name }) => name)];
  const rows = lanes.map(({ lane, thread, line, isDiverged, hasExited }, index) => {
    const cells = variables.map(({ cells }) => {
      const { text, details, state, isOutlier } = cells[index];
      const glyph = element("span", { className: "state", ariaLabel: state }, GLYPHS[state] ?? "?");
      return element("td", { className: `${state} ${isOutlier ? "outlier" : ""}`, title: details }, glyph, ` ${text ?? state}`);
    });
    const place = [String(lane), coordinates(thread, blockDim), hasExited ? "exited" : String(line ?? "")];
    const properties = { className: isDiverged || hasExited ? "elsewhere" : "", onclick: () => focus(`warp ${warp} lane ${lane}`) };
    return element("tr", properties, ...place.map((text) => element("th", { scope: "row" }, text)), ...cells);
  });
  const table = element("table", {}, element("tr", {}, ...heads.map((text) => element("th", { scope: "col" }, text))), ...rows);
  return navigable(element("section", { id: "lanes" }, table), rows, chosen);
}

followStops(async () => {
  const warp = await ask<Warp>("warp");
  const [section, scrolled] = [used ?? document.activeElement?.closest("section")?.id, main.querySelector("#lanes")];
  const takesKeyboard = used !== undefined || document.hasFocus();
  used = undefined;
  const [scrollLeft, scrollTop] = [scrolled?.scrollLeft, scrolled?.scrollTop];
  main.replaceChildren(blockMap(warp), warpMap(warp), laneTable(warp));
  main.querySelector("#lanes")?.scrollTo({ left: scrollLeft, top: scrollTop });
  if (section && takesKeyboard) {
    main.querySelector<HTMLElement>(`#${section} [aria-current="true"]`)?.focus();
  }
});
