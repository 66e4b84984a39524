// `${command:pickProcess}`

import { readdir, readFile } from "node:fs/promises";
import * as vscode from "vscode";

export async function pickProcess(): Promise<string | undefined> {
  const ids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
  const newestFirst = ids.sort((a, b) => Number(b) - Number(a));
  const items = await Promise.all(
    newestFirst.map(async (id) => {
      // A process may end while we look, and a kernel thread has no command line.
      const line = await readFile(`/proc/${id}/cmdline`, "utf8").catch(() => "");
      return { label: line.replaceAll("\0", " ").trim(), description: id };
    }),
  );
  const options = { title: "Attach to", matchOnDescription: true };
  const chosen = await vscode.window.showQuickPick(items.filter(({ label }) => label), options);
  return chosen?.description;
}
