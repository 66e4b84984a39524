// What F5 offers where there is no launch.json.

import { access, constants } from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";

const STORED = { ".nvcudmp": "coreFile", ".gz": "coreFile", ".wdr": "recording", ".wdc": "capture" };

function configuration(file: string): vscode.DebugConfiguration {
  const stored = Object.entries(STORED).find(([ending]) => file.endsWith(ending));
  const target = stored ? { [stored[1]]: file } : { program: file, breakOnLaunch: true };
  return { type: "warpdbg", request: "launch", name: path.basename(file), ...target };
}

/** Where nvcc and the usual build files put the program of the file that is open. */
async function programs(): Promise<string[]> {
  const open = path.parse(vscode.window.activeTextEditor?.document.fileName ?? "a.out");
  const found = await vscode.workspace.findFiles(`**/{${open.name},a.out}`, "**/node_modules/**", 20);
  const runnable = ({ fsPath }: vscode.Uri) => access(fsPath, constants.X_OK).then(() => [fsPath], () => []);
  return (await Promise.all(found.map(runnable))).flat();
}

async function choose(folder?: vscode.WorkspaceFolder): Promise<string | undefined> {
  const stored = await vscode.workspace.findFiles("**/*.{nvcudmp,nvcudmp.gz,wdr,wdc}", "**/node_modules/**", 100);
  const files = [...(await programs()), ...stored.map(({ fsPath }) => fsPath).sort()];
  const items = files.map((file) => ({ label: vscode.workspace.asRelativePath(file), file }));
  const title = "Debug a program, a dump, a recording or a capture";
  const chosen = await vscode.window.showQuickPick([...items, { label: "Another file…", file: "" }], { title });
  if (chosen?.file !== "") {
    return chosen?.file;
  }
  return (await vscode.window.showOpenDialog({ title, defaultUri: folder?.uri }))?.[0].fsPath;
}

export const withoutLaunchJson: vscode.DebugConfigurationProvider = {
  async resolveDebugConfiguration(folder, given) {
    if (given.request) {
      return given;
    }
    const file = await choose(folder);
    return file === undefined ? undefined : configuration(file);
  },
};
