// What F5, Check and Explain run where no launch.json says so.

import { access, constants } from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import { askForLaunch, Kernel } from "./kernels";
import { runProgram } from "./server";

const STORED = { ".nvcudmp": "coreFile", ".gz": "coreFile", ".wdr": "recording", ".wdc": "capture" };

type Folder = vscode.WorkspaceFolder | undefined;

/** Something to run. `attributes` gives nothing if the user gives up. */
interface Choice extends vscode.QuickPickItem {
  attributes(): Promise<object | undefined> | object;
}

/** A session stops in each kernel, unless the user has said where to stop. */
function hasBreakpoints(): boolean {
  return vscode.debug.breakpoints.some(({ enabled }) => enabled);
}

function ofFile(file: string): object {
  const stored = Object.entries(STORED).find(([ending]) => file.endsWith(ending));
  const target = stored ? { [stored[1]]: file } : { program: file, breakOnLaunch: !hasBreakpoints() };
  return { name: path.basename(file), ...target };
}

/** Where nvcc and the usual build files put the program of the file that is open. */
async function programs(): Promise<string[]> {
  const open = path.parse(vscode.window.activeTextEditor?.document.fileName ?? "a.out");
  const found = await vscode.workspace.findFiles(`**/{${open.name},a.out}`, "**/node_modules/**", 20);
  const runnable = ({ fsPath }: vscode.Uri) => access(fsPath, constants.X_OK).then(() => [fsPath], () => []);
  return (await Promise.all(found.map(runnable))).flat();
}

async function files(folder: Folder): Promise<Choice[]> {
  const stored = await vscode.workspace.findFiles("**/*.{nvcudmp,nvcudmp.gz,wdr,wdc}", "**/node_modules/**", 100);
  const found = [...(await programs()), ...stored.map(({ fsPath }) => fsPath).sort()];
  const another = async () => {
    const chosen = await vscode.window.showOpenDialog({ title: "A program, a dump, a recording or a capture", defaultUri: folder?.uri });
    return chosen && ofFile(chosen[0].fsPath);
  };
  return [
    ...found.map((file) => ({ label: vscode.workspace.asRelativePath(file), attributes: () => ofFile(file) })),
    { label: "Another file…", attributes: another },
  ];
}

function configured(folder: Folder): Choice[] {
  const all = vscode.workspace.getConfiguration("launch", folder).get<vscode.DebugConfiguration[]>("configurations", []);
  const ours = all.filter(({ type, request }) => type === "warpdbg" && request === "launch");
  return ours.map((attributes) => ({ label: attributes.name, description: "launch.json", attributes: () => attributes }));
}

export class Targets implements vscode.DebugConfigurationProvider {
  constructor(private readonly memory: vscode.Memento) {}

  /** Returns the open file as a program, or else its kernels with the one at the cursor first. */
  private async inOpenFile(folder: Folder): Promise<{ choices: Choice[]; isProgram: boolean }> {
    const editor = [vscode.window.activeTextEditor, ...vscode.window.visibleTextEditors].find((it) => it?.document.uri.scheme === "file");
    if (!editor?.document.fileName.endsWith(".cu") || !(editor.document.isDirty ? await editor.document.save() : true)) {
      return { choices: [], isProgram: false };
    }
    const [file, line] = [editor.document.fileName, editor.selection.active.line + 1];
    const printed = await runProgram(folder?.uri, ["__outline"], editor.document.getText());
    const { hasMain, kernels } = JSON.parse(printed) as { hasMain: boolean; kernels: Kernel[] };
    if (hasMain) {
      return { choices: [{ label: path.basename(file), attributes: () => ofFile(file) }], isProgram: true };
    }
    const isAtCursor = (kernel: Kernel) => Number(kernel.firstLine <= line && line <= kernel.lastLine);
    const choiceOf = (kernel: Kernel): Choice => ({
      label: kernel.name,
      description: kernel.parameters.join(", "),
      attributes: async () => {
        const launch = await askForLaunch(file, kernel, this.memory);
        return launch && { name: kernel.name, stopAtEntry: !hasBreakpoints(), ...launch };
      },
    });
    return { choices: kernels.sort((a, b) => isAtCursor(b) - isAtCursor(a)).map(choiceOf), isProgram: false };
  }

  private async choose(folder: Folder, alwaysAsks: boolean): Promise<vscode.DebugConfiguration | undefined> {
    const [open, known] = [await this.inOpenFile(folder), configured(folder)];
    const isPlain = open.isProgram && known.length === 0 && !alwaysAsks;
    const title = "Run a kernel or a program, or open a dump, a recording or a capture";
    const pick = async () => vscode.window.showQuickPick([...known, ...open.choices, ...(await files(folder))], { title });
    const attributes = await (isPlain ? open.choices[0] : await pick())?.attributes();
    return attributes && { type: "warpdbg", request: "launch", name: "warpdbg", ...attributes };
  }

  async resolveDebugConfiguration(folder: Folder, given: vscode.DebugConfiguration) {
    return given.request ? given : this.choose(folder, false);
  }

  /** Starts a session from the command palette, with more attributes. */
  async start(more: object, alwaysAsks = false): Promise<void> {
    const open = vscode.window.activeTextEditor?.document.uri;
    const folder = (open && vscode.workspace.getWorkspaceFolder(open)) ?? vscode.workspace.workspaceFolders?.[0];
    const configuration = await this.choose(folder, alwaysAsks);
    if (configuration) {
      await vscode.debug.startDebugging(folder, { ...configuration, ...more });
    }
  }
}
