// Wires VS Code to `warpdbg dap`. Whatever has to be decided is decided there.

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { FocusBar } from "./focus";
import { pickProcess } from "./processes";
import { withoutLaunchJson } from "./targets";

interface InlineValues {
  values: { line: number; text: string }[];
}

export function activate(context: vscode.ExtensionContext): void {
  const bar = new FocusBar();
  context.subscriptions.push(
    bar,
    vscode.debug.onDidChangeActiveDebugSession(() => bar.draw()),
    vscode.debug.registerDebugAdapterTrackerFactory("warpdbg", { createDebugAdapterTracker: showInlineValues }),
    vscode.debug.registerDebugAdapterDescriptorFactory("warpdbg", { createDebugAdapterDescriptor }),
    vscode.debug.registerDebugAdapterTrackerFactory("warpdbg", bar),
    vscode.commands.registerCommand("warpdbg.changeFocus", () => bar.pick()),
    vscode.debug.registerDebugConfigurationProvider("warpdbg", withoutLaunchJson),
    vscode.commands.registerCommand("warpdbg.pickProcess", pickProcess),
    vscode.commands.registerCommand("warpdbg.explain", () => run("explain")),
    vscode.commands.registerCommand("warpdbg.check", () => run("check")),
    vscode.commands.registerCommand("warpdbg.rerun", () => run("rerun")),
    vscode.commands.registerCommand("warpdbg.rerunOff", () => run("rerun off")),
    vscode.commands.registerCommand("warpdbg.twin", chooseTwin),
    vscode.commands.registerCommand("warpdbg.origin", showOrigin),
  );
}

/** Runs one of warpdbg's commands, whose answer goes to the debug console. */
async function run(line: string): Promise<void> {
  // Older versions of VS Code do not tell the selected frame.
  const { activeStackItem } = vscode.debug as { activeStackItem?: { frameId?: number } };
  await vscode.commands.executeCommand("workbench.panel.repl.view.focus");
  try {
    await vscode.debug.activeDebugSession?.customRequest("warpdbg/command", { line, frameId: activeStackItem?.frameId });
  } catch (error) {
    void vscode.window.showWarningMessage((error as Error).message);
  }
}

async function chooseTwin(): Promise<void> {
  const chosen = await vscode.window.showOpenDialog({ title: "A -G build of the same source, or the .cu file" });
  if (chosen) {
    await run(`twin "${chosen[0].fsPath}"`);
  }
}

/** The Variables view passes its row. */
async function showOrigin(row?: { variable?: { evaluateName?: string } }): Promise<void> {
  const prompt = "An expression, or nothing for the bad address of a fault";
  const expression = row?.variable?.evaluateName ?? (await vscode.window.showInputBox({ prompt }));
  if (expression !== undefined) {
    await run(`origin ${expression}`);
  }
}

async function createDebugAdapterDescriptor(session: vscode.DebugSession) {
  const folder = session.workspaceFolder?.uri;
  // VS Code fills these in for launch.json, but not for settings.
  const program = vscode.workspace
    .getConfiguration("warpdbg", folder)
    .get<string>("path", "warpdbg")
    .replaceAll("${workspaceFolder}", () => folder?.fsPath ?? ".")
    .replace(/^~(?=\/)|\$\{userHome\}/g, homedir);
  const options = { cwd: folder?.fsPath };
  // VS Code ends the session without a word if the program is missing.
  await promisify(execFile)(program, ["--version"], options).catch((error: Error) => {
    throw new Error(`Cannot run warpdbg (${error.message}). Put it on PATH, or set warpdbg.path.`);
  });
  return new vscode.DebugAdapterExecutable(program, ["dap"], options);
}

/** Any provider turns VS Code's own inline values off, so ours lasts only as long as its session. */
function showInlineValues(session: vscode.DebugSession): vscode.DebugAdapterTracker {
  const provider = vscode.languages.registerInlineValuesProvider(["cuda-cpp", "cpp", "c"], {
    async provideInlineValues(document, _viewport, { frameId }) {
      // At the first stop, VS Code may not have told us yet which session is active.
      if ((vscode.debug.activeDebugSession ?? session).id !== session.id) {
        return [];
      }
      const answer = (await session.customRequest("warpdbg/inlineValues", { frameId })) as InlineValues;
      return answer.values
        .filter(({ line }) => line <= document.lineCount)
        .map(({ line, text }) => new vscode.InlineValueText(document.lineAt(line - 1).range, text));
    },
  });
  const dispose = () => void provider.dispose();
  return { onWillStopSession: dispose, onExit: dispose };
}
