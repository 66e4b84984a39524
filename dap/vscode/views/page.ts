// What both pages share: the way to the extension, and building blocks. Text goes in only as text.

import type { ViewMessage, ViewRequest } from "../src/protocol.js";

declare function acquireVsCodeApi(): { postMessage(request: ViewRequest): void };

const extension = acquireVsCodeApi();
const waiting = new Map<number, (answer: { body?: unknown; error?: string }) => void>();
let lastId = 0;

export function ask<Body>(name: string, given: object = {}): Promise<Body> {
  return new Promise((resolve, reject) => {
    waiting.set(++lastId, ({ body, error }) => (error === undefined ? resolve(body as Body) : reject(new Error(error))));
    extension.postMessage({ id: lastId, name, arguments: given });
  });
}

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Says what has gone wrong, or why the page is out of date. */
export const notice = element("p", { className: "notice", role: "status" });

function setNotice(text: string, isOutdated: boolean): void {
  notice.textContent = text;
  document.body.classList.toggle("outdated", isOutdated);
}

/** Runs something that the user has asked for, and shows why if it fails. */
export function attempt(work: Promise<unknown>): void {
  work.catch((error: Error) => (notice.textContent = error.message));
}

/** Returns a function that runs `work`, and runs it once more for all the calls that come meanwhile. */
export function coalesced(work: () => Promise<void>): () => void {
  let [isRunning, isDue] = [false, false];
  const run = async () => {
    try {
      for (isRunning = true; isDue; ) {
        isDue = false;
        await work().catch((error: Error) => setNotice(error.message, true));
      }
    } finally {
      isRunning = false;
    }
  };
  return () => {
    isDue = true;
    if (!isRunning) {
      void run();
    }
  };
}

/** Calls `read` now and at each stop. Until it has succeeded, the page's values are hidden. */
export function followStops(read: () => Promise<void>): () => void {
  const refresh = coalesced(async () => {
    await read();
    setNotice("", false);
  });
  window.addEventListener("message", ({ data }: MessageEvent<ViewMessage>) => {
    if ("id" in data) {
      waiting.get(data.id)?.(data);
      waiting.delete(data.id);
    } else if (data.state === "stopped") {
      refresh();
    } else {
      setNotice(data.state === "running" ? "The program is running." : "The session has ended.", true);
    }
  });
  setNotice("Reading…", true);
  refresh();
  return refresh;
}

/** Returns the index along each axis of the item with a rank, where the last axis counts fastest. */
export function unravel(lengths: number[], rank: number): number[] {
  const indices = [];
  for (const length of [...lengths].reverse()) {
    indices.unshift(rank % length);
    rank = Math.floor(rank / length);
  }
  return indices;
}

export function count(number: number, one: string, many = `${one}s`): string {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}
