// Wires VS Code to `warpdbg dap`. Whatever has to be decided is decided there.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { FocusBar } from "./focus";
import { pickProcess } from "./processes";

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
    vscode.commands.registerCommand("warpdbg.pickProcess", pickProcess),
  );
}

async function createDebugAdapterDescriptor(session: vscode.DebugSession) {
  const folder = session.workspaceFolder?.uri;
  const program = vscode.workspace.getConfiguration("warpdbg", folder).get("path", "warpdbg");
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
